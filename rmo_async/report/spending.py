"""What was spent, in words."""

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
    counts = {"verdict": verdicts, "answer": spent.reused - verdicts}
    reused = listed([counted(count, noun) for noun, count in counts.items() if count])
    took = f"This run took {bill(spent)}" + (f", and reused {reused}." if reused else ".")
    return f"{took} {retries_and_failures(spent)}".rstrip()


def retries_and_failures(spent: Spend) -> str:
    said = []
    if spent.retries:
        said.append(f"{spent.retries:,} {'was a retry' if spent.retries == 1 else 'were retries'}")
    if spent.failures:
        said.append(f"{spent.failures:,} gave no verdict")
    return f"Of this run's calls, {listed(said)}." if said else ""
