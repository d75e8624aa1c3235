"""A run's hold on the journal. Rows gather in memory, and `commit` writes them as one group."""

import json
import math
import sqlite3
import time
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

from rmo_async.budget import UNITS_PER_USD, Cost
from rmo_async.errors import JournalError
from rmo_async.journal.errors import damaged, explained
from rmo_async.journal.files import BUSY_SECONDS, ReservedSpace, WriteAheadLog, locked, reading
from rmo_async.journal.format import SAME_CALL, Row, checksum, format_of
from rmo_async.journal.migrations import migrate
from rmo_async.journal.reader import ballots_of, mean_prices, spend_by_service
from rmo_async.journal.results import Attempt, CallName, MemoryJournal, StoredResult
from rmo_async.oracles.hooks import StoredImage
from rmo_async.oracles.query import Ballot
from rmo_async.stats.seeds import digest
from rmo_async.text import storable

# A row may leave off its last columns where those are NULL.
_CHANGES = {
    "attempt": "REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    "result": "REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    "vote": "INSERT INTO votes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    "used": "INSERT INTO used VALUES (?, ?, ?, ?)",
    "state": "REPLACE INTO state VALUES (?, ?, ?)",
    "checkpoint": "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?)",
    "standings": "UPDATE runs SET result = ? WHERE id = ?",
    "memo": "INSERT INTO memos VALUES (?, ?)",
    "text": "REPLACE INTO texts VALUES (?, ?, ?)",
    "fault": "REPLACE INTO faults VALUES (?, ?, ?, ?, ?)",
    "identity": "REPLACE INTO identities VALUES (?, ?, ?)",
    "batch": "REPLACE INTO batches VALUES (?, ?, ?, ?)",
    "batch ended": "DELETE FROM batches WHERE token = ?",
    "submitted": "REPLACE INTO submissions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, NULL)",
    "collected": "UPDATE submissions SET reply = ? WHERE key = ?",
    "submission ended": "DELETE FROM submissions WHERE key = ?",
}
# When the disk is full, these are left out of the spare space. They hold nothing that was paid for.
_REBUILT = {"vote", "used", "standings", "text"}
_ANSWERED = "attempts WHERE service = ? AND outcome = 'ok'"

# The next run rebuilds the votes, so they can wait until they fill whole pages or a reader is due.
_VOTES_IN_A_GROUP, _SECONDS_FOR_VOTES = 2048, 2.0
# The log is moved into the main file after this many rows, which keeps it to a few megabytes.
# A commit counts as 32 rows.
_ROWS_IN_THE_LOG = 20_000
_BYTES_IN_A_ROW = 200


class Submission(NamedTuple):
    """A request in a batch."""

    token: str
    attempt: Attempt
    name: CallName
    collected: bool = False


class Batch(NamedTuple):
    token: str
    handle: str | None
    terms: str


class StoredCall(NamedTuple):
    """The names under which a call was stored. They say which of a job's cells to look up."""

    service: str
    name: CallName
    result: int | None
    """The call's first result, if it has one."""
    judged: bool


