"""The journal's tables, and their migration from format 1."""

import sqlite3
from pathlib import Path
from typing import Any, TypeAlias

from rmo_async.errors import JournalError

Row: TypeAlias = tuple[Any, ...]

FORMAT_VERSION = 2
APPLICATION_ID = int.from_bytes(b"RMOa")

RETRIED, FINAL = 1, 2
"""A result's flags: an earlier attempt may have hidden a verdict; the failure would recur."""

LEADERBOARD, GATE, CHECK = range(3)
"""The kinds of run, as `runs.kind` has them. Each kind keeps its own last result."""
CHECK_METHOD = "rmo check"

# A new journal is made as format 1 and migrated, so that there is one way to reach each format.
_FORMAT_1 = f"""
PRAGMA application_id = {APPLICATION_ID};
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    started TEXT NOT NULL,
    method TEXT NOT NULL,
    settings TEXT NOT NULL,  -- JSON
    path TEXT NOT NULL,      -- a hash of the settings that decide the method's path
    planned_calls INTEGER,
    timed INTEGER NOT NULL,
    informed INTEGER,        -- whether it had any verdict, or needed none
    stopped TEXT,            -- NULL if it never ended in order
    ranking TEXT             -- JSON
);
CREATE TABLE attempts (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    service TEXT NOT NULL,
    number INTEGER NOT NULL,  -- above 1 for a retry
    calls INTEGER NOT NULL,
    picodollars REAL NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    outcome TEXT NOT NULL,    -- 'unknown' and 'submitted' are charged their reservation
    checksum INTEGER NOT NULL
);
-- No index on key: a run loads all keys, and an index would dirty a page for every row.
CREATE TABLE results (
    id INTEGER PRIMARY KEY,
    key BLOB NOT NULL,
    epoch INTEGER NOT NULL,
    service TEXT NOT NULL,
    total REAL,  -- NULL for a failure
    text TEXT,   -- the judge's reasons, a live model's answer, or why it failed
    checksum INTEGER NOT NULL
);
CREATE TABLE votes (  -- what a method's last run used, by name
    run INTEGER NOT NULL,
    oracle TEXT NOT NULL,
    left_item TEXT NOT NULL,
    right_item TEXT NOT NULL,
    prompt TEXT,
    task TEXT,
    score REAL,
    draws INTEGER NOT NULL,
    result INTEGER,  -- NULL for a verdict that needed no call
    text TEXT        -- only then, or for a failure
);
CREATE TABLE checkpoints (
    run INTEGER NOT NULL,
    seconds REAL NOT NULL,
    verdicts INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    usd REAL NOT NULL,
    share_proven REAL NOT NULL
);
CREATE TABLE state (
    oracle TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (oracle, key)
);
"""

_TO_FORMAT_2 = """
PRAGMA user_version = 2;
ALTER TABLE runs ADD job TEXT;              -- a hash of the path and of all that is judged
ALTER TABLE runs ADD last_result INTEGER;   -- when the run began
ALTER TABLE runs ADD kind INTEGER;          -- NULL if it never ended in order
ALTER TABLE runs ADD memo TEXT;
ALTER TABLE runs ADD epoch INTEGER;         -- it asks again for cells that failed in earlier ones
ALTER TABLE results ADD flags INTEGER NOT NULL DEFAULT 0;
ALTER TABLE results ADD left_item TEXT;     -- the cell that it was bought for
ALTER TABLE results ADD right_item TEXT;
ALTER TABLE results ADD prompt TEXT;
ALTER TABLE results ADD ballots TEXT;       -- JSON: [voter, score, reason] for each person
ALTER TABLE votes ADD source_id;            -- the prompt's id in the user's files
ALTER TABLE votes ADD prompt_text INTEGER;  -- ids in texts
ALTER TABLE votes ADD left_text INTEGER;
ALTER TABLE votes ADD right_text INTEGER;
CREATE TABLE texts (id INTEGER PRIMARY KEY, digest TEXT NOT NULL, json TEXT NOT NULL);
CREATE TABLE submissions (  -- calls that a batch or a person will answer
    key TEXT PRIMARY KEY,
    service TEXT NOT NULL,
    handle TEXT NOT NULL,  -- a batch's token, or what a queue of people needs to find its task
    attempt INTEGER,       -- NULL for people, who are paid only for a vote
    left_item TEXT,
    right_item TEXT,
    prompt TEXT,
    reply TEXT             -- JSON: collected and paid for, but not yet read
);
CREATE TABLE batches (
    token TEXT PRIMARY KEY,
    service TEXT NOT NULL,
    handle TEXT  -- NULL until the provider is known to have made it
);
CREATE TABLE faults (  -- attempts that failed, of calls that may be made again
    key TEXT PRIMARY KEY,
    service TEXT NOT NULL,
    run INTEGER NOT NULL,
    count INTEGER NOT NULL,
    hid INTEGER NOT NULL  -- whether one may have hidden a verdict
);
CREATE TABLE identities (
    service TEXT NOT NULL,
    keys TEXT NOT NULL,  -- a hash of its version and fingerprint
    json TEXT NOT NULL,
    PRIMARY KEY (service, keys)
);
CREATE TABLE log (previous TEXT NOT NULL, current TEXT NOT NULL, whole INTEGER NOT NULL);
INSERT INTO log VALUES ('', '', 1);

UPDATE runs SET epoch = (
    SELECT count(*) FROM runs AS earlier WHERE earlier.id < runs.id AND stopped != 'interrupted'
);
UPDATE runs SET kind = method = 'gate' WHERE stopped IS NOT NULL;
UPDATE results SET (left_item, right_item, prompt) = (v.left_item, v.right_item, v.prompt)
    FROM votes AS v WHERE v.result = results.id AND (v.score IS NULL) = (total IS NULL);
-- Format 1 named a voter only in the verdict's text.
UPDATE results SET ballots = json_array(json_array(
        name, total, iif(text = 'Voted by ' || name || '.', NULL, substr(text, length(name) + 3))
    ))
    FROM (SELECT oracle, substr(key, 7) AS name FROM state WHERE key GLOB 'votes *')
    WHERE service = oracle AND total IS NOT NULL
        AND (text = 'Voted by ' || name || '.' OR instr(text, name || ': ') = 1);
"""


def format_of(database: sqlite3.Connection, path: Path | None) -> int:
    """0 for a new file. Anything else must be a journal that this version can read."""
    if not database.execute("SELECT 1 FROM sqlite_schema").fetchone():
        return 0
    if database.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
        raise JournalError(f"{path} is another program's database, not a journal.")
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if not 1 <= version <= FORMAT_VERSION:
        raise JournalError(
            f"{path} is a journal of format {version}, and this version of rmo-async reads up to "
            f"format {FORMAT_VERSION}. Upgrade rmo-async. The file is unchanged."
        )
    return version


def migrate(database: sqlite3.Connection, version: int) -> None:
    """The transaction is left open, for the caller to commit once the rows prove intact."""
    database.executescript("".join(["BEGIN;", *(_FORMAT_1, _TO_FORMAT_2)[version:]]))
