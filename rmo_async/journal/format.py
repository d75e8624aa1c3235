"""The journal's tables. `migrations` brings older files to this format."""

import sqlite3
import zlib
from pathlib import Path
from typing import Any, TypeAlias

from rmo_async.errors import JournalError

Row: TypeAlias = tuple[Any, ...]

FORMAT_VERSION = 3
APPLICATION_ID = int.from_bytes(b"RMOa")

# A result's flags.
RETRIED = 1
"""An earlier attempt failed, and may have hidden a verdict."""
FINAL = 2
"""The failure would recur, so it is never retried."""
SPLIT = 4
"""The group was too long, and smaller calls judge its pairs."""
SAME_CALL = 8
"""It is a further judgment of the call that gave the result before it."""

SCHEMA = f"""
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    uid TEXT NOT NULL DEFAULT (lower(hex(randomblob(8)))),
    kind TEXT NOT NULL DEFAULT 'leaderboard',
    started TEXT NOT NULL,
    method TEXT NOT NULL,
    job TEXT,                                -- a hash of the settings and of all that is judged
    planned_calls INTEGER,
    timed INTEGER NOT NULL,
    last_result INTEGER NOT NULL DEFAULT 0,  -- when the job's first run began
    epoch INTEGER NOT NULL DEFAULT 0,        -- failures from earlier epochs are due for a retry
    informed INTEGER,                        -- whether it had any verdict, or needed none
    stopped TEXT,                            -- NULL until it ends in order
    repeats INTEGER,                         -- the run whose saved result it returned
    settings TEXT NOT NULL,                  -- JSON
    result TEXT,                             -- JSON: the best so far, until it ends
    memo TEXT,                               -- for the method's next job
    answer_scores BLOB                       -- compressed JSON: [oracle, item, case, score]
);
CREATE TABLE attempts (  -- one for each time that a call was sent
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL,
    service TEXT NOT NULL,
    number INTEGER NOT NULL,  -- above 1 for a retry
    calls INTEGER NOT NULL,
    picodollars REAL NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    outcome TEXT NOT NULL,    -- 'unknown' and 'submitted' are charged their reservation
    checksum INTEGER NOT NULL,
    price REAL,               -- the service's dollars for a typical call, when it was sent
    seconds REAL              -- NULL for a batch or a person
);
-- No index on key: a run loads all keys, and an index would dirty a page for every row.
CREATE TABLE results (  -- a call's judgments, or the text that it bought, or its failure
    id INTEGER PRIMARY KEY,
    key BLOB NOT NULL,
    epoch INTEGER NOT NULL,
    service TEXT NOT NULL,
    total REAL,      -- NULL for a failure
    text TEXT,       -- the judge's reasons, a live model's answer, or why it failed
    checksum INTEGER NOT NULL,
    flags INTEGER NOT NULL DEFAULT 0,
    left_item TEXT,  -- with the prompt, draw and shown, where a later job should look for it
    right_item TEXT,
    prompt TEXT,
    ballots TEXT,    -- JSON: [voter, score, reason] for each person
    attempt INTEGER,
    draw INTEGER,    -- the number of an unlimited oracle's draw, or of the first of several
    draws INTEGER,
    shown TEXT,      -- JSON: the items in order, if there were more than two
    call INTEGER     -- the call's first result, which alone has its reasons, attempt and shown
);
CREATE TABLE votes (  -- verdicts and failures by name. A row never changes, and runs share it.
    id INTEGER PRIMARY KEY,
    oracle TEXT NOT NULL,
    left_item TEXT NOT NULL,
    right_item TEXT NOT NULL,
    score REAL,
    draws INTEGER NOT NULL,
    result INTEGER,       -- NULL for a verdict that needed no call
    case_id TEXT,
    prompt TEXT,
    source_id,            -- the prompt's id in the user's files
    prompt_text INTEGER,  -- ids in texts
    left_text INTEGER,
    right_text INTEGER,
    task TEXT,
    cluster TEXT,
    text TEXT,            -- only for a failure, or a verdict that needed no call
    shown TEXT,           -- likewise
    left_grade REAL,
    right_grade REAL
);
CREATE TABLE used (  -- the votes of each run, as ranges of their ids
    run INTEGER NOT NULL,
    position INTEGER NOT NULL,  -- of the range's first vote among the run's, from 1
    first INTEGER NOT NULL,
    last INTEGER NOT NULL,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
CREATE TABLE checkpoints (
    run INTEGER NOT NULL,
    seconds REAL NOT NULL,
    verdicts INTEGER NOT NULL,
    calls INTEGER NOT NULL,
    usd REAL NOT NULL,
    share_proven REAL NOT NULL
);
CREATE TABLE memos (job TEXT NOT NULL, text TEXT NOT NULL);  -- of a method's steps
CREATE TABLE state (  -- what oracles keep between runs
    oracle TEXT NOT NULL,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (oracle, key)
);
CREATE TABLE texts (id INTEGER PRIMARY KEY, digest TEXT NOT NULL, json TEXT NOT NULL);
CREATE TABLE images (digest TEXT PRIMARY KEY, media_type TEXT NOT NULL, bytes BLOB NOT NULL);
CREATE TABLE submissions (  -- calls that a batch or a person will answer
    key TEXT PRIMARY KEY,
    service TEXT NOT NULL,
    handle TEXT NOT NULL,  -- a batch's token, or what a queue of people needs to find its task
    attempt INTEGER,       -- NULL for people, who are paid only for a vote
    left_item TEXT,
    right_item TEXT,
    prompt TEXT,
    draw INTEGER,
    shown TEXT,
    reply TEXT             -- JSON: collected and paid for, but not yet read
);
CREATE TABLE batches (
    token TEXT PRIMARY KEY,
    service TEXT NOT NULL,
    handle TEXT,                      -- NULL until the provider is known to have made it
    terms TEXT NOT NULL DEFAULT '{{}}'  -- JSON: its prices and address when it was sent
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


def checksum(row: Row, flags: int = 0) -> int:
    """Of the columns before `checksum`. SQLite checks its own structure, but not for a changed
    score."""
    return zlib.crc32(ascii(row).encode(), flags)
