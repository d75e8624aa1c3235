"""`rmo report`."""

import argparse
from pathlib import Path

from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.folders import existing_journal
from rmo_async.cli.printing import print_as_asked, print_result, tell
from rmo_async.errors import InputError, JournalError, suggest
from rmo_async.journal.reader import list_runs, read_run, read_spend, read_votes
from rmo_async.ranking import Ranking, RunResult
from rmo_async.report.boards import NamedBoard, board_document, scope
from rmo_async.report.document import Footnote
from rmo_async.report.outputs import with_prompt_texts, write_outputs, write_result
from rmo_async.report.spending import bill
from rmo_async.report.views import MOST_ROWS


def run(args: argparse.Namespace) -> int:
    journal = existing_journal(args.folder)
    folder, runs = journal.parent, list_runs(journal)
    if args.run is not None and args.run not in {one.run for one in runs}:
        raise InputError(f"{journal} has no run {args.run}. `rmo history` lists its runs.")
    kinds = {one.kind for one in runs if one.stopped}
    gate = args.gate or ("gate" in kinds and "leaderboard" not in kinds)
    try:
        result = read_run(journal, kind="gate" if gate else "leaderboard", run=args.run).ranking
    except JournalError as error:
        spent = read_spend(journal)
        raise JournalError(f"{error}\nIts runs have taken {bill(spent)}.") from None
    if args.board is not None:
        return _print_board(result, args)
    if args.run is not None:
        # The folder's own files go on describing its last run.
        folder /= f"run-{args.run}"
        folder.mkdir(exist_ok=True)
        if not (result.nothing_judged or any(read_votes(journal, run=args.run))):
            tell(
                f"The files will lack the verdicts of run {args.run}. Journals of formats 1 "
                "and 2 listed only those of their last run."
            )
    print_result(write_files(result, folder, journal, args.run), args)
    return Exit.OK


def _print_board(result: RunResult, args: argparse.Namespace) -> int:
    if not (isinstance(result, Ranking) and result.boards):
        raise InputError("This run has no boards. They need several criteria, judges or tasks.")
    if args.board not in result.boards:
        raise InputError(f"There is no board {args.board!r}. {suggest(args.board, result.boards)}")
    board = NamedBoard(args.board, result.boards[args.board], result)
    blocks = [*board_document(board, MOST_ROWS), Footnote(scope(result))]
    print_as_asked(args, result.to_dict()["boards"][args.board], blocks)
    return Exit.OK


def write_files(
    result: RunResult, folder: Path, journal: Path, run: int | None = None
) -> RunResult:
    """Returns the result as it was written, which for a gate has the texts of its worst prompts."""
    if not isinstance(result, Ranking):
        result = with_prompt_texts(result, journal, run)
        write_result(folder, result)
        tell(f"Wrote {result.kind}.json and {result.kind}.md to {folder}")
    elif result.nothing_judged and (folder / "leaderboard.json").exists():
        tell(f"The last run has no verdict, so the files in {folder} are left as they were.")
    else:
        write_outputs(folder, journal, run)
        if not result.nothing_judged:
            tell(f"Wrote the leaderboard and report.html to {folder}")
    return result
