"""Bounds on a prompt's tokens that need no tokenizer."""

import unicodedata
from collections.abc import Iterable, Sequence

CHARACTERS_PER_TOKEN = 4
"""Typical of English. For estimates, never for a cap."""
TYPICAL_ANSWER_TOKENS = 400
_CHAT_TEMPLATE_TOKENS = 512
"""Room for a server's own system prompt."""
_OPENAI_TEMPLATE_TOKENS = 128
_MESSAGE_TOKENS = 16
_SMALLEST_WINDOW = 1024
_SLACK = 3


def _bytes(text: str) -> int:
    if text.isascii():
        return len(text)
    # Some tokenizers normalise first, which can turn one character into eighteen.
    forms = text, unicodedata.normalize("NFKC", text)
    return max(len(form.encode(errors="surrogatepass")) for form in forms)


def most_tokens(messages: Iterable[str], *, by_openai: bool = False) -> int:
    """A token holds at least one byte. OpenAI bills for no system prompt of its own."""
    template = _OPENAI_TEMPLATE_TOKENS if by_openai else _CHAT_TEMPLATE_TOKENS
    return template + sum(_bytes(text) + _MESSAGE_TOKENS for text in messages)


def is_too_few(tokens_read: int, messages: Sequence[str]) -> bool:
    """Whether a server surely read less than the whole prompt: a word takes at least one token."""
    if tokens_read < _SMALLEST_WINDOW:
        return False
    # Counting spaces is quicker than splitting, and nearly always settles it.
    gaps = sum(text.count(" ") + text.count("\n") for text in messages)
    return tokens_read < gaps and tokens_read < sum(len(text.split()) for text in messages)


def may_be_cut(messages: Sequence[str], tokens_read: int) -> bool:
    """Whether the count is one that Ollama reports when it cuts a prompt, and says nothing.

    It keeps half its window and two or three tokens. Older versions keep the whole window.
    """
    if tokens_read < _SMALLEST_WINDOW - _SLACK:
        return False
    size = sum(map(_bytes, messages))
    if any((tokens_read + slack).bit_count() == 1 for slack in range(-_SLACK, _SLACK + 1)):
        return size > tokens_read
    at_half = any(tokens_read % round_number in (2, 3) for round_number in (256, 250))
    return at_half and size + _CHAT_TEMPLATE_TOKENS > 2 * tokens_read
