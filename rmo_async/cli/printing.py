"""Prints results to standard output, and remarks to standard error."""

import argparse
import json
import sys
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from rmo_async.ranking import Ranking
from rmo_async.report.document import (
    Alert,
    Block,
    Footnote,
    Heading,
    Table,
    as_markdown,
    as_text,
    table_lines,
)
from rmo_async.report.views import document
from rmo_async.report.voters import anonymous
from rmo_async.report.wording import nothing_judged
from rmo_async.text import printable, short_names

_COLUMNS_ALWAYS_SHOWN = 3
_TEXT_LENGTHS = (80, 60, 45, 32, 24)
_STYLES: dict[type, str] = {Heading: "bold", Alert: "yellow", Footnote: "dim"}


def tell(sentence: str) -> None:
    print(printable(sentence), file=sys.stderr, flush=True)


def print_json(values: object) -> None:
    print(json.dumps(values, indent=2))


def print_document(blocks: Iterable[Block], *, markdown: bool = False) -> None:
    if markdown:
        print(as_markdown(blocks), end="")
    elif sys.stdout.isatty():
        console = _Console()
        console.print(styled(blocks, console.width))
    else:
        # In a file or a pipe, no name or sentence is cut or broken across lines.
        print(as_text(blocks))


def styled(blocks: Iterable[Block], width: int) -> Text:
    """For a terminal of that many columns."""
    lines = []
    for block in blocks:
        if isinstance(block, Table):
            header, rule, *rows = table_lines(_fitted(block, width))
            lines += [Text(), Text(header, "bold"), Text(rule, "dim"), *map(Text, rows), Text()]
        else:
            lines.append(Text(printable(block), _STYLES.get(type(block), "")))
    return Text("\n").join(lines)


def _fitted(table: Table, width: int) -> Table:
    """Rather than wrap rows, shorten the texts, and then drop columns from the right."""
    fitted = table
    for length in _TEXT_LENGTHS:
        if _width(fitted) > width:
            columns = list(map(list, zip(*table.rows, strict=True)))
            for place in table.text_columns if columns else ():
                short = short_names(columns[place], length)
                columns[place] = [short[text] for text in columns[place]]
            fitted = table._replace(rows=list(map(list, zip(*columns, strict=True))))
    while len(fitted.header) > _COLUMNS_ALWAYS_SHOWN and _width(fitted) > width:
        fitted = fitted._replace(header=fitted.header[:-1], rows=[row[:-1] for row in fitted.rows])
    return fitted


def _width(table: Table) -> int:
    return len(table_lines(table)[1])


def print_ranking(ranking: Ranking, args: argparse.Namespace) -> None:
    if args.json or args.markdown:
        ranking = anonymous(ranking)
    if args.json:
        print_json(ranking.to_dict())
    elif args.markdown or ranking.gate or not nothing_judged(ranking):
        print_document(document(ranking), markdown=args.markdown)


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means a crash."""
        raise BrokenPipeError
