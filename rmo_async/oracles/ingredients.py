"""What a user's own oracle is made of, as a hash for each part.

The parts are the source text of its code, and of the user's other code that this calls; the plain
values among its arguments and the variables that it mentions; and the files and environment
variables that any of these name. Comments, layout, secrets and the time of day do not count.
"""

import ast
import dataclasses
import hashlib
import inspect
import json
import linecache
import os
import re
import sys
import sysconfig
import time
from argparse import Namespace
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from datetime import date, datetime
from enum import Enum
from functools import lru_cache, partial
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from rmo_async.errors import InputError
from rmo_async.oracles.service import Service, is_built_in
from rmo_async.stats.seeds import digest

THE_TIME, NO_TEXT = "the time", ""
"""In place of the hash of a value that was read from a clock, and of an empty or absent file."""
SOURCE, DECLARED = "its source", "depends_on"

_MOST_PARTS, _MOST_KEYS, _DEEPEST = 50_000, 64, 12
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = str, bytes, Number, type(None), range, PurePath, Enum, np.generic, re.Pattern, date
# A new API key doesn't change an oracle. Only some tokens match, as a "yes_token" is no secret.
_SECRET = re.compile(
    r"((^|[-_ ])(api[-_]?key|secret|password|credentials?|authorization)"
    r"|(^| |(access|api|auth|hf)[-_])token)$",
    re.I,
)
# To open a database would drop this process's locks on it, and a log changes all the time.
_FILE_NAME = re.compile(r"[^\n\0]{1,1000}\.(?!(db|sqlite3?|log|env)$)[a-zA-Z]\w{0,7}")
# A larger file is read only if `depends_on` names it. Otherwise its size stands for it.
_MOST_BYTES = 2**27
_DAY = 86_400
_CHANGE_NO_VERDICT = {
    "cases", "close", "count_cells", "finished", "items", "lengths", "price", "quote", "settings",
    "style", "worst_case",
}  # fmt: skip


def ingredients(service: Service) -> dict[str, str]:
    """By the path that leads to the part, such as "code > compare > THRESHOLD"."""
    identity = service.identity()
    code = identity.get("code")
    while isinstance(code, partial):
        code = code.func
    walk = _Walk(str(getattr(code, "__module__", "")))
    walk.members("", identity, 0)
    return walk.parts | dict(walk.named_files()) | dict(_declared_files(service))


