"""Parses the command line, and turns errors into one message and an exit code."""

import gc
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.parser import make_parser
from rmo_async.errors import InputError, RmoError
from rmo_async.text import printable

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
        args = make_parser().parse_args(words)
        # Only the chosen command is imported, so that none slows another's start.
        code = int(import_module(f"rmo_async.cli.{args.command}").run(args))
        sys.stdout.flush()
        return code
    except BrokenPipeError:
        # As after `| head`. Python flushes once more as it exits, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.PIPE_CLOSED
    except (RmoError, OSError) as error:
        lines = map(printable, str(error).split("\n"))
        print("rmo: error:", "\n  ".join(lines), file=sys.stderr)
        return Exit.BAD_INPUT if isinstance(error, InputError) else Exit.FAILED
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
