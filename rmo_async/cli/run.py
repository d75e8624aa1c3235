"""`rmo run`."""

import argparse
from dataclasses import replace
from pathlib import Path

from rmo_async.cli.arguments import add_run_arguments, out_folder
from rmo_async.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--no-wait",
        dest="wait",
        action="store_false",
        help="submit batches, collect those that are ready, and exit",
    )


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.dry_run import dry_run
    from rmo_async.cli.execution import make_leaderboard
    from rmo_async.cli.plan import load_plan
    from rmo_async.methods.registry import METHODS, describe

    plan, out = load_plan(args.settings), out_folder(args)
    # The report's code is slow to load, and a dry run has no other use for it.
    if any(path.resolve().parent == out.resolve() for path in plan.inputs):
        from rmo_async.report.outputs import export_paths

        for path in {*map(Path.resolve, plan.inputs)} & {*map(Path.resolve, export_paths(out))}:
            raise InputError(
                f"The run reads {path}, and would write over it. Move it, or choose another --out."
            )
    name = describe(plan.method)[0]
    if name in METHODS and name != "win-rate" and any(view.slow for view in plan.job.views):
        note = f"{name!r} asks in many small rounds, and a batch can take a day for each."
        plan = replace(plan, notes=[*plan.notes, f"{note} 'win-rate' takes about four."])
    if args.dry_run:
        return dry_run(plan, out, args)
    return make_leaderboard(plan, out, args)
