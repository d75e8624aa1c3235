"""What is read to follow a leaderboard from run to run."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rmo_async.journal.files import reading
from rmo_async.journal.reader import VOTES_OF_A_RUN


class Judged(NamedTuple):
    """An answer that has a verdict."""

    item: str
    prompt: str
    prompt_text: str | None
    """A digest, as is `text`. None if the oracle shows no texts, and in format 1."""
    text: str | None


def read_fields(path: Path, runs: Sequence[int], *fields: str) -> dict[int, list[Any]]:
    """Two or more fields of each run's result, such as "spent.calls", without loading the rest."""
    query = (
        f"SELECT id, json_extract(result, {', '.join('?' * len(fields))}) FROM runs "
        "WHERE json_valid(result) AND id IN (SELECT value FROM json_each(?))"
    )
    with reading(path) as database:
        rows = database.execute(query, (*(f"$.{field}" for field in fields), json.dumps(runs)))
        return {run: json.loads(values) for run, values in rows}


def read_judged(path: Path, run: int) -> list[Judged]:
    sides = " UNION ".join(
        f"SELECT {side}_item AS item, prompt, prompt_text, {side}_text AS answer "
        f"FROM {VOTES_OF_A_RUN} WHERE run = :run AND prompt NOT NULL AND score NOT NULL"
        for side in ("left", "right")
    )
    query = (
        f"SELECT item, prompt, asked.digest, answered.digest FROM ({sides}) "
        "LEFT JOIN texts AS asked ON asked.id = prompt_text "
        "LEFT JOIN texts AS answered ON answered.id = answer"
    )
    with reading(path) as database:
        return list(map(Judged._make, database.execute(query, {"run": run})))