class Journal(MemoryJournal):
    def __init__(self, database: sqlite3.Connection, path: Path | None) -> None:
        """Use `Journal.open`, or `Journal.read`."""
        super().__init__()
        self.path = path
        self.commits = 0
        self.started = ""
        """When this run began."""
        self._database = database
        self._log: WriteAheadLog | None = None
        self._rows_in_log = 0
        self._attempts: dict[int, Row] = {}
        self._results: list[Row] = []
        self._changes: list[tuple[str, Row]] = []
        self._votes: list[Row] = []
        self._votes_due = 0.0
        self._votes_used = self._first_of_call = 0

    @classmethod
    @contextmanager
    def open(cls, path: Path | None) -> Iterator["Journal"]:
        """Open or create the file, and keep other runs out. None keeps it in memory."""
        with ExitStack() as stack:
            with explained(path):
                if path:
                    stack.enter_context(locked(path))
                log, spare = (WriteAheadLog(path), ReservedSpace(path)) if path else (None, None)
                database = sqlite3.connect(path or ":memory:", BUSY_SECONDS)
                stack.callback(database.close)
                version = format_of(database, path)
                if (complaint := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise damaged(path, complaint)
                database.execute("PRAGMA synchronous = FULL")
                journal = cls(database, path)
                with database:
                    migrate(database, version)
                    journal._recover_from_spare(spare and spare.read())
                    journal._load()
                if log and spare:
                    stack.callback(journal._close, log, spare)
                    log.start(database)
                    spare.set_aside()
                    journal._log = log
            yield journal

    @classmethod
    @contextmanager
    def read(cls, path: Path) -> Iterator["Journal"]:
        """A read-only snapshot, which takes no lock."""
        with reading(path) as database:
            journal = cls(database, path)
            journal._load()
            yield journal

    @classmethod
    @contextmanager
    def scratch_copy(cls, path: Path) -> Iterator["Journal"]:
        """A temporary copy, which can be changed. It is empty if there is no such file."""
        with closing(sqlite3.connect("")) as copy:
            if path.exists():
                with reading(path) as database:
                    database.backup(copy)
            else:
                migrate(copy, 0)
            journal = cls(copy, path)
            journal._load()
            yield journal

    def _load(self) -> None:
        execute = self._database.execute
        for row in execute(
            "SELECT id, key, epoch, service, total, text, checksum, flags FROM results ORDER BY id"
        ):
            id, key, epoch, _, total, _, stored_checksum, flags = row
            if not isinstance(flags, int) or checksum(row[:6], flags) != stored_checksum:
                raise damaged(self.path, f"row {id} of results fails its checksum")
            self._remember(key, StoredResult(id, epoch, total, flags))
            self.last_earlier_result = self.last_result = id
        for row in execute("SELECT * FROM attempts ORDER BY id"):
            if checksum(row[:9]) != row[9]:
                raise damaged(self.path, f"row {row[0]} of attempts fails its checksum")
            self.last_attempt = row[0]
        self.epoch = self.value("SELECT max(epoch) FROM runs") or 0
        self.last_vote: int = self.value("SELECT max(id) FROM votes") or 0
        self.spent_before = spend_by_service(self._database)
        self._texts: dict[str, int] = dict(execute("SELECT digest, id FROM texts"))
        for key, count, hid in execute("SELECT key, count, hid FROM faults"):
            super().put_fault(bytes.fromhex(key), "", count, hid=hid)
        self.submissions = {
            bytes.fromhex(row[0]): Submission(
                row[1], Attempt(*row[2:9]), CallName.from_columns(*row[9:14]), bool(row[14])
            )
            for row in execute(
                "SELECT key, handle, id, run, attempts.service, number, calls, "
                "CAST(picodollars AS INTEGER), price, left_item, right_item, prompt, draw, shown, "
                "reply IS NOT NULL FROM submissions JOIN attempts ON id = attempt ORDER BY id"
            )
        }
        """By the call's key. In hex, that is also the request's id in its batch."""
        asked = execute("SELECT key FROM submissions WHERE attempt IS NULL")
        self.with_people = {bytes.fromhex(key) for (key,) in asked}
        """The keys of the calls that are with people."""

    # Verdicts, texts and failures

    def put_result(
        self,
        key: bytes,
        service: str,
        name: CallName,
        total: float | None,
        text: str | None,
        flags: int = 0,
        ballots: Sequence[Ballot] = (),
        attempt: Attempt | None = None,
    ) -> StoredResult:
        result = self._add(key, total, flags)
        # Adding 0.0 turns -0.0 into the 0.0 that SQLite gives back.
        total = None if total is None else total + 0.0
        row = result.id, key, self.epoch, service, total, text and storable(text)
        rest: Row = *name[:3], json.dumps(ballots) if ballots else None, attempt and attempt.id
        if flags & SAME_CALL:
            rest += None, None, None, self._first_of_call
        else:
            self._first_of_call = result.id
            if name.shown:
                rest += name.draw, name.draws, name.shown_json
            elif name.draw is not None:
                rest += name.draw, name.draws
        self._results.append((*row, checksum(row, flags), flags, *rest))
        return result

    def text(self, result: StoredResult) -> str:
        return self._column(result, "text", position=5) or ""

    def ballots(self, result: StoredResult) -> Sequence[Ballot]:
        return ballots_of(self._column(result, "ballots", position=11))

    def _column(self, result: StoredResult, name: str, position: int) -> Any:
        """A column of `results`: by position if the row is not yet written, or else by name."""
        if self._results and result.id >= self._results[0][0]:
            return self._results[result.id - self._results[0][0]][position]
        return self.value(f"SELECT {name} FROM results WHERE id = ?", result.id)

    def calls_up_to(self, last_result: float, last_vote: float) -> list[StoredCall]:
        """Every call up to that result, and then each vote that is not named as its call was.

        Such a vote needed no call, or was found under other names, as after a model was renamed.
        """
        calls = self._calls("id <= ? AND call IS NULL", last_result)
        votes = self.rows(
            "SELECT oracle, v.left_item, v.right_item, v.prompt, NULL, v.shown "
            "FROM votes AS v LEFT JOIN results AS own ON own.id = result "
            "WHERE v.id <= ? AND coalesce(case_id, v.prompt) NOT NULL AND own.shown IS NULL "
            "AND own.call IS NULL AND (v.left_item, v.right_item, v.prompt) "
            "IS NOT (own.left_item, own.right_item, own.prompt)",
            last_vote,
        )
        return calls + [
            StoredCall(row[0], CallName.from_columns(*row[1:]), None, False) for row in votes
        ]

    def votes_by_run(self) -> list[Row]:
        """Each verdict's first run, as a count, and then its result, oracle, items and case."""
        ends = sorted(last for (last,) in self.rows("SELECT max(last) FROM used GROUP BY run"))
        votes = self.rows(
            "SELECT id, result, oracle, left_item, right_item, case_id FROM votes "
            "WHERE score NOT NULL AND case_id NOT NULL"
        )
        return [(bisect_left(ends, id), *vote) for id, *vote in votes]

    def calls_behind(self, results: Iterable[int]) -> list[StoredCall]:
        """The calls that gave these results."""
        chosen = (
            "SELECT coalesce(call, id) FROM results WHERE id IN (SELECT value FROM json_each(?))"
        )
        return self._calls(f"id IN ({chosen})", json.dumps(list(results)))

    def _calls(self, condition: str, value: object) -> list[StoredCall]:
        rows = self.rows(
            "SELECT service, id, total IS NOT NULL, left_item, right_item, prompt, draw, shown, "
            f"draws FROM results WHERE {condition} ORDER BY id",
            value,
        )
        return [StoredCall(row[0], CallName.from_columns(*row[3:]), row[1], row[2]) for row in rows]

    # Attempts

    def put_attempt(
        self, attempt: Attempt, outcome: str, cost: Cost, seconds: float | None = None
    ) -> None:
        tokens = int(cost.input_tokens), int(cost.output_tokens)
        about = attempt.id, attempt.run, attempt.service, attempt.number, attempt.calls
        row = *about, float(attempt.units), *tokens, outcome
        rest = (attempt.price,) if seconds is None else (attempt.price, seconds)
        self._attempts[attempt.id] = (*row, checksum(row), *rest)

    def put_fault(self, key: bytes, service: str, count: int, *, hid: bool) -> None:
        super().put_fault(key, service, count, hid=hid)
        self.put("fault", key.hex(), service, self.run, count, key in self.failed_before)

    def dearest_call(self, service: str) -> int:
        """In picodollars, of those that it answered in the last run where it answered any."""
        query = f"SELECT max(picodollars / calls) FROM {_ANSWERED} GROUP BY run ORDER BY run DESC"
        return round(self.value(query, service) or 0)

    def quickest_call(self, service: str) -> float:
        """In seconds, of those that it answered. Infinite if none was timed."""
        seconds: float | None = self.value(f"SELECT min(seconds) FROM {_ANSWERED}", service)
        return math.inf if seconds is None else seconds

    def longest_reply(self, service: str) -> int:
        """In tokens, of the calls that it answered. It reads every attempt."""
        return self.value(f"SELECT max(output_tokens) FROM {_ANSWERED}", service) or 0

    def mean_prices(self) -> dict[str, float]:
        with explained(self.path):
            return mean_prices(self._database)

    def mean_cost(self, results: Collection[int]) -> tuple[float | None, float | None]:
        """The dollars and seconds of the calls that gave these results, where known."""
        ((units, seconds),) = self.rows(
            "SELECT avg(iif(picodollars OR price IS NOT NULL, picodollars, NULL)), avg(seconds) "
            "FROM results JOIN attempts ON attempts.id = attempt "
            "WHERE results.id IN (SELECT value FROM json_each(?))",
            json.dumps(list(results)),
        )
        return units and units / UNITS_PER_USD, seconds

    # Calls that a batch or a person will answer

    def batches(self, service: str) -> list[Batch]:
        query = "SELECT token, handle, terms FROM batches WHERE service = ?"
        return list(map(Batch._make, self.rows(query, service)))

    def put_batch(self, service: str, batch: Batch) -> None:
        self.put("batch", batch.token, service, batch.handle, batch.terms)

    def end_batch(self, token: str) -> None:
        self.put("batch ended", token)

    def put_submission(self, key: bytes, submission: Submission) -> None:
        token, attempt, name, _ = self.submissions[key] = submission
        self.put(
            "submitted", key.hex(), attempt.service, token, attempt.id, *name[:4], name.shown_json
        )

    def put_unread(self, key: bytes, reply: str, cost: Cost) -> None:
        """Keep a batch's paid reply as it came, until its request is asked for."""
        self.put("collected", json.dumps([reply, *cost]), key.hex())
        self.submissions[key] = self.submissions[key]._replace(collected=True)

    def unread(self, key: bytes) -> tuple[str, Cost]:
        self.commit()
        reply, *cost = json.loads(
            self.value("SELECT reply FROM submissions WHERE key = ?", key.hex())
        )
        return reply, Cost(*cost)

    def open_calls(self) -> list[StoredCall]:
        rows = self.rows(
            "SELECT service, left_item, right_item, prompt, draw, shown FROM submissions "
            "ORDER BY rowid"
        )
        return [StoredCall(row[0], CallName.from_columns(*row[1:]), None, False) for row in rows]

    def put_handle(self, key: bytes, service: str, handle: str, name: CallName) -> None:
        self.with_people.add(key)
        self.put("submitted", key.hex(), service, storable(handle), None, *name[:4])

    def handles(self, service: str) -> list[str]:
        query = "SELECT handle FROM submissions WHERE service = ? AND attempt IS NULL"
        return [handle for (handle,) in self.rows(query, service)]

    def end_submission(self, key: bytes) -> None:
        self.submissions.pop(key, None)
        self.with_people.discard(key)
        self.put("submission ended", key.hex())

    # What oracles and reports keep

    def state(self, oracle: str, key: str) -> str | None:
        query = "SELECT value FROM state WHERE oracle = ? AND key = ?"
        value: str | None = self.value(query, oracle, storable(key))
        return value

    def put_state(self, oracle: str, key: str, value: str) -> None:
        self.put("state", oracle, storable(key), storable(value))

    def put_text(self, value: object) -> int | None:
        """Keep a prompt or an answer, unless it is there already, and return its id."""
        if value is None:
            return None
        text = storable(json.dumps(value, ensure_ascii=False))
        if (name := digest(text, 16).hex()) not in self._texts:
            self._texts[name] = len(self._texts) + 1
            self.put("text", self._texts[name], name, text)
        return self._texts[name]

    def put_image(self, image: StoredImage) -> None:
        """It is written at once, so that only one is ever in memory."""
        if not self.value("SELECT 1 FROM images WHERE digest = ?", image.digest):
            row = image.digest, image.media_type, image.read()
            with self.transaction() as database:
                database.execute("INSERT INTO images VALUES (?, ?, ?)", row)
                self._rows_in_log += len(row[2]) // _BYTES_IN_A_ROW

    def put_vote(self, vote: Row) -> None:
        """The columns of `votes` after its id."""
        self._votes.append(vote)

    @cached_property
    def _earlier_votes(self) -> dict[int, int]:
        """The id of each vote that an earlier run wrote, by the hash of its other columns."""
        with explained(self.path):
            rows = self._database.execute("SELECT * FROM votes")
            return {_hash_of(_without_last_nulls(row[1:])): row[0] for row in rows}

    def release_votes(self) -> None:
        """Have the next commit write the votes so far. One that an earlier run wrote is shared."""
        ids = []
        for vote in map(_without_last_nulls, self._votes):
            if not (id := self._earlier_votes.get(_hash_of(vote))):
                id = self.last_vote = self.last_vote + 1
                self._changes.append(("vote", (id, *vote)))
            ids.append(id)
        # Consecutive ids are equally far from their positions, and are stored as one range.
        for _, numbered in groupby(enumerate(sorted(ids)), lambda one: one[1] - one[0]):
            stretch = [id for _, id in numbered]
            self.put("used", self.run, self._votes_used + 1, stretch[0], stretch[-1])
            self._votes_used += len(stretch)
        self._votes.clear()
        self._votes_due = time.monotonic() + _SECONDS_FOR_VOTES

    # For the other modules of this package

    def put(self, change: str, *row: object) -> None:
        self._changes.append((change, row))

    def rows(self, query: str, *parameters: object) -> list[Row]:
        """Run a query. It sees only the rows that have been committed."""
        with explained(self.path):
            return self._database.execute(query, parameters).fetchall()

    def value(self, query: str, *parameters: object) -> Any:
        return next((row[0] for row in self.rows(f"{query} LIMIT 1", *parameters)), None)

    # Writing

    def commit(self) -> None:
        """Make all but the votes durable. If that fails, the rows stay for another try."""
        votes = len(self._votes)
        if votes and (votes >= _VOTES_IN_A_GROUP or time.monotonic() >= self._votes_due):
            self.release_votes()
        if self._attempts or self._results or self._changes:
            with self.transaction():
                pass

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Write the rows that have gathered, and then the caller's, all or nothing."""
        with explained(self.path):
            with self._database as database:
                self._write()
                yield database
            self._written()
            if self._log and self._rows_in_log > _ROWS_IN_THE_LOG:
                self._rows_in_log = 0
                self._log.checkpoint(database)

    def _write(self) -> None:
        self._write_rows("attempt", sorted(self._attempts.values(), key=len))
        self._write_rows("result", self._results)
        for change, group in groupby(self._changes, itemgetter(0)):
            self._write_rows(change, map(itemgetter(1), group))

    def _write_rows(self, change: str, rows: Iterable[Row]) -> None:
        # Python is slow to bind a None, so each ? past the end of a short row becomes a NULL.
        for length, alike in groupby(rows, len):
            statement = _CHANGES[change].replace("?", "NULL").replace("NULL", "?", length)
            self._database.executemany(statement, alike)

    def _written(self) -> None:
        self._rows_in_log += 32
        for rows in (self._attempts, self._results, self._changes):
            self._rows_in_log += len(rows)
            rows.clear()
        self.commits += 1

    def copy_to(self, path: Path) -> None:
        self.commit()
        with explained(path), closing(sqlite3.connect(path)) as copy:
            self._database.backup(copy)

    def _close(self, log: WriteAheadLog, spare: ReservedSpace) -> None:
        """Store what is left, in the spare space if need be."""
        self._votes.clear()
        try:
            self.commit()
        except JournalError:
            spare.write(
                {
                    "started": self.started,
                    "attempts": list(self._attempts.values()),
                    "results": [(id, key.hex(), *rest) for id, key, *rest in self._results],
                    "changes": [change for change in self._changes if change[0] not in _REBUILT],
                }
            )
            raise
        spare.remove()
        log.finish(self._database)

    def _recover_from_spare(self, spared: Any) -> None:
        """Write the rows that a full disk left there, if they are from this file's last run."""
        if spared and spared["started"] == self.value("SELECT started FROM runs ORDER BY id DESC"):
            self._attempts = {row[0]: row for row in spared["attempts"]}
            self._changes = spared.get("changes", [])
            self._results = [
                (id, bytes.fromhex(key), *rest) for id, key, *rest in spared["results"]
            ]
            self._write()
            self._written()


def _hash_of(vote: Row) -> int:
    # Votes are matched by hash alone, and hash(-1) == hash(-2), so grades of -1 are marked apart.
    return hash((vote, -1 in vote and tuple(column == -1 for column in vote)))


def _without_last_nulls(row: Row) -> Row:
    length = len(row)
    while row[length - 1] is None:
        length -= 1
    return row[:length]