class _Walk:
    """It enters no installed package but the one that the oracle's code is in."""

    def __init__(self, module: str) -> None:
        self.parts: dict[str, str] = {}
        self._home = module.partition(".")[0]
        self._folder = Path(getattr(sys.modules.get(module), "__file__", None) or "").parent
        self._seen: dict[int, object] = {}
        self._texts: dict[str, str] = {}

    def members(self, path: str, named: Mapping[str, Any], depth: int) -> None:
        for name, member in list(named.items()):
            if not _SECRET.search(name):
                shown = name if len(name) < 50 else f"{name[:30]}...{_hash(name)[:8]}"
                self._add(path + shown, member, depth)

    def _add(self, path: str, value: Any, depth: int) -> None:
        if isinstance(value, _PLAIN):
            text = (value.pattern, value.flags) if isinstance(value, re.Pattern) else repr(value)
            self.parts[path] = THE_TIME if _is_the_time(value) else _hash(text)
            if isinstance(value, str | PurePath):
                self._texts[path] = str(value)
        elif id(value) not in self._seen and depth <= _DEEPEST and len(self._seen) < _MOST_PARTS:
            self._seen[id(value)] = value
            if (table := _table(value)) is not None:
                self.parts[path] = _hash(table)
            else:
                self.members(f"{path} > ", self._contents(value), depth + 1)

    def _contents(self, value: Any) -> Mapping[str, Any]:
        if isinstance(value, Service):
            return {"name": value.name, "version": value.version, **value.identity()}
        if isinstance(value, partial):
            return {"function": value.func, "arguments": value.args, **value.keywords}
        if isinstance(value, MethodType):
            return {"method": value.__func__, "self": value.__self__}
        if isinstance(value, FunctionType) and self._is_own(value.__globals__.get("__name__")):
            return self._of_function(value)
        if isinstance(value, type):
            return self._of_class(value)
        # A decorator's wrapper, a static method or a property.
        for wrapped in ("__wrapped__", "fget", "func"):
            if inspect.getattr_static(value, wrapped, None) and not self._is_own_object(value):
                return {"function": getattr(value, wrapped)}
        if isinstance(value, FunctionType | ModuleType):
            return {"name": value.__name__}
        if isinstance(value, np.ndarray):
            return {"its members": value.tolist()}
        if isinstance(value, Set):
            plain = (member for member in value if isinstance(member, (*_PLAIN, tuple)))
            return {"its members": sorted(map(repr, plain))}
        if isinstance(value, dict):
            return {key if isinstance(key, str) else repr(key): one for key, one in value.items()}
        if isinstance(value, list | tuple):
            return {str(place): member for place, member in enumerate(value)}
        if self._is_own_object(value):
            slots = [name for name in getattr(value, "__slots__", ()) if name[:2] != "__"]
            fields = {name: getattr(value, name, None) for name in slots}
            return {"class": type(value), **fields, **getattr(value, "__dict__", {})}
        return {}

    def _of_function(self, function: FunctionType) -> dict[str, Any]:
        code = function.__code__
        names = {name for one in _with_nested(code) for name in one.co_names}
        constants = [
            x for one in _with_nested(code) for x in one.co_consts if isinstance(x, _PLAIN)
        ]
        # Code that was typed at a prompt has no text, and its names and constants must do.
        source, variables = _source(code) or (repr((sorted(names), constants)), names)
        known = function.__globals__
        found = {name: known[name] for name in sorted(names & variables) if name in known}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # Not assigned yet.
                found[name] = cell.cell_contents
        # Only what it reads of a module or of parsed arguments, which may also hold the budget.
        for name, space in list(found.items()):
            own_module = isinstance(space, ModuleType) and self._is_own(space.__name__)
            if own_module or isinstance(space, Namespace | SimpleNamespace):
                used = sorted(names & vars(space).keys())
                found |= {f"{name}.{attribute}": vars(space)[attribute] for attribute in used}
                found[name] = None if used else space
        texts = sorted({text for text in constants if isinstance(text, str)})
        found |= {
            repr(text): text for text in texts if _FILE_NAME.fullmatch(text) or _is_folder(text)
        }
        if {"environ", "getenv"} & names:
            read = (x for x in texts if x in os.environ and not x.endswith(("KEY", "TOKEN")))
            found |= {f"variable {name}": os.environ[name] for name in read}
        positional = reversed(code.co_varnames[: code.co_argcount])
        defaults = dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        return {SOURCE: source.encode(), **found, **defaults, **(function.__kwdefaults__ or {})}

    def _of_class(self, kind: type) -> dict[str, Any]:
        harmless = _CHANGE_NO_VERDICT if issubclass(kind, Service) else ()
        return {"its name": kind.__qualname__} | {
            name if base is kind else f"{base.__name__}.{name}": member
            for base in kind.__mro__
            if self._is_own(base.__module__)
            for name, member in vars(base).items()
            if name not in harmless and (isinstance(member, FunctionType) or name[:2] != "__")
        }

    def _is_own_object(self, value: object) -> bool:
        """Of the user's own class, or one that only holds settings."""
        settings = isinstance(value, Namespace | SimpleNamespace) or dataclasses.is_dataclass(value)
        kind = type(value)
        return settings or hasattr(kind, "model_fields") or self._is_own(kind.__module__)

    def _is_own(self, module: str | None) -> bool:
        package = (module or "").partition(".")[0]
        if is_built_in(package) or package in sys.stdlib_module_names:
            return False
        file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
        return package == self._home or not file.startswith(_INSTALLED)

    def named_files(self) -> Iterator[tuple[str, str]]:
        """Each is looked for here, beside the oracle's module, and in any folder that is named."""
        named = [Path(text) for text in dict.fromkeys(self._texts.values()) if _is_folder(text)]
        folders = [base / one for one in (Path(), *named[:8]) for base in (Path(), self._folder)]
        for path, text in self._texts.items():
            if _FILE_NAME.fullmatch(text):
                hashes = (_file_hash(folder / text, _MOST_BYTES) for folder in folders)
                yield f"{path} > the file's text", next(filter(None, hashes), NO_TEXT)


