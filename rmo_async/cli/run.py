"""`rmo run`."""

import argparse

from rmo_async.cli.arguments import add_run_arguments, out_folder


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

    plan = load_plan(args.settings)
    if args.dry_run:
        return dry_run(plan, out_folder(args), as_json=args.json, markdown=args.markdown)
    return make_leaderboard(plan, out_folder(args), args)
