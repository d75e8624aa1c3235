"""`rmo gate`."""

import argparse
from dataclasses import replace

from rmo_async.cli.execution import execute
from rmo_async.cli.folders import out_folder
from rmo_async.cli.plan import load_plan
from rmo_async.errors import InputError, suggest
from rmo_async.methods.gate import Gate


def run(args: argparse.Namespace) -> int:
    out = out_folder(args)
    if out.is_dir() and not args.dry_run:
        # A run that fails must not leave an earlier build's decision to be read as its own.
        for name in ("gate.json", "gate.md"):
            (out / name).unlink(missing_ok=True)
    gate = Gate(args.candidate, args.baseline, args.margin)
    plan = load_plan(args.settings, gate=gate)
    pair = [gate.candidate, gate.baseline]
    known = {*plan.job.items, *plan.data.models}.union(*(x.items for x in plan.job.oracles))
    for item in pair:
        if item not in known:
            raise InputError(f"{args.settings} has no model {item!r}. {suggest(item, known)}")
    job = replace(plan.job, items=pair, top=None, baseline=None)
    return execute(replace(plan, job=job), out, args)
