"""Where the commands read and write."""

import argparse
import os
from pathlib import Path

from rmo_async.errors import InputError
from rmo_async.journal import JOURNAL, journal_at

SETTINGS = "rmo.toml"
OUT = "rmo-out"
DEMO = Path("rmo-demo")


def out_folder(args: argparse.Namespace) -> Path:
    folder: Path = args.out or args.settings.parent / OUT
    return folder


def existing_journal(place: Path) -> Path:
    """`place` is a journal, an output folder, or the folder that has the settings."""
    for journal in (journal_at(place), place / OUT / JOURNAL):
        if journal.is_file():
            return journal
    raise InputError(f"There is no {place / JOURNAL}. Name the output folder of an `rmo run`.")


def check_writable(out: Path) -> None:
    """A dry run makes no folder, so this asks the nearest one that exists."""
    nearest = next(path for path in (out, *out.parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise InputError(f"Cannot write to {out}: {nearest} is not a folder.")
    for path in (nearest, out / JOURNAL):
        if os.path.lexists(path) and not os.access(path, os.W_OK):
            raise InputError(
                f"Cannot write to {path}. Allow it, or name another folder with --out."
            )
