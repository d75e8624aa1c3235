"""A run's hold on the journal. Rows gather in memory, and `commit` writes them as one group."""

import json
import sqlite3
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

from rmo_async.budget import FREE, Cost
from rmo_async.errors import InputError, JournalError
from rmo_async.journal.errors import damaged, explained
from rmo_async.journal.files import BUSY_SECONDS, ReservedSpace, WriteAheadLog, locked, reading
from rmo_async.journal.format import (
    CHECK,
    CHECK_METHOD,
    FINAL,
    GATE,
    LEADERBOARD,
    Row,
    format_of,
    migrate,
)
from rmo_async.journal.reader import ballots_of, spend_by_service
from rmo_async.oracles.oracle import Ballot
from rmo_async.ranking import Ranking
from rmo_async.stats.seeds import digest
from rmo_async.text import storable

CellName: TypeAlias = tuple[str | None, str | None, str | None]
"""Left, right and prompt, by which a later job can look a result up. A bought text has none."""
NO_CELL: CellName = (None, None, None)

Change: TypeAlias = Literal[
    "state", "checkpoint", "text", "fault", "identity", "batch", "batch ended", "submitted",
    "collected", "submission ended",
]  # fmt: skip
_CHANGES: dict[Change, str] = {
    "state": "REPLACE INTO state VALUES (?, ?, ?)",
    "checkpoint": "INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?)",
    "text": "REPLACE INTO texts VALUES (?, ?, ?)",
    "fault": "REPLACE INTO faults VALUES (?, ?, ?, ?, ?)",
    "identity": "REPLACE INTO identities VALUES (?, ?, ?)",
    "batch": "REPLACE INTO batches VALUES (?, ?, ?)",
    "batch ended": "DELETE FROM batches WHERE token = ?",
    "submitted": "REPLACE INTO submissions VALUES (?, ?, ?, ?, ?, ?, ?, NULL)",
    "collected": "UPDATE submissions SET reply = ? WHERE key = ?",
    "submission ended": "DELETE FROM submissions WHERE key = ?",
}

# A replay rebuilds the votes, so they can wait until they fill whole pages or a reader is due.
_VOTES_IN_A_GROUP, _SECONDS_FOR_VOTES = 2048, 2.0
# With a commit counted as 32 rows, this keeps the log to a few megabytes.
_ROWS_IN_THE_LOG = 20_000


class Result(NamedTuple):
    id: int
    epoch: int
    total: float | None
    """None for a failure."""
    flags: int = 0


class Attempt(NamedTuple):
    id: int
    run: int
    service: str
    number: int
    calls: int
    units: int
    """What was reserved for it."""


class Submission(NamedTuple):
    """A request in a batch."""

    token: str
    attempt: Attempt
    cell: CellName
    collected: bool = False


class Start(NamedTuple):
    """What a job's first run knew. Later runs are told the same, and so follow its path."""

    planned_calls: int | None
    timed: bool
    last_result: int = 0
    memo: str = ""


