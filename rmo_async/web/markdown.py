"""Turns a model's text into HTML that can run nothing, fetch nothing, and drops nothing.

People judge these texts, so where standard Markdown would swallow a character that may be meant
(a star in a sum, an underscore, a backslash, indentation, a table's extra cell), it stays.
Whatever the rules below miss, a last check finds: if the result lacks a letter or digit of the
text, the text is shown as typed.
"""

import re
from collections.abc import Iterator, Sequence
from html import escape
from itertools import pairwise

from markdown_it import MarkdownIt, rules_block
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from rmo_async.web.formulas import block_formula, inline_formula

MAX_CHARACTERS = 100_000
MAX_NESTING = 40
MAX_TABLE_CELLS = 50_000

_LITERAL = re.compile(
    r"""
      \\[^\w\s`] | _+                       # C:\*.txt, __init__
    | (?<=[\w)\]]) \*{1,2} (?=[\w(\[])      # 2*3*4, x**2
    | (?<=[\^/.]) \* (?=[\w./]) | (?<=\^) \* | (?<!\*) \* (?=/|\.\w)   # /*x*/, x^*, *.py
    | (?<!\*) \* (?=\d)                     # 3 *4 and 2* 5
    """,
    re.ASCII | re.VERBOSE,
)
_CODE_LINE = re.compile(r"[;{}]$|^\s*(?:def|class|if|for|while|with|try|else)\b.*:$", re.MULTILINE)
_INDENTED = re.compile(r"^[ \t]", re.MULTILINE)
_ANY_BAR = re.compile(r"(?<!\\)\|")
_SPACED_BAR = re.compile(r"^\||(?<!\\)\|$|(?<=\s)\|(?=\s)")
_NOT_A_LETTER_OR_DIGIT = re.compile(r"[\W_]+")
_BULLETS = {"-": "dashes", "+": "pluses", "*": "dots"}


def to_html(text: str) -> str:
    """The inside of a `<div class="text">`. Past any limit, the whole text is shown as typed."""
    if len(text) <= MAX_CHARACTERS and _most_cells(text) <= MAX_TABLE_CELLS:
        tokens = _PARSER.parse(text)
        # The parser drops, without a word, whatever follows a block nested too deeply.
        shallow = all(token.level < MAX_NESTING - 1 for token in tokens)
        if shallow and _letters("".join(_shown(tokens))) == _letters(text):
            return str(_PARSER.renderer.render(tokens, _PARSER.options, {}))
    return as_typed(text)


def as_typed(text: str) -> str:
    return f'<div class="as-typed">{escape(text)}</div>'


def _most_cells(text: str) -> int:
    """Short rows are padded to the header's width, so a small text can make a huge table."""
    lines = re.split(r"\r\n?|\n", text)
    return len(lines) * max(line.count("|") for line in lines)


def _letters(text: str) -> str:
    return _NOT_A_LETTER_OR_DIGIT.sub("", text)


def _shown(tokens: Sequence[Token]) -> Iterator[str]:
    for token in tokens:
        if token.children is not None:
            yield from _shown(token.children)
        else:
            yield token.meta.get("source", token.info + token.content)


def _literal(state: StateInline, silent: bool) -> bool:
    if mark := _LITERAL.match(state.src, state.pos, state.posMax):
        state.pending += "" if silent else mark[0]
        state.pos = mark.end()
    return bool(mark)


def _line(state: StateBlock, number: int) -> str:
    return state.src[state.bMarks[number] + state.tShift[number] : state.eMarks[number]]


def _quotation(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Not `>>> x` or `>= 5`."""
    return _line(state, first)[:2] in (">", "> ") and rules_block.blockquote(
        state, first, end, silent
    )


def _heading(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """A line with one `#` may be a comment in unfenced code, so it keeps its mark."""
    if state.sCount[first] > state.blkIndent or not rules_block.heading(state, first, end, silent):
        return False
    if not silent and state.tokens[-1].markup == "#":
        state.tokens[-2].content = _line(state, first).strip()
    return True


def _table(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """Fills each row afresh, since the standard rule drops the cells beyond the header's."""
    start = len(state.tokens)
    if not rules_block.table(state, first, end, silent):
        return False
    rows: list[tuple[str, list[Token]]] = []
    for token in state.tokens[start:]:
        if token.type == "tr_open" and token.map:
            rows.append((_line(state, token.map[0]).strip(), []))
        elif token.type == "inline":
            rows[-1][1].append(token)
    for line, cells in rows:
        for cell, content in zip(cells, _cells(line, len(cells)), strict=False):
            # In a formula, \| is a symbol of its own.
            formula = "$" in content or "\\(" in content
            cell.content = (content if formula else content.replace("\\|", "|")).strip()
    return True


def _cells(row: str, columns: int) -> list[str]:
    """With too many, as in `| P(A|B) | 0.3 |`, only a bar between spaces divides cells."""

    def split(bar: re.Pattern[str]) -> list[str]:
        cells = bar.split(row)
        return cells[not cells[0] : len(cells) - (not cells[-1])]

    cells = split(_ANY_BAR)
    if len(cells) > columns and len(spaced := split(_SPACED_BAR)) >= columns:
        cells = spaced
    return [*cells[: columns - 1], "|".join(cells[columns - 1 :])]


def _keep_layout(state: StateCore) -> None:
    """Keeps the indentation, list numbers and bullets that were typed."""
    lines = state.src.split("\n")
    for token in state.tokens:
        # A tight list's items need their paragraphs too, which show line breaks.
        token.hidden = False
        if token.type == "list_item_open" and token.info:
            token.attrs["value"] = token.info
        elif token.type == "bullet_list_open":
            token.attrs["class"] = _BULLETS[token.markup]
        elif token.type == "fence" and token.info.strip():
            token.attrs["data-language"] = token.info.strip()
        elif token.type == "code_block" and token.level == 0 and token.map:
            token.content = "\n".join(lines[slice(*token.map)])
    for opening, token in pairwise(state.tokens):
        if opening.type == "paragraph_open" and opening.level == 0 and opening.map:
            token.content = "\n".join(lines[slice(*opening.map)]).rstrip()
            if _INDENTED.search(token.content) and _CODE_LINE.search(token.content):
                opening.attrs["class"] = "unfenced"
                # The inline parser adds to these, so it is left nothing to parse.
                token.children = [Token("text", "", 0, content=token.content)]
                token.content = ""


# Links stay as typed, like images: a reader must see the address to judge it.
_PARSER = MarkdownIt("js-default", {"maxNesting": MAX_NESTING})
_PARSER.disable(["html_block", "html_inline", "image", "link", "autolink", "reference"])
_PARSER.disable(["escape", "entity", "lheading", "newline"])
_INTERRUPTS = ["paragraph", "blockquote"]
_PARSER.block.ruler.at("table", _table, {"alt": ["paragraph"]})
_PARSER.block.ruler.at("blockquote", _quotation, {"alt": [*_INTERRUPTS, "list"]})
_PARSER.block.ruler.at("heading", _heading, {"alt": _INTERRUPTS})
_PARSER.block.ruler.before("table", "formula", block_formula, {"alt": [*_INTERRUPTS, "list"]})
_PARSER.core.ruler.after("block", "keep_layout", _keep_layout)
_PARSER.inline.ruler.before("escape", "formula", inline_formula)
_PARSER.inline.ruler.before("escape", "literal", _literal)
