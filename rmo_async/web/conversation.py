"""Draws a prompt and its answers, for the viewer and the voting page.

Each part stands in a box under its own heading, so that what a model wrote is never taken for
what it was given, or for what a tool returned.
"""

import json
import re
from collections.abc import Callable, Sequence
from functools import partial
from html import escape
from itertools import zip_longest
from typing import NamedTuple

from rmo_async.data.dataset import Prompt
from rmo_async.data.messages import Block, Kind, Turns, answer_blocks, blocks
from rmo_async.data.parts import Image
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
    prompt: Prompt,
    answers: Sequence[Turns],
    *,
    plain: bool = False,
    image_url: Callable[[Image], str] = Image.data_url,
) -> list[TurnHtml]:
    """The turns in order. With `plain`, texts are shown as typed, and not as Markdown."""
    turn_html = partial(_turn_html, plain=plain, image_url=image_url)
    references = [[Block("assistant", text)] if text else [] for text in prompt.reference or ()]
    columns = [
        [turn_html(turn, "user", "Prompt") for turn in prompt_blocks(prompt)],
        [turn_html(turn, "assistant", "Reference answer") for turn in references],
        *(
            [turn_html(turn, "assistant", "The model's answer") for turn in answer_blocks(answer)]
            for answer in answers
        ),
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


def _turn_html(
    turn: Sequence[Block],
    own: Kind,
    own_heading: str,
    *,
    plain: bool,
    image_url: Callable[[Image], str],
) -> str:
    """`own` is the kind of block that the turn's speaker wrote. One alone needs no heading."""
    parts = []
    for number, block in enumerate(turn, 1):
        of_tool = block.kind in ("tool_call", "tool_result")
        drawn = _verbatim_html if of_tool else text_html
        body = "".join(
            drawn(part, plain=plain) if isinstance(part, str) else _image_html(part, image_url)
            for part in block.parts
            if len(block.parts) == 1 or not isinstance(part, str) or part.strip()
        )
        if block.kind == own and len(turn) == 1:
            return body
        heading = own_heading if block.kind == own and number == len(turn) else block.heading
        style = "tool" if of_tool else "own" if block.kind == own else "given"
        size = _size_if_long(block.text if plain else _indented(block.text)) if of_tool else ""
        parts.append(_box_html(heading, style, body, size))
    return "".join(parts)


def _box_html(heading: str, style: str, body: str, folded_size: str) -> str:
    heading = escape(shortened(printable(heading), 120))
    if folded_size:
        summary = f'<summary class="part-heading">{heading} <small>{folded_size}</small></summary>'
        return f'<details class="part {style}">{summary}{body}</details>'
    return f'<section class="part {style}"><h3 class="part-heading">{heading}</h3>{body}</section>'


def _size_if_long(text: str) -> str:
    if (lines := text.count("\n") + 1) > FOLD_LINES:
        return counted(lines, "line")
    return counted(len(text), "character") if len(text) > FOLD_CHARACTERS else ""


def _verbatim_html(text: str, *, plain: bool) -> str:
    # A browser drops a line break that comes straight after <pre>.
    return f'<pre class="verbatim">\n{escape(text if plain else _indented(text))}</pre>'


def _image_html(image: Image, image_url: Callable[[Image], str]) -> str:
    width, height = escape(str(image.width)), escape(str(image.height))
    return (
        f'<img class="picture" src="{escape(image_url(image))}" width="{width}" height="{height}" '
        f'alt="An image of {width} by {height} pixels">'
    )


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
