"""The words for a verdict, read as the first model's score. NaN means none."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from rmo_async.data.cells import BadCell, flag, optional_number, quoted
from rmo_async.data.chunk import column_name
from rmo_async.stats.arrays import Floats

_TIES = (
    *("tie", "tied", "draw", "drawn", "tie_(bothbad)", "tie_(inconsistent)"),
    *("both_bad", "both_good"),
)
_WINNERS = {
    **dict.fromkeys(("model_a", "model_1", "left", "a"), 1.0),
    **dict.fromkeys(("model_b", "model_2", "right", "b"), 0.0),
    **dict.fromkeys(_TIES, 0.5),
}
_ANSWERS = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0, "win": 0.0, "won": 0.0}


class Game(NamedTuple):
    """A vote in each row of a chunk."""

    score: Floats
    """Of the answer that was shown first."""
    reasons: Sequence[Any]
    swapped: bool = False
    """True if the row's second model was shown first."""


def winner_word(word: str) -> float:
    """NaN for a word that names no side and no tie."""
    return _WINNERS.get(column_name(word), math.nan)


def tie_flag(cell: object) -> float:
    """1 for a tie, else 0."""
    if isinstance(cell, str):
        if (word := column_name(cell)) in _TIES:
            return 1.0
        cell = _ANSWERS.get(word, cell)
    return flag(cell)


def soft_score(cell: object) -> float:
    score = optional_number(cell)
    if not 0 <= score <= 1:
        raise BadCell(f"is {quoted(cell)}. Expected a number from 0 to 1.")
    return score
