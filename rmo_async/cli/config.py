"""A whole rmo.toml, validated without reading data or running the user's code."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeVar

from rmo_async.cli.toml_file import parse_toml
from rmo_async.cli.validation import TopLevelKeys, unknown_key, validated
from rmo_async.cli.variables import expanded, paths_in
from rmo_async.errors import InputError, errors_in, suggest
from rmo_async.methods.registry import method_class
from rmo_async.plugins import LiveSettings, OracleSettings
from rmo_async.protocol import Method

Settings = TypeVar("Settings", OracleSettings, LiveSettings)


@dataclass(frozen=True)
class ObjectReference:
    """A `module:object` that has not been imported, with the keys that go with it."""

    target: str
    table: Mapping[str, Any]


@dataclass(frozen=True)
class Config:
    keys: TopLevelKeys
    folder: Path
    method: Method | ObjectReference
    oracles: list[OracleSettings | ObjectReference]
    candidates: list[LiveSettings | ObjectReference]
    sources: dict[str, Any]
    """The files and the data that it names, as written, for the report."""


def parse_config(text: str, folder: Path, method: Method | None = None) -> Config:
    """Validate all or part of an rmo.toml, whose paths are relative to `folder`.

    With a `method`, the file's own is not loaded.
    """
    table = parse_toml(text)
    sources = {}
    if "reuse" in table:
        table |= expanded({"reuse": table["reuse"]})
    for name in ("data", "method_options"):
        if isinstance(table.get(name), dict):
            with errors_in(f"[{name}]"):
                table[name] = expanded(table[name])
    if isinstance(data := table.get("data"), dict):
        sources["[data]"] = {key: data[key] for key in data if key != "texts"} | paths_in(data)
    for array in ("oracles", "candidates"):
        if not isinstance(tables := table.get(array, []), list):
            raise InputError(f"start each of the {array} with [[{array}]], in double brackets.")
        for index, one in enumerate(tables):
            if isinstance(one, dict):
                with errors_in(place := place_of(array, index)):
                    tables[index] = expanded(one)
                sources[place] = paths_in(tables[index])
    keys = validated(TopLevelKeys, table, folder)
    return Config(
        keys,
        folder,
        method or _method(keys, folder),
        list(_services("oracles", OracleSettings, keys.oracles, folder)),
        list(_services("candidates", LiveSettings, keys.candidates, folder)),
        {place: named for place, named in sources.items() if named},
    )


def place_of(array: str, index: int) -> str:
    return f"[[{array}]] number {index + 1}"


def _method(keys: TopLevelKeys, folder: Path) -> Method | ObjectReference:
    if ":" in keys.method:
        return ObjectReference(keys.method, keys.method_options)
    kind = method_class(keys.method)
    with errors_in(f"[method_options] of {keys.method!r}"):
        method: Method = validated(kind, keys.method_options, folder)
    return method


def _services(
    array: str, base: type[Settings], tables: list[dict[str, Any]], folder: Path
) -> Iterator[Settings | ObjectReference]:
    for index, table in enumerate(tables):
        with errors_in(place_of(array, index)):
            types = entry_points(group=f"rmo_async.{array}")
            name = table.get("type", "llm" if array == "candidates" else None)
            if not isinstance(name, str):
                raise InputError(_lacks_type(table, types.names))
            if ":" in name:
                settings: Settings | ObjectReference = ObjectReference(name, table)
            elif name not in types.names:
                raise InputError(f"unknown type {name!r}. {suggest(name.lower(), types.names)}")
            else:
                try:
                    kind = types[name].load()
                except Exception as error:
                    raise InputError(f"the plug-in {name!r} did not load: {error!r}") from None
                if not (isinstance(kind, type) and issubclass(kind, base)):
                    raise InputError(f"the plug-in {name!r} must subclass {base.__name__}.")
                settings = validated(kind, table, folder)
        yield settings


def _lacks_type(table: Mapping[str, Any], types: set[str]) -> str:
    for key in table:
        if key != "type" and "'type'" in (hint := unknown_key(key, ["type"])):
            return f"unknown key {key!r}. {hint}"
    choices = ", ".join(f'"{name}"' for name in sorted(types))
    return f'it needs a type: {choices}, or "module:object".'
