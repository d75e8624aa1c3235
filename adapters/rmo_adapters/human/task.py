"""What an annotator is shown, and what they can say about it."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from rmo_async.data import Block, Prompt, Turns, answer_blocks, as_text, blocks

Choice: TypeAlias = Literal["left", "right", "tie", "skip"]
Receipt: TypeAlias = Literal["counted", "already-counted", "skipped", "refused"]
"""What became of a choice. It is refused if its task is someone else's, or is no longer open."""

SCORES: dict[Choice, float] = {"left": 1.0, "right": 0.0, "tie": 0.5}


@dataclass(frozen=True, slots=True)
class Task:
    """One comparison. It names no model. Each of its texts has one entry for each turn."""

    id: str
    """The same after a restart."""
    question: str
    prompt: Turns
    left: Turns
    right: Turns
    reference: Turns = ()


def task_of(id: str, question: str, prompt: Prompt, left: Turns, right: Turns) -> Task:
    answers = _answer_texts(left), _answer_texts(right)
    return Task(id, question, _prompt_texts(prompt), *answers, prompt.reference or ())


def _prompt_texts(prompt: Prompt) -> Turns:
    """The first turn opens with any system message, context and history, each under a heading."""
    if not prompt.preamble:
        return prompt.turns
    first, *rest = prompt.turns
    asked = [Block("user", first)] if first else []
    return as_text([*blocks(prompt.preamble), *asked], own=""), *rest


def _answer_texts(answer: Turns) -> Turns:
    """In a turn that has a context or uses tools, each part stands under a heading."""
    return tuple(
        as_text(turn, own="assistant" if len(turn) == 1 else "") for turn in answer_blocks(answer)
    )
