"""Fills in report.html: one file, with no script and nothing to fetch."""

import json
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rmo_async.journal.records import RunRecord, Vote
from rmo_async.ranking import Ranking
from rmo_async.report import figures, table, text, timeline, wording
from rmo_async.report.savings import savings

GRID_ITEMS = 64
"""The heat map and the table of tasks show the best this many."""
GRID_TASKS = 40


def render(run: RunRecord, samples: Sequence[Vote]) -> str:
    ranking = run.ranking
    records = table.records(ranking)
    leaders = _estimated_order(ranking)[:GRID_ITEMS]
    with figures.house_style():
        plot = figures.intervals(records, len(ranking.rank_ranges)) if records else None
        heat_map = figures.head_to_head(ranking, leaders) if len(leaders) > 1 else None
        curves = timeline.curves(run.checkpoints)
    return (
        _environment()
        .get_template("report.html")
        .render(
            run=run,
            ranking=ranking,
            headline=_headline(ranking),
            records=records,
            columns=table.columns(ranking),
            plot=plot,
            leaders=leaders,
            heat_map=heat_map,
            tasks=list(ranking.tasks)[:GRID_TASKS],
            curves=curves,
            savings=savings(ranking),
            samples=samples,
        )
    )


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals.update(
        figures=figures, table=table, wording=wording, printable=text.printable
    )
    environment.filters.update(
        counted=text.counted,
        dollars=text.dollars,
        percent=text.percent,
        shortened=text.shortened,
        number="{:,}".format,
        json=lambda value: json.dumps(value, ensure_ascii=False),
    )
    return environment


def _printable(value: Any) -> Any:
    return text.printable(value, keep="\n\t") if type(value) is str else value


def _headline(ranking: Ranking) -> str:
    if len(ranking.rank_ranges) < 2:
        return "Nothing to compare"
    if wording.nothing_judged(ranking):
        return "No verdicts, so no ranking"
    first = text.shortened(ranking.order[0], 60)
    if ranking.rank_ranges[ranking.order[0]] == (1, 1):
        return f"{first} is proven best"
    return f"{first} leads, but is not proven best"


def _estimated_order(ranking: Ranking) -> list[str]:
    """`order`, then the items that `top` left out of it."""
    chosen = set(ranking.order)

    def place(item: str) -> tuple[float, int]:
        standing = ranking.standings.get(item)
        return -standing.win_rate.value if standing else 0, sum(ranking.rank_ranges[item])

    return [*ranking.order, *sorted((i for i in ranking.rank_ranges if i not in chosen), key=place)]
