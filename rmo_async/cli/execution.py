"""What `run`, `gate`, `check` and `demo` share: judge, write the files, print, and exit."""

import argparse
import sys
from contextlib import redirect_stdout
from pathlib import Path

from rmo_async.api import rank_sync
from rmo_async.cli.display import watching
from rmo_async.cli.dry_run import dry_run
from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.folders import check_writable
from rmo_async.cli.plan import Plan
from rmo_async.cli.printing import print_result, tell
from rmo_async.cli.report import write_files
from rmo_async.errors import RmoError
from rmo_async.journal import JOURNAL
from rmo_async.ranking import GateDecision, RunResult

_UNFINISHED = {
    "interrupted": Exit.INTERRUPTED,
    "waiting": Exit.WAITING,
    "oracle-failed": Exit.FAILED,
}
_DECISIONS = {"better": Exit.OK, "worse": Exit.WORSE, "undecided": Exit.UNDECIDED}


def execute(plan: Plan, out: Path, args: argparse.Namespace) -> Exit:
    check_writable(out)
    if args.dry_run:
        return dry_run(plan, out, args)
    result = _judge(plan, out, args)
    code = _exit_code(result)
    try:
        result = write_files(result, out, out / JOURNAL)
    finally:
        cut_short = code in _UNFINISHED.values()
        print_result(result, args, decided=not (result.kind == "gate" and cut_short))
    if code == Exit.FAILED:
        raise RmoError(_why_it_failed(result))
    if code == Exit.WAITING and result.cause:
        tell(result.cause)
    elif code in (Exit.WAITING, Exit.INTERRUPTED):
        tell("Run the same command again to go on.")
    return code


def _judge(plan: Plan, out: Path, args: argparse.Namespace) -> RunResult:
    job = plan.job
    job.check_money()
    for note in plan.notes:
        tell(f"Note: {note}")
    # An oracle's own prints must not land in the result.
    with watching(job.budget, verbose=args.verbose) as on_progress, redirect_stdout(sys.stderr):
        result = rank_sync(
            **job.arguments,
            method=plan.method,
            journal=out / JOURNAL,
            reuse=plan.reuse,
            on_progress=on_progress,
            notes=plan.notes,
            wait=args.wait,
            retry_failed=args.retry_failed,
            sources=plan.sources,
        )
    failed = any(health.failures for health in result.health.values())
    if failed and result.stopped == "done" and not job.retries_are_free:
        tell("A rerun does not pay for the failed calls again. Pass --retry-failed to try them.")
    return result


def _exit_code(result: RunResult) -> Exit:
    code = _UNFINISHED.get(result.stopped or "", Exit.FAILED if result.nothing_judged else Exit.OK)
    if not isinstance(result, GateDecision):
        return code
    # With too few prompts a gate asks for nothing, and that is no failure.
    ended_well = code == Exit.OK or (result.stopped == "done" and not result.spent.failures)
    if result.decision == "undecided" and not ended_well:
        return code
    return Exit.INCOMPLETE if result.incomplete else _DECISIONS[result.decision]


def _why_it_failed(result: RunResult) -> str:
    if result.stopped == "oracle-failed":
        return (
            f"{result.cause or 'A judge failed.'}\nThe verdicts so far are kept. Once the "
            "cause is gone, run the same command again to go on."
        )
    reasons = [result.cause] if result.cause else []
    for name, health in result.health.items():
        reasons += [f"{name}, {count:,} times: {error}" for error, count in health.errors.items()]
    return "\n".join(["Nothing could be judged.", *(reasons or result.notes)])
