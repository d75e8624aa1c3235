"""What each page's template is given."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from rmo_async.report import page as report
from rmo_async.report.document import EVERY_VERDICT, Target
from rmo_async.report.evidence import read_prompts
from rmo_async.results.check import CheckResult
from rmo_async.view.breakdowns import breakdowns
from rmo_async.view.match import shown_samples
from rmo_async.view.runs import OpenRun

PAGE_SIZE = 50
NEWEST = 10
_OUTCOMES = {
    "lost": "Lost",
    "won": "Won",
    "tied": "Tied or split",
    "flipped": "Changed with the order",
    "failed": "No verdict",
}

Parameters: TypeAlias = Mapping[str, str]
Link: TypeAlias = Callable[..., str]
"""The address of a path within the same run, with these parameters."""
Page: TypeAlias = Callable[[OpenRun, Parameters, Link], dict[str, Any]]


def front(run: OpenRun, query: Parameters, link: Link) -> dict[str, Any]:
    def behind(target: Target) -> str:
        if target.model and target.opponent and target.prompt:
            return link("/match", target._asdict())
        if target.outcome == "disagreed":
            return link("/disagreements", judge=target.judge)
        return link("/prompts", target._asdict())

    newest = [] if run.summary.state == "ended" else run.index.newest(NEWEST)
    return {
        "title": report.title(run.record) if run.record else run.summary.kind.capitalize(),
        "report": run.record and report.body(run.record, run.evidence, behind, run.history),
        "newest_votes": newest,
        "prompts": read_prompts(run.index.journal, newest),
    }


def prompts(run: OpenRun, query: Parameters, link: Link) -> dict[str, Any]:
    filters, (number, page) = _filters(query)._replace(sample=""), _page(query)
    matches, total = run.index.matches(filters, page)
    # The tables describe all these prompts, and their counts lead to each outcome's.
    whole, rates = filters._replace(outcome=""), run.win_rates
    described = number == 1 and not (filters.search or filters.outcome in ("flipped", "failed"))
    return {
        "filters": filters._asdict(),
        "outcomes": _OUTCOMES,
        "rates": rates,
        "win_rate": rates.get(whole) if total or not filters.opponent else None,
        "breakdowns": breakdowns(run.index, whole, rates)
        if described and whole != EVERY_VERDICT
        else [],
        "matches": matches,
        "prompts": read_prompts(run.index.journal, (one.vote for one in matches)),
        "labels": run.labels,
        **_paging(number, total),
    }


def match(run: OpenRun, query: Parameters, link: Link) -> dict[str, Any]:
    filters, (number, page) = _filters(query)._replace(outcome="", search=""), _page(query)
    first = tuple(map(int, re.findall(r"[0-9]{1,9}", filters.sample)))
    samples, whole, total = run.index.samples(filters, first, page)
    plain = bool(query.get("plain"))
    return {
        "filters": filters._asdict() | {"plain": query.get("plain")},
        "match": whole,
        "samples": shown_samples(run.index, samples, filters.model, plain=plain),
        "labels": run.labels,
        "plain": plain,
        **_paging(number, total),
    }


def disagreements(run: OpenRun, query: Parameters, link: Link) -> dict[str, Any]:
    judge, (number, page) = query.get("judge", ""), _page(query)
    every = run.result.disagreements if isinstance(run.result, CheckResult) else []
    found = [one for one in every if judge in ("", one.judge)]
    return {
        "judge": judge,
        "disagreements": found[page],
        "prompt_labels": run.index.prompt_labels(one.prompt_key or "" for one in found[page]),
        **_paging(number, len(found)),
    }


def _filters(query: Parameters) -> Target:
    return Target._make(query.get(name, "") for name in Target._fields)


def _page(query: Parameters) -> tuple[int, slice]:
    word = query.get("page", "")[:9]
    number = max(int(word), 1) if word.isdecimal() else 1
    return number, slice((number - 1) * PAGE_SIZE, number * PAGE_SIZE)


def _paging(number: int, total: int) -> dict[str, int]:
    return {"page": number, "pages": math.ceil(total / PAGE_SIZE), "total": total}
