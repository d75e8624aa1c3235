"""`rmo history`."""

import argparse

from rmo_async.cli.arguments import add_folder_argument, add_format_arguments, existing_journal
from rmo_async.cli.exit_codes import Exit


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    add_format_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from rmo_async.cli.printing import print_document, print_json
    from rmo_async.history.runs import records, table

    runs = records(existing_journal(args.folder))
    if args.json:
        print_json(runs)
    else:
        print_document([table(runs)], markdown=args.markdown)
    return Exit.OK
