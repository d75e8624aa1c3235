"""The alerts, notes and captions around a ranking's table. They are text, never markup."""

import math
from collections.abc import Sequence

from rmo_async.ranking import Health, Ranking
from rmo_async.report import table
from rmo_async.report.spending import bill
from rmo_async.results.findings import Conflict
from rmo_async.text import counted, listed, percent, short_names

NAME_LENGTH = 48
MOST_NAMED = 4
# A fair judge's first answer wins half of the decided votes. These are distances from a half.
_CLEAR_LEAN, SEVERE_LEAN = 0.02, 0.25
_STOPS = {
    "budget": "The budget ran out.",
    "interrupted": "It was interrupted.",
    "oracle-failed": "An oracle failed.",
    "waiting": "It is waiting for batches.",
}


def nothing_judged(ranking: Ranking) -> bool:
    return pairs_among(ranking) > 0 and not any(x.verdicts for x in ranking.health.values())


def pairs_among(ranking: Ranking) -> int:
    return math.comb(len(ranking.rank_ranges), 2)


def listed_names(items: Sequence[str], names: dict[str, str], conjunction: str = "and") -> str:
    return listed([names.get(item, "") for item in items], MOST_NAMED, conjunction)


def alerts(ranking: Ranking) -> list[str]:
    """What limits trust in the ranking, an early stop first."""
    found = []
    if stop := _STOPS.get(ranking.stopped or ""):
        found.append(f"The run stopped early. {ranking.cause or stop}")
    if ranking.unranked and not nothing_judged(ranking):
        names = short_names(ranking.unranked[:MOST_NAMED], NAME_LENGTH)
        found.append(f"Unranked, for want of any verdict: {listed_names(ranking.unranked, names)}.")
    return [*found, *_leanings(ranking, SEVERE_LEAN), *map(_conflict, ranking.conflicts)]


def notes(ranking: Ranking) -> list[str]:
    """What else a reader should see beside the table."""
    severe = _leanings(ranking, SEVERE_LEAN)
    mild = [line for line in _leanings(ranking, _CLEAR_LEAN) if line not in severe]
    return [*_change_of_leader(ranking), *mild, *ranking.notes]


def _change_of_leader(ranking: Ranking) -> list[str]:
    if not (ranking.style and ranking.style.plain and ranking.style.controlled):
        return []
    plain, controlled = next(iter(ranking.style.plain)), next(iter(ranking.style.controlled))
    if plain == controlled:
        return []
    names = short_names([plain, controlled], NAME_LENGTH)
    return [
        f"With length and Markdown taken out, {names[controlled]} leads; with them left in, "
        f"{names[plain]} does. Longer answers can be better ones, so neither order is the truth."
    ]


def leans(health: Health, beyond: float = _CLEAR_LEAN) -> bool:
    """Whether the oracle clearly prefers one position."""
    share = health.first_wins
    return share is not None and max(share.low - 0.5, 0.5 - share.high) > beyond


def _leanings(ranking: Ranking, beyond: float) -> list[str]:
    return [
        f"Oracle {name} picks the {'first' if share.value > 0.5 else 'second'} answer in "
        f"{percent(max(share.value, 1 - share.value))} of its decided votes; a fair one would in "
        "half." + (" Position often decides its verdict." if leans(health, SEVERE_LEAN) else "")
        for name, health in ranking.health.items()
        if (share := health.first_wins) and leans(health, beyond)
    ]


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
    """What the journal's whole life has bought."""
    spent, claims = ranking.spent_in_journal, ranking.claims
    if table.is_estimated(ranking) or not (claims or ranking.leads_with == "separated"):
        return f"In all: {bill(spent)}."
    found = f"{len(claims):,} of {counted(pairs_among(ranking), 'pair')} {claim_word(ranking)}"
    return f"{found}, for {bill(spent)}." if spent.calls else f"{found}."


def how_sure(ranking: Ranking) -> str:
    """What the table's ranges mean, in a line."""
    if ranking.leads_with == "separated":
        return (
            f"For new prompts like these, at about {table.confidence(ranking)} confidence: each "
            "interval alone, and all rank ranges together. They are estimates, not proofs."
        )
    if table.is_estimated(ranking):
        return "Intervals, likely ranks and chances are a model's estimates, not proofs."
    if not ranking.proven:
        return "No pair is proven: the order is an estimate."
    scope = "these oracles" if ranking.cells is None else "these prompts and oracles, not new ones"
    assumed = "" if ranking.basis == "win-rate" else ", if the method's assumptions hold"
    return f"Proven means true of {scope}, with {table.confidence(ranking)} confidence{assumed}."


def caption(ranking: Ranking, rows: Sequence[table.Row]) -> str:
    """What the table adds to `order`, or leaves out of it."""
    if (hidden := len(ranking.order) - len(rows)) > 0:
        return f"And {hidden:,} more, which are in leaderboard.csv and in `ranking.order`."
    if any(row.left_out for row in rows):
        return f"A place in brackets is a near-tie that the top {len(ranking.order):,} leaves out."
    return ""
