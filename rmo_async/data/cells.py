"""Reads one cell as a name, an id or a number, whichever type its file gave it."""

import math
import re
import reprlib
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from hashlib import blake2b
from numbers import Integral, Real
from typing import Any
from unicodedata import normalize
from uuid import UUID

import numpy as np

from rmo_async.data.limits import MAX_COUNT, MAX_NAME_CHARACTERS
from rmo_async.errors import InputError
from rmo_async.text import listed, storable

_WORDS = dict.fromkeys(("", "na", "n/a", "#n/a", "nan", "null", "none"), math.nan)
_WORDS |= {"true": 1.0, "false": 0.0}
_WHOLE = re.compile(r"-?(0|[1-9][0-9]*)\.0")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SHORT_PROMPT = 48
_NAME_SEPARATORS = re.compile(r"(?<=[^\W\d])[ _-]|[ _-](?=[^\W\d])")

_brief = reprlib.Repr()
_brief.maxstring, _brief.maxlevel = 80, 2
quoted = _brief.repr
"""A value for a message: short, and with control characters escaped."""


def quoted_list(names: Sequence[str], most: int = 4) -> str:
    """`listed`, with the names that it prints in quotes."""
    return listed([*map(quoted, names[:most]), *names[most:]], most)


class BadCell(Exception):
    """Its text completes a sentence that starts with the column's name."""


def is_absent(cell: object) -> bool:
    return cell is None or (isinstance(cell, float) and math.isnan(cell))


def is_filled(cell: object) -> bool:
    return not is_absent(cell) and not (isinstance(cell, str | list) and not cell)


def as_list(cell: Any) -> list[Any]:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return list(cell) if isinstance(cell, list | tuple) else [cell]


def _tidy(text: str) -> str:
    """Removes differences that cannot be seen: outer spaces, and Unicode's several spellings."""
    if text.isascii():
        return text.strip()
    return normalize("NFC", storable(text)).replace("\xa0", " ").strip()


def optional_label(cell: object) -> str | None:
    """An id or a name as text, so that 1 joins "1", and "007" and "NA" stay as they are."""
    if isinstance(cell, str):
        if len(cell) > MAX_NAME_CHARACTERS:
            raise BadCell(f"is over the limit of {MAX_NAME_CHARACTERS:,} characters.")
        return _tidy(cell) or None
    if is_absent(cell):
        return None
    # A column of integers with one gap becomes floats in pandas.
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    if isinstance(cell, Real | Decimal | UUID):
        return str(cell)
    raise BadCell(f"must be text or a number, not {quoted(cell)}.")


def label(cell: object) -> str:
    if (text := optional_label(cell)) is None:
        raise BadCell("is empty.")
    return text


def prompt_id(cell: object) -> str | None:
    """pandas saves 1 as "1.0" if its column has a gap. Not for names, where that is a version."""
    text = optional_label(cell)
    return text[:-2] if text and _WHOLE.fullmatch(text) else text


def given_id(cell: object) -> str | int:
    """An id or a prompt's text as its file has it, so that outputs join back to that file."""
    if isinstance(cell, str):
        return storable(cell)
    return int(cell) if isinstance(cell, Real) and cell % 1 == 0 else str(cell)  # type: ignore[call-overload]


def words_of(parts: Iterable[object]) -> tuple[str, ...]:
    """Equal for copies of a prompt, however they are spaced."""
    return tuple(" ".join(_tidy(str(part)).split()) for part in parts)


def distinct_texts(texts: Iterable[str]) -> int:
    """How many differ in more than their spacing."""
    unlike = set(texts)
    return len(unlike) if len(unlike) < 2 else len(set(words_of(unlike)))


def check_spellings(names: Iterable[str], cases: Callable[[str], set[Any]]) -> list[str]:
    """Refuses two names such as "gpt-4" and "GPT4", or returns a note if they share a case."""
    first: dict[str, str] = {}
    notes = []
    for name in names:
        bare = _NAME_SEPARATORS.sub("", normalize("NFKC", name).casefold().strip(".,;:*"))
        if (other := first.setdefault(bare, name)) == name:
            continue
        if not cases(name) & cases(other):
            raise InputError(
                f"{quoted(other)} and {quoted(name)} never meet, and look like one model typed in "
                "two ways. Spell them alike, or if they are two, give them more distinct names."
            )
        notes.append(f"{quoted(other)} and {quoted(name)} are taken as two models.")
    return notes


