"""The alerts, notes and captions around a ranking's table. They are text, never markup."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rmo_async.ranking import Health, Ranking, RunResult
from rmo_async.report import table
from rmo_async.report.spending import bill
from rmo_async.results.findings import Conflict
from rmo_async.text import counted, listed, ordinal, percent, short_names, shortened

NAME_LENGTH = 48
MOST_NAMED = 4
# A fair judge's first answer wins half of the decided votes. These are distances from a half.
_CLEAR_LEAN, SEVERE_LEAN = 0.02, 0.25
# In one call a place's score has a standard deviation near 1/3, and the range of up to eight
# places seldom passes 4.5 of those.
_CHANCE_GAP_IN_PLACES = 1.5
_MOST_PAIRS = 8
TOO_SMALL = "so small that a rare bad failure, which these prompts may have missed, would undo it"
_STOPS = {
    "budget": "The budget ran out.",
    "interrupted": "It was interrupted.",
    "oracle-failed": "An oracle failed.",
    "waiting": "It is waiting for batches.",
}


def pairs_among(ranking: Ranking) -> int:
    return math.comb(len(ranking.rank_ranges), 2)


def listed_names(items: Sequence[str], names: dict[str, str], conjunction: str = "and") -> str:
    return listed([names.get(item, "") for item in items], MOST_NAMED, conjunction)


def run_alerts(result: RunResult) -> list[str]:
    """What limits trust in a result of any kind, an early stop first."""
    stop = _STOPS.get(result.stopped or "")
    early = [f"The run stopped early. {result.cause or stop}"] if stop else []
    return [*early, *_leanings(result, SEVERE_LEAN)]


def run_notes(result: RunResult) -> list[str]:
    severe = _leanings(result, SEVERE_LEAN)
    mild = [line for line in _leanings(result, _CLEAR_LEAN) if line not in severe]
    return [*mild, *_place_leanings(result), *result.notes]


def alerts(ranking: Ranking) -> list[str]:
    found = run_alerts(ranking)
    if ranking.unranked and not ranking.nothing_judged:
        names = short_names(ranking.unranked[:MOST_NAMED], NAME_LENGTH)
        found.append(f"Unranked, with no verdict at all: {listed_names(ranking.unranked, names)}.")
    return [*found, *map(_conflict, ranking.conflicts)]


def notes(ranking: Ranking) -> list[str]:
    """What else a reader should see beside the table."""
    return [*_change_of_leader(ranking), *_withheld(ranking), *run_notes(ranking)]


def _change_of_leader(ranking: Ranking) -> list[str]:
    if not (ranking.style and ranking.style.plain and ranking.style.controlled):
        return []
    boards = ranking.style.controlled, ranking.style.plain
    leaders = [next(iter(board)) for board in boards]
    level = [table.is_level(board, *leaders) for board in boards]
    if all(level):  # As an item is with itself.
        return []
    names = short_names(leaders, NAME_LENGTH)
    without, left_in = (
        f"{listed_names(leaders, names)} are level" if is_level else f"{names[leader]} leads"
        for leader, is_level in zip(leaders, level, strict=True)
    )
    return [
        f"With length and Markdown taken out, {without}. With them left in, {left_in}. "
        "Longer answers can be better ones, so neither order is the truth."
    ]


def _withheld(ranking: Ranking) -> list[str]:
    """The headline speaks of the leader's pairs."""
    leader = ranking.order[0] if ranking.order and not ranking.top else None
    pairs = [pair for pair in ranking.withheld if pair[0] != leader]
    if not pairs or ranking.leads_with != "separated":
        return []
    names = short_names({item for pair in pairs[:MOST_NAMED] for item in pair}, NAME_LENGTH)
    leads = listed([f"{names.get(a)} over {names.get(b)}" for a, b in pairs], MOST_NAMED)
    which = "These leads are" if len(pairs) > 1 else "This lead is"
    return [f"{which} steady on these prompts, but {TOO_SMALL}: {leads}."]


def open_neighbours(ranking: Ranking) -> str:
    """For a method with no win rates, whose table shows nothing of which pairs are open."""
    if ranking.standings or not ranking.proven:
        return ""
    pairs = [pair for pair in pairwise(ranking.order) if pair not in ranking.proven]
    names = short_names({item for pair in pairs[:_MOST_PAIRS] for item in pair}, NAME_LENGTH)
    words = [
        f"{names[a]} and {names[b]}"
        + " (too close to call)" * bool({(a, b), (b, a)} & ranking.too_close)
        for a, b in pairs[:_MOST_PAIRS]
    ]
    if more := pairs[_MOST_PAIRS:]:
        words.append(f"and {counted(len(more), 'more pair')}")
    return f"These neighbours could lie either way round: {'; '.join(words)}." if words else ""


