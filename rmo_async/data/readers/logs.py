"""What the readers of evaluation tools' logs share. Each turns a tool's record into a plain row."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from rmo_async.data import columns
from rmo_async.data.chunk import dig
from rmo_async.data.readers.chat_formats import as_json

Record: TypeAlias = dict[str, Any]

FAILED = "Answers whose call failed"
FILTERED = "Answers that the provider's content filter stopped"
OTHER_MODEL = "Answers that another model or a person wrote"
CUT = "Answers that were cut off at a limit"

_OURS = columns.Headings(columns.OF_TEXTS)


class Log(NamedTuple):
    """One tool's format."""

    tool: str
    unpack: Callable[[Record, str], list[Record] | None]
    """Given a file's only object and its path, the records in it. None if it is no such file."""
    recognizes: Callable[[Record], bool]
    converter: Callable[[str, Callable[[], Any]], Callable[[Record], Record]]
    """Given a file's path and a way to iterate over its records, what makes a row of each."""


def first_of(record: Any, *paths: str) -> Any:
    """The value at the first of these dotted paths that has one."""
    return next((one for path in paths if (one := dig(record, path)) not in (None, "")), None)


def as_prompt(variables: Mapping[str, Any]) -> str:
    """A task's variables as a text, for when each model had its own template."""
    lines = (
        f"{k}: {one if isinstance(one, str) else as_json(one)}" for k, one in variables.items()
    )
    return "\n\n".join(lines)


def other_columns(group: str, values: Mapping[str, Any] | None) -> Record:
    """A task's own values. One that has the name of a column of ours gets `group` before it.

    The cluster is read as such, and an image is in the prompt.
    """
    return {
        f"{group}_{name}" if _OURS.name(name) else name: value
        for name, value in (values or {}).items()
        if name != "cluster" and not (isinstance(value, str) and value.startswith("data:image/"))
    }
