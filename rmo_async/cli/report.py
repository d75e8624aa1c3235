"""`rmo report`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from rmo_async.cli.arguments import add_folder_argument, add_format_arguments
from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError, JournalError
from rmo_async.journal import JOURNAL

if TYPE_CHECKING:
    from rmo_async.ranking import Ranking


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument(
        "--gate", action="store_true", help="show the last gate, even if there is a leaderboard"
    )
    add_format_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.printing import print_json, print_ranking
    from rmo_async.journal.reader import has_only_gates, read_run, read_spend
    from rmo_async.report.gate import gate_values
    from rmo_async.report.outputs import write_gate
    from rmo_async.report.spending import bill

    folder = args.folder.parent if args.folder.name == JOURNAL else args.folder
    journal = folder / JOURNAL
    if not journal.is_file():
        raise InputError(f"There is no {journal}. Name the output folder of an `rmo run`.")
    gate = args.gate or has_only_gates(journal)
    try:
        ranking = read_run(journal, gate=gate).ranking
    except JournalError as error:
        spent = read_spend(journal)
        raise JournalError(f"{error}\nIts runs have taken {bill(spent)}.") from None
    if gate and not ranking.gate:
        raise InputError(f"The gate in {journal} is from an older release. Run `rmo gate` again.")
    (write_gate if gate else write_files)(folder, ranking)
    if gate and args.json:
        print_json(gate_values(ranking))
    else:
        print_ranking(ranking, args)
    return Exit.OK


def write_files(folder: Path, ranking: "Ranking") -> None:
    from rmo_async.cli.printing import tell
    from rmo_async.report.outputs import write_outputs
    from rmo_async.report.wording import nothing_judged

    if nothing_judged(ranking) and (folder / "leaderboard.json").exists():
        tell(f"The last run has no verdict, so the files in {folder} are left as they were.")
    else:
        write_outputs(folder)
        if not nothing_judged(ranking):
            tell(f"Wrote the leaderboard and report.html to {folder}")
