"""What the user is told about a journal that is damaged, in use, or cannot be written."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rmo_async.errors import JournalError


def damaged(path: Path | None, detail: object) -> JournalError:
    return JournalError(
        f"{path} is damaged, or is not a journal ({detail!s:.200}). Restore a copy, or move it "
        "aside to start afresh. Nothing in it was changed."
    )


def in_use(path: Path | None) -> JournalError:
    return JournalError(f"{path} is in use by another run. Wait for it to end.")


@contextmanager
def explained(path: Path | None) -> Iterator[None]:
    """Turn SQLite's errors into messages that say what to do."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        kind = getattr(error, "sqlite_errorname", "")
        if kind.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            raise in_use(path) from error
        if kind.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            raise JournalError(
                f"{path} cannot be written ({error}). Free some disk space, and run again."
            ) from error
        if kind.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_PERM")):
            raise JournalError(f"{path} cannot be opened as a journal: {error}.") from error
        raise damaged(path, error) from error
    except UnicodeDecodeError as error:
        raise damaged(path, error) from error
