"""`rmo check`."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from rmo_async.cli.arguments import (
    add_columns_argument,
    add_run_arguments,
    check_writable,
    out_folder,
    own_columns,
)
from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError

if TYPE_CHECKING:
    from rmo_async.check.labels import LabelledPair
    from rmo_async.cli.plan import Plan
    from rmo_async.protocol import Request

_PAIRS = 300
_MOST_PAIRS = 100_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--labels",
        action="append",
        type=Path,
        metavar="FILE",
        help="votes that you trust, or the folder of a run in which people voted; may be repeated. "
        "Without labels, the other judges are compared with the one that judges pairs",
    )
    parser.add_argument(
        "--pairs", type=int, metavar="N", help=f"without labels, how many to sample ({_PAIRS})"
    )
    parser.add_argument(
        "--labeller", action="append", metavar="NAME", help="only these labels; may be repeated"
    )
    add_columns_argument(parser)
    add_run_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rmo_async.check.method import Check
    from rmo_async.check.sampling import put_in_groups
    from rmo_async.cli.execution import check_outcome, execute
    from rmo_async.cli.plan import load_plan
    from rmo_async.cli.printing import print_result, tell
    from rmo_async.report.outputs import write_result

    plan, out = _of_judges(load_plan(args.settings)), out_folder(args)
    pairs, notes = _labelled(plan, args) if args.labels else (_sampled(plan, args), [])
    put_in_groups(plan.job, pairs)
    check = Check(plan.job, pairs)
    plan = replace(plan, method=check, notes=[*plan.notes, *notes])
    if args.dry_run:
        check_writable(out)
        return _dry_run(plan, check.requests, args)
    result = execute(plan, out, args)
    write_result(out, result)
    tell(f"Wrote check.json and check.md to {out}")
    print_result(result, args)
    if result.stopped == "interrupted":
        return Exit.INTERRUPTED
    check_outcome(result)
    return Exit.OK


def _labelled(plan: "Plan", args: argparse.Namespace) -> tuple[list["LabelledPair"], list[str]]:
    from rmo_async.check.labels import labelled_pairs, read_labels

    if args.pairs is not None:
        raise InputError("--pairs is for a check without --labels. With them, all are judged.")
    labels, notes = read_labels(args.labels, args.labeller, own_columns(args), plan.data)
    pairs, left_out = labelled_pairs(labels, plan.job)
    if live := sorted(plan.data.candidates.keys() & {x for one in pairs for x in (one.a, one.b)}):
        notes.append(
            f"The answers of {', '.join(live)} are live ones. Labels hold only for the answers "
            "that the labellers saw, so use the output folder that has those."
        )
    return pairs, notes + left_out


def _sampled(plan: "Plan", args: argparse.Namespace) -> list["LabelledPair"]:
    from rmo_async.check.sampling import sampled_pairs

    if args.labeller:
        raise InputError("--labeller picks among the votes in --labels, so give those too.")
    if args.pairs is not None and not 0 < args.pairs <= _MOST_PAIRS:
        raise InputError(f"--pairs must be from 1 to {_MOST_PAIRS:,}.")
    return sampled_pairs(plan.job, args.pairs or _PAIRS)


def _of_judges(plan: "Plan") -> "Plan":
    """People are asked nothing: theirs are the labels."""
    judges = [oracle for oracle in plan.job.oracles if not oracle.by_people]
    if not judges:
        raise InputError("There is no judge to check, other than people. Add one to [[oracles]].")
    job = replace(plan.job, oracles=judges, top=None, tolerance=None, style_control=False)
    for view in job.views:
        if not view.finite:
            raise InputError(f"Oracle {view.name!r} has no prompts, so no label is about it.")
    return replace(plan, job=job)


def _dry_run(plan: "Plan", requests: list["Request"], args: argparse.Namespace) -> int:
    from rmo_async.check.prices import calls_behind, payers
    from rmo_async.cli.printing import print_document, print_json
    from rmo_async.report.document import Table
    from rmo_async.text import dollars

    costs, paying = {}, payers(plan.job)
    for payer in dict.fromkeys(paying):
        calls = len(calls_behind(plan.job, (x for x in requests if paying[x.oracle] is payer)))
        costs[payer.name] = calls, None if payer.price is None else payer.price * calls
    if args.json:
        oracles = {name: {"calls": calls, "usd": usd} for name, (calls, usd) in costs.items()}
        print_json({"oracles": oracles, "notes": list(plan.notes)})
    else:
        rows = [
            [name, f"{calls:,}", "unknown" if usd is None else dollars(usd)]
            for name, (calls, usd) in costs.items()
        ]
        last = "Retries and live answers are extra, and stored verdicts free. Nothing was called."
        table = Table(["Judge", "Calls", "At the typical price"], rows)
        print_document([table, *plan.notes, last], markdown=args.markdown)
    plan.job.check_money()
    return Exit.OK
