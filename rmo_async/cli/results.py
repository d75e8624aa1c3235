"""Prints results to standard output, and remarks to standard error."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rmo_async.ranking import Ranking
from rmo_async.report import document
from rmo_async.report.document import (
    Alert,
    Block,
    Footnote,
    Heading,
    as_markdown,
    as_text,
    table_lines,
)
from rmo_async.report.table import ITEM_COLUMN, leaderboard
from rmo_async.report.text import counted, dollars, labels, printable
from rmo_async.report.wording import meaning_of_proven, nothing_judged, remarks, summary

# In a file or a pipe, no name or sentence is broken across lines.
_UNBOUNDED = 100_000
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
        if isinstance(block, document.Table):
            header, rule, *rows = table_lines(_fitted(block, width))
            lines += [Text(), Text(header, "bold"), Text(rule, "dim"), *map(Text, rows), Text()]
        else:
            lines.append(Text(printable(block), _STYLES.get(type(block), "")))
    return Text("\n").join(lines)


def _fitted(table: document.Table, width: int) -> document.Table:
    """Rather than wrap rows, shorten the texts, and then drop columns from the right."""
    fitted = table
    for length in _TEXT_LENGTHS:
        if _width(fitted) > width:
            columns = list(map(list, zip(*table.rows, strict=True)))
            for place in table.text_columns if columns else ():
                short = labels(columns[place], length)
                columns[place] = [short[text] for text in columns[place]]
            fitted = table._replace(rows=list(map(list, zip(*columns, strict=True))))
    while len(fitted.header) > _COLUMNS_ALWAYS_SHOWN and _width(fitted) > width:
        fitted = fitted._replace(header=fitted.header[:-1], rows=[row[:-1] for row in fitted.rows])
    return fitted


def _width(table: document.Table) -> int:
    return len(table_lines(table)[1])


def print_ranking(ranking: Ranking, *, as_json: bool) -> None:
    if as_json:
        print_json(ranking.to_dict())
    elif not nothing_judged(ranking):
        print_table(*narrowed(*leaderboard(ranking), _console().width), name_column=ITEM_COLUMN)
        print_lines([summary(ranking), spending(ranking)], style="bold")
        print_lines([meaning_of_proven(ranking)], style="dim")
        print_lines(remarks(ranking))


def narrowed(
    header: list[str], rows: list[list[str]], width: int
) -> tuple[list[str], list[list[str]]]:
    """Rather than wrap a leaderboard's rows, drop the last column's interval, then columns."""

    def fits(rows: list[list[str]]) -> bool:
        columns = zip(header, *rows, strict=True)
        return sum(2 + max(map(cell_len, column)) for column in columns) - 2 <= width

    while len(header) > _COLUMNS_ALWAYS_SHOWN and not fits(rows):
        bare = [[*row[:-1], row[-1].partition(" (")[0]] for row in rows]
        if fits(bare):
            return header, bare
        header, rows = header[:-1], [row[:-1] for row in rows]
    return header, rows


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]], name_column: int) -> None:
    _console().print(text_table(header, rows, name_column), "")


def print_lines(lines: Iterable[str], style: str = "") -> None:
    console = _console()
    for line in lines:
        console.print(Text(printable(line), style=style))


def text_table(header: Sequence[str], rows: Iterable[Sequence[str]], name_column: int) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column, title in enumerate(header):
        if column == name_column:
            table.add_column(Text(title), style="cyan", overflow="fold")
        else:
            table.add_column(Text(title), justify="right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table


def spending(ranking: Ranking) -> str:
    spent = ranking.spent
    parts = [
        counted(spent.calls, "call"),
        dollars(spent.usd) if spent.usd else "",
        f"{spent.retries:,} retried" if spent.retries else "",
        f"{spent.failures:,} with no verdict" if spent.failures else "",
        f"{counted(spent.reused, 'verdict')} reused",
    ]
    return f"This run: {', '.join(filter(None, parts))}."


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit with 1, which here means a crash."""
        raise BrokenPipeError


def _console() -> Console:
    return _Console(width=None if sys.stdout.isatty() else _UNBOUNDED)
