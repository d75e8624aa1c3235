"""The answers and reasons behind recorded verdicts, and the answers' length and Markdown."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import numpy as np

from rmo_async.data import cells, columns, limits
from rmo_async.data.cells import BadCell, quoted
from rmo_async.data.chunk import Chunk
from rmo_async.data.messages import Turns
from rmo_async.data.readers.text_cells import said_by
from rmo_async.errors import InputError
from rmo_async.oracles.style import Style, count_style
from rmo_async.text import storable

_SIDES = (("_a", "_b"), ("_1", "_2"))
_TEXTS = ("response", "completion", "output", "answer", "conversation")

COLUMNS = {"conv_metadata", "g1_judgment", "g2_judgment", "raw_completion", *columns.REASON} | {
    name + side for name in (*Style._fields, *_TEXTS) for side in ("", *chain(*_SIDES))
}
UNKNOWN = (np.nan,) * len(Style._fields)
EXPECTED = (
    "Style control needs the answers (response_a and response_b, or response beside a score) or "
    "their counts (characters_a, headers_a, list_items_a, bold_a, and the same with _b)."
)


class JudgedAnswers:
    """Gives arrays with an entry for each row. It leaves out one of which a file says nothing."""

    def __init__(self, keep_texts: bool) -> None:
        self.keep_texts = keep_texts
        self.why_no_style = ""
        # One answer is in many votes.
        self._count = lru_cache(2**16)(count_style)
        self._kept: dict[Turns, Turns] = {}
        self._characters = 0

    def read(self, chunk: Chunk, *, paired: bool) -> dict[str, Any]:
        """`style` and `answers`. For a pair, their second axis is the side."""
        if self.why_no_style:
            return {}
        try:
            if not paired:
                return self._of_side(chunk, "")
            for sides in _SIDES:
                left, right = (self._of_side(chunk, side) for side in sides)
                if both := left.keys() & right.keys():
                    return {name: np.stack([left[name], right[name]], axis=1) for name in both}
        except InputError as error:
            # Such a column may mean something else, and no verdict depends on it.
            self.why_no_style = str(error)
        return {}

    def _of_side(self, chunk: Chunk, side: str) -> dict[str, Any]:
        """`side` ends the columns' names."""
        found: dict[str, Any] = {}
        column = chunk.find(*(name + side for name in _TEXTS))
        answers = chunk.read(column, partial(said_by, "assistant")) if column else []
        if chunk.has("characters" + side):
            names, absent = (name + side for name in Style._fields), [0.0] * len(chunk.rows)
            counts = [chunk.read_repeating(x, _count) if chunk.has(x) else absent for x in names]
            found["style"] = np.array(counts).T
        elif side in ("_a", "_b") and chunk.has("conv_metadata"):
            found["style"] = np.array(chunk.read("conv_metadata", partial(_arena_counts, side)))
        elif answers:
            found["style"] = np.array([self._count(x) if x else UNKNOWN for x in answers], float)
        if answers and self.keep_texts:
            found["answers"] = np.fromiter(map(self._once, answers), object)
        return found

    def reasons(self, column: Iterable[Any]) -> dict[str, Any]:
        if not self.keep_texts:
            return {}
        texts = [self._once((storable(x),)) if x and isinstance(x, str) else None for x in column]
        return {"reason": np.array([x and x[0] for x in texts], object)} if any(texts) else {}

    def _once(self, texts: Turns | None) -> Turns | None:
        """Holds equal texts once. Past the limit, the verdicts are read without theirs."""
        if texts and texts not in self._kept and self._characters < limits.MAX_DATASET_CHARACTERS:
            self._characters += sum(map(len, texts))
            self._kept[texts] = texts
        return self._kept.get(texts or ())


def _count(cell: object) -> float:
    return np.nan if np.isnan(cells.optional_number(cell)) else cells.count(cell)


def _arena_counts(side: str, cell: object) -> tuple[float, ...]:
    """Chatbot Arena's, whose length is in tokens, and whose Markdown is counted by kind."""
    if cells.is_absent(cell):
        return UNKNOWN
    if not isinstance(cell, Mapping):
        raise BadCell(f"must be an object of counts, not {quoted(cell)}.")

    def totals() -> Iterator[float]:
        yield _count(cell.get(f"sum_assistant{side}_tokens"))
        for mark in ("header", "list", "bold"):
            kinds = cell.get(f"{mark}_count{side}")
            yield sum(map(_count, kinds.values() if isinstance(kinds, Mapping) else [kinds]))

    return tuple(totals())
