"""Copies results from another journal. Their attempts stay there, and so does their cost."""

import json
from collections.abc import Collection
from itertools import groupby
from operator import itemgetter

from rmo_async.journal.format import RETRIED, SAME_CALL
from rmo_async.journal.reader import ballots_of
from rmo_async.journal.results import CallName
from rmo_async.journal.store import Journal


def copy_results(results: Collection[int], source: Journal, target: Journal) -> dict[int, int]:
    """Those that the target lacks, as if an earlier run had stored them. Returns their new ids."""
    copies = {}
    rows = source.rows(
        "SELECT whole.id, whole.text, whole.draw, whole.shown, whole.draws, own.id, "
        "own.key, own.service, "
        "own.total, own.text, own.flags, own.ballots, own.left_item, own.right_item, own.prompt "
        "FROM results AS own JOIN results AS whole ON whole.id = coalesce(own.call, own.id) "
        "WHERE own.id IN (SELECT value FROM json_each(?)) ORDER BY own.id",
        json.dumps(list(results)),
    )
    for (_, reason, *about_call), judgments in groupby(rows, itemgetter(0, 1, 2, 3, 4)):
        further = False
        for id, key, service, total, text, flags, ballots, *cell in (row[5:] for row in judgments):
            if key in target.verdicts or (total is None and key in target.failures):
                continue
            flags = flags & ~SAME_CALL | SAME_CALL * further | RETRIED * (key in target.doubted)
            text = text if total is None or further else reason
            name = CallName.from_columns(*cell, *about_call)
            copy = target.put_result(key, service, name, total, text, flags, ballots_of(ballots))
            copies[id], further = copy.id, True
    target.last_earlier_result = target.last_result
    target.commit()
    return copies
