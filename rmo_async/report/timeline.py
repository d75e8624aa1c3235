"""Proofs and spending as a journal's runs went on."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from markupsafe import Markup

from rmo_async.journal.records import Checkpoint
from rmo_async.report import figures
from rmo_async.report.text import dollars

_CURVE_POINTS = 400


def curves(checkpoints: Sequence[Checkpoint]) -> dict[str, Markup]:
    points, restarts = end_to_end(checkpoints)
    if len(points) < 2 or not points[-1].calls:
        return {}
    points = [*points[: -1 : 1 + len(points) // _CURVE_POINTS], points[-1]]
    total = points[-1].seconds
    unit, seconds = next(
        (unit, seconds)
        for unit, seconds in (("hours", 3600), ("minutes", 60), ("seconds", 1))
        if total >= 3 * seconds or seconds == 1
    )
    times = [point.seconds / seconds for point in points]
    calls = [point.calls for point in points]
    shares = [point.share_proven for point in points]
    by_time = {"x": times, "x_label": unit, "restarts": [p.seconds / seconds for p in restarts]}
    by_calls = {"x": calls, "x_label": "calls", "restarts": [p.calls for p in restarts]}
    proven = {"y": shares, "y_format": "{x:.0%}", "y_top": 1}
    plots: dict[str, dict[str, Any]] = {
        "Pairs proven, by calls": by_calls | proven,
        "Pairs proven, over time": by_time | proven,
    }
    if points[-1].usd:
        usd = [point.usd for point in points]
        plots["Dollars, over time"] = by_time | {"y": usd, "y_format": _dollar_tick}
    else:
        plots["Calls, over time"] = by_time | {"y": calls, "y_format": "{x:,.0f}"}
    return {title: figures.curve(title=title, **plot) for title, plot in plots.items()}


def end_to_end(checkpoints: Sequence[Checkpoint]) -> tuple[list[Checkpoint], list[Checkpoint]]:
    """All runs on one clock, and the points at which a later one took over."""
    points, restarts = [Checkpoint(0, 0.0, 0, 0, 0.0, 0.0)], []
    for _, group in groupby(checkpoints, key=lambda point: point.run):
        start, run = points[-1], list(group)
        if start.calls:
            restarts.append(start)
        # A resumed run first replays the journal, and proves again what it had proven.
        kept = [point for point in run[:-1] if point.calls > start.calls] + run[-1:]
        points += [point._replace(seconds=start.seconds + point.seconds) for point in kept]
    return points, restarts


def _dollar_tick(usd: float, _position: float) -> str:
    return dollars(usd).removesuffix(".00")
