"""The length and Markdown of the answers behind recorded verdicts, from counts or from texts."""

from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain

import numpy as np

from rmo_async.data import cells
from rmo_async.data.cells import BadCell, shown
from rmo_async.data.chunk import Chunk
from rmo_async.data.text_cells import read_turns
from rmo_async.oracles.style import Style, count_style
from rmo_async.stats.arrays import Floats

_SIDES = (("_a", "_b"), ("_1", "_2"))
_TEXTS = ("response", "completion", "output", "answer", "conversation")

STYLE_COLUMNS = {"conv_metadata"} | {
    name + side for name in (*Style._fields, *_TEXTS) for side in ("", *chain(*_SIDES))
}
UNKNOWN = (np.nan,) * len(Style._fields)
EXPECTED = (
    "Style control needs the answers (response_a and response_b, or response beside a score) or "
    "their counts (characters_a, headers_a, list_items_a, bold_a, and the same with _b)."
)


class StyleReader:
    """Gives NaN for an answer of which a file says nothing."""

    def __init__(self) -> None:
        # One answer is in many votes.
        self._count = lru_cache(2**16)(count_style)

    def of_pairs(self, chunk: Chunk) -> Floats:
        """[row, side, count]."""
        for sides in _SIDES:
            left, right = (self.of_answers(chunk, side) for side in sides)
            if not np.isnan(left).all():
                break
        return np.stack([left, right], axis=1)

    def of_answers(self, chunk: Chunk, side: str = "") -> Floats:
        """[row, count]. `side` ends the columns' names."""
        if chunk.has("characters" + side):
            names = (name + side for name in Style._fields)
            absent = np.zeros(len(chunk.rows))
            return np.transpose([_counts(chunk, x) if chunk.has(x) else absent for x in names])
        if side in ("_a", "_b") and chunk.has("conv_metadata"):
            return np.array(chunk.read("conv_metadata", partial(_arena_counts, side)))
        if name := chunk.find(*(name + side for name in _TEXTS)):
            return np.array(chunk.read(name, self._of_text), dtype=float)
        return np.full((len(chunk.rows), len(UNKNOWN)), np.nan)

    def _of_text(self, cell: object) -> tuple[float, ...]:
        if isinstance(cell, list | np.ndarray):
            cell = [one for one in cell if _is_reply(one)]
        return UNKNOWN if (turns := read_turns(cell)) is None else self._count(turns)


def _is_reply(turn: object) -> bool:
    return not isinstance(turn, Mapping) or turn.get("role", "assistant") == "assistant"


def _counts(chunk: Chunk, name: str) -> list[float]:
    column = chunk.column(name)
    try:
        distinct = {cell: _count(cell) for cell in set(column)}
    except (TypeError, BadCell):
        return chunk.read(name, _count)  # Slower, but its error names the row.
    return list(map(distinct.__getitem__, column))


def _count(cell: object) -> float:
    return np.nan if np.isnan(cells.optional_number(cell)) else cells.count(cell)


def _arena_counts(side: str, cell: object) -> tuple[float, ...]:
    """Chatbot Arena's, whose length is in tokens, and whose Markdown is counted by kind."""
    if cells.is_absent(cell):
        return UNKNOWN
    if not isinstance(cell, Mapping):
        raise BadCell(f"must be an object of counts, not {shown(cell)}.")

    def totals() -> Iterator[float]:
        yield _count(cell.get(f"sum_assistant{side}_tokens"))
        for mark in ("header", "list", "bold"):
            kinds = cell.get(f"{mark}_count{side}")
            yield sum(map(_count, kinds.values() if isinstance(kinds, Mapping) else [kinds]))

    return tuple(totals())
