"""`rmo gate`."""

import argparse
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from rmo_async.cli.arguments import add_run_arguments, out_folder
from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError, suggest
from rmo_async.journal import JOURNAL

if TYPE_CHECKING:
    from rmo_async.ranking import GateDecision

_EXITS = {"better": Exit.OK, "worse": Exit.WORSE, "undecided": Exit.UNDECIDED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--candidate", required=True, metavar="X", help="the model on trial")
    parser.add_argument("--baseline", required=True, metavar="Y", help="the model to beat")
    parser.add_argument(
        "--margin",
        type=float,
        default=0.0,
        metavar="M",
        help="pass if the candidate's win rate is above 0.5 - M, so 0.05 is 5 points (default: 0)",
    )
    add_run_arguments(parser)
    parser.epilog = (
        f"Exit codes: {Exit.OK} better, or no worse by the margin; {Exit.WORSE} worse; "
        f"{Exit.UNDECIDED} undecided; {Exit.INCOMPLETE} incomplete, as when the budget ran out. "
        "Any other is an error."
    )


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.dry_run import dry_run
    from rmo_async.cli.execution import check_outcome, execute
    from rmo_async.cli.plan import load_plan
    from rmo_async.cli.printing import print_document, print_result, tell
    from rmo_async.methods.gate import Gate
    from rmo_async.report.outputs import with_prompt_texts, write_result
    from rmo_async.report.voters import voters_blocks

    out = out_folder(args)
    if out.is_dir() and not args.dry_run:
        # A run that fails must not leave an earlier build's decision to be read as its own.
        for name in ("gate.json", "gate.md"):
            (out / name).unlink(missing_ok=True)
    gate = Gate(args.candidate, args.baseline, args.margin)
    plan = load_plan(args.settings, for_one_pair=True)
    pair = [gate.candidate, gate.baseline]
    known = {*plan.job.items, *plan.data.models}.union(*(x.items for x in plan.job.oracles))
    for item in pair:
        if item not in known:
            raise InputError(f"{args.settings} has no item {item!r}. {suggest(item, known)}")
    plan = replace(plan, job=replace(plan.job, items=pair, top=None, baseline=None), method=gate)
    if args.dry_run:
        return dry_run(plan, out, args)
    result = with_prompt_texts(cast("GateDecision", execute(plan, out, args)), out / JOURNAL)
    write_result(out, result)
    if args.json:
        print_result(result, args)
    if result.decision == "undecided":
        if result.stopped == "interrupted":
            if not (args.json or args.markdown) and (voters := voters_blocks(result)):
                print_document(voters)
            tell("Interrupted. Run the same command again to go on.")
            return Exit.INTERRUPTED
        # With too few prompts the gate asks for nothing, and that is no failure.
        if result.stopped != "done" or result.spent.failures:
            check_outcome(result)
    if not args.json:
        print_result(result, args)
    return Exit.INCOMPLETE if result.incomplete else _EXITS[result.decision]
