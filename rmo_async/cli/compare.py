"""`rmo compare`."""

import argparse
import re
from pathlib import Path

from rmo_async.cli.arguments import OUT, add_format_arguments, existing_journal
from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError

_NUMBERED = re.compile(r"(?:(.+):)?([0-9]{1,18})")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "old",
        nargs="?",
        metavar="A",
        help="the earlier run: a number from `rmo history`, a folder for its last run, or DIR:N. "
        "A folder alone compares its last two leaderboards, which is the default",
    )
    parser.add_argument(
        "new", nargs="?", metavar="B", help="the later run, likewise (default: the last)"
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=Path(OUT),
        metavar="DIR",
        help=f"the folder whose runs a plain number means (default: {OUT})",
    )
    add_format_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.printing import print_document, print_json
    from rmo_async.history.comparison import compare

    journal, old = _named(args.old, args.out)
    later_journal, new = _named(args.new, args.out) if args.new else (journal, None)
    new = _last(later_journal) if new is None else new
    if old is None:
        old = _last(journal) if args.new and journal != later_journal else _before(journal, new)
    comparison = compare((journal, old), (later_journal, new))
    if args.json:
        print_json(comparison.to_dict())
    else:
        print_document(comparison.blocks(), markdown=args.markdown)
    return Exit.OK


def _named(word: str | None, out: Path) -> tuple[Path, int | None]:
    if word and (numbered := _NUMBERED.fullmatch(word)):
        return existing_journal(Path(numbered[1] or out)), int(numbered[2])
    return existing_journal(Path(word or out)), None


def _last(journal: Path) -> int:
    from rmo_async.journal.reader import read_run

    return read_run(journal).run


def _before(journal: Path, run: int) -> int:
    from rmo_async.history.runs import leaderboards_before
    from rmo_async.journal.reader import list_runs

    if not (earlier := leaderboards_before(list_runs(journal), run)):
        raise InputError(
            f"{journal} has no finished leaderboard before run {run}, so there is nothing to "
            "compare it with. `rmo history` lists its runs."
        )
    return earlier[-1].run
