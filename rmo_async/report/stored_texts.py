"""Prompts and answers as the journal holds them. A user's own oracle may store any JSON value."""

import json
from typing import Any

from rmo_async.data.dataset import Prompt
from rmo_async.data.messages import Turns, answer_from_json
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


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2)
