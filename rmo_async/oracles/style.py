"""Counts what Chatbot Arena's style control counts in an answer: its length and its Markdown."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_HEADER = re.compile(r"^#{1,6}\s", re.MULTILINE)
_LIST_ITEM = re.compile(r"^[ \t]*(?:\d+\.|[-*+])\s", re.MULTILINE)
_BOLD = re.compile(r"\*\*[^*\n]+\*\*|__[^_\n]+__")


class Style(NamedTuple):
    characters: float
    headers: float
    list_items: float
    bold: float


def count_style(texts: str | Iterable[str]) -> Style:
    """Of one answer, or of all the turns of one side of a conversation."""
    texts = [texts] if isinstance(texts, str) else list(texts)
    # In a block of code, "# note" is no header and "__init__" is not bold.
    prose = "\n".join(" ".join(text.split("```")[::2]) for text in texts)
    marks = (len(pattern.findall(prose)) for pattern in (_HEADER, _LIST_ITEM, _BOLD))
    return Style(sum(map(len, texts)), *marks)
