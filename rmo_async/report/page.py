"""Fills in report.html: one file, with no script and nothing to fetch."""

import json
import re
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from rmo_async import text
from rmo_async.journal.records import RunRecord
from rmo_async.report import charts, grids, table, voters, wording
from rmo_async.report.conclusion import conclusion
from rmo_async.report.evidence import Evidence
from rmo_async.report.savings import savings

MOST_ROWS = 1000
_NAME_LENGTH = 80
_URL = re.compile(r'\b\w+://[^\s"]+')


def render(run: RunRecord, evidence: Evidence) -> str:
    ranking = run.ranking
    judged = not wording.nothing_judged(ranking)
    rows = table.rows(ranking, MOST_ROWS) if judged else []
    items = grids.items_shown(ranking) if judged else []
    by_task, by_oracle = grids.by_task_and_oracle(ranking, items)
    samples = evidence.samples()
    sampled = (item for vote in samples for item in (vote.left, vote.right))
    names = text.short_names({*items, *(row.item for row in rows), *sampled}, _NAME_LENGTH)
    template = _environment().get_template("report.html")
    return template.render(
        run=run,
        ranking=ranking,
        conclusion=conclusion(ranking),
        names=names,
        labelled=lambda some: [names[item] for item in some],
        rows=rows,
        bars=charts.bars(rows, len(ranking.rank_ranges)),
        items=items,
        head_to_head=grids.head_to_head(ranking, items, evidence),
        by_task=by_task,
        by_oracle=by_oracle,
        curves=charts.curves(run.checkpoints, proofs=ranking.leads_with == "proven"),
        savings=savings(ranking),
        samples=samples,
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
    environment.globals.update(grids=grids, table=table, voters=voters, wording=wording)
    environment.filters.update(
        counted=text.counted,
        dollars=text.dollars,
        listed=text.listed,
        percent=text.percent,
        printable=text.printable,
        shortened=text.shortened,
        number="{:,}".format,
        setting=_setting,
    )
    return environment


def _setting(value: Any) -> str:
    """A server's address can be internal, or hold a key."""
    shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return _URL.sub("(address left out)", shown)


def _printable(value: Any) -> Any:
    return text.printable(value, keep="\n\t") if type(value) is str else value
