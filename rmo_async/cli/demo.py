"""`rmo demo`: writes a small made-up project, and ranks it as `rmo run` would."""

import argparse
import shlex
import shutil
import sys
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from rmo_async.cli.arguments import OUT, SETTINGS, add_format_arguments, check_writable
from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError

FOLDER = Path("rmo-demo")
MADE_UP = "The prompts, models, judge and prices are made up. No real money is spent."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=FOLDER / OUT,
        metavar="DIR",
        help="the output folder (default: %(default)s)",
    )
    add_format_arguments(parser)
    parser.set_defaults(verbose=False, wait=True, retry_failed=False)


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.execution import make_leaderboard
    from rmo_async.cli.plan import load_plan
    from rmo_async.cli.printing import tell

    _write_project()
    plan = load_plan(FOLDER / SETTINGS)
    code = make_leaderboard(replace(plan, notes=[MADE_UP, *plan.notes]), args.out, args)
    if code == Exit.OK:
        tell(f"Open {args.out / 'report.html'}, or browse the answers and the reasons with:")
        # `make demo` runs an `rmo` that is not on the PATH.
        program = "rmo" if shutil.which("rmo") else sys.argv[0]
        tell("  " + shlex.join([program, "view", str(args.out)]))
    return code


def _write_project() -> None:
    from rmo_async.cli.demo_data import answers_csv

    contents = {
        FOLDER / SETTINGS: files("rmo_async.cli").joinpath("demo.toml").read_bytes(),
        FOLDER / "answers.csv": answers_csv().encode(),
    }
    # An edited file is the user's work, and may name a judge that costs real money.
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(
                f"{path} differs from the demo's, and was left as it is. To use it, run "
                f"`rmo run {FOLDER}`. For a fresh demo, move or delete {FOLDER}."
            )
    check_writable(FOLDER)
    FOLDER.mkdir(exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
