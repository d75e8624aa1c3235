"""Reasoning models think aloud before they reply. That part is neither verdict nor answer."""

import re
from collections.abc import Sequence

_OPENING = r"<(?:think|thinking|thought|seed:think)>|\[THINK\]"
_CLOSING = r"</(?:think|thinking|thought|seed:think)>|\[/THINK\]|<\|channel\|>final<\|message\|>"
# After a word and a space, the tag is being talked about.
_OPEN = re.compile(rf"(?<!\w )(?<!`)(?:{_OPENING})", re.I)
_CLOSE = re.compile(_CLOSING, re.I)
_TAG = re.compile(f"{_OPENING}|{_CLOSING}", re.I)


def spoken_span(reply: str, shown: Sequence[str] = ()) -> tuple[int, int]:
    """From the last end of thinking to the next start of it.

    A chat template may open the block itself, so that the reply holds only its end. If a text
    that the model was `shown` holds such a tag, any in the reply may be a quotation: none counts.
    """
    start = max((tag.end() for tag in _CLOSE.finditer(reply)), default=0)
    unclosed = _OPEN.search(reply, start)
    if (start or unclosed) and any(_TAG.search(text) for text in shown):
        return 0, len(reply)
    return start, unclosed.start() if unclosed else len(reply)


def without_opening_thoughts(answer: str) -> str:
    """Only a block at the very start goes: further on, such tags may be the answer's subject."""
    if not _OPEN.match(answer.lstrip()):
        return answer
    end = _CLOSE.search(answer)
    return answer[end.end() :].lstrip() if end else ""
