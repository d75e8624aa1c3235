"""`rmo gate`."""

import argparse
from dataclasses import replace

from rmo_async.cli.arguments import add_run_arguments, out_folder
from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError, suggest

_EXITS = {"better": Exit.OK, "worse": Exit.WORSE, "undecided": Exit.UNDECIDED}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--candidate", required=True, metavar="X", help="the model on trial")
    parser.add_argument("--baseline", required=True, metavar="Y", help="the model to beat")
    parser.add_argument(
        "--margin",
        type=float,
        default=0.0,
        metavar="M",
        help="pass if the candidate's win rate is above 0.5 - M (default: 0)",
    )
    add_run_arguments(parser)
    parser.epilog = (
        f"Exit codes: {Exit.OK} better, or no worse by the margin; {Exit.WORSE} worse; "
        f"{Exit.UNDECIDED} undecided. Any other is an error."
    )


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.dry_run import dry_run
    from rmo_async.cli.execution import check_outcome, execute
    from rmo_async.cli.plan import load_plan
    from rmo_async.cli.results import print_document, print_json, tell
    from rmo_async.methods.gate import Gate
    from rmo_async.report.document import Alert, Footnote, Heading
    from rmo_async.report.wording import alerts, spending

    gate = Gate(args.candidate, args.baseline, args.margin)
    plan = load_plan(args.settings)
    pair = [gate.candidate, gate.baseline]
    known = {*plan.job.items, *plan.data.models}.union(*(x.items for x in plan.job.oracles))
    for item in pair:
        if item not in known:
            raise InputError(f"{args.settings} has no item {item!r}. {suggest(item, known)}")
    plan = replace(plan, job=replace(plan.job, items=pair, top=None), method=gate)
    if args.dry_run:
        return dry_run(plan, out_folder(args), as_json=args.json)
    ranking = execute(plan, out_folder(args), verbose=args.verbose)
    decision = ranking.decision or "undecided"
    if args.json:
        print_json({"decision": decision, **vars(gate), **ranking.to_dict()})
    if decision == "undecided":
        if ranking.stopped == "interrupted":
            tell("Interrupted. Run the same command again to go on.")
            return Exit.INTERRUPTED
        # With too few prompts the gate asks for nothing, and that is no failure.
        if ranking.stopped != "done" or ranking.spent.failures:
            check_outcome(ranking)
    if not args.json:
        blocks: list[str] = [
            Heading(_headline(decision, **vars(gate))),
            *map(Alert, alerts(ranking)),
        ]
        blocks += [*ranking.notes, spending(ranking), Footnote(ranking.guarantee)]
        print_document(blocks, markdown=args.markdown)
    return _EXITS[decision]


def _headline(decision: str, candidate: str, baseline: str, margin: float) -> str:
    if decision == "undecided":
        return f"UNDECIDED: {candidate} against {baseline}."
    if not margin:
        return f"{decision.upper()}: {candidate} is {decision} than {baseline}."
    if decision == "better":
        return f"NO WORSE: {candidate} is not behind {baseline} by the margin, {margin:g}."
    return f"WORSE: {candidate} is behind {baseline} by the margin, {margin:g}, or more."
