"""Draws a prompt and its answers, for the viewer and the voting page.

Each part stands in a box under its own heading, so that what a model wrote is never taken for
what it was given, or for what a tool returned.
"""

import json
import re
from collections.abc import Sequence
from html import escape
from itertools import zip_longest
from typing import NamedTuple

from rmo_async.data.dataset import Prompt
from rmo_async.data.messages import Block, Turns, answer_blocks, blocks
from rmo_async.text import counted, printable, shortened
from rmo_async.web.markdown import MAX_CHARACTERS, MAX_NESTING, as_typed, to_html

FOLD_LINES = 15
FOLD_CHARACTERS = 1_200
_JSON_TOKEN = re.compile(r'"(?:\\.|[^"\\])*+"|\[\s*\]|\{\s*\}|[][{},:]|[^][{},:\s]+')


class TurnHtml(NamedTuple):
    """One turn of a conversation. A part that the turn lacks is empty."""

    prompt: str
    answers: tuple[str, ...]
    reference: str


def conversation_html(
    prompt: Prompt, answers: Sequence[Turns], *, plain: bool = False, images: str = "images/"
) -> list[TurnHtml]:
    """The turns in order. With `plain`, texts are shown as typed, and not as Markdown.

    An image's address is `images` followed by its digest.
    """

    def drawn(turns: Sequence[Sequence[Block]], own: str, heading: str) -> list[str]:
        return [_turn_html(turn, own, heading, plain) for turn in turns]

    references = [[Block("assistant", text)] if text else [] for text in prompt.reference or ()]
    columns = [
        drawn(prompt_blocks(prompt), "user", "Prompt"),
        drawn(references, "assistant", "Reference answer"),
        *(drawn(answer_blocks(answer), "assistant", "The model's answer") for answer in answers),
    ]
    return [
        TurnHtml(asked, tuple(answered), reference)
        for asked, reference, *answered in zip_longest(*columns, fillvalue="")
    ]


def prompt_blocks(prompt: Prompt) -> list[list[Block]]:
    """For each turn. The first opens with any system message, context and history."""
    turns = [[Block("user", text)] if text else [] for text in prompt.turns] or [[]]
    turns[0][:0] = blocks(prompt.preamble)
    return turns


def text_html(text: str, *, plain: bool = False) -> str:
    return f'<div class="text" dir="auto">{as_typed(text) if plain else to_html(text)}</div>'


def _turn_html(turn: Sequence[Block], own: str, own_heading: str, plain: bool) -> str:
    """A turn that is only its speaker's text, of the kind `own`, needs no heading."""
    if [block.kind for block in turn] == [own]:
        return text_html(turn[0].text, plain=plain)
    parts = []
    for number, block in enumerate(turn, 1):
        if block.kind in ("tool_call", "tool_result"):
            parts.append(_tool_html(block, plain))
            continue
        last = block.kind == own and number == len(turn)
        heading = f'<h3 class="part-heading">{own_heading if last else block.heading}</h3>'
        style = "own" if block.kind == own else "given"
        body = text_html(block.text, plain=plain)
        parts.append(f'<section class="part {style}">{heading}{body}</section>')
    return "".join(parts)


def _tool_html(block: Block, plain: bool) -> str:
    text = block.text if plain else _indented(block.text)
    heading, lines = escape(shortened(printable(block.heading), 120)), text.count("\n") + 1
    # A browser drops a line break that comes straight after <pre>.
    body = f'<pre class="verbatim" tabindex="0">\n{escape(text)}</pre>'
    if lines <= FOLD_LINES and len(text) <= FOLD_CHARACTERS:
        return f'<section class="part tool"><h3 class="part-heading">{heading}</h3>{body}</section>'
    size = counted(lines, "line") if lines > FOLD_LINES else counted(len(text), "character")
    summary = f'<summary class="part-heading">{heading} <small>{size}</small></summary>'
    return f'<details class="part tool">{summary}{body}</details>'


def _indented(text: str) -> str:
    """JSON with one member on each line. Any other text is returned as it is.

    Only the spaces between tokens change. Parsing and writing it again would round numbers,
    rewrite escapes and drop a repeated key.
    """
    if len(text) > MAX_CHARACTERS or not text.lstrip().startswith(("{", "[")):
        return text
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return text
    pieces, depth = [], 0
    for token in _JSON_TOKEN.findall(text):
        depth += (token in ("{", "[")) - (token in ("}", "]"))
        if depth > MAX_NESTING:
            return text
        new_line = "\n" + "  " * depth
        if token in ("{", "[", ","):
            pieces.append(token + new_line)
        elif token in ("}", "]"):
            pieces.append(new_line + token)
        else:
            pieces.append(": " if token == ":" else token)
    return "".join(pieces)
