"""How each tool writes a verdict, read as the first model's score. NaN means none."""

import math
from collections.abc import Mapping, Sequence

from rmo_async.data.cells import BadCell, flag, label, optional_number, shown
from rmo_async.data.chunk import column_name

_TIES = (
    *("tie", "tied", "draw", "drawn", "tie_(bothbad)", "tie_(inconsistent)"),
    *("both_bad", "both_good"),
)
_WINNERS = {
    **dict.fromkeys(("model_a", "model_1", "left", "a"), 1.0),
    **dict.fromkeys(("model_b", "model_2", "right", "b"), 0.0),
    **dict.fromkeys(_TIES, 0.5),
}
ARENA_HARD_LABELS = {
    **dict.fromkeys(("A>B", "A>>B", "B<A", "B<<A"), 1.0),
    **dict.fromkeys(("B>A", "B>>A", "A<B", "A<<B"), 0.0),
    **dict.fromkeys(("A=B", "B=A"), 0.5),
}
"""The score of answer A."""
_ANSWERS = {"yes": 1.0, "y": 1.0, "no": 0.0, "n": 0.0, "win": 0.0, "won": 0.0}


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


def mt_bench_game(cell: object) -> float:
    word = label(cell)
    score = winner_word(word)
    if math.isnan(score) and word.casefold() != "error":
        raise BadCell(f"is {shown(cell)}. Expected model_1, model_2, tie or error.")
    return score


def arena_hard_games(cell: object) -> tuple[float, float]:
    """The score of whichever answer was A, in each of the two games."""
    games = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(games, str) or not isinstance(games, Sequence) or len(games) > 2:
        raise BadCell(f"must be a list of up to two games, not {shown(cell)}.")
    scores = [math.nan, math.nan]
    for position, game in enumerate(games):
        word = game.get("score", game) if isinstance(game, Mapping) else game
        if isinstance(word, Mapping):
            raise BadCell(f"must hold a score for each game, not {shown(word)}.")
        # The tool records whatever the judge put in brackets.
        scores[position] = ARENA_HARD_LABELS.get(str(word).strip().upper(), math.nan)
    return scores[0], scores[1]


def alpaca_preference(cell: object) -> float:
    preference = optional_number(cell)
    if preference != 0 and (preference < 1 or preference > 2):
        raise BadCell(
            f"is {shown(cell)}. Expected AlpacaEval's scale: from 1 (the first model wins) to 2. "
            "For another scale, write a column named winner."
        )
    return preference


def soft_score(cell: object) -> float:
    score = optional_number(cell)
    if not 0 <= score <= 1:
        raise BadCell(f"is {shown(cell)}. Expected a number from 0 to 1.")
    return score
