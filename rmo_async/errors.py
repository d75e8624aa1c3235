"""Errors that reach the caller, split by whose fault they are."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class RmoError(Exception):
    """An error whose message is written for the user, and needs no traceback."""


class InputError(RmoError, ValueError):
    """A bad argument, setting or file. Raised before any call is made."""


class JournalError(RmoError):
    """The journal is in use, damaged, from a newer version, or cannot be written."""


class MethodError(RmoError):
    """A method broke the generator protocol."""


class BadVerdict(RmoError, ValueError):
    """An oracle returned something that is not a score in [0, 1]."""


def suggest(word: str, known: Iterable[str]) -> str:
    """The sentence that follows "unknown ...": the nearest known word, or else all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(word, choices, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from: {', '.join(choices)}."


@contextmanager
def errors_in(place: object) -> Iterator[None]:
    """Start each line of an `InputError` with where it arose, such as a file or an oracle."""
    try:
        yield
    except InputError as error:
        lines = str(error).split("\n")
        raise InputError("\n".join(f"{place}: {line}" for line in lines)) from None
