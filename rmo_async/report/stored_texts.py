"""Prompts and answers as the journal holds them. A user's own oracle may store any JSON value."""

import json
from typing import Any

from rmo_async.data.dataset import Prompt
from rmo_async.data.messages import Block, Turns, answer_blocks, answer_from_json, blocks
from rmo_async.data.parts import parts_of

_OTHER_SHAPE = (KeyError, TypeError, AttributeError, IndexError, ValueError)


def stored_prompt(value: Any) -> Prompt:
    try:
        prompt = Prompt.from_json("", value)
        texts = *prompt.turns, *(prompt.reference or ()), prompt.system, prompt.context
        if prompt.to_json() == value and all(isinstance(text, str) for text in texts):
            return prompt
    except _OTHER_SHAPE:
        pass
    return Prompt("", (_as_text(value),))


def stored_answer(value: Any) -> Turns:
    try:
        if isinstance(value, list):
            return answer_from_json(value)
    except _OTHER_SHAPE:
        pass
    return (_as_text(value),)


def prompt_summary(value: Any) -> str:
    """The question as plain text. A prompt that has none ends with its history's last message."""
    prompt = stored_prompt(value)
    asked = [*filter(None, prompt.turns)] or [message.text for message in prompt.preamble[-1:]]
    parts = (part for text in asked for part in parts_of(text))
    return " ".join(part.strip() if isinstance(part, str) else "[image]" for part in parts)


def prompt_parts(value: Any) -> list[tuple[str, str]]:
    """Each stretch of text, after its heading."""
    prompt = stored_prompt(value)
    parts = [(block.heading, block.text) for block in blocks(prompt.preamble)]
    for title, turns in (("Prompt", prompt.turns), ("Reference answer", prompt.reference or ())):
        several = len(turns) > 1
        parts += [
            (title + f", turn {n}" * several, text) for n, text in enumerate(turns, 1) if text
        ]
    return parts


def answer_parts(value: Any) -> list[tuple[str, str]]:
    """The same. A plain answer needs no heading."""
    turns = answer_blocks(stored_answer(value))

    def heading(number: int, block: Block) -> str:
        words = f"Turn {number}" * (len(turns) > 1), block.heading * (block.kind != "assistant")
        return ": ".join(filter(None, words))

    return [(heading(n, block), block.text) for n, turn in enumerate(turns, 1) for block in turn]


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
