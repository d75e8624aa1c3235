"""Compares what a ranking cost with judging everything, where the two can be compared."""

from dataclasses import dataclass

from rmo_async.budget import TotalSpend
from rmo_async.ranking import Ranking
from rmo_async.report.claims import ESTIMATE, claim_kind
from rmo_async.report.spending import bill
from rmo_async.text import counted, dollars, percent


@dataclass(frozen=True)
class Savings:
    share: float | None
    """The oracles' calls, as a share of judging everything. None if that would mislead."""
    sentences: list[str]


def savings(ranking: Ranking) -> Savings:
    """It counts the journal's earlier leaderboards too: a resumed run must not look cheap."""
    own = ranking.spent_to_date
    bills = own.oracles
    # What is paid for and gives no verdicts is a live model, or a grader of single answers.
    suppliers = ranking.spent.oracles.keys() - ranking.health.keys()
    # An earlier run's oracle counts too: it may be one of these, under another name.
    judging = TotalSpend.of({name: bills[name] for name in bills if name not in suppliers})
    live = suppliers & ranking.rank_ranges.keys()
    answering, grading = (
        TotalSpend.of({name: bills[name] for name in bills if name in names})
        for names in (live, suppliers - live)
    )
    besides = [f"The live models' answers took {bill(answering)}."] if answering.calls else []
    if ranking.spent_in_journal.calls > own.calls:
        rest = ranking.spent_in_journal.calls - own.calls
        besides.append(f"Gates and checks in the same journal took {counted(rest, 'more call')}.")
    if ranking.cells is None:
        reason = (
            "A judge here has no fixed list of prompts, so there is no full cost to compare with."
        )
        return Savings(None, [reason, *besides])
    if grading.calls:
        spent = bill(judging + grading)
        reason = "No saving is claimed, since comparing answers that have grades is free."
        return Savings(None, [f"Judging took {spent}.", reason, *besides])
    if judging.usd and not judging.calls:
        return Savings(None, [f"Judging took {bill(judging)}.", *besides])
    if not (ranking.cells and judging.calls):
        return Savings(None, ["No verdict was bought for this ranking.", *besides])
    share = judging.calls / ranking.cells
    everything = counted(ranking.cells, "call")
    if ranking.usd_for_all_cells:
        everything += f" and about {dollars(ranking.usd_for_all_cells)}"
    sentences = [
        f"Judging everything would take {everything}. "
        f"This ranking took {bill(judging)}, retries and earlier runs included."
    ]
    proof = "the ranking is an estimate"
    if (kind := claim_kind(ranking)) is not ESTIMATE:
        proof = f"{percent(ranking.share_claimed)} of the pairs are {kind.settled}"
    if share >= 1:
        sentences.append(f"No calls were saved, and {proof}.")
    elif ranking.stopped == "done":
        left = (ranking.usd_for_all_cells or 0) - judging.usd
        money = f", or about {dollars(left)}" if left > 0 else ""
        sentences.append(f"That saves {percent(1 - share)} of the calls{money}, and {proof}.")
    else:
        sentences.append(
            f"The run did not finish, so the rest is unspent rather than saved. So far {proof}."
        )
    return Savings(share, [*sentences, *besides])
