"""`rmo demo`: writes a small made-up project, and ranks it as `rmo run` would."""

import argparse
import shlex
import shutil
import sys
from dataclasses import replace
from importlib.resources import files

from rmo_async.cli.demo_data import answers_csv
from rmo_async.cli.execution import execute
from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.folders import DEMO, SETTINGS, check_writable
from rmo_async.cli.plan import load_plan
from rmo_async.cli.printing import tell
from rmo_async.errors import InputError

MADE_UP = "The prompts, models, judge and prices are made up. No real money is spent."


def run(args: argparse.Namespace) -> int:
    _write_project()
    plan = load_plan(DEMO / SETTINGS)
    code = execute(replace(plan, notes=[MADE_UP, *plan.notes]), args.out, args)
    if code == Exit.OK:
        tell(f"Open {args.out / 'report.html'}, or browse the answers and the reasons with:")
        # `make demo` runs an `rmo` that is not on the PATH.
        program = "rmo" if shutil.which("rmo") else sys.argv[0]
        tell("  " + shlex.join([program, "view", str(args.out)]))
    return code


def _write_project() -> None:
    contents = {
        DEMO / SETTINGS: files("rmo_async.cli").joinpath("demo.toml").read_bytes(),
        DEMO / "answers.csv": answers_csv().encode(),
    }
    # An edited file is the user's work, and may name a judge that costs real money.
    for path, content in contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError(
                f"{path} differs from the demo's, and was left as it is. To use it, run "
                f"`rmo run {DEMO}`. For a fresh demo, move or delete {DEMO}."
            )
    check_writable(DEMO)
    DEMO.mkdir(exist_ok=True)
    for path, content in contents.items():
        path.write_bytes(content)