def given_names(given: Any) -> list[str]:
    """One name or several from a caller, who may write a number as a DataFrame holds it."""
    several = isinstance(given, Iterable) and not isinstance(given, str)
    try:
        return [label(name) for name in (given if several else [given])]
    except BadCell as error:
        raise InputError(f"A name {error}") from None


def id_of_text(text: str) -> str:
    """The id of a prompt that has none. It stays the same when other prompts come and go."""
    text = _tidy(text)
    if len(text) <= _SHORT_PROMPT:
        return text
    start = " ".join(text[: _SHORT_PROMPT - 16].split())
    return f"{start}… {blake2b(text.encode(), digest_size=7).hexdigest()}"


def optional_number(cell: object) -> float:
    """NaN if the cell is empty."""
    if is_absent(cell):
        return math.nan
    if isinstance(cell, str):
        text = cell.strip().casefold().replace("−", "-")
        if text in _WORDS:
            return _WORDS[text]
        if len(text) > 100 or not _NUMBER.fullmatch(text):
            raise BadCell(f"must be a number, not {quoted(cell)}.")
        if "," in text and _MAYBE_THOUSANDS.fullmatch(text):
            raise _ambiguous(cell)
        value = float(text.replace(",", "."))
    elif isinstance(cell, Integral | np.bool_):
        value = float(cell) if abs(int(cell)) < 1e308 else math.inf
    elif isinstance(cell, Real | Decimal):
        value = float(cell)
    else:
        raise BadCell(f"must be a number, not {quoted(cell)}.")
    if math.isinf(value):
        raise BadCell(f"must be finite, not {quoted(cell)}.")
    return value


class ScoreColumn:
    """Reads numbers. Only the whole column shows whether `1.200` may mean 1200.

    It may if another cell has a decimal comma, or is a whole number over 100 while no cell has a
    point that is clearly decimal.
    """

    def __init__(self) -> None:
        self.doubtful = ""
        """The first cell like `1.200`."""
        self._with_comma = self._with_point = self._large = ""

    def read(self, cell: object) -> float:
        value = optional_number(cell)
        if isinstance(cell, str):
            if "," in cell:
                self._with_comma = cell
            elif "." not in cell:
                self._large = cell if abs(value) > 100 else self._large
            elif _MAYBE_THOUSANDS.fullmatch(cell.strip()):
                self.doubtful = self.doubtful or cell
            else:
                self._with_point = cell
        return value

    def check(self) -> None:
        """After the last cell."""
        other = self._with_comma or ("" if self._with_point else self._large)
        if self.doubtful and other:
            raise BadCell(f"has {quoted(other)} elsewhere, and here {_ambiguous(self.doubtful)}")


def count(cell: object) -> float:
    if isinstance(cell, str) and _MAYBE_THOUSANDS.fullmatch(cell.strip()):
        raise _ambiguous(cell)
    value = optional_number(cell)
    if not 0 <= value <= MAX_COUNT:
        raise BadCell(f"must be a count from 0 to {MAX_COUNT:,}, not {quoted(cell)}.")
    return value


def flag(cell: object) -> float:
    """1 if it is set. A blank is not."""
    value = optional_number(cell)
    if value not in (0, 1) and not math.isnan(value):
        raise BadCell(f"must be true, false, 1 or 0, not {quoted(cell)}.")
    return float(value == 1)


def _ambiguous(cell: object) -> BadCell:
    return BadCell(
        f"is {quoted(cell)}, which could be thousands or a decimal. "
        "Save it with a decimal point and no thousands separator."
    )


class LabelCodes:
    """Numbers the distinct labels of a column from 0."""

    def __init__(self, read: Callable[[Any], str | None], limit: int, plural: str) -> None:
        """A cell for which `read` gives None gets -1."""
        self._read, self._limit, self._plural = read, limit, plural
        self._codes: dict[str, int] = {}
        self.names: list[str] = []

    def code(self, cell: object) -> int:
        if (name := self._read(cell)) is None:
            return -1
        if name not in self._codes:
            if len(self.names) == self._limit:
                raise BadCell(f"passes the limit of {self._limit:,} {self._plural}.")
            self._codes[name] = len(self.names)
            self.names.append(name)
        return self._codes[name]
