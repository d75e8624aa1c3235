"""What was spent, in words."""

from itertools import compress

from rmo_async.budget import Budget, Spend
from rmo_async.ranking import RunResult
from rmo_async.text import counted, dollars, listed


def bill(spent: Spend) -> str:
    calls = counted(spent.calls, "call")
    if not (money := _money(spent)):
        return calls
    # A task that still lacks some of its votes has cost money, but is not yet counted as a call.
    return f"{calls} and {money}" if spent.calls else money


def _money(spent: Spend) -> str:
    """What is known to be spent, and apart from it what is only reserved."""
    if not spent.usd_unknown:
        return dollars(spent.usd) if spent.usd else ""
    calls = counted(spent.calls_unknown, "call")
    unknown = f"up to {dollars(spent.usd_unknown)} more, for {calls} of unknown outcome"
    return f"{dollars(spent.usd_known)} (and {unknown})"


def against_budget(result: RunResult, budget: Budget) -> str:
    """The calls and dollars that count against the caps, each with its cap."""
    spent = result.spent if budget.per == "run" else result.spent_in_journal
    calls = counted(spent.calls, "call")
    if budget.calls is not None:
        calls = f"{spent.calls:,} of {counted(budget.calls, 'call')}"
    if not (budget.usd or spent.usd):
        return calls
    cap = f" of {dollars(budget.usd)}" if budget.usd else ""
    unknown = f" (and up to {dollars(spent.usd_unknown)} more)" if spent.usd_unknown else ""
    return f"{calls}, {dollars(spent.usd_known)}{cap}{unknown}"


def this_runs_spend(result: RunResult) -> str:
    spent = result.spent
    verdicts = sum(x.reused for name, x in spent.oracles.items() if name in result.health)
    answers = f" and {counted(spent.reused - verdicts, 'answer')}" * (spent.reused > verdicts)
    parts = [
        bill(spent),
        f"{spent.retries:,} retried" if spent.retries else "",
        f"{spent.failures:,} with no verdict" if spent.failures else "",
        f"{counted(verdicts, 'verdict')}{answers} reused",
    ]
    return f"This run: {', '.join(filter(None, parts))}."


def retries_and_failures(spent: Spend) -> str:
    parts = [
        f"{spent.retries:,} {'was a retry' if spent.retries == 1 else 'were retries'}",
        f"{spent.failures:,} gave no verdict",
    ]
    said = list(compress(parts, (spent.retries, spent.failures)))
    return f"Of this run's calls, {listed(said)}." if said else ""
