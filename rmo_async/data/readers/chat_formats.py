"""Reads chat messages as OpenAI, Anthropic, inspect_ai and ShareGPT write them."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, TypeAlias

from rmo_async.data.cells import BadCell, as_list, is_absent, quoted
from rmo_async.data.chunk import dig
from rmo_async.data.limits import MAX_NESTING, MAX_ROW_CHARACTERS
from rmo_async.data.messages import Message, Role
from rmo_async.data.parts import Image, Part, ToolCall, joined
from rmo_async.data.readers.question import Question
from rmo_async.text import storable

ReadImage: TypeAlias = Callable[[object], Image]

_ROLES: dict[str, Role] = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation"), "tool"),
}
_PART_TYPES = re.compile(
    r"(?P<text>text|input_text|output_text|refusal|message)"
    r"|(?P<hidden>thinking|redacted_thinking|reasoning|data|mcp_list_tools)"
    r"|(?P<image>image|image_url|input_image|image_generation_call)"
    r"|(?P<call>function|\w+_call|\w*tool_use)"
    r"|(?P<result>\w*tool_result|\w+_call_output)"
)
"""What each type of part is. Any other, such as audio, is refused."""
_ARGUMENT_KEYS = ("arguments", "input", "args", "action", "queries", "code")
_RESULT_KEYS = ("content", "output", "value", "result", "results", "outputs")
_SAVED_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']\s*:""")


def parsed(text: str) -> Any:
    """A list that was saved as text, in JSON or as pandas writes it. Else the text itself."""
    if len(text) > MAX_ROW_CHARACTERS:
        return text
    # Python's parser takes far more memory for each bracket and comma than JSON's.
    parsers = (json.loads, ast.literal_eval) if text.count(",") < 100_000 else (json.loads,)
    for parse in parsers:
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
        raise BadCell(f"cannot be written as text: {quoted(value)}.") from None


def read_messages(cell: Any, role: Role, read_image: ReadImage) -> list[Message]:
    """Parts with no message around them are `role`'s. A failed call's message has no parts."""
    entries = as_list(cell)
    if not all(isinstance(entry, Mapping) for entry in entries):
        raise BadCell(f"must be a list of objects with role and content, not {quoted(cell)}.")
    if entries and not any(_first(entry, "role", "from") for entry in entries):
        entries = [{"role": role, "content": entries}]
    conversation = _Conversation(read_image)
    return [message for entry in entries for message in conversation.messages(entry)]


def _first(fields: Mapping[str, Any], *keys: str) -> Any:
    for key in keys:
        if key in fields and not is_absent(fields[key]):
            return fields[key]
    return None


def _kind(part: Mapping[str, Any]) -> str | None:
    match = _PART_TYPES.fullmatch(str(part.get("type") or "text"))
    return match.lastgroup if match else None


def _image_place(part: Mapping[str, Any]) -> object:
    """A path or a URL, wherever its format keeps it."""
    if encoded := dig(part, "source.data") or part.get("result"):
        return f"data:;base64,{encoded}"
    paths = "image_url.url", "image_url", "image", "source.url", "url", "path"
    if place := next(filter(None, (dig(part, path) for path in paths)), None):
        return place
    raise BadCell("describes an image, but has neither its bytes nor its path.")


