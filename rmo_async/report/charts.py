"""Where the report's bars, dots and curves lie, in percent of their boxes. CSS draws them."""

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from rmo_async.journal.records import Checkpoint
from rmo_async.report.table import Row, have_intervals
from rmo_async.text import counted, dollars, duration

_CURVE_POINTS = 200
_MOST_TICKS = 5


class Bar(NamedTuple):
    low: float
    value: float
    high: float


class Bars(NamedTuple):
    ticks: list[str]
    """Evenly spaced, from the left edge to the right."""
    rows: list[Bar | None]


class Curve(NamedTuple):
    title: str
    points: str
    """As an SVG polyline takes them."""
    top: str
    end: str
    restarts: list[float]


class Dot(NamedTuple):
    row: Row
    x: float
    bar: Bar
    price: str
    unbeaten: bool
    """Whether no other item is both cheaper and ranked higher."""


class Scatter(NamedTuple):
    title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[str]
    dots: list[Dot]


class Trend(NamedTuple):
    title: str
    x_ticks: list[tuple[float, int, str]]
    """Each with its run and its day."""
    y_ticks: list[str]
    lines: list[tuple[str, list[tuple[float, float, str]]]]
    """Each item's points, newest first, with their figures."""
    breaks: list[float]


def round_ticks(values: Sequence[float], steps: Sequence[int]) -> range:
    """They cover the values, by the finest of these steps that gives few enough for a phone."""
    for step in steps:
        first, last = math.floor(min(values) / step), math.ceil(max(values) / step)
        if last - first <= _MOST_TICKS:
            break
    if first == last:
        first, last = (first - 1, last) if last > 0 else (first, last + 1)
    return range(first * step, last * step + 1, step)


def scatter(
    title: str, rows: Sequence[Row], prices: Mapping[str, float], shown: Callable[[float], str]
) -> Scatter | None:
    """Win rates against a price in dollars or seconds, on a logarithmic scale. Best row first."""
    rows = [row for row in rows if row.win_rate and row.item in prices]
    values = [prices[row.item] for row in rows]
    if len(set(values)) < 2:
        return None
    # Whatever is free stands at the left edge, apart from the scale.
    low, high = min(filter(None, values)) / 1.5, max(values) * 1.5
    start = 0 if all(values) else 12

    def across(value: float) -> float:
        return start + (100 - start) * math.log(value / low, high / low) if value else 3

    powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)))
    for steps in ((1, 1.5, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,)):
        marks = [
            x for power in powers for step in steps if low <= (x := step * 10.0**power) <= high
        ]
        if len(marks) <= _MOST_TICKS:
            break
    marks = marks[:: 1 + (len(marks) - 1) // _MOST_TICKS]
    marks = [0, *marks] if start else marks
    heights = bars(rows, len(rows))
    dots = [
        Dot(row, across(value), bar, shown(value), value <= min(values[: place + 1]))
        for place, (row, value, bar) in enumerate(zip(rows, values, heights.rows, strict=True))
        if bar
    ]
    return Scatter(title, [(across(x), shown(x)) for x in marks], heights.ticks, dots)


def bars(rows: Sequence[Row], size: int) -> Bars:
    """Win rates with their intervals, or else ranges of rank among `size` items."""
    if not any(row.win_rate for row in rows):

        def place(rank: int) -> float:
            return 100 * (size - rank) / max(size - 1, 1)

        ranked = [
            Bar(place(row.ranks[1]), place(row.rank), place(row.ranks[0]))
            if row.rank and row.ranks
            else None
            for row in rows
        ]
        return Bars(["last", "first"], ranked)
    intervals = have_intervals(rows)
    spans = [_span(row, intervals) for row in rows]
    ticks = round_ticks([end for span in spans for end in span or ()], (2, 5, 10, 20, 25))
    start, width = ticks[0], ticks[-1] - ticks[0]
    return Bars(
        [f"{tick}%" for tick in ticks],
        [span and Bar._make(100 * (x - start) / width for x in span) for span in spans],
    )


def _span(row: Row, interval: bool) -> Bar | None:
    if (rate := row.win_rate) is None:
        return None
    low, high = (rate.low, rate.high) if interval else (rate.value, rate.value)
    return Bar._make(100 * min(max(x, 0), 1) for x in (low, rate.value, high))


def curves(checkpoints: Sequence[Checkpoint], *, proofs: bool) -> list[Curve]:
    """What was proven for the calls, if `proofs` lead, and what was spent over time."""
    points, restarts = end_to_end(checkpoints)
    if len(points) < 3 or not (points[-1].calls and points[-1].seconds):
        return []
    points = [*points[: -1 : 1 + len(points) // _CURVE_POINTS], points[-1]]
    last, found = points[-1], []

    def curve(title: str, x: str, y: str, top: float, texts: tuple[str, str]) -> Curve:
        def across(point: Checkpoint) -> float:
            return float(100 * getattr(point, x) / getattr(last, x))

        line = " ".join(f"{across(p):.1f},{100 - 100 * getattr(p, y) / top:.1f}" for p in points)
        return Curve(title, line, *texts, list(map(across, restarts)))

    calls, time = counted(last.calls, "call"), duration(last.seconds)
    if proofs and any(point.share_proven for point in points):
        found.append(curve("Pairs proven, by calls", "calls", "share_proven", 1, ("100%", calls)))
    if usd := max(point.usd for point in points):
        title = "Dollars spent or reserved, over time"
        return [*found, curve(title, "seconds", "usd", usd, (dollars(usd), time))]
    return [*found, curve("Calls, over time", "seconds", "calls", last.calls, (calls, time))]


def end_to_end(checkpoints: Sequence[Checkpoint]) -> tuple[list[Checkpoint], list[Checkpoint]]:
    """All runs on one clock, and the points at which a later one took over."""
    points, restarts = [Checkpoint(0, 0.0, 0, 0, 0.0, 0.0)], []
    for _, group in groupby(checkpoints, key=lambda point: point.run):
        start, run = points[-1], list(group)
        if start.calls:
            restarts.append(start)
        if not run[0].verdicts:
            # Checkpoints count the whole journal's spend, which gates and checks also add to.
            calls, usd = run[0].calls - start.calls, run[0].usd - start.usd
            run = [point._replace(calls=point.calls - calls, usd=point.usd - usd) for point in run]
        # A resumed run first replays the journal, and learns again what it knew.
        kept = [point for point in run[:-1] if point.calls > start.calls] + run[-1:]
        points += [point._replace(seconds=start.seconds + point.seconds) for point in kept]
    return points, restarts
