"""The alerts, notes and captions around a ranking's table. They are text, never markup."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from rmo_async.ranking import Ranking, RunResult
from rmo_async.report import table
from rmo_async.report.claims import ESTIMATE, SEPARATED, claim_kind
from rmo_async.report.position import milder_leans, severe_leans
from rmo_async.report.spending import bill
from rmo_async.results.findings import Conflict
from rmo_async.text import counted, listed, short_names, shortened

NAME_LENGTH = 48
MOST_NAMED = 4
_MOST_PAIRS = 8
_STOPS = {
    "budget": "The budget ran out.",
    "interrupted": "It was interrupted.",
    "oracle-failed": "A judge failed.",
    "waiting": "It is waiting for batches.",
}


class Names(dict[str, str]):
    """What each of a ranking's items is called in a sentence."""

    def __init__(self, ranking: Ranking) -> None:
        super().__init__(short_names(ranking.rank_ranges, NAME_LENGTH))

    def __missing__(self, name: str) -> str:
        """A user's method may mention a name that is not among the items."""
        return shortened(name, NAME_LENGTH)

    def listed(self, items: Iterable[str], conjunction: str = "and") -> str:
        return listed([self[item] for item in items], MOST_NAMED, conjunction)


def pairs_among(ranking: Ranking) -> int:
    return math.comb(len(ranking.rank_ranges), 2)


def alerts(result: RunResult) -> Iterator[str]:
    """What limits trust in a result, an early stop first."""
    if stop := _STOPS.get(result.stopped or ""):
        yield f"The run stopped early. {result.cause or stop}"
    yield from severe_leans(result)
    if isinstance(result, Ranking):
        if result.unranked and not result.nothing_judged:
            yield f"Unranked, with no verdict at all: {Names(result).listed(result.unranked)}."
        yield from map(_conflict, result.conflicts)


def notes(result: RunResult) -> list[str]:
    """What else a reader should see beside the figures."""
    own = [_change_of_leader(result), _withheld(result)] if isinstance(result, Ranking) else []
    return [*filter(None, own), *milder_leans(result), *result.notes]


def _change_of_leader(ranking: Ranking) -> str:
    if not (ranking.style and ranking.style.plain and ranking.style.controlled):
        return ""
    boards = ranking.style.controlled, ranking.style.plain
    leaders = [next(iter(board)) for board in boards]
    level = [table.is_level(board, *leaders) for board in boards]
    if all(level):  # As an item is with itself.
        return ""
    names = Names(ranking)
    without, left_in = (
        f"{names.listed(leaders)} are level" if is_level else f"{names[leader]} leads"
        for leader, is_level in zip(leaders, level, strict=True)
    )
    return (
        f"With length and Markdown taken out, {without}. With them left in, {left_in}. "
        "Longer answers can be better ones, so neither order is the truth."
    )


def _withheld(ranking: Ranking) -> str:
    """The headline speaks of the leader's pairs."""
    leader = ranking.order[0] if ranking.order and not ranking.top else None
    pairs = [pair for pair in ranking.withheld if pair[0] != leader]
    return steady_leads(Names(ranking), pairs) if claim_kind(ranking) is SEPARATED else ""


def steady_leads(names: Names, pairs: Sequence[tuple[str, str]]) -> str:
    """Why these pairs of `Ranking.withheld` are not told apart."""
    if not pairs:
        return ""
    leads = listed([f"{names[better]} over {names[worse]}" for better, worse in pairs], MOST_NAMED)
    subject = f"leads of {leads} are" if len(pairs) > 1 else f"lead of {leads} is"
    return (
        f"The {subject} steady on these prompts, but small. Your prompts may have missed a rare "
        "kind on which the leader fails badly, and that would close the gap."
    )


def open_neighbours(ranking: Ranking) -> str:
    """For a method with no win rates, whose table shows nothing of which pairs are open."""
    if ranking.standings or not ranking.proven:
        return ""
    names, words = Names(ranking), []
    pairs = [pair for pair in pairwise(ranking.order) if pair not in ranking.proven]
    for one, other in pairs[:_MOST_PAIRS]:
        why = " (too close to call)" if table.too_close(ranking, one, other) else ""
        words.append(f"{names[one]} and {names[other]}{why}")
    if more := pairs[_MOST_PAIRS:]:
        words.append(f"and {counted(len(more), 'more pair')}")
    return f"These neighbours could lie either way round: {'; '.join(words)}." if words else ""


def _conflict(conflict: Conflict) -> str:
    items = ", ".join(conflict.items)
    if conflict.kind == "cycle":
        found = f"These beat each other in a cycle: {items}."
    else:
        who = f" ({', '.join(conflict.oracles)})" if conflict.oracles else ""
        found = f"The judges{who} disagree about {items}."
    return f"{found} The method's proofs assume that this does not happen."


def summary(ranking: Ranking) -> str:
    """What this leaderboard and the journal's earlier ones have bought."""
    spent, claims, kind = ranking.spent_to_date, ranking.claims, claim_kind(ranking)
    cost = bill(spent) + (" over all runs" if spent.calls != ranking.spent.calls else "")
    if kind is ESTIMATE or not (claims or kind is SEPARATED):
        return f"This ranking took {cost}."
    found = f"{len(claims):,} of {counted(pairs_among(ranking), 'pair')} {kind.settled}"
    return f"{found}, for {cost}." if spent.calls or spent.usd else f"{found}."


def how_sure(ranking: Ranking) -> str:
    """What the table's ranges mean."""
    kind, confidence = claim_kind(ranking), table.confidence(ranking)
    if kind is SEPARATED:
        return (
            "The intervals and rank ranges are estimates for new prompts like these. Each has "
            f"about {confidence} confidence."
        )
    if kind is ESTIMATE:
        return "Intervals, likely ranks and chances are statistical estimates, not proofs."
    if not ranking.proven:
        return "No pair is proven: the order is an estimate."
    scope = "these judges" if ranking.cells is None else "these prompts and judges, not new ones"
    assumed = "" if ranking.basis == "win-rate" else ", if the method's assumptions hold"
    return f"Proven means true of {scope}, with {confidence} confidence{assumed}."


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
        return f"The rows in brackets are the next best, outside the top {len(ranking.order):,}."
    return ""
