"""The three kinds of claim that a leaderboard can make, and the words for each."""

from typing import Literal, NamedTuple

from rmo_async.ranking import Ranking


class ClaimKind(NamedTuple):
    name: Literal["separated", "proven", "estimate"]
    ranks: str
    """The title of the column of rank ranges."""
    settled: str
    """As in "9 of 10 pairs told apart"."""
    best: str
    """As in "A is best"."""
    above: str
    """As in "A is proven above B"."""
    not_above: str


SEPARATED = ClaimKind(
    name="separated",
    ranks="Rank range",
    settled="told apart",
    best="best",
    above="is reliably ahead of",
    not_above="can't be told apart from",
)
"""About new prompts like the run's."""

PROVEN = ClaimKind(
    name="proven",
    ranks="Proven ranks",
    settled="proven",
    best="proven best",
    above="is proven above",
    not_above="is not proven above",
)
"""About the prompts and judges at hand."""

ESTIMATE = PROVEN._replace(name="estimate", ranks="Likely ranks")
"""The intervals and ranks come from a model, as when there are very many items."""


def claim_kind(ranking: Ranking) -> ClaimKind:
    first = next(iter(ranking.standings.values()), None)
    if first and first.likely_ranks:
        return ESTIMATE
    return SEPARATED if ranking.leads_with == "separated" else PROVEN
