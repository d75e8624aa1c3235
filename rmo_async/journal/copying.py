"""Copies results from another journal. Their attempts stay there, and so does their cost."""

import json
from collections.abc import Collection

from rmo_async.journal.format import RETRIED, SAME_CALL
from rmo_async.journal.reader import ballots_of
from rmo_async.journal.results import CallName
from rmo_async.journal.store import Journal


def copy_results(results: Collection[int], source: Journal, target: Journal) -> dict[int, int]:
    """Those that the target lacks, as if an earlier run had stored them. Returns their new ids."""
    copies = {}
    rows = source.rows(
        "SELECT whole.id, own.id, own.key, own.service, own.total, own.flags, own.ballots, "
        "own.text, whole.text, own.left_item, own.right_item, own.prompt, "
        "whole.draw, whole.shown, whole.draws "
        "FROM results AS own JOIN results AS whole ON whole.id = coalesce(own.call, own.id) "
        "WHERE own.id IN (SELECT value FROM json_each(?)) ORDER BY own.id",
        json.dumps(list(results)),
    )
    last_call = None
    for call, id, key, service, total, flags, ballots, text, reasons, *columns in rows:
        if key in target.verdicts or (total is None and key in target.failures):
            continue
        # The first result that is copied of a call takes over the call's reasons.
        if call == last_call:
            flags |= SAME_CALL
        else:
            flags, text = flags & ~SAME_CALL, text if total is None else reasons
        if key in target.failed_before:
            flags |= RETRIED
        name = CallName.from_columns(*columns)
        copy = target.put_result(key, service, name, total, text, flags, ballots_of(ballots))
        copies[id], last_call = copy.id, call
    target.last_earlier_result = target.last_result
    target.commit()
    return copies