class Journal:
    def __init__(self, database: sqlite3.Connection, path: Path | None) -> None:
        """Use `Journal.open`, or `Journal.read`."""
        self.path = path
        self.run = 0
        self.commits = 0
        self._database = database
        self._log: WriteAheadLog | None = None
        self._rows_in_log = 0
        self._started = ""
        self._attempts: dict[int, Row] = {}
        self._results: list[Row] = []
        self._changes: list[tuple[Change, Row]] = []
        self._votes_due = 0.0
        self._verdicts: dict[bytes, Result] = {}
        self._failures: dict[bytes, list[Result]] = {}
        self.faults = Counter[bytes]()
        """How many attempts in batches have counted against a request, over all runs."""
        self.doubted: set[bytes] = set()
        """The keys at which an attempt, in any run, may have hidden a verdict."""
        self.votes: list[Row] = []
        """Append rows of that table here."""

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
        """As `open`, but it takes no lock, and must not be committed."""
        with reading(path) if path.exists() else closing(sqlite3.connect(":memory:")) as database:
            if not path.exists():
                migrate(database, 0)
            journal = cls(database, path)
            journal._load()
            yield journal

    def _load(self) -> None:
        execute = self._database.execute
        self.last_earlier_result = self.last_result = self.last_attempt = 0
        for row in execute(
            "SELECT id, key, epoch, service, total, text, checksum, flags FROM results ORDER BY id"
        ):
            if not isinstance(row[7], int) or checksum(row[:6], row[7]) != row[6]:
                raise damaged(self.path, f"row {row[0]} of results fails its checksum")
            self._remember(row[1], Result(row[0], row[2], row[4], row[7]))
            self.last_earlier_result = self.last_result = row[0]
        for row in execute("SELECT * FROM attempts ORDER BY id"):
            if checksum(row[:-1]) != row[-1]:
                raise damaged(self.path, f"row {row[0]} of attempts fails its checksum")
            self.last_attempt = row[0]
        self.epoch: int = self._value("SELECT max(epoch) FROM runs") or 0
        self.spent_before = spend_by_service(self._database)
        self._texts = dict(execute("SELECT digest, id FROM texts"))
        for key, count, hid in execute("SELECT key, count, hid FROM faults"):
            self.faults[bytes.fromhex(key)] = count
            if hid:
                self.doubted.add(bytes.fromhex(key))
        self.submissions = {
            key: Submission(
                token, Attempt._make([*attempt, round(units)]), (left, right, prompt), bool(got)
            )
            for key, token, left, right, prompt, got, *attempt, units in execute(
                "SELECT key, handle, left_item, right_item, prompt, reply IS NOT NULL, id, run, "
                "attempts.service, number, calls, picodollars "
                "FROM submissions JOIN attempts ON id = attempt ORDER BY id"
            )
        }
        """By key in hex, which is also the request's id in its batch."""

    # Runs

    def start_of(self, job: str, path: str, settings: Mapping[str, Any], now: Start) -> Start:
        """The start of the job's first run that paid for a call or finished.

        If there is none, it is `now`, with the journal's last result and memo filled in.
        `_replay_point` may move its last result on.
        """
        first = self.rows(
            "SELECT id, planned_calls, timed, last_result FROM runs "
            "WHERE (job = ? OR job IS NULL AND path = ?) "
            "AND (stopped = 'done' OR id IN (SELECT run FROM attempts)) "
            "ORDER BY job IS NULL, id LIMIT 1",
            job,
            path,
        )
        run, calls, timed, last_result = first[0] if first else (None, *now[:2], None)
        # A run of format 1 hands on its plan, and all that it bought counts as stored.
        if last_result is None:
            run, last_result = None, self.last_earlier_result
        else:
            last_result = self._replay_point(job, settings["arithmetic"])
        memo = self._value(
            "SELECT memo FROM runs WHERE memo != '' AND method = ? AND id < coalesce(?, id + 1) "
            "AND json_extract(settings, '$.method_options') = json(?) ORDER BY id DESC",
            storable(settings["method"]),
            run,
            json.dumps(settings["method_options"], default=repr),
        )
        return Start(calls, bool(timed), last_result, memo or "")

    def _replay_point(self, job: str, arithmetic: str) -> int:
        """The last result that the job's latest run took as stored, if its path can be followed.

        Other rounding can lead a method to other cells, and it would buy them. So it then starts
        from all the verdicts. Batches that are out are found only by asking the same again.
        """
        ((last_result, earlier),) = self.rows(
            "SELECT last_result, json_extract(settings, '$.arithmetic') FROM runs "
            "WHERE job = ? ORDER BY id DESC LIMIT 1",
            job,
        )
        return (
            last_result if earlier == arithmetic or self.submissions else self.last_earlier_result
        )

    def retry_failures(self, job: str, services: Mapping[str, Any], *, asked: bool) -> None:
        """Begin a new epoch if failed cells may now succeed. Otherwise they are not paid again.

        That is when `asked`, after an oracle has failed, or with settings that no run has tried.
        """
        # A run that was interrupted, or left its batches to wait, is continued by the next.
        ended = self._value(
            "SELECT stopped FROM runs WHERE epoch = ? "
            "AND stopped NOT IN ('interrupted', 'waiting') ORDER BY id DESC",
            self.epoch,
        )
        query = "SELECT DISTINCT json_extract(settings, '$.oracles') FROM runs"
        earlier = [json.loads(text) for (text,) in self.rows(query)]
        untried = any(
            not any(name in run and _alike(run[name], settings) for run in earlier)
            for name, settings in json.loads(json.dumps(services, default=repr)).items()
        )
        if ended == "oracle-failed" and not (asked or untried):
            self._refuse_a_third_try(job)
        if (asked and ended) or ended == "oracle-failed" or (untried and self._failures):
            self.epoch += 1

    def _refuse_a_third_try(self, job: str) -> None:
        """A scheduled job with a broken judge would otherwise buy failures up to the cap."""
        rows = self.rows(
            "SELECT json_extract(ranking, '$.cause'), EXISTS ("
            "  SELECT 1 FROM json_each(ranking, '$.spent.oracles') "
            "  WHERE json_extract(value, '$.usd') "
            "  AND 2 * json_extract(value, '$.failures') > json_extract(value, '$.calls')"
            ") AND stopped = 'oracle-failed' FROM runs "
            "WHERE job = ? AND stopped NOT IN ('interrupted', 'waiting') ORDER BY id DESC LIMIT 2",
            job,
        )
        if len(rows) == 2 and all(wasted for _, wasted in rows):
            raise InputError(
                f"The last two runs paid mostly for failures. {rows[0][0]}\nNothing was called. "
                "Change its settings, or pass --retry-failed (in Python, retry_failed=True)."
            )

    def has_finished(self, job: str) -> bool:
        """Whether a run of this job would only replay."""
        query = "SELECT 1 FROM runs WHERE job = ? AND stopped = 'done' AND epoch >= ?"
        return bool(self._value(query, job, self.epoch if self._failures else 0))

    def start_run(self, job: str, path: str, settings: Mapping[str, Any], start: Start) -> None:
        self._started = datetime.now(UTC).isoformat()
        self._method = storable(settings["method"])
        row = self._started, self._method, json.dumps(settings, default=repr), job, path, *start[:3]
        with explained(self.path), self._database as database:
            database.execute(
                "DELETE FROM votes WHERE run IN (SELECT id FROM runs WHERE stopped IS NULL)"
            )
            cursor = database.execute(
                "INSERT INTO runs (started, method, settings, job, path, planned_calls, timed, "
                "last_result, epoch) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*row, self.epoch),
            )
        self.run = cursor.lastrowid or 0

    def finish_run(self, ranking: Ranking, memo: str) -> None:
        if not self.path:
            return
        silent = [name for name, health in ranking.health.items() if not health.verdicts]
        informed = ranking.stopped == "done" or len(silent) < len(ranking.health)
        kind = GATE if getattr(ranking, "decision", None) else LEADERBOARD
        kind = CHECK if self._method == CHECK_METHOD else kind
        with explained(self.path), self._database as database:
            if informed:
                database.execute(
                    "DELETE FROM votes WHERE run IN "
                    "(SELECT id FROM runs WHERE method = ? AND kind = ?)",
                    (self._method, kind),
                )
            self._write(self.votes)
            # It was down, or badly set up. Nothing was learned from it, so starting afresh
            # biases nothing, and these failures would count against its claims for good.
            for name in silent if ranking.stopped == "oracle-failed" else ():
                database.execute(
                    "DELETE FROM results WHERE service = ? AND total IS NULL AND id > ?",
                    (name, self.last_earlier_result),
                )
                database.execute(
                    "DELETE FROM faults WHERE service = ? AND run = ?", (name, self.run)
                )
            database.execute(
                "UPDATE runs SET (stopped, informed, ranking, kind, memo) = (?, ?, ?, ?, ?) "
                "WHERE id = ?",
                (ranking.stopped, informed, json.dumps(ranking.to_dict()), kind, memo, self.run),
            )
        self._written(self.votes)

    # Results

    def find(self, key: bytes, since: int) -> Result | None:
        """The first result from epoch `since` on, so that a failure replays as a failure."""
        for failure in self._failures.get(key, ()):
            if failure.epoch >= since:
                return failure
            if failure.flags & FINAL:
                return failure._replace(epoch=since)
        return self._verdicts.get(key)

    def latest(self, key: bytes, last_result: int) -> Result | None:
        """The verdict, or else the failure, as the journal stood after `last_result`."""
        for result in (self._verdicts.get(key), *self._failures.get(key, ())):
            if result and result.id <= last_result:
                return result
        return None

    def text(self, result: Result) -> str:
        return self._column(result, "text", 5) or ""

    def ballots(self, result: Result) -> Sequence[Ballot]:
        return ballots_of(self._column(result, "ballots", 11))

    def _column(self, result: Result, name: str, position: int) -> Any:
        if self._results and result.id >= self._results[0][0]:
            row = self._results[result.id - self._results[0][0]]
            return row[position] if position < len(row) else None
        return self._value(f"SELECT {name} FROM results WHERE id = ?", result.id)

    def put_result(
        self,
        key: bytes,
        service: str,
        cell: CellName,
        total: float | None,
        text: str | None,
        flags: int = 0,
        ballots: Sequence[Ballot] = (),
    ) -> Result:
        self.last_result += 1
        result = Result(self.last_result, self.epoch, total, flags)
        # Adding 0.0 turns -0.0 into the 0.0 that SQLite gives back.
        row = (
            result.id,
            key,
            self.epoch,
            service,
            None if total is None else total + 0.0,
            text and storable(text),
        )
        rest = (*cell, json.dumps(ballots)) if ballots else cell[: 3 - (cell[2] is None)]
        self._results.append((*row, checksum(row, flags), flags, *rest))
        self._remember(key, result)
        return result

    def _remember(self, key: bytes, result: Result) -> None:
        if result.total is None:
            self._failures.setdefault(key, []).append(result)
            self.doubted.add(key)
        else:
            self._verdicts[key] = result

    # Attempts

    def new_attempt(
        self, service: str, number: int, calls: int, units: int, how: str = "unknown"
    ) -> Attempt:
        """It is charged its reservation until `put_attempt` says otherwise."""
        self.last_attempt += 1
        attempt = Attempt(self.last_attempt, self.run, service, number, calls, units)
        self.put_attempt(attempt, calls, units, FREE, how)
        return attempt

    def put_attempt(self, attempt: Attempt, calls: int, units: int, cost: Cost, how: str) -> None:
        tokens = int(cost.input_tokens), int(cost.output_tokens)
        row = *attempt[:4], calls, float(units), *tokens, how
        self._attempts[attempt.id] = (*row, checksum(row))

    def dearest_call(self, service: str) -> int:
        """In picodollars, of those that it answered in the last run where it answered any."""
        query = (
            "SELECT max(picodollars / calls) FROM attempts WHERE service = ? AND outcome = 'ok' "
            "GROUP BY run ORDER BY run DESC"
        )
        return round(self._value(query, service) or 0)

    def put_fault(self, key: bytes, service: str, count: int, *, hid: bool) -> None:
        self.faults[key] = count
        if hid:
            self.doubted.add(key)
        self.put("fault", key.hex(), service, self.run, count, key in self.doubted)

    # All else

    def put(self, change: Change, *row: object) -> None:
        self._changes.append((change, row))

    def put_text(self, value: object) -> int | None:
        """Keep a prompt or an answer, unless it is there already, and return its id."""
        if value is None:
            return None
        text = storable(json.dumps(value, ensure_ascii=False))
        if (name := digest(text, 16).hex()) not in self._texts:
            self._texts[name] = len(self._texts) + 1
            self.put("text", self._texts[name], name, text)
        return int(self._texts[name])

    def rows(self, query: str, *parameters: object) -> list[Row]:
        """What is committed."""
        with explained(self.path):
            return self._database.execute(query, parameters).fetchall()

    def _value(self, query: str, *parameters: object) -> Any:
        return next((row[0] for row in self.rows(f"{query} LIMIT 1", *parameters)), None)

    # Writing

    def commit(self) -> None:
        """Make all but the votes durable. If that fails, the rows stay for another try."""
        votes = self.votes
        if votes and len(votes) < _VOTES_IN_A_GROUP and time.monotonic() < self._votes_due:
            votes = []
        if self._attempts or self._results or self._changes or votes:
            with explained(self.path):
                with self._database:
                    self._write(votes)
                self._written(votes)
                if self._log and self._rows_in_log > _ROWS_IN_THE_LOG:
                    self._rows_in_log = 0
                    self._log.checkpoint(self._database)

    def _write(self, votes: list[Row]) -> None:
        write = self._database.executemany
        for table, width, rows in (
            ("attempts", 10, self._attempts.values()),
            ("results", 12, self._results),
            ("votes", 14, votes),
        ):
            # Rows leave off their last columns where those are NULL: Python is slow to bind a None.
            for length, alike in groupby(rows, len):
                values = ", ".join(["?"] * length + ["NULL"] * (width - length))
                write(f"REPLACE INTO {table} VALUES ({values})", alike)
        for change, group in groupby(self._changes, itemgetter(0)):
            write(_CHANGES[change], map(itemgetter(1), group))

    def _written(self, votes: list[Row]) -> None:
        if votes:
            self._votes_due = time.monotonic() + _SECONDS_FOR_VOTES
        self._rows_in_log += 32
        for rows in (self._attempts, self._results, self._changes, votes):
            self._rows_in_log += len(rows)
            rows.clear()
        self.commits += 1

    def copy_to(self, path: Path) -> None:
        self.commit()
        with explained(path), closing(sqlite3.connect(path)) as copy:
            self._database.backup(copy)

    def _close(self, log: WriteAheadLog, spare: ReservedSpace) -> None:
        """Store what is left, in the spare space if need be."""
        self.votes.clear()
        try:
            self.commit()
        except JournalError:
            spare.write(
                {
                    "started": self._started,
                    "attempts": list(self._attempts.values()),
                    "results": [(id, key.hex(), *rest) for id, key, *rest in self._results],
                    "changes": [change for change in self._changes if change[0] != "text"],
                }
            )
            raise
        spare.remove()
        log.finish(self._database)

    def _recover_from_spare(self, spared: Any) -> None:
        if spared and spared["started"] == self._value("SELECT started FROM runs ORDER BY id DESC"):
            self._attempts = {row[0]: row for row in spared["attempts"]}
            self._changes = spared.get("changes", [])
            self._results = [
                (id, bytes.fromhex(key), *rest) for id, key, *rest in spared["results"]
            ]
            self._write([])
            self._written([])


def _alike(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """How a call is paid for mends no failure. Format 1 recorded fewer settings."""
    return all(old[key] == new[key] for key in (old.keys() & new.keys()) - {"price", "batch"})


def checksum(row: Row, flags: int = 0) -> int:
    """SQLite checks its own structure, but not for a changed score."""
    return zlib.crc32(ascii(row).encode(), flags)
