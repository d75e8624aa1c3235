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
from rmo_async.cli.printing import print_result, tell
from rmo_async.cli.report import write_files
from rmo_async.errors import RmoError
from rmo_async.journal import JOURNAL
from rmo_async.ranking import RunResult

_UNFINISHED = {"interrupted": Exit.INTERRUPTED, "waiting": Exit.WAITING}


def make_leaderboard(plan: Plan, out: Path | None, args: argparse.Namespace) -> int:
    result = execute(plan, out, args, wait=args.wait)
    try:
        if out:
            write_files(out, result)
    finally:
        print_result(result, args)
    if code := _UNFINISHED.get(result.stopped or ""):
        if code == Exit.WAITING and result.cause:
            tell(result.cause)
        elif out:
            tell("Run the same command again to go on.")
        return code
    check_outcome(result)
    return Exit.OK


def execute(
    plan: Plan, out: Path | None, args: argparse.Namespace, *, wait: bool = True
) -> RunResult:
    job = plan.job
    job.check_money()
    for note in plan.notes:
        tell(f"Note: {note}")
    if out:
        check_writable(out)
        out.mkdir(parents=True, exist_ok=True)
    # An oracle's own prints must not land in the result.
    with watching(job.budget, verbose=args.verbose) as on_progress, redirect_stdout(sys.stderr):
        result = rank_sync(
            **job.arguments,
            method=plan.method,
            journal=out / JOURNAL if out else None,
            reuse=plan.reuse,
            on_progress=on_progress,
            notes=plan.notes,
            wait=wait,
            retry_failed=args.retry_failed,
            sources=plan.sources,
        )
    failed = any(health.failures for health in result.health.values())
    if failed and out and result.stopped == "done" and not job.retries_are_free:
        tell("A rerun does not pay for the failed calls again. Pass --retry-failed to try them.")
    return result


def check_outcome(result: RunResult) -> None:
    """Raise if an oracle died, or if there is not one verdict behind the result."""
    if result.stopped == "oracle-failed":
        raise RmoError(
            f"{result.cause or 'An oracle failed.'}\nThe verdicts so far are kept. Once the "
            "cause is gone, run the same command again to go on."
        )
    if result.nothing_judged:
        errors = [
            f"{name}, {count:,} times: {reason}"
            for name, health in result.health.items()
            for reason, count in health.errors.items()
        ]
        reasons = [*filter(None, [result.cause]), *errors] or result.notes
        raise RmoError("\n".join(["Nothing could be judged.", *reasons]))
