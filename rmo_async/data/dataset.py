"""Prompts and the models' answers to them. Ids and names are always text."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from rmo_async.data.columns import COST, LATENCY
from rmo_async.data.messages import Message, Turns, answer_messages, blocks, messages_from_json
from rmo_async.data.parts import Image, images_in, joined, text_from_json, text_to_json
from rmo_async.oracles.oracle import RunContext
from rmo_async.oracles.service import Service


@dataclass(frozen=True, slots=True)
class Prompt:
    id: str
    turns: Turns
    """The user's messages. A conversation is one case, judged whole."""
    task: str | None = None
    reference: Turns | None = None
    _: KW_ONLY
    system: str = ""
    context: str = ""
    """Material to answer from, the same for every model."""
    history: tuple[Message, ...] = ()
    """The conversation before the first turn, the same for every model."""
    cluster: str | None = None
    """Prompts with the same one, such as paraphrases, are one observation."""
    given_id: str | int | None = field(default=None, compare=False)
    """Read `source_id` instead."""

    @property
    def source_id(self) -> str | int:
        """What the user's file calls it: the id as it stands there, or else the whole text."""
        return self.id if self.given_id is None else self.given_id

    @property
    def preamble(self) -> tuple[Message, ...]:
        """All that comes before the first turn. A plain prompt has none."""
        system = [Message("system", (self.system,))] if self.system else []
        context = [Message("context", (self.context,))] if self.context else []
        return (*system, *context, *self.history)

    @property
    def content(self) -> tuple[Any, ...]:
        """All that a model is asked. Journals' keys depend on its `repr`."""
        if not (self.system or self.context or self.history):
            return self.turns
        return (*map(tuple, blocks(self.preamble)), *self.turns)

    @property
    def images(self) -> list[Image]:
        """In order, with those of the reference last."""
        before = self.system, self.context, *(message.text for message in self.history)
        return images_in((*before, *self.turns, *(self.reference or ())))

    def chat(self, replies: Sequence[str] = (), system: str | None = None) -> list[Message]:
        """What to send a model that has given `replies` so far. `system` is the model's own."""
        systems = joined(filter(None, dict.fromkeys((system, self.system))), "\n\n")
        messages = [Message("system", (systems,))] if systems else []
        messages += self.history
        answered = answer_messages(replies)
        for number, question in enumerate(self.turns[: len(replies) + 1]):
            text = joined(filter(None, ("" if number else self.context, question)), "\n\n")
            # A history that ends in a tool's result is answered with no further question.
            if text or not self.history:
                messages.append(Message("user", (text,)))
            if number < len(replies):
                messages += (one for one in answered[number] if one.role != "context")
        return messages

    def to_json(self) -> dict[str, Any]:
        """Without its ids, task and cluster, and without the fields that are empty."""
        fields = {
            "reference": list(map(text_to_json, self.reference or ())),
            "system": text_to_json(self.system),
            "context": text_to_json(self.context),
            "history": [message.to_json() for message in self.history],
        }
        turns = list(map(text_to_json, self.turns))
        return {"turns": turns} | {name: one for name, one in fields.items() if one}

    @classmethod
    def from_json(cls, id: str, fields: Mapping[str, Any]) -> "Prompt":
        return cls(
            id,
            tuple(map(text_from_json, fields["turns"])),
            reference=tuple(map(text_from_json, fields.get("reference", ()))) or None,
            system=text_from_json(fields.get("system", "")),
            context=text_from_json(fields.get("context", "")),
            history=messages_from_json(fields.get("history", ())),
        )


class AnswerCost(NamedTuple):
    """What it took a model to answer. Each is None if it is unknown."""

    usd: float | None = None
    seconds: float | None = None


class Candidate(Service):
    """A live model, whose answers are bought when first needed. Its name is the item's."""

    system: str | None = None
    """A system message of its own, which is part of the model and is shown to no judge."""
    takes_images: bool = False
    """Set it if `answer` shows the model a prompt's images. Otherwise such prompts are refused."""

    async def answer(self, context: RunContext, prompt: Prompt) -> Turns:
        """One text for each turn, through `context.buy`."""
        raise NotImplementedError

    async def open(self) -> None:
        """Check what can be checked before any call, such as a key. It may be called again."""

    async def close(self) -> None:
        """Release connections. It may be called more than once, and `answer` may follow."""


@dataclass(frozen=True, repr=False)
class Dataset:
    prompts: Mapping[str, Prompt] = field(default_factory=dict)
    answers: Mapping[str, Mapping[str, Turns]] = field(default_factory=dict)
    """By model, then by prompt id."""
    candidates: Mapping[str, Candidate] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """What the user should hear before any call, such as which answers are missing."""
    columns: Mapping[str, Mapping[tuple[str | None, str], Any]] = field(default_factory=dict)
    """The files' other columns: by name, then by model and prompt id. The model is None for a
    value that belongs to the prompt."""
    costs: Mapping[str, Mapping[str, AnswerCost]] = field(default_factory=dict)
    """By model, then by prompt id, for the answers whose files tell."""
    dropped: Sequence[tuple[Prompt, Sequence[str]]] = ()
    """Each prompt that `missing = "drop"` left out, with the models that did not answer it."""

    def cell(self, column: str, prompt_id: str, model: str | None = None) -> Any:
        """The value beside a model's answer, or else the prompt's. None if there is neither."""
        cells = self.columns[column]
        return cells.get((model, prompt_id), cells.get((None, prompt_id)))

    @cached_property
    def unshown_columns(self) -> list[str]:
        """The other columns, less costs, and those whose every value is in its prompt anyway."""

        def is_shown(id: str, cell: object) -> bool:
            if (prompt := self.prompts.get(id)) is None:
                return True
            texts = (*prompt.turns, prompt.system, prompt.context, *(prompt.reference or ()))
            return isinstance(cell, str) and len(cell) > 3 and any(cell in text for text in texts)

        return [
            name
            for name, cells in self.columns.items()
            if name not in (*COST, *LATENCY)
            and not all(is_shown(id, cell) for (_, id), cell in cells.items())
        ]

    @property
    def models(self) -> list[str]:
        return [*self.answers, *self.candidates]

    @classmethod
    def from_texts(cls, texts: Iterable[str] | Mapping[str, str], prompt: str = "") -> "Dataset":
        """Plain texts to rank by a criterion. Each is its own item's name, unless given one."""
        named = texts if isinstance(texts, Mapping) else {text: text for text in texts}
        answers = {name: {"1": (text,)} for name, text in named.items()}
        return cls({"1": Prompt("1", (prompt,))}, answers)

    def __repr__(self) -> str:
        return f"Dataset({len(self.prompts)} prompts, models={self.models})"
