"""Checks the items and oracles that a caller hands in."""

import inspect
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from rmo_async.errors import InputError, suggest
from rmo_async.function_oracle import Compare, FunctionOracle
from rmo_async.oracle import MAX_ORACLES, Oracle
from rmo_async.unicode import storable

MAX_ITEMS = 200_000


def checked_items(items: Iterable[str]) -> list[str]:
    if isinstance(items, str):
        raise InputError("items must be a list of strings, not one string.")
    # A set's order changes from one process to the next, and a resumed run would follow it.
    ordered = sorted(items, key=str) if isinstance(items, set | frozenset) else items
    names = list(islice(ordered, MAX_ITEMS + 1))
    if len(names) > MAX_ITEMS:
        raise InputError(f"There are too many items: the limit is {MAX_ITEMS:,}.")
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"Items must be strings, and {name!r} is not.")
    check_names("items", names)
    return [str.__str__(name) for name in names]


def checked_oracles(
    oracles: Iterable[Oracle | Compare] | Oracle | Compare, items: Sequence[str]
) -> list[Oracle]:
    given = oracles if isinstance(oracles, Iterable) else [oracles]
    checked = [one if isinstance(one, Oracle) else FunctionOracle(one) for one in given]
    if len(checked) > MAX_ORACLES:
        raise InputError(f"There are {len(checked):,} oracles, and the limit is {MAX_ORACLES:,}.")
    for oracle in checked:
        kind = type(oracle).__name__
        if not hasattr(oracle, "retry"):
            raise InputError(f"{kind}.__init__ must call super().__init__(name).")
        if not any(
            map(inspect.iscoroutinefunction, (oracle.compare, inspect.unwrap(oracle.compare)))
        ):
            raise InputError(f"{kind}.compare must be async. For sync code, pass a plain function.")
    if not any(oracle.weight for oracle in checked):
        raise InputError("At least one oracle, with a weight above 0, is needed.")
    if all(oracle.items for oracle in checked):
        known = {item for oracle in checked for item in oracle.items}
        for item in items:
            if item not in known:
                raise InputError(f"No oracle knows the item {item!r}. {suggest(item, known)}")
    return checked


def check_names(kind: str, names: Sequence[str]) -> None:
    for name, count in Counter(names).items():
        if storable(name) != name:
            raise InputError(f"The name {name!r} is not valid Unicode.")
        if count > 1:
            raise InputError(f"{count} {kind} are named {name!r}. Names must be distinct.")
