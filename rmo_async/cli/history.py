"""`rmo history`."""

import argparse

from rmo_async.cli.exit_codes import Exit
from rmo_async.cli.folders import existing_journal
from rmo_async.cli.printing import print_as_asked
from rmo_async.history.runs import records, table


def run(args: argparse.Namespace) -> int:
    runs = records(existing_journal(args.folder))
    print_as_asked(args, runs, [table(runs)])
    return Exit.OK
