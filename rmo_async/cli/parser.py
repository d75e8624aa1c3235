"""Every command's arguments and help. It imports nothing slow, so that `--help` is quick."""

import argparse
import re
from importlib.metadata import version
from pathlib import Path

from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.folders import DEMO, OUT, SETTINGS

# Each has a module of the same name here, with a function run(args).
COMMANDS = {
    "demo": "rank five made-up models and write their report; needs no key and no network",
    "init": "write a commented rmo.toml to start from",
    "run": "rank the models in an rmo.toml, or go on with a run that stopped",
    "gate": "decide whether a candidate beats a baseline on new prompts, for CI",
    "report": "print a result and write its files again, without calling a judge",
    "history": "list the runs in an output folder",
    "compare": "say what changed between two runs, and which moves are more than noise",
    "view": "browse a run's verdicts, answers and reasons on a local page",
    "check": "measure how well your judges agree with votes that you trust",
    "fit": "make a leaderboard from a file of votes, without calling a judge",
}
SAMPLED_PAIRS = 300


def make_parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="rmo",
        description="Find out which LLM will do best on your next prompts.",
        epilog="To see what it does, start with `rmo demo`. Each command has its own --help.",
    )
    top.add_argument("--version", action="version", version=f"rmo {version('rmo-async')}")
    choices = top.add_subparsers(title="commands", dest="command", metavar="COMMAND", required=True)

    def command(name: str) -> argparse.ArgumentParser:
        return choices.add_parser(name, help=COMMANDS[name], description=COMMANDS[name])

    parser = command("demo")
    _out(parser, f"the output folder (default: {DEMO / OUT})", DEMO / OUT)
    _formats(parser)
    parser.set_defaults(verbose=False, wait=True, retry_failed=False, dry_run=False)

    _settings(command("init"))

    parser = command("run")
    _judging(parser)
    parser.add_argument(
        "--no-wait",
        dest="wait",
        action="store_false",
        help="with batch = true: submit batches, collect those that are ready, and exit",
    )

    parser = command("gate")
    parser.add_argument("--candidate", required=True, metavar="X", help="the new model")
    parser.add_argument("--baseline", required=True, metavar="Y", help="the model to beat")
    parser.add_argument(
        "--margin",
        type=float,
        default=0.0,
        metavar="M",
        help="let the candidate be this much worse: with 0.05, a win rate above 45%% passes "
        "(default: 0)",
    )
    _judging(parser)
    parser.epilog = (
        f"Exit codes: {Exit.OK} better, or no worse by the margin; {Exit.WORSE} worse; "
        f"{Exit.UNDECIDED} undecided; {Exit.INCOMPLETE} incomplete, as when the budget ran out. "
        "Any other is an error."
    )

    parser = command("report")
    _folder(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument(
        "--gate", action="store_true", help="show the last gate, even if there is a leaderboard"
    )
    which.add_argument(
        "--run",
        type=int,
        metavar="N",
        help="show run N of `rmo history`, and write its files to DIR/run-N",
    )
    parser.add_argument(
        "--board", metavar="NAME", help="print only the ranking for this criterion, judge or task"
    )
    _formats(parser)

    parser = command("history")
    _folder(parser)
    _formats(parser)

    parser = command("compare")
    parser.add_argument("old", nargs="?", metavar="A", help="the earlier run")
    parser.add_argument("new", nargs="?", metavar="B", help="the later run (default: the last)")
    _out(parser, f"the folder that holds the numbered runs (default: {OUT})", Path(OUT))
    _formats(parser)
    parser.epilog = (
        "Name a run by its number in `rmo history`, by a folder for its last run, or as DIR:N. "
        "With no run, or with one folder alone, the last two leaderboards are compared."
    )

    parser = command("view")
    _folder(parser)
    parser.add_argument(
        "--port",
        type=int,
        default=8642,
        help="the port on 127.0.0.1, or 0 for any free one (default: %(default)s)",
    )

    parser = command("check")
    parser.add_argument(
        "--labels",
        action="append",
        type=Path,
        metavar="FILE",
        help="votes that you trust, or the folder of a run in which people voted; may be repeated",
    )
    parser.add_argument(
        "--labeller",
        action="append",
        metavar="NAME",
        help="use only this person's or judge's labels; may be repeated",
    )
    parser.add_argument(
        "--pairs",
        type=int,
        metavar="N",
        help=f"without labels, how many pairs of answers to judge (default: {SAMPLED_PAIRS})",
    )
    _columns(parser)
    _judging(parser)
    parser.epilog = (
        "Without --labels, each judge is compared with the first that sees two answers in a call. "
        "That shows whether a cheaper judge or setting would do as well."
    )

    parser = command("fit")
    parser.add_argument(
        "files", nargs="+", metavar="FILE", help="votes, counts or scores: CSV, TSV, JSON, Parquet"
    )
    parser.add_argument(
        "--judge", action="append", metavar="NAME", help="only this judge's votes; may be repeated"
    )
    _columns(parser)
    parser.add_argument(
        "--prior",
        type=float,
        default=1.0,
        metavar="TIES",
        help="give each model this many imaginary ties with an average one, which steadies the "
        "ratings of models with few votes (default: 1)",
    )
    parser.add_argument(
        "--confidence", type=float, default=0.95, help="of each interval (default: 0.95)"
    )
    parser.add_argument(
        "--style", action="store_true", help="take out the effect of length and Markdown"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    return top


# The arguments that several commands share.


def _judging(parser: argparse.ArgumentParser) -> None:
    _settings(parser)
    _out(parser, f"the output folder, which keeps the verdicts (default: {OUT} beside {SETTINGS})")
    _formats(parser)
    parser.add_argument(
        "--dry-run", action="store_true", help="check the inputs and show the cost; call nothing"
    )
    parser.add_argument(
        "--retry-failed", action="store_true", help="pay again for comparisons that gave no verdict"
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="log each retry and failure to standard error"
    )
    parser.set_defaults(wait=True)


def _settings(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "settings",
        nargs="?",
        type=_settings_file,
        default=SETTINGS,
        help=f"the settings file, or its folder (default: {SETTINGS})",
    )


def _settings_file(word: str) -> Path:
    path = Path(word)
    is_folder = path.is_dir() or not (path.suffix or path.exists())
    return path / SETTINGS if is_folder else path


def _out(parser: argparse.ArgumentParser, help: str, default: Path | None = None) -> None:
    parser.add_argument("--out", type=Path, default=default, metavar="DIR", help=help)


def _folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path(OUT),
        metavar="DIR",
        help=f"a run's output folder, or the journal.db in it (default: {OUT})",
    )


def _formats(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print the result as JSON")
    formats.add_argument(
        "--markdown", action="store_true", help="print the result as Markdown, for a pull request"
    )


def _columns(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        action="extend",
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
    for name, heading in args.columns:
        columns.setdefault(name, []).append(heading)
    return columns
