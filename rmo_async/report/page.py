"""Draws a run as a page: report.html, which has no script and fetches nothing, or the viewer's."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from rmo_async import text
from rmo_async.journal.records import RunRecord
from rmo_async.ranking import Ranking
from rmo_async.report import views
from rmo_async.report.document import Block, Target
from rmo_async.report.evidence import Evidence
from rmo_async.report.ranking_sections import ranking_sections
from rmo_async.report.run_sections import judge_label, run_sections
from rmo_async.report.sections import Section

Linker: TypeAlias = Callable[[Target], str | None]
"""Gives the address of the verdicts behind a figure, or None."""

_GOING_FURTHER = Section(
    "further",
    "Go further",
    [
        "To read the verdicts behind any figure here, run “rmo view” on the folder that holds this "
        "file. It opens this same page, with a link on each model, task, judge and pair.",
        "For scripts, that folder has the table in leaderboard.csv, the whole result in "
        "leaderboard.json, and every verdict in battles.jsonl.",
    ],
)


def render(run: RunRecord, evidence: Evidence, history: Sequence[Section] = ()) -> str:
    """The whole of report.html."""
    template = _environment().get_template("report.html")
    return template.render(title=title(run), body=body(run, evidence, history=history))


def title(run: RunRecord) -> str:
    return f"{run.ranking.kind.capitalize()}: {_opening(run)[0]}"


def body(
    run: RunRecord, evidence: Evidence, link: Linker | None = None, history: Sequence[Section] = ()
) -> Markup:
    """A run of any kind, finished or not. `history` compares a leaderboard with earlier ones."""
    result = run.ranking
    own = ranking_sections(result, evidence, history) if isinstance(result, Ranking) else []
    sections = [*own, *run_sections(run, evidence), *([] if link else [_GOING_FURTHER])]
    html = _environment().get_template("body.html")
    return Markup(
        html.render(
            about=_about(run),
            opening=_opening(run),
            sections=[section for section in sections if any(section.blocks)],
            link=link or (lambda target: None),
        )
    )


def _opening(run: RunRecord) -> list[Block]:
    result = run.ranking
    return views.opening(result) if isinstance(result, Ranking) else views.answer(result)


def _about(run: RunRecord) -> str:
    result, parts = run.ranking, []
    if isinstance(result, Ranking):
        parts.append(text.counted(len(result.rank_ranges), "item"))
        parts += [text.counted(result.prompts, "prompt")] if result.prompts else []
    if judges := [text.shortened(judge_label(run, name), 80) for name in result.health]:
        parts.append(f"judged by {text.listed(judges, 3)}")
    return " · ".join([*parts, run.started[:10]])


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.globals.update(Target=Target)
    environment.filters.update(
        kind=lambda block: type(block).__name__,
        printable=text.printable,
        short_names=text.short_names,
        shortened=text.shortened,
    )
    return environment


def _printable(value: Any) -> Any:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return text.printable(value, keep="\n\t") if is_text else value
