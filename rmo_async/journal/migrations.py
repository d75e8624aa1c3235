"""All that is known of the journal's older formats.

An old file's tables are set aside, today's are made, and every column that both have is copied.
The scripts below then fill in what the old format kept elsewhere, or did not keep.
"""

import sqlite3
from contextlib import closing, suppress
from functools import partial
from types import CodeType, FunctionType

from rmo_async.journal.format import FORMAT_VERSION, SCHEMA
from rmo_async.oracles.function import FunctionOracle
from rmo_async.oracles.service import Service

_FROM_ANY = """
UPDATE runs SET
    uid = runs.id || '-' || old.started,
    kind = CASE old.method
        WHEN 'gate' THEN 'gate' WHEN 'rmo check' THEN 'check' ELSE 'leaderboard' END,
    -- A check saved only a stand-in for its result.
    result = iif(old.method = 'rmo check', NULL, json_set(
        old.ranking, '$.kind', iif(old.method = 'gate', 'gate', 'leaderboard')
    ))
    FROM old_runs AS old WHERE old.id = runs.id;
-- Where there are boards now, a result had only each task's or judge's win rates.
UPDATE runs SET result = json_set(result, '$.boards', (
    SELECT json_group_object(
        board.key, json_object('kind', iif(judge.key IS NULL, 'task', 'judge'))
    )
    FROM json_each(result, '$.tasks') AS board
    LEFT JOIN json_each(result, '$.health') AS judge
        ON board.key IN (judge.key, 'oracle ' || judge.key)
)) WHERE kind = 'leaderboard' AND result NOT NULL;
-- A setting that was added later gets the value by which those runs went.
UPDATE runs SET settings = json_insert(
    json_remove(settings, '$.arithmetic'),
    '$.until', 'proven', '$.style_control', json('false'),
    '$.baseline', NULL, '$.sources', json('{}')
);
-- Format 1 kept no identities. A row with no keys marks each service that it used.
INSERT INTO identities SELECT DISTINCT service, '', '{}' FROM attempts
    WHERE run IN (SELECT id FROM runs WHERE job IS NULL);
-- Format 1 knew a job by its settings alone, and format 2 kept those runs as they were.
UPDATE runs SET job = old.path FROM old_runs AS old WHERE old.id = runs.id AND runs.job IS NULL;
INSERT INTO used SELECT run, 1, min(rowid), max(rowid) FROM old_votes GROUP BY run;
"""

_FROM_FORMAT = {
    1: """
UPDATE runs SET epoch = (
    SELECT count(*) FROM runs AS earlier WHERE earlier.id < runs.id AND stopped != 'interrupted'
);
UPDATE results SET (left_item, right_item, prompt) = (v.left_item, v.right_item, v.prompt)
    FROM votes AS v WHERE v.result = results.id AND (v.score IS NULL) = (total IS NULL);
-- It named a voter only in the verdict's text.
UPDATE results SET ballots = json_array(json_array(
        name, total, iif(text = 'Voted by ' || name || '.', NULL, substr(text, length(name) + 3))
    ))
    FROM (SELECT oracle, substr(key, 7) AS name FROM state WHERE key GLOB 'votes *')
    WHERE service = oracle AND total IS NOT NULL
        AND (text = 'Voted by ' || name || '.' OR instr(text, name || ': ') = 1);
""",
    2: """
UPDATE identities SET json = json_set(json_remove(json, '$.python'), '$.whole', json('false'));
UPDATE batches SET terms = coalesce((
    SELECT value FROM submissions
        JOIN attempts ON attempts.id = attempt
        JOIN runs ON runs.id = run, json_each(settings, '$.oracles') AS oracle
    WHERE submissions.handle = token AND oracle.key = batches.service
), terms);
""",
}


def migrate(database: sqlite3.Connection, version: int) -> None:
    """From `version`, or from 0 for a new file.

    The transaction is left open, for the caller to commit once the rows prove intact.
    """
    if version == FORMAT_VERSION:
        return
    if not version:
        database.executescript(f"BEGIN; {SCHEMA}")
        return
    query = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
    with closing(sqlite3.connect(":memory:")) as blank:
        blank.executescript(SCHEMA)
        today = {table: _columns(blank, table) for (table,) in blank.execute(query)}
    tables = [table for (table,) in database.execute(query) if table in today]
    script = ["BEGIN;", *(f"ALTER TABLE {one} RENAME TO old_{one};" for one in tables), SCHEMA]
    for table in tables:
        shared = ", ".join(name for name in _columns(database, table) if name in today[table])
        # REPLACE gives a column its default where the old one holds NULL.
        script += [
            f"REPLACE INTO {table} (rowid, {shared}) SELECT rowid, {shared} FROM old_{table};"
        ]
    script += [_FROM_ANY, _FROM_FORMAT[version], *(f"DROP TABLE old_{one};" for one in tables)]
    database.executescript("".join(script))


def _columns(database: sqlite3.Connection, table: str) -> list[str]:
    return [name for (name,) in database.execute("SELECT name FROM pragma_table_info(?)", (table,))]


def lacks_its_last_run(database: sqlite3.Connection) -> bool:
    """Format 1's only sign of a missing log: the file is in WAL mode, and no run is under way."""
    execute = database.execute
    state = execute("PRAGMA journal_mode").fetchone() + execute("PRAGMA user_version").fetchone()
    last_run = "SELECT stopped FROM runs ORDER BY id DESC"
    return bool(state == ("wal", 1) and execute(last_run).fetchone() != (None,))


def format_1_fingerprint(service: Service) -> str | None:
    """What a plain function's keys were made from. Any other oracle's have not changed."""
    if not isinstance(service, FunctionOracle) or service.fingerprint() != ascii([service.name]):
        return None
    return ascii([service.name, *([] if service.has_a_given_name else _features(service.function))])


def _features(value: object) -> list[object]:
    """What format 1 put in the keys of lambdas, partials and closures."""
    parts: list[object]
    if isinstance(value, partial):
        parts = [value.func, *value.args, *sorted(value.keywords.items())]
    elif isinstance(value, FunctionType):
        held = []
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # Not assigned yet.
                held.append(cell.cell_contents)
        if value.__name__ != "<lambda>":
            # Its code may be mended without paying again, and a number may be a counter.
            return [text for text in held if isinstance(text, str)]
        held += [value.__globals__.get(name) for name in value.__code__.co_names]
        settings = [setting for setting in held if not callable(setting)]
        parts = [value.__code__, value.__defaults__, *settings]
    elif isinstance(value, CodeType):
        parts = [value.co_code, value.co_names, value.co_consts]
    elif isinstance(value, tuple):
        parts = list(value)
    else:
        # Anything else may change as it is used, or print as an address.
        return [value] if isinstance(value, str | bytes | int | float) else []
    return [feature for part in parts for feature in _features(part)]
