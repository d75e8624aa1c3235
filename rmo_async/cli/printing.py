"""Prints results to standard output, and remarks to standard error."""

import argparse
import json
import sys
from collections.abc import Iterable

from rich.console import Console
from rich.text import Text

from rmo_async.ranking import Ranking, RunResult
from rmo_async.report.document import (
    Alert,
    Block,
    Footnote,
    Heading,
    Subheading,
    Table,
    as_markdown,
    as_text,
    table_lines,
    text_lines,
)
from rmo_async.report.views import document
from rmo_async.report.voters import anonymous, voters_blocks
from rmo_async.text import printable, short_names

_COLUMNS_ALWAYS_SHOWN = 3
_TEXT_LENGTHS = (80, 60, 45, 32, 24)
_STYLES: dict[type, str] = {Heading: "bold", Subheading: "bold", Alert: "yellow", Footnote: "dim"}


def tell(sentence: str) -> None:
    print(printable(sentence), file=sys.stderr, flush=True)


def print_as_asked(args: argparse.Namespace, json_values: object, blocks: Iterable[Block]) -> None:
    """The values with --json, and otherwise the blocks."""
    if args.json:
        print(json.dumps(json_values, indent=2))
    elif args.markdown:
        print(as_markdown(blocks), end="")
    elif sys.stdout.isatty():
        console = _Console()
        console.print(styled(blocks, console.width))
    else:
        # In a file or a pipe, no name or sentence is cut or broken across lines.
        print(as_text(blocks))


def print_result(result: RunResult, args: argparse.Namespace, *, decided: bool = True) -> None:
    """`decided` is False for a gate that failed or was stopped, which has no answer to show."""
    is_empty = isinstance(result, Ranking) and result.nothing_judged
    # JSON and Markdown may be published, so they name no voter and no server.
    if args.json:
        print_as_asked(args, anonymous(result).to_dict(), [])
    elif args.markdown:
        if decided:
            print_as_asked(args, None, document(anonymous(result)))
    elif blocks := document(result) if decided and not is_empty else voters_blocks(result):
        print_as_asked(args, None, blocks)


def styled(blocks: Iterable[Block], width: int) -> Text:
    """For a terminal of that many columns."""
    fitted: list[Block] = []
    for block in blocks:
        if not isinstance(block, Table):
            fitted.append(block)
            continue
        fitted.append(narrowed := _fitted(block, width))
        if dropped := block.header[len(narrowed.header) :]:
            fitted.append(Footnote(f"A wider terminal would also show: {', '.join(dropped)}."))
    return Text("\n").join(Text(line, _STYLES.get(kind, "")) for line, kind in text_lines(fitted))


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


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means a crash."""
        raise BrokenPipeError
