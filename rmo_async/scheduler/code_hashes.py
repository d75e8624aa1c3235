"""Hashes each part of `Service.identity`.

The parts are the user's code as it is loaded; the arguments, closure values and globals that
it reaches; and the text files and environment variables that any of these name.
"""

import dataclasses
import datetime
import dis
import hashlib
import json
import os
import re
import sys
import sysconfig
from argparse import Namespace
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
from pydantic import BaseModel

from rmo_async.oracles.oracle import Oracle
from rmo_async.oracles.service import Service, is_built_in
from rmo_async.scheduler.queries import hashed

_MOST_PARTS, _MOST_KEYS, _DEEPEST = 50_000, 64, 12
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# A new key is no new oracle. Not any "_token", which may well be a judge's "yes_token".
_SECRET = re.compile(
    r"((^|[_ ])(api_?key|secret|password|credentials?|authorization)"
    r"|(^| |(access|api|auth|hf)_)token)$",
    re.I,
)
# Rubrics, settings and scripts. Opening a database would drop this process's locks on it.
_TEXT_FILE = re.compile(r"[^\n\0]{1,1000}\.(txt|md|jinja2?|j2|prompt|json|ya?ml|toml|py|sh)")
NO_TEXT = ""
_PLAIN = (
    str,
    bytes,
    Number,
    type(None),
    range,
    PurePath,
    Enum,
    np.generic,
    re.Pattern,
    datetime.date,
)
_NAMESPACES = Namespace, SimpleNamespace
_CHANGE_NO_VERDICT = {
    "cases", "close", "count_cells", "finished", "items", "lengths", "price", "quote", "settings",
    "style", "worst_case",
}  # fmt: skip


def hashed_parts(service: Service) -> dict[str, str]:
    """By the path that leads to the part, such as "code > compare > THRESHOLD"."""
    identity = service.identity()
    code = identity.get("code")
    while isinstance(code, partial):
        code = code.func
    walk = _Walk(str(getattr(code, "__module__", "")))
    return dict(walk.members("", identity, 0))


