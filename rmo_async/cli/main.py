"""Parses the command line, and turns errors into one message and an exit code."""

import argparse
import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from rmo_async.cli.exit_codes import Exit
from rmo_async.errors import InputError, RmoError

# Each is a module here, with add_arguments(parser) and run(args).
COMMANDS = {
    "demo": "rank made-up models with simulated judges; needs no key and no network",
    "init": "write a commented rmo.toml",
    "run": "run or resume the ranking that an rmo.toml describes",
    "gate": "decide whether a candidate beats a baseline on new prompts, for CI",
    "report": "write a run's leaderboard and report again, from its journal",
    "history": "list the runs in an output folder",
    "compare": "say what changed between two runs, and which moves are more than noise",
    "view": "browse a run's verdicts, answers and reasons on a local page",
    "check": "measure the judges against labels that you trust",
    "fit": "make a leaderboard from recorded votes alone",
}
# New objects between two garbage collections. With Python's default of 700 and hundreds of calls
# in flight, a quarter of all CPU time went on collecting.
_YOUNG_OBJECTS = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    gc.set_threshold(_YOUNG_OBJECTS)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the output's encoding lacks must not cost the user the result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        args = _parser(chosen=words[0]).parse_args(words)
        code = int(args.run(args))
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # As after `| head`. Python flushes once more as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.PIPE_CLOSED
    except (RmoError, OSError) as error:
        from rmo_async.text import printable

        lines = map(printable, str(error).split("\n"))
        print("rmo: error:", "\n  ".join(lines), file=sys.stderr)
        return Exit.BAD_INPUT if isinstance(error, InputError) else Exit.FAILED
    except KeyboardInterrupt:
        return Exit.INTERRUPTED


def _parser(chosen: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rmo", description="Rank LLMs from pairwise verdicts, and say what will hold."
    )
    parser.add_argument("--version", action="version", version=f"rmo {version('rmo-async')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        # Only the chosen command is imported, so that none slows another's start.
        if name == chosen:
            module = import_module(f"rmo_async.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser
