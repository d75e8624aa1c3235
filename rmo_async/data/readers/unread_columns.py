"""Refuses a table of verdicts if a column that is not read could change what its rows mean."""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import compress

from rmo_async.data.cells import is_absent, quoted
from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.readers.verdict_words import winner_word

_YES = {"1", "1.0", "1,0", "true", "yes", "y"}
_NO = {"", "0", "0.0", "0,0", "false", "no", "n", "none", "null", "na", "nan", "-", "[]", "{}"}


def _word(cell: object) -> str:
    return "" if is_absent(cell) else str(cell)[:20].strip().casefold()


def _is_set(cell: object) -> bool:
    return _word(cell) not in _NO


def _is_not_one(cell: object) -> bool:
    return _word(cell) not in _YES


def _is_another_count(cell: object) -> bool:
    return _word(cell)[:1].isdigit() and _is_not_one(cell)


def _says_tie(cell: object) -> bool:
    return isinstance(cell, str) and len(cell) < 30 and winner_word(cell) == 0.5


_TIE = "mark a tie. If so, give it in `columns` as tie"
_CAVEATS: list[tuple[str, Callable[[object], bool], str]] = [
    (
        r"\b(ties?|tied|draws?|drawn|equal|neither|undecided|no (winner|preference))\b",
        _is_set,
        _TIE,
    ),
    (r"^(result|outcome|verdict|decision|status)$", _says_tie, _TIE),
    (
        r"\b(swap(ped)?|flip(ped)?|reversed?|invert(ed)?|switched)\b|lower is better",
        _is_set,
        "reverse the verdict. If so, correct the verdict",
    ),
    (r"higher is better", _is_not_one, "reverse the verdict. If so, correct the verdict"),
    (
        r"^(is |was |has |judge |parse )?(skip(ped)?|invalid|void|excluded?|discard(ed)?|deleted"
        r"|failed|error|abstain(ed)?)$",
        _is_set,
        "cancel the verdict. If so, delete the row",
    ),
    (r"^(is )?valid$", _is_not_one, "cancel the verdict. If so, delete the row"),
    (
        r"^((n|num|number of) )?(n|votes?|times|freq(uency)?|battles|counts|weights)( count)?$",
        _is_another_count,
        "count the votes. If so, give it in `columns` as count",
    ),
]
"""Words of a heading, the cells that would matter under it, and what those may do."""


@lru_cache(maxsize=1024)
def _caveats(name: str) -> list[tuple[Callable[[object], bool], str]]:
    words = name.replace("_", " ")
    return [(matters, may) for pattern, matters, may in _CAVEATS if re.search(pattern, words)]


def is_doubtful(name: str) -> bool:
    return bool(_caveats(name))


def check_unread(chunk: Chunk, decided: Callable[[], Iterable[object]], counted: bool) -> None:
    """`decided` marks the rows that name a winner or give a score. `counted` rows hold totals."""
    # A table of winners and losers has no place of its own for a tie.
    anywhere = [(_says_tie, _TIE)] if chunk.has("loser") else []
    for name in chunk.unread:
        for matters, may in _caveats(name) + anywhere:
            if counted and matters is _is_another_count:
                continue
            for row, cell in compress(zip(chunk.rows, chunk.column(name), strict=True), decided()):
                if matters(cell):
                    advice = "If not, list the column in `columns` under ignore."
                    cause = f"{name} is {quoted(cell)}, which may {may}. {advice}"
                    raise row_error(chunk.source, row, cause)
