"""Reads MT-Bench's judgments of pairs, which have a game in each order."""

import math

from rmo_async.data.cells import BadCell, label, quoted
from rmo_async.data.chunk import Chunk
from rmo_async.data.readers.verdict_words import Game, winner_word


def games(chunk: Chunk) -> list[Game]:
    """Game 2 showed model_2 first, but its winner is already mapped back."""
    first, second = (chunk.array(f"g{n}_winner", _score) for n in (1, 2))
    return [
        Game(first, chunk.column("g1_judgment")),
        Game(1 - second, chunk.column("g2_judgment"), swapped=True),
    ]


def _score(cell: object) -> float:
    word = label(cell)
    score = winner_word(word)
    if math.isnan(score) and word.casefold() != "error":
        raise BadCell(f"is {quoted(cell)}. Expected model_1, model_2, tie or error.")
    return score
