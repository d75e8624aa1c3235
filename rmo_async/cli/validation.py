"""Validates one table of rmo.toml, and words pydantic's errors for the person who wrote it."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    TypeAdapter,
    ValidationError,
)
from pydantic_core import ErrorDetails

from rmo_async.budget import Budget
from rmo_async.data.settings import DataSettings
from rmo_async.errors import InputError, suggest
from rmo_async.protocol import Until

T = TypeVar("T")

_SHOWN_ERRORS = 5
_UNKNOWN = {"extra_forbidden", "unexpected_keyword_argument"}
_NOT_A_TABLE = {"model_type", "dataclass_type", "dict_type"}


class TopLevelKeys(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    method: str = "win-rate"
    method_options: dict[str, Any] = {}
    items: list[str] | None = None
    top: StrictInt | None = Field(None, gt=0)
    delta: float = Field(0.05, gt=0, lt=1)
    tolerance: float | None = Field(None, ge=0, lt=1)
    until: Until = "stable"
    style_control: StrictBool = False
    baseline: str | None = None
    reuse: list[str] = []
    seed: StrictInt = Field(0, ge=0)
    budget: Budget = Budget()
    data: DataSettings | None = None
    oracles: list[dict[str, Any]] = []
    candidates: list[dict[str, Any]] = []


def validated(kind: type[T], table: Mapping[str, Any], folder: Path) -> T:
    extra: Any = None if issubclass(kind, BaseModel) else "forbid"
    try:
        return TypeAdapter(kind).validate_python(table, context={"folder": folder}, extra=extra)
    except ValidationError as error:
        # A misspelt key is also a missing one, and a union fails once for each of its members.
        found = error.errors()
        by_key: dict[tuple[str | int, ...], str] = {}
        for one in [one for one in found if one["type"] in _UNKNOWN] or found:
            path = _path_in(table, one)
            by_key.setdefault(path, _sentence(kind, path, one))
        raise InputError("\n".join(list(by_key.values())[:_SHOWN_ERRORS])) from None


def unknown_key(key: str, known: Collection[str]) -> str:
    """What to tell the user after "unknown key"."""
    word = key.lower().replace("-", "_")
    if word in TopLevelKeys.model_fields and word not in known:
        return "It belongs at the top of the file, above the first [table]."
    return suggest(word, known) if known else "This table takes no keys."


def _sentence(kind: type, path: tuple[str | int, ...], error: ErrorDetails) -> str:
    name = "".join(f"[{x + 1}]" if isinstance(x, int) else f".{x}" for x in path).lstrip(".")
    if error["type"] in _UNKNOWN:
        return f"unknown key {name!r}. {unknown_key(str(path[-1]), _keys_at(kind, path[:-1]))}"
    if error["type"] == "missing":
        return f"the key {name!r} is missing."
    if error["type"] in _NOT_A_TABLE:
        return f"{name} must be one table of keys, such as [{name}] or {name} = {{ ... }}."
    # The value is never repeated: it may be a key pasted in the wrong place.
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{name}{': ' if name else ''}{message.rstrip('.')}."


def _path_in(table: Mapping[str, Any], error: ErrorDetails) -> tuple[str | int, ...]:
    """The error's location, less the labels that pydantic gives to a union's members."""
    path: list[str | int] = []
    value: Any = table
    for part in error["loc"]:
        parts = range(len(value)) if isinstance(value, list) else value
        if isinstance(value, list | dict) and part in parts:
            value = value[part]  # type: ignore[index]
            path.append(part)
    return (*path, *error["loc"][-1:]) if error["type"] == "missing" else tuple(path)


def _keys_at(kind: type, path: tuple[str | int, ...]) -> Collection[str]:
    fields = dict(_fields(kind))
    for part in path:
        if part in fields:
            fields = dict(_fields(fields[str(part)]))
    return fields


def _fields(kind: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(kind, type) and issubclass(kind, BaseModel):
        for name, field in kind.model_fields.items():
            yield field.alias or name, field.annotation
    elif dataclasses.is_dataclass(kind):
        hints = get_type_hints(kind)
        yield from ((x.name, hints[x.name]) for x in dataclasses.fields(kind) if x.init)
    else:
        for member in get_args(kind):
            yield from _fields(member)
