"""`rmo compare`."""

import argparse
import re
from pathlib import Path

from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.folders import existing_journal
from rmo_async.cli.printing import print_as_asked
from rmo_async.errors import InputError
from rmo_async.history.comparison import compare
from rmo_async.history.runs import leaderboards_before
from rmo_async.history.wording import comparison_document, comparison_json
from rmo_async.journal.reader import list_runs, read_run

_NUMBERED = re.compile(r"(?:(.+):)?([0-9]{1,18})")


def run(args: argparse.Namespace) -> int:
    journal, old = _named(args.old, args.out)
    later_journal, new = _named(args.new, args.out) if args.new else (journal, None)
    new = _last(later_journal) if new is None else new
    if old is None:
        old = _last(journal) if args.new and journal != later_journal else _before(journal, new)
    comparison = compare((journal, old), (later_journal, new))
    print_as_asked(args, comparison_json(comparison), comparison_document(comparison))
    return Exit.OK


def _named(word: str | None, out: Path) -> tuple[Path, int | None]:
    if word and (numbered := _NUMBERED.fullmatch(word)):
        return existing_journal(Path(numbered[1] or out)), int(numbered[2])
    return existing_journal(Path(word or out)), None


def _last(journal: Path) -> int:
    return read_run(journal).run


def _before(journal: Path, run: int) -> int:
    if not (earlier := leaderboards_before(list_runs(journal), run)):
        raise InputError(
            f"{journal} has no finished leaderboard before run {run}, so there is nothing to "
            "compare it with. `rmo history` lists its runs."
        )
    return earlier[-1].run
