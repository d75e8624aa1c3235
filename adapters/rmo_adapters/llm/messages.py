"""What is sent to a chat model, and what is kept of its reply."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rmo_adapters.llm.completion import Token
from rmo_async import Cost
from rmo_async.data import Image, images_in, parts_of

Messages = Sequence[tuple[str, str]]
"""Roles and their texts, which may hold images."""


class ChatRequest(NamedTuple):
    messages: Messages
    typed: Sequence[Mapping[str, Any]] = ()
    """Messages as JSON, such as tool calls. If given, these are sent, and `messages` is priced."""
    needs: Mapping[str, Any] | None = None
    """Parameters that replace the chat's `needs`. They must not be longer, as those are priced."""

    @property
    def texts(self) -> list[str]:
        return [text for _, text in self.messages]

    @property
    def images(self) -> list[Image]:
        return images_in(self.texts)

    def to_json(self, url_of: Callable[[Image], str] = Image.data_url) -> list[Mapping[str, Any]]:
        """Only here are the images read, so no more are in memory than are being sent."""

        def content(text: str) -> str | list[dict[str, Any]]:
            if not images_in([text]):
                return text
            return [
                {"type": "text", "text": part}
                if isinstance(part, str)
                else {"type": "image_url", "image_url": {"url": url_of(part)}}
                for part in parts_of(text)
                if not (isinstance(part, str) and part.isspace())  # Anthropic refuses these.
            ]

        if not self.typed:
            return [{"role": role, "content": content(text)} for role, text in self.messages]
        return [
            {**message, "content": content(text)} if images_in([text]) else message
            for message, text in zip(self.typed, self.texts, strict=True)
        ]

    def json_bytes(self) -> int:
        """At least the size of `to_json`, without reading any image."""
        in_base64 = sum(4 * (image.size // 3 + 1) for image in self.images)
        return in_base64 + len(json.dumps(self.to_json(lambda x: f"data:{x.media_type};base64,")))


class ChatReply(NamedTuple):
    text: str
    cost: Cost
    cut_off: bool
    refusal: str | None
    tokens: Sequence[Token]
