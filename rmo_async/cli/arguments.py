"""The arguments that several commands share."""

import argparse
import os
import re
from itertools import chain
from pathlib import Path

from rmo_async.errors import InputError
from rmo_async.journal import JOURNAL, journal_at

SETTINGS = "rmo.toml"
OUT = "rmo-out"


def _settings_file(word: str) -> Path:
    path = Path(word)
    is_folder = path.is_dir() or not (path.suffix or path.exists())
    return path / SETTINGS if is_folder else path


def add_settings_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "settings",
        nargs="?",
        type=_settings_file,
        default=SETTINGS,
        help=f"the file, or its folder (default: {SETTINGS})",
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add_settings_argument(parser)
    parser.add_argument(
        "--out",
        type=Path,
        metavar="DIR",
        help=f"the output folder, which holds the journal (default: {OUT}, beside the settings)",
    )
    add_format_arguments(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="check the inputs and show the cost; call nothing"
    )
    parser.add_argument(
        "--retry-failed", action="store_true", help="pay again for cells that gave no verdict"
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="log each retry and failure to standard error"
    )


def add_folder_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path(OUT),
        metavar="DIR",
        help=f"a run's output folder, or the journal.db in it (default: {OUT})",
    )


def existing_journal(place: Path) -> Path:
    if not (journal := journal_at(place)).is_file():
        raise InputError(f"There is no {place / JOURNAL}. Name the output folder of an `rmo run`.")
    return journal


def add_json_argument(parser: "argparse._ActionsContainer") -> None:
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def add_format_arguments(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    add_json_argument(formats)
    formats.add_argument(
        "--markdown", action="store_true", help="print the result as Markdown, for a pull request"
    )


def add_columns_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        action="append",
        default=[],
        type=_named_columns,
        metavar="NAME=HEADING,...",
        help="your own headings, such as winner=choice; ignore=HEADING leaves a column unread",
    )


def _named_columns(text: str) -> list[tuple[str, str]]:
    pairs = [part.partition("=") for part in re.split(r",(?=\s*\w+\s*=)", text)]
    if not all(name and heading for name, _, heading in pairs):
        raise argparse.ArgumentTypeError(f"expected NAME=HEADING, not {text!r}")
    return [(name.strip(), heading) for name, _, heading in pairs]


def own_columns(args: argparse.Namespace) -> dict[str, list[str]]:
    columns: dict[str, list[str]] = {}
    for name, heading in chain(*args.columns):
        columns.setdefault(name, []).append(heading)
    return columns


def out_folder(args: argparse.Namespace) -> Path:
    folder: Path = args.out or args.settings.parent / OUT
    return folder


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
