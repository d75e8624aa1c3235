"""Turns a `module:object` from rmo.toml into oracles, a live candidate or a method."""

import dataclasses
import inspect
import sys
import traceback
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from rmo_async.cli.config import ObjectReference
from rmo_async.cli.validation import unknown_key, validated
from rmo_async.data.dataset import Candidate, Dataset
from rmo_async.errors import InputError
from rmo_async.methods.registry import resolve
from rmo_async.oracles.function import FunctionOracle
from rmo_async.oracles.oracle import Oracle
from rmo_async.plugins import LiveSettings, OracleSettings
from rmo_async.protocol import Method


class _FunctionSettings(OracleSettings):
    cases: list[str | int] | None = None


def user_oracles(reference: ObjectReference, folder: Path, data: Dataset) -> Sequence[Oracle]:
    found, table = _imported(reference.target, folder), reference.table
    if isinstance(found, type) and issubclass(found, OracleSettings):
        return validated(found, table, folder).build(data)
    if isinstance(found, type) and issubclass(found, Oracle):
        return [_constructed(found, table, folder, data)]
    if isinstance(found, Oracle):
        _refuse_keys(reference, table.keys() - {"type"})
        return [found]
    if isinstance(found, type) or not callable(found):
        raise InputError(
            f"{reference.target} must be a function, an Oracle, or a subclass of Oracle or "
            "OracleSettings."
        )
    settings = validated(_FunctionSettings, table, folder)
    return [FunctionOracle(found, name=settings.name, cases=settings.cases, **settings.options())]


def user_candidate(reference: ObjectReference, folder: Path) -> Candidate:
    found = _imported(reference.target, folder)
    if not (isinstance(found, type) and issubclass(found, LiveSettings)):
        raise InputError(f"{reference.target} must be a subclass of LiveSettings.")
    return validated(found, reference.table, folder).build()


def user_method(reference: ObjectReference, folder: Path) -> Method:
    found: Any = _imported(reference.target, folder)
    if isinstance(found, type) and dataclasses.is_dataclass(found):
        configured: Any = validated(found, reference.table, folder)
        return resolve(configured)
    _refuse_keys(reference, reference.table)
    return resolve(found)


def _imported(target: str, folder: Path) -> object:
    # Last on the path, so that a user's random.py can't replace a module that we load later.
    if (entry := str(folder.resolve())) not in sys.path:
        sys.path.append(entry)
    try:
        return resolve_name(target)
    except Exception as error:
        frames = [x for x in traceback.extract_tb(error.__traceback__) if entry in x.filename]
        place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        raise InputError(
            f"{target} could not be imported: {type(error).__name__}: {error}{place}"
        ) from None


def _constructed(
    kind: type[Oracle], table: Mapping[str, Any], folder: Path, data: Dataset
) -> Oracle:
    """Keys beyond those that every oracle takes go to the class's own parameters."""
    shared = OracleSettings.model_fields
    settings = validated(OracleSettings, {k: v for k, v in table.items() if k in shared}, folder)
    keywords: dict[str, Any] = {k: v for k, v in table.items() if k not in shared}
    accepted = _parameters(kind)
    known = {*shared, *accepted} - {"data"}
    for key in keywords.keys() - known:
        raise InputError(f"unknown key {key!r}. {unknown_key(key, known)}")
    if settings.name or accepted.get("name") is inspect.Parameter.empty:
        keywords["name"] = settings.name or kind.__name__
    if "data" in accepted:
        keywords["data"] = data
    try:
        return kind(**keywords, **settings.options())
    except TypeError as error:
        raise InputError(str(error)) from None


def _parameters(kind: type) -> dict[str, object]:
    """Its constructor's keywords and their defaults, following `**options` to the base classes."""
    found: dict[str, object] = {}
    constructors = [vars(base)["__init__"] for base in kind.__mro__ if "__init__" in vars(base)]
    supplied = False
    for constructor in constructors[:-1]:
        _, *parameters = inspect.signature(constructor).parameters.values()
        kinds = {parameter.kind for parameter in parameters}
        for x in parameters:
            named = x.kind in (x.POSITIONAL_OR_KEYWORD, x.KEYWORD_ONLY)
            if named and not (supplied and x.default is x.empty):
                found.setdefault(x.name, x.default)
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            break
        # With no *args to pass on, a subclass supplies its base's required arguments itself.
        supplied = supplied or inspect.Parameter.VAR_POSITIONAL not in kinds
    return found


def _refuse_keys(reference: ObjectReference, keys: Collection[str]) -> None:
    if keys:
        raise InputError(
            f"{reference.target} is already configured, so set {min(keys)!r} in its module."
        )
