"""The journal on disk, and the files beside it: SQLite's log, the lock and the spare space.

During a run, recent commits are only in the log, JOURNAL-wal. SQLite notices neither a log that is
missing nor one left by another copy, so the table `log` ties the two files together. A checkpoint
takes three steps: commit a new `current` token with `whole = 0`; move the log into the main file;
commit `whole = 1`. So until the run ends, the main file alone says that it is not whole, and its
token is the log's `current` or `previous` one.
"""

import json
import os
import secrets
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from rmo_async.errors import JournalError
from rmo_async.journal.errors import explained, in_use
from rmo_async.journal.format import FORMAT_VERSION, format_of
from rmo_async.journal.migrations import lacks_its_last_run, migrate

SPARE_BYTES = 2**20
BUSY_SECONDS = 3.0
"""How long to wait for a reader, or for a run that is starting or ending."""
_SECONDS_FOR_A_PROBE = 0.2

_last_migrated: dict[object, sqlite3.Connection] = {}


def beside(path: Path, suffix: str) -> Path:
    real = path.resolve()
    return real.with_name(f"{real.name}-{suffix}")


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other runs out, but not readers. The system drops the lock if the process dies."""
    file = beside(path, "lock")
    with closing(sqlite3.connect(file, timeout=_SECONDS_FOR_A_PROBE)) as lock:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
        if not file.exists():  # Its last holder removed it just now.
            raise in_use(path)
        try:
            yield
        finally:
            with suppress(OSError):
                file.unlink()


def is_locked(path: Path) -> bool:
    """Whether a run holds the journal now."""
    uri = f"{beside(path, 'lock').as_uri()}?mode=ro"
    try:
        with closing(sqlite3.connect(uri, timeout=0, uri=True)) as probe:
            probe.execute("SELECT 1 FROM sqlite_schema")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
    return False


@contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One moment of the journal, in today's format. A run may be writing to it."""
    if not path.is_file():
        raise JournalError(f"There is no journal at {path}.")
    with explained(path), _snapshot(path) as (database, _):
        if (version := format_of(database, path)) == FORMAT_VERSION:
            yield database
            return
        # A page of a report makes several reads, and a large file takes seconds to migrate.
        files = [one.stat() for one in (path, beside(path, "wal")) if _holds_anything(one)]
        state = path.resolve(), *((one.st_ino, one.st_size, one.st_mtime_ns) for one in files)
        if (copy := _last_migrated.get(state)) is None:
            copy = sqlite3.connect(":memory:", check_same_thread=False)
            database.backup(copy)
            migrate(copy, version)
            copy.commit()
            _last_migrated.clear()
            _last_migrated[state] = copy
        yield copy


class WriteAheadLog:
    def __init__(self, path: Path) -> None:
        """Refuses a journal whose log is missing, or belongs to another copy."""
        self._path, self._in_main = path, ""
        if path.exists():
            with _snapshot(path) as (_, token):
                self._in_main = token

    def start(self, database: sqlite3.Connection) -> None:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute("PRAGMA wal_autocheckpoint = 0")
        self.checkpoint(database)
        beside(self._path, "wal-lost").unlink(missing_ok=True)

    def checkpoint(self, database: sqlite3.Connection) -> None:
        token = secrets.token_hex(8)
        self._mark(database, token, whole=False)
        # A reader may hold it up. SQLite then skips every page that has a later version.
        _, pages, moved = database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
        if 0 <= moved == pages:
            self._in_main = token
        self._mark(database, token, whole=True)

    def finish(self, database: sqlite3.Connection) -> None:
        """Back to one file, which can be copied, or read where nothing can be written."""
        with suppress(sqlite3.OperationalError):
            self._mark(database, secrets.token_hex(8), whole=True)
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            database.execute("PRAGMA journal_mode = DELETE")

    def _mark(self, database: sqlite3.Connection, token: str, *, whole: bool) -> None:
        with database:
            database.execute(
                "UPDATE log SET (previous, current, whole) = (?, ?, ?)",
                (self._in_main, token, whole),
            )


@contextmanager
def _snapshot(path: Path) -> Iterator[tuple[sqlite3.Connection, str]]:
    """A read transaction, and the main file's token."""
    log, uri = beside(path, "wal"), path.resolve().as_uri()
    has_log, log_exists = _holds_anything(log), log.exists()
    # One that could write would move a stale log into the file as it closed.
    mode = "ro" if has_log else "rw"
    with closing(sqlite3.connect(f"{uri}?mode={mode}", BUSY_SECONDS, uri=True)) as database:
        database.execute("BEGIN")
        previous, current, whole = _marks(database)
        in_main = current
        if whole and not (log_exists or current):  # It may be of format 1, which has no tokens.
            whole = not lacks_its_last_run(database)
        if has_log:
            with closing(sqlite3.connect(f"{uri}?immutable=1", uri=True)) as alone:
                # Or SQLite would refuse a file that a checkpoint has only half extended.
                alone.execute("PRAGMA writable_schema = ON")
                in_main = _marks(alone)[1]
        if in_main not in (previous, current):
            raise JournalError(
                f"{log} was left by another copy of {path}, and would corrupt this one. Put back "
                "the copy that it belongs to, or move it away. Nothing was changed."
            )
        if not (whole or _holds_anything(log) or beside(path, "wal-lost").exists()):
            raise JournalError(
                f"{path} was copied during a run or after a crash, without {log.name}, which "
                "holds its latest verdicts and spend. Put that file beside it. If it is lost, "
                f"create an empty file named {log.name}-lost to go on: what it held will be "
                "bought again, and won't count against the budget."
            )
        yield database, in_main


def _holds_anything(file: Path) -> bool:
    try:
        return file.stat().st_size > 0
    except FileNotFoundError:
        return False


def _marks(database: sqlite3.Connection) -> tuple[str, str, bool]:
    has_table = database.execute("SELECT 1 FROM sqlite_schema WHERE name = 'log'").fetchone()
    row = has_table and database.execute("SELECT previous, current, whole FROM log").fetchone()
    return row or ("", "", True)


class ReservedSpace:
    """Disk space set aside for the verdicts that are in flight when the disk fills."""

    def __init__(self, journal: Path) -> None:
        self._path = beside(journal, "spare")

    def read(self) -> Any:
        """What an earlier run left here, or None."""
        try:
            # The stream marks its own end, so the padding after it is ignored.
            return json.loads(zlib.decompressobj().decompress(self._path.read_bytes()))
        except (FileNotFoundError, zlib.error, ValueError):
            return None

    def set_aside(self) -> None:
        # A disk with less room than this still takes some, and the journal will report it.
        with suppress(OSError):
            self._path.write_bytes(bytes(SPARE_BYTES))

    def write(self, rows: object) -> None:
        with suppress(OSError), self._path.open("r+b") as file:
            file.write(zlib.compress(json.dumps(rows).encode()))
            file.flush()
            os.fsync(file.fileno())

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
