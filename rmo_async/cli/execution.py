"""Carries out a plan, with progress on standard error, and says how it ended."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from rmo_async.api import rank_sync
from rmo_async.cli.arguments import check_writable
from rmo_async.cli.display import watching
from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.plan import Plan
from rmo_async.cli.printing import print_ranking, tell
from rmo_async.cli.report import write_files
from rmo_async.errors import RmoError
from rmo_async.journal import JOURNAL
from rmo_async.ranking import Ranking
from rmo_async.report.wording import nothing_judged

_UNFINISHED = {"interrupted": Exit.INTERRUPTED, "waiting": Exit.WAITING}


def make_leaderboard(plan: Plan, out: Path | None, args: argparse.Namespace) -> int:
    ranking = execute(plan, out, args, wait=args.wait)
    try:
        if out:
            write_files(out, ranking)
    finally:
        print_ranking(ranking, args)
    if code := _UNFINISHED.get(ranking.stopped or ""):
        if code == Exit.WAITING and ranking.cause:
            tell(ranking.cause)
        elif out:
            tell("Run the same command again to go on.")
        return code
    check_outcome(ranking)
    return Exit.OK


def execute(
    plan: Plan, out: Path | None, args: argparse.Namespace, *, wait: bool = True
) -> Ranking:
    job = plan.job
    job.check_money()
    for note in plan.notes:
        tell(f"Note: {note}")
    if out:
        check_writable(out)
        out.mkdir(parents=True, exist_ok=True)
    # An oracle's own prints must not land in the result.
    with watching(job.budget, verbose=args.verbose) as on_progress, redirect_stdout(sys.stderr):
        ranking = rank_sync(
            **job.arguments,
            method=plan.method,
            journal=out / JOURNAL if out else None,
            on_progress=on_progress,
            notes=plan.notes,
            wait=wait,
            retry_failed=args.retry_failed,
            sources=plan.sources,
        )
    failed = any(health.failures for health in ranking.health.values())
    if failed and out and ranking.stopped == "done" and not job.retries_are_free:
        tell("To pay for the failed cells again, change the judge or pass --retry-failed.")
    return ranking


def check_outcome(ranking: Ranking) -> None:
    """Raise if an oracle died, or if there is not one verdict behind the result."""
    if ranking.stopped == "oracle-failed":
        raise RmoError(
            f"{ranking.cause or 'An oracle failed.'}\nThe verdicts so far are kept. Once the "
            "cause is gone, run the same command again to go on."
        )
    if nothing_judged(ranking):
        errors = [
            f"{name}, {count:,} times: {reason}"
            for name, health in ranking.health.items()
            for reason, count in health.errors.items()
        ]
        reasons = [*filter(None, [ranking.cause]), *errors] or ranking.notes
        raise RmoError("\n".join(["Nothing could be judged.", *reasons]))