def leans(health: Health, beyond: float = _CLEAR_LEAN) -> bool:
    """Whether the oracle clearly prefers one position."""
    share = health.first_wins
    return share is not None and max(share.low - 0.5, 0.5 - share.high) > beyond


def _leanings(result: RunResult, beyond: float) -> list[str]:
    return [
        f"Oracle {name} picks the {'first' if share.value > 0.5 else 'second'} answer in "
        f"{percent(max(share.value, 1 - share.value))} of its decided votes; a fair one would in "
        "half." + (" Position often decides its verdict." if leans(health, SEVERE_LEAN) else "")
        for name, health in result.health.items()
        if (share := health.first_wins) and leans(health, beyond)
    ]


def _place_leanings(result: RunResult) -> Iterator[str]:
    for name, scores in result.place_scores.items():
        verdicts = result.health[name].verdicts if name in result.health else 0
        if len(scores) < 2 or not verdicts:
            continue
        best, worst, calls = max(scores), min(scores), verdicts / math.comb(len(scores), 2)
        if best - worst > max(_CHANCE_GAP_IN_PLACES / math.sqrt(calls), 2 * _CLEAR_LEAN):
            yield (
                f"When {name} orders several answers, the one shown "
                f"{ordinal(scores.index(best) + 1)} scores {percent(best)} and the one shown "
                f"{ordinal(scores.index(worst) + 1)} scores {percent(worst)}. "
                "A fair judge would give each place 50%."
            )


def _conflict(conflict: Conflict) -> str:
    items = ", ".join(conflict.items)
    if conflict.kind == "cycle":
        found = f"These beat each other in a cycle: {items}."
    else:
        who = f" ({', '.join(conflict.oracles)})" if conflict.oracles else ""
        found = f"The oracles{who} disagree about {items}."
    return f"{found} The method's proofs assume that this does not happen."


def claim_word(ranking: Ranking) -> str:
    return "told apart" if ranking.leads_with == "separated" else "proven"


def summary(ranking: Ranking) -> str:
    """What this leaderboard and the journal's earlier ones have bought."""
    spent, claims = ranking.spent_on_kind or ranking.spent_in_journal, ranking.claims
    if table.is_estimated(ranking) or not (claims or ranking.leads_with == "separated"):
        return f"This ranking took {bill(spent)}."
    found = f"{len(claims):,} of {counted(pairs_among(ranking), 'pair')} {claim_word(ranking)}"
    return f"{found}, for {bill(spent)}." if spent.calls or spent.usd else f"{found}."


def how_sure(ranking: Ranking) -> str:
    """What the table's ranges mean, in a line."""
    if ranking.leads_with == "separated":
        return (
            "The intervals and rank ranges are estimates for new prompts like these, with about "
            f"{table.confidence(ranking)} confidence in each interval, and in all ranges together."
        )
    if table.is_estimated(ranking):
        return "Intervals, likely ranks and chances are statistical estimates, not proofs."
    if not ranking.proven:
        return "No pair is proven: the order is an estimate."
    scope = "these oracles" if ranking.cells is None else "these prompts and oracles, not new ones"
    assumed = "" if ranking.basis == "win-rate" else ", if the method's assumptions hold"
    return f"Proven means true of {scope}, with {table.confidence(ranking)} confidence{assumed}."


def scales(ranking: Ranking) -> str:
    """What the table's win rates and ratings are measured against, where that is not the usual."""
    sentences = []
    if ranking.style_control:
        sentences.append("Win rates are shown with the effect of length and Markdown taken out.")
    if ranking.baseline:
        name = shortened(ranking.baseline, NAME_LENGTH)
        sentences.append(
            f"{name} is rated 1000, so ratings stay comparable as other models come and go."
        )
    return " ".join(sentences)


def caption(ranking: Ranking, rows: Sequence[table.Row]) -> str:
    """What the table adds to `order`, or leaves out of it."""
    if (hidden := len(ranking.order) - len(rows)) > 0:
        return f"And {hidden:,} more, which are in leaderboard.csv and in `ranking.order`."
    if any(row.left_out for row in rows):
        return f"A place in brackets is a near-tie that the top {len(ranking.order):,} leaves out."
    return ""
