"""The journal's runs: where a job starts, when its failures are due, and what it concluded."""

import json
import math
import zlib
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from rmo_async.budget import TotalSpend
from rmo_async.errors import InputError
from rmo_async.journal.reader import VOTES_OF_A_RUN, result_of, spend_by_service
from rmo_async.journal.store import Journal
from rmo_async.ranking import Kind, RunResult
from rmo_async.text import storable


class JobStart(NamedTuple):
    """What a job's first run knew. A method that replays is told the same in later runs."""

    planned_calls: int | None
    timed: bool
    last_result: int
    last_vote: int
    memo: str


class FinishedRun(NamedTuple):
    run: int
    result: RunResult
    settings: dict[str, Any]
    results: set[int]
    """The ids of the paid verdicts that it used."""
    verdicts: list[tuple[str, int]]
    """The oracle and the draws of each."""
    has_its_votes: bool
    """False if it is another journal's, or an older format did not keep them with their texts."""
    memo: str | None
    answer_scores: bytes | None
    repeats: int | None
    """The run that first reached this result, if that is in this journal."""


class JobHistory:
    def __init__(
        self, journal: Journal, hashes: Sequence[str], kind: Kind, settings: Mapping[str, Any]
    ) -> None:
        """The job is stored under the first of `hashes`. Earlier runs may be under any."""
        self._journal, self._kind, self._settings = journal, kind, settings
        self._job, self._hashes = hashes[0], json.dumps(hashes)

    def _runs(self, columns: str, condition: str) -> list[Any]:
        chosen = f"job IN (SELECT value FROM json_each(?)) AND {condition}"
        return self._journal.rows(f"SELECT {columns} FROM runs WHERE {chosen}", self._hashes)

    def start(self, planned_calls: int | None, timed: bool) -> JobStart:
        """How the job began: in its first run that paid for a call or finished, or else now."""
        journal = self._journal
        first = self._runs(
            "id, planned_calls, timed, last_result",
            "(stopped = 'done' OR id IN (SELECT run FROM attempts)) ORDER BY id LIMIT 1",
        )
        run, last_result = math.inf, journal.last_earlier_result
        if first:
            run, planned_calls, timed, last_result = first[0]
        memo = journal.value(
            "SELECT memo FROM runs WHERE memo != '' AND method = ? AND id < ? "
            "AND json_extract(settings, '$.method_options') = json(?) ORDER BY id DESC",
            storable(self._settings["method"]),
            run,
            json.dumps(self._settings["method_options"], default=repr),
        )
        last_vote = journal.value("SELECT max(last) FROM used WHERE run < ?", run)
        return JobStart(planned_calls, bool(timed), last_result, last_vote or 0, memo or "")

    def has_votes(self) -> bool:
        """Whether a run of this very job has ended with any."""
        query = "SELECT 1 FROM runs JOIN used ON run = id WHERE job = ? AND stopped NOT NULL"
        return bool(self._journal.value(query, self._job))

    def memos(self) -> list[str]:
        query = "SELECT text FROM memos WHERE job = ? ORDER BY rowid"
        return [text for (text,) in self._journal.rows(query, self._job)]

    def put_memo(self, text: str) -> None:
        if self._journal.path:
            self._journal.put("memo", self._job, text)

    def finished(self) -> FinishedRun | None:
        """The job's last run, if that finished."""
        last = self._runs(
            "stopped, result, id, job, settings, memo, coalesce(repeats, id)",
            "stopped NOT NULL ORDER BY id DESC LIMIT 1",
        )
        if not last or last[0][0] != "done" or not last[0][1]:
            return None
        _, result, run, job, settings, memo, first = last[0]
        journal = self._journal
        votes = journal.rows(
            f"SELECT result, oracle, draws FROM {VOTES_OF_A_RUN} WHERE run = ? AND score NOT NULL",
            run,
        )
        return FinishedRun(
            run,
            result_of(result, journal.path),
            json.loads(settings),
            {vote[0] for vote in votes if vote[0]},
            [vote[1:] for vote in votes if vote[0]],
            bool(votes) and job == self._job,
            memo,
            journal.value("SELECT answer_scores FROM runs WHERE id = ?", first),
            first,
        )

    # Retries

    def offer_failures_again(self, *, asked: bool) -> None:
        """Make the stored failures due for a retry, by beginning a new epoch, if they may now work.

        That is when `asked`, after an oracle has failed, or with settings that no run has tried.
        """
        journal = self._journal
        # A run that was interrupted, or left its batches to wait, is continued by the next. So
        # `asked` begins a new epoch only once a run has ended in this one.
        ended = journal.value(
            "SELECT stopped FROM runs WHERE epoch = ? "
            "AND stopped NOT IN ('interrupted', 'waiting') ORDER BY id DESC",
            journal.epoch,
        )
        query = "SELECT DISTINCT json_extract(settings, '$.oracles') FROM runs"
        earlier = [json.loads(text) for (text,) in journal.rows(query)]
        services = json.loads(json.dumps(self._settings["oracles"], default=repr))
        untried = any(
            not any(name in run and _alike(run[name], settings) for run in earlier)
            for name, settings in services.items()
        )
        if ended == "oracle-failed" and not (asked or untried):
            self._refuse_a_third_try()
        if (asked and ended) or ended == "oracle-failed" or (untried and journal.failures):
            journal.epoch += 1

    def _refuse_a_third_try(self) -> None:
        """A scheduled job with a broken judge would otherwise buy failures up to the cap."""
        rows = self._runs(
            "json_extract(result, '$.cause'), EXISTS ("
            "  SELECT 1 FROM json_each(result, '$.spent.oracles') "
            "  WHERE json_extract(value, '$.usd') "
            "  AND 2 * json_extract(value, '$.failures') > json_extract(value, '$.calls')"
            ") AND stopped = 'oracle-failed'",
            "stopped NOT IN ('interrupted', 'waiting') ORDER BY id DESC LIMIT 2",
        )
        if len(rows) == 2 and all(wasted for _, wasted in rows):
            raise InputError(
                f"The last two runs paid mostly for failures. {rows[0][0]}\nNothing was called. "
                "Change its settings, or pass --retry-failed (in Python, retry_failed=True)."
            )

    # This run

    def begin_run(self, start: JobStart) -> None:
        journal, settings = self._journal, self._settings
        journal.started = datetime.now(UTC).isoformat()
        about = self._kind, journal.started, storable(settings["method"]), self._job
        with journal.transaction() as database:
            cursor = database.execute(
                "INSERT INTO runs (kind, started, method, job, planned_calls, timed, last_result, "
                "epoch, settings) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (*about, *start[:3], journal.epoch, json.dumps(settings, default=repr)),
            )
        journal.run = cursor.lastrowid or 0

    def put_checkpoint(self, so_far: RunResult, verdicts: int) -> None:
        spent = so_far.spent_in_journal
        figures = so_far.seconds, verdicts, spent.calls, spent.usd, so_far.share_proven
        self._journal.put("checkpoint", self._journal.run, *figures)

    def put_standings(self, so_far: RunResult) -> None:
        """For a viewer, with the votes that they rest on."""
        self._journal.release_votes()
        self._journal.put("standings", json.dumps(so_far.to_dict()), self._journal.run)

    def spent_on_kind(self) -> TotalSpend:
        """By all the journal's runs of this kind, this one included."""
        with self._journal.transaction() as database:
            return TotalSpend.of(spend_by_service(database, self._kind))

    def end_run(
        self,
        result: RunResult,
        memo: str = "",
        answer_scores: Sequence[tuple[str, str, str, float]] = (),
    ) -> None:
        journal = self._journal
        if not journal.path:
            return
        silent = []
        if result.stopped == "oracle-failed":
            silent = [name for name, health in result.health.items() if not health.verdicts]
        informed = result.stopped == "done" or not result.nothing_judged
        scores = zlib.compress(json.dumps(answer_scores).encode(), 1) if answer_scores else None
        self.put_standings(result)
        with journal.transaction() as database:
            # An oracle that gave no verdict at all was down or badly set up. Its failures would
            # count against its claims for good, and forgetting them biases nothing.
            for name in silent:
                database.execute(
                    "DELETE FROM results WHERE service = ? AND total IS NULL AND id > ?",
                    (name, journal.last_earlier_result),
                )
                database.execute(
                    "DELETE FROM faults WHERE service = ? AND run = ?", (name, journal.run)
                )
            database.execute(
                "UPDATE runs SET (stopped, informed, memo, answer_scores) = (?, ?, ?, ?) "
                "WHERE id = ?",
                (result.stopped, informed, memo, scores, journal.run),
            )

    def repeat_run(self, finished: FinishedRun, result: RunResult) -> None:
        """End this run with an earlier one's result, and share all else that it left."""
        self.put_standings(result)
        run, scores = self._journal.run, None if finished.repeats else finished.answer_scores
        with self._journal.transaction() as database:
            if finished.has_its_votes:
                database.execute(
                    "INSERT INTO used SELECT ?, position, first, last FROM used WHERE run = ?",
                    (run, finished.run),
                )
            database.execute(
                "UPDATE runs SET (stopped, informed, memo, repeats, answer_scores) = "
                "('done', 1, ?, ?, ?) WHERE id = ?",
                (finished.memo, finished.repeats, scores, run),
            )


def _alike(old: Mapping[str, Any], new: Mapping[str, Any]) -> bool:
    """Whether two oracles' settings would fail alike. Prices and batching make no difference."""
    return all(old[key] == new[key] for key in (old.keys() & new.keys()) - {"price", "batch"})
