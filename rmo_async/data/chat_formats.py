"""Reads chat messages as OpenAI, Anthropic, inspect_ai and ShareGPT write them."""

import ast
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

from rmo_async.data.cells import BadCell, as_list, is_absent, shown
from rmo_async.data.limits import MAX_NESTING, MAX_TEXT_CHARACTERS
from rmo_async.data.messages import Message, Role
from rmo_async.data.parts import Part, ToolCall
from rmo_async.text import storable

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
_PARTS = {
    **dict.fromkeys(("text", "input_text", "output_text", "refusal", "message"), "text"),
    **dict.fromkeys(("thinking", "redacted_thinking", "reasoning"), "thoughts"),
    **dict.fromkeys(("function", "function_call", "tool_call", "tool_use"), "call"),
    **dict.fromkeys(("tool_result", "function_call_output"), "result"),
}
"""What each type of part is. Any other, such as an image, is refused."""
_SAVED_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']\s*:""")


class Question(NamedTuple):
    turns: tuple[str, ...]
    system: str = ""
    history: tuple[Message, ...] = ()

    @property
    def texts(self) -> tuple[str, ...]:
        """Its history spelled out, and then its turns."""
        return *(one.spelled_out for one in self.history), *self.turns


def parsed(text: str) -> Any:
    """A list that was saved as text, in JSON or as pandas writes it. Else the text itself."""
    for parse in (json.loads, ast.literal_eval) if len(text) <= MAX_TEXT_CHARACTERS else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return text


def unpacked(cell: Any) -> Any:
    """Messages that were saved as text. Any other cell comes back as it is."""
    if isinstance(cell, str) and _SAVED_AS_TEXT.match(cell) and is_chat(messages := parsed(cell)):
        return messages
    return cell


def is_chat(cell: Any) -> bool:
    first = next(iter(as_list(cell)), None)
    return isinstance(first, Mapping) and _first(first, "role", "from", "type") is not None


def as_json(value: object) -> str:
    try:
        return storable(json.dumps(value, ensure_ascii=False, default=str))
    except (TypeError, ValueError, RecursionError):
        raise BadCell(f"cannot be written as text: {shown(value)}.") from None


def read_messages(cell: Any, role: Role) -> list[Message]:
    """Parts with no message around them are `role`'s. A failed call's message has no parts."""
    entries = as_list(cell)
    if not all(isinstance(entry, Mapping) for entry in entries):
        raise BadCell(f"must be a list of objects with role and content, not {shown(cell)}.")
    if entries and not any(_first(entry, "role", "from") for entry in entries):
        entries = [{"role": role, "content": entries}]
    calls: dict[object, ToolCall] = {}
    return [message for entry in entries for message in _messages(entry, calls)]


def _first(fields: Mapping[str, Any], *keys: str) -> Any:
    return next((fields[key] for key in keys if not is_absent(fields.get(key))), None)


def _messages(entry: Mapping[str, Any], calls: dict[object, ToolCall]) -> Iterator[Message]:
    """Anthropic puts tools' results inside a user's message, so one entry can hold several."""
    if (given := _first(entry, "role", "from")) is None:
        if _PARTS.get(str(entry.get("type"))) == "thoughts":
            return
        given, entry = "assistant", {"content": [entry]}
    if (role := _ROLES.get(str(given).strip().casefold())) is None:
        raise BadCell(f"has the role {shown(given)}. Expected system, user, assistant or tool.")
    if role == "tool":
        yield _result(entry, calls)
        return
    parts: list[Part] = []
    results = []
    for kind, part in _parts(_first(entry, "content", "value", "refusal")):
        if kind == "result":
            results.append(_result(part, calls))
        else:
            parts.append(part if kind == "text" else _call(part, calls))
    if (asked := _first(entry, "tool_calls", "function_call")) is not None:
        parts += (_call(call, calls) for call in as_list(asked))
    # The Responses API lists a call and its result side by side.
    own = [Message(role, tuple(parts))] if parts or not results else []
    yield from (*own, *results) if role == "assistant" else (*results, *own)


def _parts(content: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    if depth > MAX_NESTING:
        raise BadCell(f"has parts nested past the limit of {MAX_NESTING} levels.")
    for part in () if is_absent(content) else as_list(content):
        if isinstance(part, str | Real):
            yield "text", storable(str(part))
        elif not isinstance(part, Mapping):
            raise BadCell(f"must hold text, not {shown(part)}.")
        elif (kind := _PARTS.get(str(part.get("type") or "text"))) is None:
            raise BadCell(f"holds a part of type {shown(part['type'])}. Only text can be judged.")
        elif kind == "text":
            if (text := _first(part, "text", "content", "answer", "refusal")) is None:
                raise BadCell(f"must hold text, not {shown(part)}.")
            yield from _parts(text, depth + 1)
        elif kind != "thoughts":
            yield kind, part


def _call(fields: Any, calls: dict[object, ToolCall]) -> ToolCall:
    if not isinstance(fields, Mapping):
        raise BadCell(f"must hold tool calls with a name and arguments, not {shown(fields)}.")
    id = str(_first(fields, "call_id", "id") or "")
    fields = fields["function"] if isinstance(fields.get("function"), Mapping) else fields
    if not isinstance(name := _first(fields, "name", "function"), str):
        raise BadCell(f"holds a tool call with no name: {shown(fields)}.")
    arguments: Any = _first(fields, "arguments", "input", "args") or {}
    # Written again, so that the spacing of one format or another never changes a key.
    with suppress(ValueError, TypeError, RecursionError):
        arguments = json.loads(arguments)
    text = storable(arguments) if isinstance(arguments, str) else as_json(arguments)
    calls[id] = ToolCall(storable(name), text, id)
    return calls[id]


def _result(fields: Mapping[str, Any], calls: Mapping[object, ToolCall]) -> Message:
    content = _first(fields, "content", "output", "value")
    if is_chat(content) and isinstance(content, list):
        content = "\n".join(p if kind == "text" else as_json(p) for kind, p in _parts(content))
    content = content or _first(fields, "error") or ""
    text = storable(content) if isinstance(content, str) else as_json(content)
    id = str(_first(fields, "tool_call_id", "tool_use_id", "call_id") or "")
    return Message("tool", (text,), calls.get(id))


def _without_system(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    system = "\n\n".join(one.text for one in messages if one.role == "system" and one.text.strip())
    return system, [one for one in messages if one.role != "system"]


def question_of(messages: Sequence[Message]) -> Question:
    """Messages that await one answer. All before the user's last is history."""
    system, said = _without_system(messages)
    last = said.pop().text if said and said[-1].role == "user" else ""
    return Question((last,), system, tuple(said))


def split_transcript(messages: Sequence[Message]) -> tuple[Question, list[list[Message]]]:
    """What the user asked, and the reply to each turn that has one."""
    system, said = _without_system(messages)
    turns: list[str] = []
    opening: list[Message] = []
    replies: list[list[Message]] = []
    for message in said:
        if message.role != "user":
            if len(replies) < len(turns):
                replies.append([])
            (replies[-1] if turns else opening).append(message)
        elif len(replies) < len(turns):
            turns[-1] += f"\n\n{message.text}"
        else:
            turns.append(message.text)
    if not turns:
        return Question((), system), [opening] if opening else []
    return Question(tuple(turns), system, tuple(opening)), replies
