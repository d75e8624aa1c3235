"""A judge may think aloud before it replies. That part is no verdict."""

import re
from collections.abc import Sequence

from rmo_async.data import THOUGHTS_END, THOUGHTS_START

# After a word and a space, the tag is being talked about.
_OPEN = re.compile(rf"(?<!\w )(?<!`)(?:{THOUGHTS_START.pattern})", re.I)
_TAG = re.compile(f"{THOUGHTS_START.pattern}|{THOUGHTS_END.pattern}", re.I)


def spoken_span(reply: str, shown: Sequence[str] = ()) -> tuple[int, int]:
    """From the last end of thinking to the next start of it.

    A chat template may open the block itself, so that the reply holds only its end. If a text
    that the model was `shown` holds such a tag, any in the reply may be a quotation: none counts.
    """
    start = max((tag.end() for tag in THOUGHTS_END.finditer(reply)), default=0)
    unclosed = _OPEN.search(reply, start)
    if (start or unclosed) and any(_TAG.search(text) for text in shown):
        return 0, len(reply)
    return start, unclosed.start() if unclosed else len(reply)
