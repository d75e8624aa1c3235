"""What was spent, in words."""

from rmo_async.budget import Spend
from rmo_async.ranking import Ranking
from rmo_async.text import counted, dollars


def bill(spent: Spend) -> str:
    return " and ".join(filter(None, [counted(spent.calls, "call"), _money(spent)]))


def _money(spent: Spend) -> str:
    """What is known to be spent, and apart from it what is only reserved."""
    if not spent.usd_unknown:
        return dollars(spent.usd) if spent.usd else ""
    return f"{dollars(spent.usd_known)} (and {unknown_spend(spent)})"


def unknown_spend(spent: Spend) -> str:
    calls = counted(spent.calls_unknown, "call")
    return f"up to {dollars(spent.usd_unknown)} more, for {calls} of unknown outcome"


def this_runs_spend(ranking: Ranking) -> str:
    spent = ranking.spent
    verdicts = sum(x.reused for name, x in spent.oracles.items() if name in ranking.health)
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
        f"{spent.retries:,} repeated an earlier attempt" * bool(spent.retries),
        f"{spent.failures:,} ended with no verdict" * bool(spent.failures),
    ]
    return f"Of those calls, {' and '.join(filter(None, parts))}." if any(parts) else ""
