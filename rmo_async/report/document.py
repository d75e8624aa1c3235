"""A result as paragraphs and tables, to be shown as plain text, Markdown or HTML.

Every string in a document is text, never markup, so it may hold whatever users wrote.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple, Self, TypeAlias

from rich.cells import cell_len

from rmo_async.text import printable


class Heading(str):
    """The answer, which comes first, or the title of a later part."""


class Subheading(str):
    """The title of a table."""


class Alert(str):
    """A reason to trust the answer less."""


class Footnote(str):
    """How to read the rest."""


class Target(NamedTuple):
    """The verdicts behind a figure. A field that is empty does not narrow them down."""

    model: str = ""
    opponent: str = ""
    task: str = ""
    judge: str = ""
    criterion: str = ""
    prompt: str = ""
    """Its key, as `Vote.prompt` has it, or its id in the user's files."""
    sample: str = ""
    """With several answers to that prompt, the ids of the two texts, as "model's-opponent's"."""
    outcome: str = ""
    """The model "lost", "tied" or "won"; or the verdict "failed", "flipped" with the order, or
    "disagreed" with the labels."""
    search: str = ""


EVERY_VERDICT = Target()


class Linked(str):
    """A paragraph or a table's cell that the viewer makes a link. Elsewhere it is plain text."""

    target: Target

    def __new__(cls, text: str, target: Target) -> Self:
        linked = super().__new__(cls, text)
        linked.target = target
        return linked


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: tuple[int, ...] = (0,)
    """These are aligned to the left. The rest hold figures."""

    def without_empty_columns(self) -> "Table":
        kept = [n for n in range(len(self.header)) if any(row[n] for row in self.rows)]
        if not kept:
            return self
        header, *rows = ([row[n] for n in kept] for row in (self.header, *self.rows))
        return Table(header, rows, tuple(kept.index(n) for n in self.text_columns if n in kept))


Block: TypeAlias = str | Table

_MARKDOWN_STARTS: dict[type, str] = {Heading: "### ", Subheading: "#### ", Alert: "> "}
_HTML_TAGS: dict[type, str] = {Heading: "h3", Subheading: "h4"}
_MARKUP = re.compile(r"[\\`*_\[\]<>|~$&#]|:(?=//|[\w+-]+:)|(?<=www)\.|^[-+=]")
_LIST_NUMBER = re.compile(r"^(\d+)([.)]( |$))")
# GitHub finds these in the rendered text, so a backslash would not stop it notifying anyone.
_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=\w)|#(?=\d)")


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join(line for line, _ in text_lines(blocks))


def text_lines(blocks: Iterable[Block]) -> list[tuple[str, type]]:
    """Each line with the kind of block that it reads as. Tables and their titles stand apart."""
    lines: list[tuple[str, type]] = []
    blank = "", str
    for block in blocks:
        if isinstance(block, Table | Subheading) and lines and lines[-1] != blank:
            lines.append(blank)
        if isinstance(block, Table):
            header, rule, *rows = table_lines(block)
            lines += [(header, Heading), (rule, Footnote), *((row, str) for row in rows), blank]
        else:
            lines.append((printable(block), type(block)))
    return lines[:-1] if lines[-1:] == [blank] else lines


def table_lines(table: Table) -> list[str]:
    """The header, a rule and the rows, in columns of even width."""
    header, *rows = ("  ".join(row) for row in _padded(table, printable))
    return [header.rstrip(), "─" * cell_len(header), *map(str.rstrip, rows)]


def as_markdown(blocks: Iterable[Block]) -> str:
    return "\n\n".join(map(_markdown_block, blocks)) + "\n"


def as_html(blocks: Iterable[Block]) -> str:
    """For a notebook."""
    # Without these classes, Jupyter would typeset whatever lies between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html_block, blocks))}</div>'


def _padded(table: Table, shown: Callable[[str], str], least: int = 0) -> list[list[str]]:
    columns = []
    for place, column in enumerate(zip(table.header, *table.rows, strict=True)):
        cells = list(map(shown, column))
        width = max(least, *map(cell_len, cells))
        pad = str.ljust if place in table.text_columns else str.rjust
        columns.append([pad(cell, width + len(cell) - cell_len(cell)) for cell in cells])
    return list(map(list, zip(*columns, strict=True)))


def _markdown_block(block: Block) -> str:
    if isinstance(block, Table):
        header, *rows = _padded(block, _escaped, least=3)
        rule = [
            "-" * (cell_len(title) - 1) + ("-" if place in block.text_columns else ":")
            for place, title in enumerate(header)
        ]
        return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return _MARKDOWN_STARTS.get(type(block), "") + _escaped(block)


def _escaped(text: str) -> str:
    text = _MARKUP.sub(r"\\\g<0>", printable(text).strip())
    return _MENTION.sub(r"\g<0>&#8203;", _LIST_NUMBER.sub(r"\1\\\2", text))


def _html_block(block: Block) -> str:
    if not isinstance(block, Table):
        tag = _HTML_TAGS.get(type(block), "p")
        return f"<{tag}>{escape(printable(block))}</{tag}>"

    def line(tag: str, row: Sequence[str]) -> str:
        cells = (
            f'<{tag} style="text-align:{"left" if place in block.text_columns else "right"}">'
            f"{escape(printable(text))}</{tag}>"
            for place, text in enumerate(row)
        )
        return f"<tr>{''.join(cells)}</tr>"

    body = "".join(line("td", row) for row in block.rows)
    return f"<table><thead>{line('th', block.header)}</thead><tbody>{body}</tbody></table>"
