"""What reports read from a journal. A run may be writing to it.

Most readers take a `run`. Left out, it is the last of that `kind` to have ended.
"""

import json
import sqlite3
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from rmo_async.budget import UNITS_PER_USD, Spend, TotalSpend
from rmo_async.errors import JournalError
from rmo_async.journal.errors import damaged
from rmo_async.journal.files import is_locked, reading
from rmo_async.journal.format import SAME_CALL, SPLIT
from rmo_async.journal.records import Checkpoint, PairTotal, RunRecord, RunSummary, Vote
from rmo_async.oracles.oracle import Ballot
from rmo_async.ranking import Kind, RunResult

VOTES_OF_A_RUN = "used CROSS JOIN votes AS v ON v.id BETWEEN first AND last"
# A run's votes from row :first to row :last, each with its call's reply.
_VOTES_IN_ROWS = """
    used CROSS JOIN votes AS v ON v.id
        BETWEEN first + max(:first - position, 0) AND min(last, first + :last - position)
    LEFT JOIN results AS own ON own.id = result AND score IS NOT NULL
    LEFT JOIN results AS whole ON whole.id = coalesce(own.call, own.id)
    WHERE run = :run AND position BETWEEN
        (SELECT max(position) FROM used WHERE run = :run AND position <= :first) AND :last
    ORDER BY position, v.id
"""

_NONE_FINISHED: dict[Kind, str] = {
    "leaderboard": "leaderboard (a gate makes none). `rmo run` makes or resumes one.",
    "gate": "gate. `rmo gate` makes or resumes one.",
    "check": "check. `rmo check` makes or resumes one.",
}


def list_runs(path: str | PathLike[str]) -> list[RunSummary]:
    """Oldest first."""
    # Asked before and after, so that a run that starts or ends meanwhile is not taken for killed.
    held = is_locked(Path(path))
    with reading(Path(path)) as database:
        rows = database.execute(
            "SELECT id, uid, kind, started, settings, stopped, informed, repeats, "
            "typeof(result) = 'text' FROM runs ORDER BY id"
        ).fetchall()
    live = rows[-1][0] if rows and (held or is_locked(Path(path))) else None
    return [
        RunSummary(
            *(run, uid, kind, started),
            json.loads(settings),
            "ended" if stopped else "live" if run == live else "killed",
            stopped,
            bool(informed),
            repeats,
            bool(has_result),
        )
        for run, uid, kind, started, settings, stopped, informed, repeats, has_result in rows
    ]


def _last_run(database: sqlite3.Connection, kind: Kind) -> int | None:
    # A leaderboard that judged nothing does not hide an earlier one. A gate does, since the earlier
    # one was about another build.
    row = database.execute(
        "SELECT id FROM runs WHERE kind = ? AND stopped IS NOT NULL "
        "ORDER BY informed OR kind != 'leaderboard' DESC, id DESC",
        (kind,),
    ).fetchone()
    return row[0] if row else None


def read_run(
    path: str | PathLike[str],
    *,
    kind: Kind = "leaderboard",
    run: int | None = None,
) -> RunRecord:
    """The last run of a kind, and one that was killed, show the journal's spend as it is now."""
    with reading(Path(path)) as database:
        row = database.execute(
            "SELECT id, kind, started, settings, result FROM runs WHERE id = ?",
            (_last_run(database, kind) if run is None else run,),
        ).fetchone()
        if not (row and row[4]):
            lack = f"finished {_NONE_FINISHED[kind]}" if run is None else f"result of run {run}."
            raise JournalError(f"{path} holds no {lack}")
        run, kind, started, settings, saved = row
        checkpoints = database.execute(
            "SELECT checkpoints.* FROM checkpoints JOIN runs ON runs.id = run "
            "WHERE run <= ? AND kind = ? ORDER BY checkpoints.rowid",
            (run, kind),
        )
        result = result_of(saved, Path(path))
        killed = not (result.stopped or is_locked(Path(path)))
        # The sums read every attempt, and are not needed if nothing was spent after it saved them.
        later = database.execute("SELECT 1 FROM runs WHERE id > ?", (run,)).fetchone()
        outdated = later or not result.spent_on_kind
        if killed or (outdated and run == _last_run(database, kind)):
            then = result.spent_in_journal.oracles
            now = {name: Spend(reused=spend.reused) for name, spend in then.items()}
            for name, spend in (in_journal := spend_by_service(database)).items():
                now[name] = now.get(name, Spend()) + spend
            mixed = database.execute("SELECT 1 FROM runs WHERE kind != ?", (kind,)).fetchone()
            on_kind = TotalSpend.of(spend_by_service(database, kind) if mixed else in_journal)
            result = replace(result, spent_in_journal=TotalSpend.of(now), spent_on_kind=on_kind)
        moments = list(map(Checkpoint._make, checkpoints))
        return RunRecord(row[0], started, json.loads(settings), result, moments)


