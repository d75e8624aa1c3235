"""`rmo demo`."""

import argparse
from importlib.resources import files
from pathlib import Path

from rmo_async.cli.arguments import add_format_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="also write the journal and the report there"
    )
    add_format_arguments(parser)
    parser.set_defaults(verbose=False, wait=True, retry_failed=False)


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.config import parse_config
    from rmo_async.cli.execution import make_leaderboard
    from rmo_async.cli.plan import make_plan
    from rmo_async.cli.printing import tell

    tell("Ranking made-up models with two simulated judges. No real money is spent.")
    settings = files("rmo_async.cli").joinpath("demo.toml").read_text(encoding="utf-8")
    return make_leaderboard(make_plan(parse_config(settings, Path())), args.out, args)
