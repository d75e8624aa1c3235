"""`rmo run`."""

import argparse
from pathlib import Path

from rmo_async.cli.execution import execute
from rmo_async.cli.folders import out_folder
from rmo_async.cli.plan import load_plan
from rmo_async.errors import InputError
from rmo_async.methods.registry import METHODS, describe
from rmo_async.report.outputs import export_paths


def run(args: argparse.Namespace) -> int:
    plan, out = load_plan(args.settings), out_folder(args)
    for path in {*map(Path.resolve, plan.inputs)} & {*map(Path.resolve, export_paths(out))}:
        raise InputError(
            f"The run reads {path}, and would write over it. Move it, or choose another --out."
        )
    name, _ = describe(plan.method)
    if name in METHODS and name != "win-rate" and any(view.slow for view in plan.job.views):
        plan.notes.append(
            f"{name!r} asks in many small rounds, and a batch can take a day for each. "
            "'win-rate' takes about four."
        )
    return execute(plan, out, args)
