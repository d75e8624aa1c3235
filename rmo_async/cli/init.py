"""`rmo init`."""

import argparse
import shlex
from importlib.resources import files

from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError
from rmo_async.text import printable


def run(args: argparse.Namespace) -> int:
    path = args.settings
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with path.open("xb") as file:
            file.write(files("rmo_async.cli").joinpath("template.toml").read_bytes())
    except FileExistsError:
        raise InputError(f"{path} exists already, and was left as it is.") from None
    print(printable(f"Wrote {path}. Name your answers and judge in it, then check them with:"))
    print(printable(f"  rmo run {shlex.quote(str(path))} --dry-run"))
    return Exit.OK
