"""Reads AlpacaEval's annotations, whose `preference` runs from 1 (the first model wins) to 2."""

import numpy as np

from rmo_async.data.cells import BadCell, optional_number, quoted
from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.readers.verdict_words import Game


def games(chunk: Chunk) -> list[Game]:
    """It writes 0 for equal outputs. Other tools write that for a win of the first."""
    preference = chunk.array("preference", _preference)
    first, second = chunk.peek("output_1"), chunk.peek("output_2")
    if not (chunk.has("generator_2") and (preference > 1).any()):
        for at in np.flatnonzero(preference == 0).tolist():
            if first[at] is None or first[at] != second[at]:
                raise row_error(
                    chunk.source,
                    chunk.rows[at],
                    "preference is 0, so its scale is ambiguous: that is a tie in AlpacaEval's "
                    "files, and often a win elsewhere. Write a column named winner.",
                )
    return [Game(np.where(preference == 0, 0.5, 2 - preference), chunk.column("raw_completion"))]


def _preference(cell: object) -> float:
    preference = optional_number(cell)
    if preference != 0 and (preference < 1 or preference > 2):
        raise BadCell(
            f"is {quoted(cell)}. Expected AlpacaEval's scale: from 1 (the first model wins) to 2. "
            "For another scale, write a column named winner."
        )
    return preference