def result_of(saved: str, path: Path | None) -> RunResult:
    try:
        return RunResult.from_dict(json.loads(saved))
    except ValueError as error:
        raise damaged(path, error) from error


def read_votes(
    path: str | PathLike[str],
    *,
    kind: Kind = "leaderboard",
    run: int | None = None,
) -> Iterator[Vote]:
    """In the order first asked. If no run of the kind has ended, they are the latest one's."""
    with reading(Path(path)) as database:
        latest = database.execute("SELECT max(id) FROM runs WHERE kind = ?", (kind,)).fetchone()
        for _, vote in _votes(database, run or _last_run(database, kind) or latest[0]):
            yield vote


def read_vote_columns(
    path: str | PathLike[str], run: int, row: int, most: int
) -> dict[str, tuple[Any, ...]]:
    """The votes after that row, as a column for each main field of `Vote`. Empty if none follow.

    A run's votes are numbered from 1, and keep their numbers. A number that is missing reads as 0,
    and a name as "". The score of a failure is None.
    """
    query = f"""
        SELECT position + v.id - first AS row, oracle, v.left_item AS left, v.right_item AS right,
            ifnull(v.prompt, '') AS prompt, ifnull(task, '') AS task, score, v.draws,
            coalesce(v.text, whole.text) AS text, ifnull(coalesce(whole.id, result), 0) AS call,
            CAST(coalesce(source_id, v.prompt, '') AS TEXT) AS source_id,
            ifnull(prompt_text, 0) AS prompt_text, ifnull(left_text, 0) AS left_text,
            ifnull(right_text, 0) AS right_text
        FROM {_VOTES_IN_ROWS}
    """
    with reading(Path(path)) as database:
        rows = database.execute(query, {"run": run, "first": row + 1, "last": row + most})
        names = [name for name, *_ in rows.description]
        return dict(zip(names, zip(*rows, strict=True), strict=False))


def read_pair_totals(path: str | PathLike[str], run: int) -> list[PairTotal]:
    query = (
        "SELECT oracle, left_item, right_item, prompt NOT NULL, count(*), "
        "sum(draws * (score NOT NULL)), total(draws * score), total(draws * score * score) "
        f"FROM {VOTES_OF_A_RUN} WHERE run = ? GROUP BY 1, 2, 3, 4"
    )
    with reading(Path(path)) as database:
        return list(map(PairTotal._make, database.execute(query, (run,))))


def read_votes_at(path: str | PathLike[str], run: int, rows: list[int]) -> dict[int, Vote]:
    with reading(Path(path)) as database:
        criteria = _criteria(database, run)
        return dict(
            one for row in sorted(rows) for one in _votes(database, run, row, row, criteria)
        )


def _votes(
    database: sqlite3.Connection,
    run: int | None,
    first_row: int = 1,
    last_row: int = 2**62,
    criteria: dict[str, str] | None = None,
) -> Iterator[tuple[int, Vote]]:
    criteria = _criteria(database, run) if criteria is None else criteria
    rows = database.execute(
        f"""
        SELECT position + v.id - first, oracle, v.left_item, v.right_item, v.prompt, task, score,
            v.draws, coalesce(v.text, whole.text), coalesce(source_id, v.prompt), prompt_text,
            left_text, right_text, own.ballots, case_id, coalesce(whole.id, result),
            coalesce(whole.shown, v.shown), left_grade, right_grade, cluster
        FROM {_VOTES_IN_ROWS}
        """,
        {"run": run, "first": first_row, "last": last_row},
    )
    for row, *columns, ballots, case, call, shown, left_grade, right_grade, cluster in rows:
        shown = tuple(json.loads(shown)) if shown else ()
        grades = None if left_grade is None else (left_grade, right_grade)
        rest = ballots_of(ballots), case, call, shown, grades, criteria.get(columns[0]), cluster
        yield row, Vote._make([*columns, *rest])