def _declared_files(service: Service) -> Iterator[tuple[str, str]]:
    for path in service.depends_on:
        if not path.exists():
            raise InputError(f"{service.name}: depends_on names {path}, which does not exist.")
        files = sorted(path.rglob("*")) if path.is_dir() else [path]
        hashes = [(one.relative_to(path).as_posix(), _file_hash(one, sys.maxsize)) for one in files]
        yield f"{DECLARED} {path.name}", _hash(hashes)


def _file_hash(path: Path, most_bytes: int) -> str:
    with suppress(OSError):
        if path.is_file() and (size := path.stat().st_size):
            if size > most_bytes:
                return _hash(size)
            with path.open("rb") as file:
                return hashlib.file_digest(file, "blake2b").hexdigest()[:16]
    return NO_TEXT


def _is_folder(text: str) -> bool:
    with suppress(OSError):  # It is too long to be a name.
        return bool(text) and Path(text[:1000]).is_dir()
    return False


def _is_the_time(value: object) -> bool:
    """Whether it was read from a clock in the last day, as the start of a program often is."""
    if isinstance(value, datetime):
        value = value.timestamp()
    if isinstance(value, str | PurePath):
        return bool(re.search(f"{date.today():%Y[-_]?%m[-_]?%d}[-_T ]?\\d\\d", str(value)[:200]))
    if not isinstance(value, int | float):
        return False
    ticking = value > 1 and round(value, 4) != value and 0 <= time.monotonic() - value < _DAY
    return ticking or any(abs(time.time() * unit - value) < _DAY * unit for unit in (1, 1e3, 1e9))


def _table(value: Any) -> object:
    """The text of a collection of plain values, which is one part. None for anything else."""
    if isinstance(value, np.ndarray):
        return None if value.dtype.hasobject else (value.shape, value.tobytes())
    if type(value).__module__.startswith("pandas.") and hasattr(value, "to_csv"):
        return value.to_csv()
    # A small dict's keys are parts of their own, since one may be a counter or a secret.
    if isinstance(value, list | tuple) or (isinstance(value, dict) and len(value) > _MOST_KEYS):
        names_files = len(value) <= _MOST_KEYS and any(map(_FILE_NAME.fullmatch, map(str, value)))
        with suppress(TypeError, ValueError, RuntimeError):
            return None if names_files else json.dumps(value, sort_keys=True)
    return None


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _source(code: CodeType) -> tuple[str, set[str]] | None:
    """A function's text without its comments and layout, and the variables that it mentions."""
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename))
    nodes = _functions_in(text).get((code.co_name, code.co_firstlineno))
    if not nodes:
        return None
    names = {one.id for node in nodes for one in ast.walk(node) if isinstance(one, ast.Name)}
    return "\n".join(map(ast.unparse, nodes)), names


@lru_cache(16)
def _functions_in(source: str) -> dict[tuple[str, int], list[ast.AST]]:
    """By name and first line. Two lambdas can share both."""
    found: dict[tuple[str, int], list[ast.AST]] = {}
    with suppress(SyntaxError):
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first = min(one.lineno for one in (node, *node.decorator_list))
                found[node.name, first] = [node]
            elif isinstance(node, ast.Lambda):
                found.setdefault(("<lambda>", node.lineno), []).append(node)
    return found


def _hash(value: object) -> str:
    return digest((value,), 16).hex()[:16]
