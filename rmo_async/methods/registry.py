"""The built-in methods by name. Each is imported when first used."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pkgutil import resolve_name
from typing import Any

from rmo_async.errors import InputError, suggest
from rmo_async.protocol import Method

METHODS = {
    "win-rate": "win_rate:WinRate",
    "rmo-anytime": "anytime:RmoAnytime",
    "rmo-wst": "papers:RmoWst",
    "rmo-sst": "papers:RmoSst",
    "select": "papers:Select",
    "top": "papers:Top",
    "probe-rank": "papers:ProbeRank",
    "iir": "papers:Iir",
    "binary-search": "papers:BinarySearch",
    "active-ranking": "papers:ActiveRanking",
    "braverman": "papers:Braverman",
    "copeland": "papers:Copeland",
}


def method_class(name: str) -> Any:
    """The frozen dataclass whose fields are the method's options."""
    if name not in METHODS:
        raise InputError(f"Unknown method {name!r}. {suggest(name, METHODS)}")
    return resolve_name(f"rmo_async.methods.{METHODS[name]}")


def resolve(method: str | Method, *, style_control: bool = False) -> Method:
    resolved: Method = method_class(method)() if isinstance(method, str) else method
    if isinstance(resolved, type) or not callable(resolved):
        raise InputError(
            f"method must be a name, a configured method or a generator function, not {method!r}."
        )
    if style_control and (name := describe(resolved)[0]) in {*METHODS, "gate"} - {"win-rate"}:
        raise InputError(f"Only win-rate can take out style. For {name}, turn style_control off.")
    return resolved


def describe(method: Method) -> tuple[str, Mapping[str, Any]]:
    """A method's name and options, as results and the journal show them."""
    name = getattr(method, "name", None) or getattr(method, "__name__", type(method).__name__)
    options: list[str] = [one.name for one in fields(method)] if is_dataclass(method) else []
    return str(name), {option: getattr(method, option) for option in options if option != "name"}
