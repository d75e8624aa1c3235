"""A ranking in plain sentences, for every view of it. The results are text, never markup."""

import math

from rmo_async.findings import Conflict
from rmo_async.ranking import Ranking
from rmo_async.report.text import counted, dollars, printable

_STOPS = {
    "budget": "The budget ran out.",
    "interrupted": "It was interrupted.",
    "oracle-failed": "An oracle failed.",
}


def pairs_among(ranking: Ranking) -> int:
    return math.comb(len(ranking.rank_ranges), 2)


def nothing_judged(ranking: Ranking) -> bool:
    return pairs_among(ranking) > 0 and not any(x.verdicts for x in ranking.health.values())


def summary(ranking: Ranking) -> str:
    spent = ranking.spent_in_journal
    proof = f"{len(ranking.proven):,} of {counted(pairs_among(ranking), 'pair')} proven"
    price = f" and {dollars(spent.usd)}" if spent.usd else ""
    return f"{proof}, for {counted(spent.calls, 'call')}{price}." if spent.calls else f"{proof}."


def meaning_of_proven(ranking: Ranking) -> str:
    if ranking.guarantee:
        return ranking.guarantee
    if not ranking.proven:
        return "Nothing is proven: the order is an estimate."
    return "The method does not say what its proofs assume, or how sure they are."


def alerts(ranking: Ranking) -> list[str]:
    """What limits trust in the ranking: an early stop, and evidence against the method."""
    stop = _STOPS.get(ranking.stopped or "")
    stops = [f"The run stopped early. {ranking.cause or stop}"] if stop else []
    return [*stops, *map(_conflict, ranking.conflicts)]


def remarks(ranking: Ranking) -> list[str]:
    """All that a reader should see beside the table."""
    decision = [f"Decision on the candidate: {ranking.decision}."] if ranking.decision else []
    return [printable(line) for line in (*decision, *alerts(ranking), *ranking.notes)]


def _conflict(conflict: Conflict) -> str:
    items = ", ".join(conflict.items)
    if conflict.kind == "cycle":
        found = f"These beat each other in a cycle: {items}."
    else:
        who = f" ({', '.join(conflict.oracles)})" if conflict.oracles else ""
        found = f"The oracles{who} disagree about {items}."
    return f"{found} The method's proofs assume that this does not happen."
