"""Reads Arena-Hard's judgments. Game 1 shows the baseline first, and game 2 the model."""

import math
from collections.abc import Mapping

import numpy as np

from rmo_async.data.cells import BadCell, as_list, quoted
from rmo_async.data.chunk import Chunk, dig
from rmo_async.data.readers.verdict_words import Game

ARENA_HARD_LABELS = {
    **dict.fromkeys(("A>B", "A>>B", "B<A", "B<<A"), 1.0),
    **dict.fromkeys(("B>A", "B>>A", "A<B", "A<<B"), 0.0),
    **dict.fromkeys(("A=B", "B=A"), 0.5),
}
"""The score of answer A."""


def games(chunk: Chunk) -> list[Game]:
    scores, played = np.array(chunk.read("games", _scores)), chunk.read("games", as_list)
    # Version 2 keeps the judge's reply in an object.
    first, second = (
        [dig(one, f"{n}.judgment.answer") or dig(one, f"{n}.judgment") for one in played]
        for n in (0, 1)
    )
    return [Game(scores[:, 0], first), Game(scores[:, 1], second, swapped=True)]


def _scores(cell: object) -> list[float]:
    """The score of whichever answer was A, in each of the two games."""
    if not isinstance(cell, list | tuple | np.ndarray) or len(cell) > 2:
        raise BadCell(f"must be a list of up to two games, not {quoted(cell)}.")
    scores = [math.nan, math.nan]
    for position, game in enumerate(cell):
        word = game.get("score", game) if isinstance(game, Mapping) else game
        if isinstance(word, Mapping):
            raise BadCell(f"must hold a score for each game, not {quoted(word)}.")
        # The tool records whatever the judge put in brackets.
        scores[position] = ARENA_HARD_LABELS.get(str(word).strip().upper(), math.nan)
    return scores
