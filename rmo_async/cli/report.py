"""`rmo report`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from rmo_async.cli.arguments import JOURNAL, OUT, add_format_arguments
from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError

if TYPE_CHECKING:
    from rmo_async.ranking import Ranking


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path(OUT),
        metavar="DIR",
        help=f"a run's output folder (default: {OUT})",
    )
    add_format_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.results import print_ranking
    from rmo_async.journal.reader import read_run

    folder = args.folder.parent if args.folder.name == JOURNAL else args.folder
    journal = folder / JOURNAL
    if not journal.is_file():
        raise InputError(f"There is no {journal}. Name the output folder of an `rmo run`.")
    ranking = read_run(journal).ranking
    write_files(folder, ranking)
    print_ranking(ranking, args)
    return Exit.OK


def write_files(folder: Path, ranking: "Ranking") -> None:
    from rmo_async.cli.results import tell
    from rmo_async.report.outputs import write_outputs
    from rmo_async.report.wording import nothing_judged

    if nothing_judged(ranking) and (folder / "leaderboard.json").exists():
        tell(f"The last run has no verdict, so the files in {folder} are left as they were.")
    else:
        write_outputs(folder)
        tell(f"Wrote the leaderboard and report.html to {folder}")
