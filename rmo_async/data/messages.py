"""Typed messages, for prompts and answers that are more than plain text.

An answer is always a tuple with one text for each turn. One that used tools, or had a context of
its own, is an `Answer`: the same tuple, with the messages behind it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from rmo_async.data.parts import (
    Illustrated,
    Image,
    Part,
    ToolCall,
    images_in,
    joined,
    parts_of,
    text_from_json,
    text_to_json,
)

Turns: TypeAlias = tuple[str, ...]
Role: TypeAlias = Literal["system", "context", "user", "assistant", "tool"]
"""A context is material that a model was given to answer from, such as retrieved passages."""
Kind: TypeAlias = Literal["system", "context", "user", "assistant", "tool_call", "tool_result"]


@dataclass(frozen=True, slots=True)
class Message:
    role: Role
    parts: tuple[Part, ...]
    answers: ToolCall | None = None
    """In a tool's result, the call that it answers."""

    @property
    def text(self) -> str:
        return joined((part for part in self.parts if not isinstance(part, ToolCall)), "\n")

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def spelled_out(self) -> str:
        """Its text, and its tool calls in words."""
        return as_text(blocks([self]), self.role)

    def to_json(self) -> dict[str, Any]:
        """In OpenAI's chat format, except that an image is described and not included."""
        fields: dict[str, Any] = {"role": self.role, "content": text_to_json(self.text)}
        if calls := self.tool_calls:
            fields["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": call.arguments},
                }
                for call in calls
            ]
        if self.answers:
            fields["tool_call_id"] = self.answers.id
        return fields


class Block(NamedTuple):
    """One stretch of a conversation, as it is shown. Journals' keys cover all of it."""

    kind: Kind
    text: str
    tool: str = ""
    """The tool's name, in a call or a result."""

    @property
    def parts(self) -> tuple[str | Image, ...]:
        return parts_of(self.text)

    @property
    def heading(self) -> str:
        heading = "System message" if self.kind == "system" else self.kind.replace("_", " ")
        return heading.capitalize() + (f": {self.tool}" if self.tool else "")


def blocks(messages: Iterable[Message]) -> Iterator[Block]:
    for message in messages:
        if message.role == "tool":
            yield Block(
                "tool_result", message.text, message.answers.name if message.answers else ""
            )
            continue
        if message.text or not message.tool_calls:
            yield Block(message.role, message.text)
        for call in message.tool_calls:
            yield Block("tool_call", call.arguments, call.name)


def as_text(shown: Iterable[Block], own: str) -> str:
    """Each block under its heading, but for those of the kind `own`, which need none."""
    texts = (x.text if x.kind == own else joined((f"[{x.heading}]", x.text), "\n") for x in shown)
    return joined(texts, "\n\n")


class Answer(tuple[str, ...]):
    """Its texts spell out the tool calls and their results, so that every judge sees them."""

    messages: tuple[tuple[Message, ...], ...]
    """For each turn. A context of the answer's own opens the first."""

    def __new__(cls, messages: Iterable[Iterable[Message]]) -> Self:
        turns = tuple(map(tuple, messages))
        said = (blocks(one for one in turn if one.role != "context") for turn in turns)
        answer = super().__new__(cls, (as_text(turn, "assistant") for turn in said))
        answer.messages = turns
        return answer

    @property
    def context(self) -> str:
        return joined((one.text for one in self.messages[0] if one.role == "context"), "")

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.messages,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, tuple) and answer_blocks(self) == answer_blocks(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __repr__(self) -> str:
        """Journals' keys depend on it."""
        return f"Answer({[list(map(tuple, turn)) for turn in answer_blocks(self)]})"


def answer_messages(answer: Sequence[str]) -> tuple[tuple[Message, ...], ...]:
    """For each turn of any answer, plain or not."""
    if isinstance(answer, Answer):
        return answer.messages
    return tuple((Message("assistant", (text,)),) for text in answer)


def answer_blocks(answer: Turns) -> list[list[Block]]:
    """For each turn of any answer, plain or not."""
    return [list(blocks(turn)) for turn in answer_messages(answer)]


def answer_images(answer: Turns) -> list[Image]:
    """In order, with those of its own context and of tools' results."""
    return images_in((answer.context, *answer) if isinstance(answer, Answer) else answer)


def answer_of(messages: Sequence[Sequence[Message]]) -> Turns:
    """A plain tuple where that says it all, so that the format of a file never changes a key."""
    if all(
        len(turn) == 1 and turn[0].role == "assistant" and not turn[0].tool_calls
        for turn in messages
    ):
        return tuple(turn[0].text for turn in messages)
    return Answer(messages)


def answer_to_json(answer: Turns) -> list[Any]:
    """For each turn, its text, or its messages if it is more than text."""
    if isinstance(answer, Answer) or any(isinstance(turn, Illustrated) for turn in answer):
        return [[message.to_json() for message in turn] for turn in answer_messages(answer)]
    return list(answer)


def answer_from_json(turns: Sequence[Any]) -> Turns:
    if all(isinstance(turn, str) for turn in turns):
        return tuple(turns)
    return answer_of([messages_from_json(turn) for turn in turns])


def messages_from_json(messages: Iterable[Mapping[str, Any]]) -> tuple[Message, ...]:
    """The inverse of `Message.to_json`. Users' files go through `chat_formats`."""
    calls: dict[str | None, ToolCall] = {}
    read = []
    for fields in messages:
        own = [ToolCall(**one["function"], id=one["id"]) for one in fields.get("tool_calls", ())]
        calls |= {call.id: call for call in own}
        answers = calls.get(fields.get("tool_call_id"))
        read.append(Message(fields["role"], (text_from_json(fields["content"]), *own), answers))
    return tuple(read)


def with_context(answer: Turns, context: str) -> Turns:
    """An answer that is shown after material of its own."""
    first, *rest = answer_messages(answer)
    return Answer([(Message("context", (context,)), *first), *rest])
