"""Some consecutive rows from any source, read a column at a time."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from functools import lru_cache, partial
from itertools import chain
from types import NoneType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rmo_async.data.cells import BadCell, quoted, quoted_list
from rmo_async.errors import InputError

T = TypeVar("T")
_MEMO_SIZE = 200_000
_REPEATING = {frozenset([kind]) for kind in (str, int, float, bool)}


@lru_cache(maxsize=1024)
def _plain(heading: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)
    return re.sub(r"[\s_-]+", "_", words.strip("\ufeff").strip().casefold())


def column_name(heading: object) -> str:
    """`Model A`, `model-a` and `modelA` are all `model_a`."""
    return _plain(str(heading)[:200])


def row_error(source: str, row: int, cause: str) -> InputError:
    return InputError(f"{source}, row {row}: {cause}")


def columns_advice(keys: Iterable[str]) -> str:
    setting = ", ".join(f'{key} = "HEADING"' for key in keys)
    return f"To use other headings, give them in `columns`: columns = {{ {setting} }}"


def dig(value: Any, path: str) -> Any:
    """What a path such as `choices.0.text` leads to, or None."""
    for step in path.split("."):
        if isinstance(value, (dict, Mapping)):  # The first is far quicker to check.
            value = value.get(step)
        elif isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


class _Memo(dict[object, Any]):
    def __init__(self, convert: Callable[[Any], Any]) -> None:
        self._convert = convert

    def __missing__(self, cell: object) -> Any:
        if len(self) > _MEMO_SIZE:
            self.clear()
        return self.setdefault(cell, self._convert(cell))


class _Column(NamedTuple):
    heading: object
    fetch: Callable[[], Sequence[Any]]


class Chunk:
    def __init__(
        self,
        source: str,
        rows: Sequence[int],
        headings: Iterable[tuple[Any, object]],
        fetch: Callable[[Any], Sequence[Any]],
        *,
        typed: bool = True,
    ) -> None:
        """`headings` pairs each key of `fetch` with its heading. `rows` are for messages.

        An untyped source, such as CSV, cannot tell an empty text from an absent one.
        """
        self.source, self.rows, self.typed = source, rows, typed
        self._columns: dict[str, list[_Column]] = {}
        self.records: Sequence[Any] = ()
        """The rows as they were parsed, if they came as objects."""
        self.memos: dict[object, _Memo] = {}
        """What `read_repeating` has converted. All chunks of a table share it."""
        self._read: set[str | None] = set()
        for key, heading in headings:
            column = _Column(heading, partial(fetch, key))
            self._columns.setdefault(column_name(heading), []).append(column)

    @classmethod
    def of_records(cls, source: str, rows: Sequence[int], records: Sequence[Any]) -> "Chunk":
        if set(map(type, records)) != {dict}:
            for row, record in zip(rows, records, strict=True):
                if not isinstance(record, Mapping):
                    raise row_error(source, row, f"expected named fields, not {quoted(record)}.")
        keys = dict.fromkeys(chain.from_iterable(records))
        headings = zip(keys, keys, strict=True)
        chunk = cls(source, rows, headings, lambda key: [record.get(key) for record in records])
        chunk.records = records
        return chunk

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    @property
    def unread(self) -> list[str]:
        return [name for name in self._columns if name not in self._read]

    def heading(self, name: str) -> object:
        """As the file has it."""
        return self._columns[name][0].heading

    def rename(self, names: Mapping[str, str]) -> None:
        if names:
            self._columns = {names.get(name, name): one for name, one in self._columns.items()}

    def drop(self, *names: str) -> None:
        for name in names:
            self._columns.pop(name, None)

    def put(self, heading: str, cells: Sequence[Any]) -> None:
        """Add a column, or replace one."""
        self._columns[column_name(heading)] = [_Column(heading, lambda: cells)]

    def copy(self) -> "Chunk":
        other = copy(self)
        other._columns, other._read = dict(self._columns), set(self._read)
        return other

    def take(self, positions: Sequence[int]) -> "Chunk":
        """With only these rows."""
        other = self.copy()
        other.rows = [self.rows[at] for at in positions]
        for name in self.names:
            cells = self.peek(name)
            other.put(name, [cells[at] for at in positions])
        return other

    def find(self, *names: str) -> str | None:
        """The first of `names` that is a column."""
        return next(filter(self._columns.__contains__, names), None)

    def has(self, *names: str) -> bool:
        return all(map(self._columns.__contains__, names))

    def column(self, name: str | None) -> Sequence[Any]:
        """Its cells, all None if there is no such column."""
        self._read.add(name)
        return self.peek(name)

    def peek(self, name: str | None) -> Sequence[Any]:
        """The same, but the column stays unread."""
        columns = self._columns.get(name) if name else None
        if not columns:
            return [None] * len(self.rows)
        cells = columns[0].fetch()
        for column in columns[1:]:
            pairs = list(zip(cells, column.fetch(), strict=True))
            for row, (one, other) in zip(self.rows, pairs, strict=True):
                if one is not None and other is not None and one != other:
                    raise row_error(self.source, row, f"two columns are named {name!r}.")
            cells = [other if one is None else one for one, other in pairs]
        return cells

    def read(self, name: str | None, convert: Callable[[Any], T]) -> list[T]:
        """Convert a column, naming the row of a cell that cannot be."""
        return self._converted(name, iter(self.column(name)), convert)

    def read_repeating(self, name: str | None, convert: Callable[[Any], T]) -> list[T]:
        """The same, converting each distinct text or number of the whole table once."""
        if not (name and self.has(name)):
            return [convert(None)] * len(self.rows)
        cells = self.column(name)
        # Each type has its own memo, since 1, 1.0 and True are one key.
        if (kinds := frozenset(map(type, cells)) - {NoneType}) in _REPEATING:
            convert = self.memos.setdefault((convert, kinds), _Memo(convert)).__getitem__
        return self._converted(name, iter(cells), convert)

    def array(self, name: str | None, convert: Callable[[Any], float]) -> Any:
        """`read_repeating`, for numbers."""
        if not (name and self.has(name)):
            return np.broadcast_to(convert(None), len(self.rows))
        values = self.read_repeating(name, convert)
        return np.fromiter(values, type(values[0]), len(values))

    def _converted(
        self, name: object, cells: Iterator[Any], convert: Callable[[Any], T]
    ) -> list[T]:
        try:
            return list(map(convert, cells))
        except BadCell as error:
            # The cells that are left show which one it was.
            row = self.rows[-1 - sum(1 for _ in cells)]
            raise row_error(self.source, row, f"{name} {error}") from None

    def lacks(self, wanted: str, *keys: str) -> InputError:
        """`keys` are our names for the columns that it lacks."""
        found = quoted_list(self.names, 20) or "none"
        advice = columns_advice(keys)
        return InputError(f"{self.source}: expected {wanted}. Its columns are: {found}. {advice}")
