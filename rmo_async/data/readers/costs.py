"""Reads what each answer cost, and how long it took."""

import math
import re
from collections.abc import Iterable
from itertools import repeat

from rmo_async.data import columns
from rmo_async.data.cells import BadCell, ScoreColumn, quoted
from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.dataset import AnswerCost

_SECONDS = {"ms": 0.001, "s": 1.0, "sec": 1.0, "seconds": 1.0}
_DOLLARS = {"$": 1.0, "usd": 1.0}
_WITH_UNIT = re.compile(r"(\$?)\s*(.*\d)\s*([a-z$]*)", re.S)


def read_costs(chunk: Chunk, notes: dict[str, None]) -> Iterable[AnswerCost | None]:
    """The columns stay unread, since a judge's template may use them too."""
    cost, latency = chunk.find(*columns.COST), chunk.find(*columns.LATENCY)
    if not (cost or latency):
        return repeat(None)
    usd = _amounts(chunk, cost, _DOLLARS, 1.0, notes)
    unit = _SECONDS.get((latency or "").removeprefix("latency_"))
    return map(AnswerCost, usd, _amounts(chunk, latency, _SECONDS, unit, notes))


def _amounts(
    chunk: Chunk,
    name: str | None,
    units: dict[str, float],
    own_unit: float | None,
    notes: dict[str, None],
) -> list[float | None]:
    """A cell may give its unit. Otherwise it has the column's, if the heading names one."""
    numbers, amounts = ScoreColumn(), list[float | None]()
    for row, cell in zip(chunk.rows, chunk.peek(name), strict=True):
        unit = own_unit
        match = isinstance(cell, str) and _WITH_UNIT.fullmatch(cell.strip().casefold()[:100])
        if match and (given := match[1] or match[3]) in units:
            cell, unit = match[2], units[given]
        try:
            if (value := numbers.read(cell)) < 0:
                raise BadCell(f"cannot be negative, as {quoted(cell)} is.")
            if row == chunk.rows[-1]:
                numbers.check()
        except BadCell as error:
            advice = "To leave the column out, list it in `columns` under ignore."
            raise row_error(chunk.source, row, f"{name} {error} {advice}") from None
        if unit is None and not math.isnan(value):
            advice = "Call the column latency_ms or latency_s, or give it so in `columns`."
            notes[f"The latency has no unit, so it is left out. {advice}"] = None
        amounts.append(None if unit is None or math.isnan(value) else value * unit)
    return amounts
