"""The parts of a prompt or an answer: texts, images and tool calls.

Each turn is a `str`, so that an oracle that reads only text needs to know nothing else. A turn
that has images is an `Illustrated`, which is a `str` with a marker in the place of each image.
`parts_of` gives the parts of either.
"""

import base64
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

_MARKER = re.compile(r"(\[image [0-9a-f]{16}\])")


@dataclass(frozen=True, slots=True)
class Image:
    """It holds no bytes, so a data set's images can be larger than memory."""

    digest: str
    """The SHA-256 of its bytes, in hexadecimal."""
    media_type: str
    width: int
    height: int
    size: int
    """In bytes."""
    read: Callable[[], bytes] = field(compare=False, repr=False)

    @property
    def marker(self) -> str:
        """What stands for it in a text."""
        return f"[image {self.digest[:16]}]"

    def data_url(self) -> str:
        return f"data:{self.media_type};base64,{base64.b64encode(self.read()).decode()}"

    def to_json(self) -> dict[str, Any]:
        return {
            "type": "image",
            "digest": self.digest,
            "media_type": self.media_type,
            "width": self.width,
            "height": self.height,
            "size": self.size,
        }


@dataclass(frozen=True, slots=True)
class ToolCall:
    name: str
    arguments: str
    """JSON, unless the model wrote something else."""
    id: str = ""


Part: TypeAlias = str | Image | ToolCall


class Illustrated(str):
    """A text with images in it. Make one with `joined`."""

    parts: tuple[str | Image, ...]

    def __new__(cls, parts: Sequence[str | Image]) -> Self:
        text = super().__new__(cls, "".join(x if isinstance(x, str) else x.marker for x in parts))
        text.parts = tuple(parts)
        return text

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.parts,)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Illustrated) and self.parts == other.parts

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    def __repr__(self) -> str:
        """Journals' keys depend on it."""
        return repr([part if isinstance(part, str) else [part.digest] for part in self.parts])


def parts_of(text: str) -> tuple[str | Image, ...]:
    """Its texts and images, in order."""
    return text.parts if isinstance(text, Illustrated) else (text,)


def images_in(texts: Iterable[str]) -> list[Image]:
    """In order, with any repeats."""
    illustrated = (text for text in texts if isinstance(text, Illustrated))
    return [part for text in illustrated for part in text.parts if isinstance(part, Image)]


def with_images(text: str, images: Iterable[Image]) -> str:
    """Puts images back in the place of their markers, after a template or an edit of the text."""
    if not (by_marker := {image.marker: image for image in images}):
        return text
    parts = [by_marker.get(piece, piece) for piece in _MARKER.split(text) if piece]
    return Illustrated(parts) if any(isinstance(part, Image) for part in parts) else str(text)


def joined(parts: Iterable[str | Image], separator: str) -> str:
    """`separator.join`, which keeps images."""
    parts = list(parts)
    if set(map(type, parts)) <= {str}:
        return separator.join(map(str, parts))
    texts = [Illustrated([part]) if isinstance(part, Image) else part for part in parts]
    return with_images(separator.join(texts), images_in(texts))


def text_to_json(text: str) -> str | list[dict[str, Any]]:
    """A plain text stays as it is. One with images becomes a list of parts, without their bytes."""
    if not isinstance(text, Illustrated):
        return text
    return [{"type": "text", "text": x} if isinstance(x, str) else x.to_json() for x in text.parts]


def text_from_json(value: str | Sequence[Mapping[str, Any]]) -> str:
    """The inverse of `text_to_json`. Its images can't be read, since their bytes are not there."""
    if isinstance(value, str):
        return value

    def image(part: Mapping[str, Any]) -> Image:
        fields = {name: value for name, value in part.items() if name != "type"}
        return Image(**fields, read=_not_loaded)

    return joined((image(one) if one["type"] == "image" else one["text"] for one in value), "")


def _not_loaded() -> bytes:
    raise LookupError("This image's bytes are in the journal, and were not loaded.")
