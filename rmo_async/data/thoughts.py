"""Reasoning models think aloud before they reply. That part is no answer."""

import re

_OPENING = r"<(?:think|thinking|thought|seed:think)>|\[THINK\]|<\|channel\|>analysis"
_CLOSING = r"</(?:think|thinking|thought|seed:think)>|\[/THINK\]|<\|channel\|>final<\|message\|>"
THOUGHTS_START = re.compile(_OPENING, re.I)
THOUGHTS_END = re.compile(_CLOSING, re.I)


def without_opening_thoughts(answer: str, *, unopened: bool = True) -> str:
    """Only a block at the very start goes: further on, such tags may be the answer's subject.

    Some chat templates open the block in the prompt. With `unopened`, a closing tag on a line of
    its own ends such a block, unless it is in code.
    """
    if THOUGHTS_START.match(answer.lstrip()):
        end = THOUGHTS_END.search(answer)
        return answer[end.end() :].lstrip() if end else ""
    before, closed, after = answer.partition("\n</think>\n")
    if unopened and closed and not (THOUGHTS_START.search(before) or before.count("```") % 2):
        return after.lstrip()
    return answer
