"""A journal's runs, as `rmo history` lists them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rmo_async.history.inputs import judge_changes, judges
from rmo_async.journal.reader import list_runs
from rmo_async.journal.records import RunSummary
from rmo_async.journal.timeline import read_fields
from rmo_async.report.document import Table
from rmo_async.text import dollars, listed, shortened

_FIELDS = "order", "prompts", "baseline", "decision", "spent.calls", "spent.usd", "standings"


def leaderboards_before(runs: Sequence[RunSummary], run: int) -> list[RunSummary]:
    """Those that came to an end. One that was cut off is a part of the run that follows it."""
    return [
        one
        for one in runs
        if one.run < run and one.kind == "leaderboard" and one.informed
        if one.stopped in ("done", "budget")
    ]


def records(journal: Path) -> list[dict[str, Any]]:
    """JSON values, oldest first."""
    runs = list_runs(journal)
    results = read_fields(journal, [one.run for one in runs], *_FIELDS)
    found: list[dict[str, Any]] = []
    last: RunSummary | None = None
    for one in runs:
        order, prompts, baseline, decision, calls, usd, standings = results.get(
            one.run, [None] * len(_FIELDS)
        )
        is_board = one.kind == "leaderboard"
        changes = _changes(last, one) if last and is_board else []
        last = one if is_board else last
        found.append(
            {
                "run": one.run,
                "kind": one.kind,
                "started": one.started,
                "stopped": one.stopped or one.state,
                "repeats": one.repeats,
                "method": one.settings["method"],
                "items": one.settings["items"],
                "judges": list(judges(one.settings)),
                "changes": changes,
                "prompts": prompts,
                "calls": calls,
                "usd": usd,
                "decision": decision,
                "baseline": baseline,
                "order": order if one.informed else None,
                "standings": standings,
            }
        )
    return found


def _changes(old: RunSummary, new: RunSummary) -> list[str]:
    """Only those that the settings show. Finding new answers would mean reading every verdict."""
    before, after = set(old.settings["items"]), set(new.settings["items"])
    judging = ["judging changed"] if any(judge_changes(old.settings, new.settings)) else []
    joined = [f"{item} joined" for item in sorted(after - before)]
    return judging + joined + [f"{item} left" for item in sorted(before - after)]


def table(runs: Sequence[dict[str, Any]]) -> Table:
    header = ["Run", "Started (UTC)", "Result", "Items", "Prompts", "Calls", "Cost", "Notes"]
    return Table(header, list(map(_row, runs)), (1, 2, 7))


def _row(run: dict[str, Any]) -> list[str]:
    result = ": ".join(filter(None, [run["kind"], run["decision"]]))
    if run["kind"] == "leaderboard":
        result = f"{shortened(run['order'][0], 40)} is first" if run["order"] else "no result"
    notes = []
    if run["stopped"] != "done":
        notes.append("under way" if run["stopped"] == "live" else f"stopped: {run['stopped']}")
    if run["repeats"]:
        notes.append(f"repeats run {run['repeats']}")
    notes += [shortened(change, 50) for change in run["changes"]]
    counts = len(run["items"]), run["prompts"], run["calls"]
    return [
        str(run["run"]),
        run["started"][:16].replace("T", " "),
        result,
        *("" if count is None else f"{count:,}" for count in counts),
        dollars(run["usd"]) if run["usd"] else "",
        listed(notes),
    ]
