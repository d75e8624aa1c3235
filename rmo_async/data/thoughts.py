"""Reasoning models think aloud before they reply. That part is no answer."""

import re

_OPENING = r"<(?:think|thinking|thought|seed:think)>|\[THINK\]"
_CLOSING = r"</(?:think|thinking|thought|seed:think)>|\[/THINK\]|<\|channel\|>final<\|message\|>"
THOUGHTS_START = re.compile(_OPENING, re.I)
THOUGHTS_END = re.compile(_CLOSING, re.I)


def without_opening_thoughts(answer: str) -> str:
    """Only a block at the very start goes: further on, such tags may be the answer's subject."""
    if not THOUGHTS_START.match(answer.lstrip()):
        return answer
    end = THOUGHTS_END.search(answer)
    return answer[end.end() :].lstrip() if end else ""
