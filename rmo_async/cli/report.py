"""`rmo report`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from rmo_async.cli.arguments import add_folder_argument, add_format_arguments, existing_journal
from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError, JournalError, suggest

if TYPE_CHECKING:
    from rmo_async.ranking import RunResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--gate", action="store_true", help="show the last gate, even if there is a leaderboard"
    )
    which.add_argument(
        "--run",
        dest="number",
        type=int,
        metavar="N",
        help="show this run of `rmo history`, and write its files to DIR/run-N",
    )
    parser.add_argument(
        "--board", metavar="NAME", help="print only the board of this criterion, judge or task"
    )
    add_format_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.printing import print_result, tell
    from rmo_async.journal.reader import list_runs, read_run, read_spend, read_votes
    from rmo_async.ranking import Ranking
    from rmo_async.report.outputs import with_prompt_texts, write_result
    from rmo_async.report.spending import bill

    journal = existing_journal(args.folder)
    folder, runs = journal.parent, list_runs(journal)
    if args.number is not None and args.number not in {one.run for one in runs}:
        raise InputError(f"{journal} has no run {args.number}. `rmo history` lists its runs.")
    kinds = {one.kind for one in runs if one.stopped}
    gate = args.gate or ("gate" in kinds and "leaderboard" not in kinds)
    try:
        result = read_run(journal, kind="gate" if gate else "leaderboard", run=args.number).ranking
    except JournalError as error:
        spent = read_spend(journal)
        raise JournalError(f"{error}\nIts runs have taken {bill(spent)}.") from None
    if args.board is not None:
        return _print_board(result, args)
    if args.number is not None:
        # The folder's own files go on describing its last run.
        folder /= f"run-{args.number}"
        folder.mkdir(exist_ok=True)
        if not (result.nothing_judged or any(read_votes(journal, run=args.number))):
            tell(
                f"The files will lack the verdicts of run {args.number}. Journals of formats 1 "
                "and 2 listed only those of their last run."
            )
    if isinstance(result, Ranking):
        write_files(folder, result, journal, args.number)
    else:
        result = with_prompt_texts(result, journal, args.number)
        write_result(folder, result)
    print_result(result, args)
    return Exit.OK


def _print_board(result: "RunResult", args: argparse.Namespace) -> int:
    from rmo_async.cli.printing import print_document, print_json
    from rmo_async.ranking import Ranking
    from rmo_async.report.boards import NamedBoard, board_document, scope
    from rmo_async.report.document import Footnote
    from rmo_async.report.views import MOST_ROWS

    if not (isinstance(result, Ranking) and result.boards):
        raise InputError("This run has no boards. They need several criteria, judges or tasks.")
    if args.board not in result.boards:
        raise InputError(f"There is no board {args.board!r}. {suggest(args.board, result.boards)}")
    if args.json:
        print_json(result.to_dict()["boards"][args.board])
    else:
        board = NamedBoard(args.board, result.boards[args.board], result)
        blocks = [*board_document(board, MOST_ROWS), Footnote(scope(result))]
        print_document(blocks, markdown=args.markdown)
    return Exit.OK


def write_files(
    folder: Path, result: "RunResult", journal: Path | None = None, run: int | None = None
) -> None:
    from rmo_async.cli.printing import tell
    from rmo_async.report.outputs import write_outputs

    if result.nothing_judged and (folder / "leaderboard.json").exists():
        tell(f"The last run has no verdict, so the files in {folder} are left as they were.")
    else:
        write_outputs(folder, journal, run)
        if not result.nothing_judged:
            tell(f"Wrote the leaderboard and report.html to {folder}")