class _Walk:
    """Gives each part of a value a path and a hash. It enters no installed package but its own."""

    def __init__(self, module: str) -> None:
        self._home = module.partition(".")[0]
        self._folder = Path(getattr(sys.modules.get(module), "__file__", None) or "").parent
        self._seen: dict[int, object] = {}

    def __call__(self, path: str, value: Any, depth: int = 0) -> Iterator[tuple[str, str]]:
        text: object
        children: Mapping[Any, Any] = {}
        if isinstance(value, _PLAIN):
            text = (
                repr(value) if not isinstance(value, re.Pattern) else (value.pattern, value.flags)
            )
        elif id(value) in self._seen or depth > _DEEPEST or len(self._seen) > _MOST_PARTS:
            return
        else:
            self._seen[id(value)] = value
            text, children = self._opened(value, depth)
        yield path, hashed(text).hex()[:16]
        if isinstance(value, str | PurePath) and _TEXT_FILE.fullmatch(str(value)):
            yield f"{path} > the file's text", _text_of(Path(value), self._folder)
        yield from self.members(f"{path} > ", children, depth + 1)

    def members(self, path: str, named: Mapping[str, Any], depth: int) -> Iterator[tuple[str, str]]:
        for name, member in list(named.items()):
            if not _SECRET.search(name):
                shown = name if len(name) < 50 else f"{name[:30]}...{hashed(name).hex()[:8]}"
                yield from self(path + shown, member, depth)

    def _opened(self, value: Any, depth: int) -> tuple[object, Mapping[str, Any]]:
        kind = type(value).__name__
        if isinstance(value, Service):
            return (value.name, version_hash(value)), value.identity()
        if isinstance(value, partial):
            return kind, {"function": value.func, "arguments": value.args, **value.keywords}
        if isinstance(value, MethodType):
            return kind, {"method": value.__func__, "self": value.__self__}
        if isinstance(value, staticmethod | classmethod):
            return kind, {"function": value.__func__}
        if isinstance(value, property | cached_property):
            return kind, {"getter": value.fget if isinstance(value, property) else value.func}
        if isinstance(value, FunctionType) and self._is_own(value.__globals__.get("__name__")):
            return _instructions(value.__code__), self._variables(value)
        if isinstance(value, type):
            return value.__qualname__, self._members(value)
        if wrapped := getattr(value, "__dict__", {}).get("__wrapped__"):
            return kind, {"function": wrapped}
        if isinstance(value, FunctionType | ModuleType):
            return value.__name__, {}
        if isinstance(value, dict) and len(value) <= _MOST_KEYS and {*map(type, value)} <= {str}:
            return kind, value
        if isinstance(value, dict | list | tuple | Set | np.ndarray):
            return self._whole(value, depth), {}
        if type(value).__module__.startswith("pandas.") and hasattr(value, "to_csv"):
            return value.to_csv(), {}
        if (
            self._is_own(type(value).__module__)
            or dataclasses.is_dataclass(value)
            or isinstance(value, (BaseModel, *_NAMESPACES))
        ):
            slots = [name for name in getattr(value, "__slots__", ()) if not name.startswith("__")]
            fields = {name: getattr(value, name, None) for name in slots}
            return kind, {"class": type(value), **fields, **getattr(value, "__dict__", {})}
        return kind, {}

    def _whole(self, value: Any, depth: int) -> object:
        """A collection is one part."""
        if isinstance(value, np.ndarray):
            return (
                self._whole(value.tolist(), depth)
                if value.dtype.hasobject
                else (value.shape, value.tobytes())
            )
        with suppress(TypeError, ValueError, RuntimeError):
            return json.dumps(value, sort_keys=True)
        members = list(value.items() if isinstance(value, dict) else value)
        parts = [list(self("", member, depth + 1)) for member in members]
        return sorted(parts) if isinstance(value, dict | Set) else parts

    def _variables(self, function: FunctionType) -> dict[str, Any]:
        code, known = function.__code__, function.__globals__
        steps = list(_steps(code))
        names = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        found = {name: known[name] for name in sorted(names) if name in known}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # Not assigned yet.
                found[name] = cell.cell_contents
        attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
        # Only what it reads of a module or of parsed arguments, which may also hold the budget.
        for name, space in list(found.items()):
            own_module = isinstance(space, ModuleType) and self._is_own(space.__name__)
            if (own_module or isinstance(space, _NAMESPACES)) and attributes & vars(space).keys():
                del found[name]
                used = sorted(attributes & vars(space).keys())
                found |= {f"{name}.{attribute}": vars(space)[attribute] for attribute in used}
        texts = {
            step.argval
            for step in steps
            if step.opname == "LOAD_CONST" and isinstance(step.argval, str)
        }
        found |= {repr(text): text for text in sorted(texts) if _TEXT_FILE.fullmatch(text)}
        if {"environ", "getenv"} & (names | attributes):
            read = (name for name in texts & {*os.environ} if not name.endswith(("KEY", "TOKEN")))
            found |= {f"variable {name}": os.environ[name] for name in sorted(read)}
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        return found | defaults | (function.__kwdefaults__ or {})

    def _members(self, kind: type) -> dict[str, Any]:
        harmless = _CHANGE_NO_VERDICT if issubclass(kind, Service) else ()
        return {
            name if base is kind else f"{base.__name__}.{name}": member
            for base in kind.__mro__
            if self._is_own(base.__module__)
            for name, member in vars(base).items()
            if name not in harmless and (isinstance(member, FunctionType) or name[:2] != "__")
        }

    def _is_own(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if is_built_in(package) or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return package == self._home or not file.startswith(_INSTALLED)


def _text_of(file: Path, beside: Path) -> str:
    """A hash of the file, which is looked for here and then beside the oracle's module."""
    for path in file, beside / file:
        with suppress(OSError, ValueError):
            if path.is_file() and path.stat().st_size:
                with path.open("rb") as opened:
                    return hashlib.file_digest(opened, "blake2b").hexdigest()[:16]
    return NO_TEXT


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    for step in dis.get_instructions(code):
        yield from _steps(step.argval) if isinstance(step.argval, CodeType) else [step]


def _instructions(code: CodeType) -> list[object]:
    """All that the code does, without its comments, its layout or its place in the file."""
    return [
        (
            step.opname,
            sorted(map(repr, step.argval)) if isinstance(step.argval, Set) else step.argval,
        )
        for step in _steps(code)
    ]


def version_hash(service: Service) -> str:
    """Of what its keys start from."""
    fingerprint = service.fingerprint() if isinstance(service, Oracle) else None
    return hashed(str(service.version), fingerprint).hex()
