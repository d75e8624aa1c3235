"""What reports read from a journal. A run may be writing to it."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from rmo_async.budget import UNITS_PER_USD, Spend, TotalSpend
from rmo_async.errors import JournalError
from rmo_async.journal.errors import damaged
from rmo_async.journal.files import reading
from rmo_async.journal.format import CHECK, CHECK_METHOD, GATE, LEADERBOARD
from rmo_async.journal.records import Checkpoint, RunRecord, Vote
from rmo_async.oracles.oracle import Ballot
from rmo_async.ranking import Ranking

# A leaderboard that judged nothing does not hide an earlier one. A gate does, since the earlier one
# was about another build.
_LAST_RUN = "SELECT id FROM runs WHERE kind = :kind ORDER BY informed OR kind DESC, id DESC LIMIT 1"


def read_run(path: str | PathLike[str], *, gate: bool = False) -> RunRecord:
    """The last leaderboard, or the last gate, with the journal's whole spend as it is now."""
    with reading(Path(path)) as database:
        row = database.execute(
            f"SELECT id, method, started, settings, ranking FROM runs WHERE id = ({_LAST_RUN})",
            {"kind": gate},
        ).fetchone()
        if not row:
            raise JournalError(
                f"{path} holds no finished gate. `rmo gate` makes or resumes one."
                if gate
                else f"{path} holds no finished leaderboard (a gate makes none). "
                "`rmo run` makes or resumes one."
            )
        run, method, started, settings, saved = row
        checkpoints = database.execute(
            "SELECT checkpoints.* FROM checkpoints JOIN runs ON runs.id = run "
            "WHERE run <= ? AND coalesce(kind = ?, method = ?) ORDER BY checkpoints.rowid",
            (run, gate, method),
        )
        try:
            ranking = Ranking.from_dict(json.loads(saved))
            then = ranking.spent_in_journal.oracles
            now = {name: Spend(reused=spend.reused) for name, spend in then.items()}
            for name, spend in spend_by_service(database).items():
                now[name] = now.get(name, Spend()) + spend
            return RunRecord(
                run,
                started,
                json.loads(settings),
                replace(ranking, spent_in_journal=TotalSpend.of(now)),
                list(map(Checkpoint._make, checkpoints)),
            )
        except ValueError as error:
            raise damaged(Path(path), error) from error


def has_only_gates(path: str | PathLike[str]) -> bool:
    with reading(Path(path)) as database:
        return bool(database.execute("SELECT min(kind) = ? FROM runs", (GATE,)).fetchone()[0])


def latest_runs(path: str | PathLike[str]) -> dict[str, tuple[int, bool]]:
    """For each kind of run that the journal has, the one to show, and whether it has ended."""
    found = {}
    with reading(Path(path)) as database:
        going = database.execute(
            "SELECT id, CASE method WHEN 'gate' THEN ? WHEN ? THEN ? ELSE ? END FROM runs "
            "WHERE stopped IS NULL AND id = (SELECT run FROM votes ORDER BY rowid DESC LIMIT 1)",
            (GATE, CHECK_METHOD, CHECK, LEADERBOARD),
        ).fetchone()
        for name, kind in ("leaderboard", LEADERBOARD), ("gate", GATE), ("check", CHECK):
            if going and going[1] == kind:
                found[name] = going[0], False
            elif last := database.execute(_LAST_RUN, {"kind": kind}).fetchone():
                found[name] = last[0], True
    return found


def read_votes(path: str | PathLike[str], *, gate: bool = False) -> Iterator[Vote]:
    """The votes of the run that `read_run` gives, or else of the latest, in the order asked."""
    run = f"coalesce(({_LAST_RUN}), (SELECT max(id) FROM runs WHERE kind IS NULL))"
    return (vote for _, vote in _votes(path, f"run = {run}", kind=gate))


def read_check_votes(path: str | PathLike[str]) -> Iterator[Vote]:
    return (vote for _, vote in _votes(path, f"run = ({_LAST_RUN})", kind=CHECK))


def read_votes_after(path: str | PathLike[str], run: int, row: int, most: int) -> dict[int, Vote]:
    """By row. A run's later votes have higher rows."""
    return dict(_votes(path, "run = :run AND v.rowid > :row", run=run, row=row, most=most))


def read_votes_at(path: str | PathLike[str], run: int, rows: list[int]) -> dict[int, Vote]:
    chosen = "run = :run AND v.rowid IN (SELECT value FROM json_each(:rows))"
    return dict(_votes(path, chosen, run=run, rows=json.dumps(rows)))


def _votes(
    path: str | PathLike[str], condition: str, **values: object
) -> Iterator[tuple[int, Vote]]:
    with reading(Path(path)) as database:
        rows = database.execute(
            "SELECT v.rowid, ballots, oracle, v.left_item, v.right_item, v.prompt, task, "
            "score, draws, coalesce(v.text, results.text), coalesce(source_id, v.prompt), "
            "prompt_text, left_text, right_text FROM votes AS v "
            "LEFT JOIN results ON id = result AND score IS NOT NULL "
            f"WHERE {condition} ORDER BY v.rowid LIMIT :most",
            {"most": -1} | values,
        )
        for row, ballots, *columns in rows:
            yield row, Vote._make([*columns, ballots_of(ballots)])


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
    """Each service's mean dollars for a call that it answered. An outage changes none."""
    query = (
        "SELECT service, total(picodollars) / total(calls) FROM attempts "
        "WHERE outcome = 'ok' AND calls > 0 GROUP BY 1"
    )
    with reading(Path(path)) as database:
        return {name: units / UNITS_PER_USD for name, units in database.execute(query)}


def spend_by_service(database: sqlite3.Connection) -> dict[str, Spend]:
    failures = dict(
        database.execute("SELECT service, count(*) FROM results WHERE total IS NULL GROUP BY 1")
    )
    rows = database.execute(
        "SELECT service, total(picodollars), total(picodollars * unknown), total(calls * unknown), "
        "total(calls), total(input_tokens), total(output_tokens), total(number > 1 AND calls > 0) "
        "FROM (SELECT *, outcome IN ('unknown', 'submitted') AND picodollars > 0 AS unknown "
        "FROM attempts) GROUP BY 1"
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