class _Conversation:
    def __init__(self, read_image: ReadImage) -> None:
        self._read_image = read_image
        self._calls: dict[str, ToolCall] = {}

    def messages(self, entry: Mapping[str, Any]) -> list[Message]:
        """A tool's result can be a part of another message, so one entry can hold several."""
        if (given := _first(entry, "role", "from")) is None:
            if _kind(entry) == "hidden":
                return []
            given, entry = "assistant", {"content": [entry]}
        if (role := _ROLES.get(str(given).strip().casefold())) is None:
            raise BadCell(
                f"has the role {quoted(given)}. Expected system, user, assistant or tool."
            )
        if role == "tool":
            return [self._result(entry)]
        messages: list[Message] = []
        parts: list[Part] = []
        for part in self._parts(_first(entry, "content", "value", "refusal")):
            if not isinstance(part, Message):
                parts.append(part)
                continue
            if parts and role == "assistant":
                messages.append(Message(role, tuple(parts)))
                parts = []
            messages.append(part)
        if (asked := _first(entry, "tool_calls", "function_call")) is not None:
            parts += map(self._call, as_list(asked))
        if not is_absent(entry.get("images")):
            parts += (self._read_image(_image_place(one)) for one in as_list(entry["images"]))
        return [*messages, Message(role, tuple(parts))] if parts or not messages else messages

    def _parts(self, content: Any, depth: int = 0) -> Iterator[Part | Message]:
        """A `Message` among them is a tool's result."""
        if depth > MAX_NESTING:
            raise BadCell(f"has parts nested past the limit of {MAX_NESTING} levels.")
        if is_absent(content):
            return
        for part in as_list(content):
            if isinstance(part, str | Real):
                yield storable(str(part))
            elif not isinstance(part, Mapping):
                raise BadCell(f"must hold text, not {quoted(part)}.")
            elif (kind := _kind(part)) == "text":
                if (text := _first(part, "text", "content", "answer", "refusal")) is None:
                    raise BadCell(f"must hold text, not {quoted(part)}.")
                yield from self._parts(text, depth + 1)
            elif kind == "image":
                yield self._read_image(_image_place(part))
            elif kind in ("call", "result"):
                if kind == "call":
                    yield self._call(part)
                # A tool that the provider ran has its result in the same part as its call.
                if kind == "result" or _first(part, *_RESULT_KEYS, "error") is not None:
                    yield self._result(part, depth + 1)
            elif kind is None:
                cause = "Only text and images can be judged."
                raise BadCell(f"holds a part of type {quoted(part['type'])}. {cause}")

    def _call(self, fields: Any) -> ToolCall:
        if not isinstance(fields, Mapping):
            raise BadCell(f"must hold tool calls with a name and arguments, not {quoted(fields)}.")
        id = str(_first(fields, "call_id", "id") or "")
        fields = fields["function"] if isinstance(fields.get("function"), Mapping) else fields
        if not isinstance(name := _first(fields, "name", "function", "type"), str):
            raise BadCell(f"holds a tool call with no name: {quoted(fields)}.")
        arguments: Any = _first(fields, *_ARGUMENT_KEYS) or {}
        # Written again, so that the spacing of one format or another never changes a key.
        with suppress(ValueError, TypeError, RecursionError):
            arguments = json.loads(arguments)
        text = storable(arguments) if isinstance(arguments, str) else as_json(arguments)
        self._calls[id] = ToolCall(storable(name), text, id)
        return self._calls[id]

    def _result(self, fields: Mapping[str, Any], depth: int = 0) -> Message:
        id = str(_first(fields, "tool_call_id", "tool_use_id", "call_id") or "")
        call = self._calls.get(id) or self._calls.get(str(fields.get("id")))
        content = _first(fields, *_RESULT_KEYS)
        if not (is_chat(content) and isinstance(content, list)):
            content = content or _first(fields, "error") or ""
            text = storable(content) if isinstance(content, str) else as_json(content)
            return Message("tool", (text,), call)
        # A tool can return objects of any type, such as a search's hits.
        readable = [
            one if isinstance(one, Mapping) and _kind(one) in ("text", "image") else as_json(one)
            for one in content
        ]
        parts = [one for one in self._parts(readable, depth) if isinstance(one, str | Image)]
        return Message("tool", (joined(parts, "\n"),), call)


def _without_system(messages: Sequence[Message]) -> tuple[str, list[Message]]:
    systems = [one.text for one in messages if one.role == "system" and one.text.strip()]
    return joined(systems, "\n\n"), [one for one in messages if one.role != "system"]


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
            turns[-1] = joined((turns[-1], message.text), "\n\n")
        else:
            turns.append(message.text)
    if not turns:
        return Question((), system), [opening] if opening else []
    return Question(tuple(turns), system, tuple(opening)), replies