def _criteria(database: sqlite3.Connection, run: int | None) -> dict[str, str]:
    query = (
        "SELECT key, json_extract(value, '$.criterion') "
        "FROM runs, json_each(settings, '$.oracles') WHERE runs.id = ?"
    )
    return dict(database.execute(query, (run,)))


def read_answer_scores(path: str | PathLike[str], run: int) -> dict[tuple[str, str, str], float]:
    """Each judged answer's estimated win rate on its prompt, by oracle, item and `Vote.case`."""
    query = (
        "SELECT answer_scores FROM runs WHERE answer_scores NOT NULL "
        "AND id = (SELECT coalesce(repeats, id) FROM runs WHERE id = ?)"
    )
    with reading(Path(path)) as database:
        return {
            (oracle, item, case): score
            for (packed,) in database.execute(query, (run,))
            for oracle, item, case, score in json.loads(zlib.decompress(packed))
        }


def read_image(path: str | PathLike[str], digest: str) -> tuple[str, bytes] | None:
    """Its media type and bytes."""
    with reading(Path(path)) as database:
        query = "SELECT media_type, bytes FROM images WHERE digest = ?"
        found: tuple[str, bytes] | None = database.execute(query, (digest,)).fetchone()
        return found


def read_texts(path: str | PathLike[str], ids: Iterable[int] | None = None) -> dict[int, Any]:
    """Prompts and answers as JSON values, by the ids that votes give. Left out, all of them."""
    chosen = " WHERE id IN (SELECT value FROM json_each(?))"
    with reading(Path(path)) as database:
        rows = database.execute(
            "SELECT id, json FROM texts" + ("" if ids is None else chosen),
            () if ids is None else (json.dumps(list(ids)),),
        )
        return {id: json.loads(text) for id, text in rows}


def read_spend(path: str | PathLike[str]) -> TotalSpend:
    """The spend of the journal's whole life. Nothing, if there is no such file."""
    if not Path(path).exists():
        return TotalSpend()
    with reading(Path(path)) as database:
        return TotalSpend.of(spend_by_service(database))


def read_prices(path: str | PathLike[str]) -> dict[str, float]:
    with reading(Path(path)) as database:
        return mean_prices(database)


def mean_prices(database: sqlite3.Connection) -> dict[str, float]:
    """Each service's mean dollars for a call that it answered. An outage changes none."""
    query = (
        "SELECT service, total(picodollars) / total(calls) FROM attempts "
        "WHERE outcome = 'ok' AND calls > 0 GROUP BY 1"
    )
    return {name: units / UNITS_PER_USD for name, units in database.execute(query)}


def spend_by_service(database: sqlite3.Connection, kind: Kind | None = None) -> dict[str, Spend]:
    """By all runs, or by those of one kind."""
    chosen = "(:kind IS NULL OR run IN (SELECT id FROM runs WHERE kind = :kind))"
    failed = database.execute(
        "SELECT results.service, count(*) FROM results LEFT JOIN attempts ON attempts.id = attempt "
        f"WHERE total IS NULL AND NOT flags & {SPLIT | SAME_CALL} AND {chosen} GROUP BY 1",
        {"kind": kind},
    )
    failures = dict(failed)
    rows = database.execute(
        "SELECT service, total(picodollars), total(picodollars * unknown), total(calls * unknown), "
        "total(calls), total(input_tokens), total(output_tokens), total(number > 1 AND calls > 0) "
        "FROM (SELECT *, outcome IN ('unknown', 'submitted') AND picodollars > 0 AS unknown "
        f"FROM attempts WHERE {chosen}) GROUP BY 1",
        {"kind": kind},
    )
    return {
        name: Spend(
            calls=int(calls),
            usd=units / UNITS_PER_USD,
            input_tokens=int(tokens_in),
            output_tokens=int(tokens_out),
            retries=int(retries),
            failures=failures.get(name, 0),
            calls_unknown=int(lost_calls),
            usd_unknown=lost_units / UNITS_PER_USD,
        )
        for name, units, lost_units, lost_calls, calls, tokens_in, tokens_out, retries in rows
    }


def ballots_of(column: str | None) -> tuple[Ballot, ...]:
    return tuple(map(Ballot._make, json.loads(column))) if column else ()
