"""Finds words in a run's prompts, answers and reasons, in any case."""

import re
from collections.abc import Iterable
from itertools import chain, repeat
from typing import Any

import numpy as np

from rmo_async.data.messages import Block, answer_blocks
from rmo_async.errors import InputError
from rmo_async.report.stored_texts import stored_answer, stored_prompt
from rmo_async.stats.arrays import Codes, Mask
from rmo_async.web.conversation import prompt_blocks

MOST_TERMS = 12
_TERM = re.compile(r'"([^"]+)"|(\S+)')


def search_terms(search: str) -> list[str]:
    """Each word, and each phrase in double quotes. The longest, and so the rarest, come first."""
    terms = dict.fromkeys(phrase or word for phrase, word in _TERM.findall(search))
    if len(terms) > MOST_TERMS:
        raise InputError(f"A search can have {MOST_TERMS} words or phrases at most.")
    return sorted(terms, key=len, reverse=True)


def prompt_words(value: Any) -> str:
    prompt = stored_prompt(value)
    return "\n".join([_words(chain(*prompt_blocks(prompt))), *(prompt.reference or ())])


def answer_words(value: Any) -> str:
    return _words(chain(*answer_blocks(stored_answer(value))))


def _words(blocks: Iterable[Block]) -> str:
    return "\n".join(f"{block.tool}\n{block.text}" for block in blocks)


class SearchableTexts:
    def __init__(self) -> None:
        # As bytes, which take a quarter of the memory of a string that has one emoji in it.
        self._texts: dict[int, bytes] = {0: b""}

    def __contains__(self, id: int) -> bool:
        return id in self._texts

    def add(self, texts: Iterable[tuple[int, str | None]]) -> None:
        """Each comes after its id."""
        self._texts |= {id: _folded(text) for id, text in dict(texts).items() if text}

    def holding(self, term: str, ids: Codes) -> Mask:
        """For each of the ids, whether it has a text that holds the term. Each is read once."""
        found = np.zeros(ids.max(initial=0) + 1, bool)
        found[ids] = True
        read = np.flatnonzero(found)
        texts = map(self._texts.get, read.tolist(), repeat(b""))
        places = np.fromiter(map(bytes.find, texts, repeat(_folded(term))), np.intp, len(read))
        found[read] = places >= 0
        return found[ids]


def _folded(text: str) -> bytes:
    return text.casefold().encode(errors="replace")
