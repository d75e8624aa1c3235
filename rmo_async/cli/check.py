"""`rmo check`."""

import argparse
from dataclasses import replace

from rmo_async.check.labels import LabelledPair, labelled_pairs, read_labels
from rmo_async.check.method import Check
from rmo_async.check.sampling import put_in_groups, sampled_pairs
from rmo_async.cli.execution import execute
from rmo_async.cli.folders import out_folder
from rmo_async.cli.parser import SAMPLED_PAIRS, own_columns
from rmo_async.cli.plan import Plan, load_plan
from rmo_async.errors import InputError
from rmo_async.scheduler.job import Job

_MOST_PAIRS = 100_000


def run(args: argparse.Namespace) -> int:
    plan = load_plan(args.settings)
    plan = replace(plan, job=_without_people(plan.job))
    pairs, notes = _labelled(plan, args) if args.labels else (_sampled(plan.job, args), [])
    put_in_groups(plan.job, pairs)
    plan = replace(plan, method=Check(plan.job, pairs), notes=plan.notes + notes)
    return execute(plan, out_folder(args), args)


def _without_people(job: Job) -> Job:
    """People's votes are the labels, so a check asks them nothing."""
    judges = [oracle for oracle in job.oracles if not oracle.by_people]
    if not judges:
        raise InputError("There is no judge to check, other than people. Add one to [[oracles]].")
    job = replace(job, oracles=judges, top=None, tolerance=None, style_control=False)
    for view in job.views:
        if not view.finite:
            raise InputError(f"The judge {view.name!r} has no prompts, so no label is about it.")
    return job


def _labelled(plan: Plan, args: argparse.Namespace) -> tuple[list[LabelledPair], list[str]]:
    """The pairs, and notes for the user."""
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


def _sampled(job: Job, args: argparse.Namespace) -> list[LabelledPair]:
    if args.labeller:
        raise InputError("--labeller picks among the votes in --labels, so give those too.")
    if args.pairs is not None and not 0 < args.pairs <= _MOST_PAIRS:
        raise InputError(f"--pairs must be from 1 to {_MOST_PAIRS:,}.")
    return sampled_pairs(job, args.pairs or SAMPLED_PAIRS)
