"""The sections of a page that are about the run itself, whatever its kind."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from rmo_async.budget import Budget
from rmo_async.journal.records import RunRecord
from rmo_async.ranking import Health, Ranking, RunResult
from rmo_async.report import charts, position, table
from rmo_async.report.claims import SEPARATED, claim_kind
from rmo_async.report.document import Alert, Footnote, Linked, Subheading, Table, Target
from rmo_async.report.evidence import Evidence, prompt_label
from rmo_async.report.savings import savings
from rmo_async.report.sections import (
    Definitions,
    Meter,
    PageBlock,
    SampleVerdict,
    Section,
    SideBySide,
)
from rmo_async.report.spending import against_budget
from rmo_async.report.voters import voters_blocks
from rmo_async.text import counted, dollars, ordinal, percent, shortened

_URL = re.compile(r'\b\w+://[^\s"]+')
_SETTING_LENGTH = 20_000


def run_sections(run: RunRecord, evidence: Evidence) -> list[Section]:
    return [
        Section("cost", "Cost of judging", [*_cost(run), *_bills(run.ranking)]),
        Section("health", "Judge health", [*_health(run), *_places(run.ranking)]),
        Section("voters", "Voters", voters_blocks(run.ranking)),
        Section("samples", "Sample verdicts", [*_samples(evidence)]),
        Section("settings", "Settings", [*_settings(run)]),
    ]


def _cost(run: RunRecord) -> Iterator[PageBlock]:
    result = run.ranking
    if result.stopped is None:
        yield f"So far: {against_budget(result, Budget(**run.settings.get('budget', {})))}."
    elif isinstance(result, Ranking):
        saved = savings(result)
        yield " ".join(saved.sentences)
        if saved.share is not None:
            yield Meter(saved.share, f"{percent(saved.share)} of the calls to judge everything")
    proofs = (
        isinstance(result, Ranking) and claim_kind(result) is not SEPARATED and bool(result.stopped)
    )
    if curves := charts.curves(run.checkpoints, proofs=proofs):
        yield SideBySide(curves)
        if curves[0].restarts:
            yield Footnote("A dotted line marks where a later run took over.")


def _bills(result: RunResult) -> Iterator[PageBlock]:
    spent, now = result.spent_to_date, result.spent.oracles
    rows = [
        [
            name,
            *map("{:,}".format, (x.calls, x.retries, x.input_tokens, x.output_tokens)),
            f"{now[name].reused if name in now else 0:,}",
            dollars(x.usd_known) if x.usd else "–",
            dollars(x.usd_unknown) if spent.usd_unknown else "",
        ]
        for name, x in spent.oracles.items()
    ]
    runs = f"All {result.kind} runs" if result.spent_on_kind else "All runs"
    header = [runs, "Calls", "Retries", "Input tokens", "Output tokens", "Reused by this run"]
    if rows:
        yield Table([*header, "Spent", "Outcome unknown"], rows).without_empty_columns()
    if spent.usd_unknown:
        yield Footnote(
            "If a call's cost never came back, the most that it could have cost counts against "
            "the budget. The provider may have billed less, or nothing."
        )


def judge_label(run: RunRecord, name: str) -> str:
    """With its criterion, so that a judge's name can't misstate what it was asked to judge."""
    criterion = str(run.settings["oracles"].get(name, {}).get("criterion") or "")
    return name if criterion in name else f"{name} (criterion: {shortened(criterion, 40)})"


def _health(run: RunRecord) -> Iterator[PageBlock]:
    if not (result := run.ranking).health:
        return
    insights = result.insights if isinstance(result, Ranking) else {}

    def row(name: str, health: Health) -> list[str]:
        failures, first = f"{health.failures:,}", table.share(health.first_wins)
        sharpness = f"{insights[name].sharpness:.2f}" if name in insights else "–"
        return [
            Linked(judge_label(run, name), Target(judge=name)),
            f"{health.verdicts:,}",
            f"{health.ties:,}",
            Linked(failures, Target(judge=name, outcome="failed")) if health.failures else failures,
            f"{health.recovered:,}",
            Alert(first) if position.leans(health.first_wins) else first,
            table.share(health.longer_wins),
            sharpness if insights else "",
        ]

    words = (
        "A fair judge picks the first answer half of the time, not counting ties. A clear lean is "
        "in orange. The longer answer may win because it is better. A failure is never a vote."
    )
    if result.first_scores:
        words += " The percentages are estimates for all pairs of answers, judged or not."
    if insights:
        words += " Sharpness is how far a judge's mean verdict lies from a coin's, from 0 to 0.5."
    yield Footnote(words)
    header = ["Judge", "Verdicts", "Ties", "Failures", "Failed, then retried", "First answer wins"]
    header += ["Longer answer's win rate", "Sharpness"]
    yield Table(header, [row(*entry) for entry in result.health.items()]).without_empty_columns()
    for name, health in result.health.items():
        for error, count in health.errors.items():
            yield Footnote(f"{name}, {counted(count, 'failure')}: {shortened(error, 400)}")


def _places(result: RunResult) -> Iterator[PageBlock]:
    if not (most := max(map(len, result.place_scores.values()), default=0)):
        return
    yield Footnote(
        "These judges order several answers in one call. This is an answer's mean score in each "
        "place, which is 50% for a fair judge. Places rotate, so that a lean favours no model."
    )
    rows = [
        [name, *map(percent, scores), *["–"] * (most - len(scores))]
        for name, scores in result.place_scores.items()
    ]
    yield Table(["Judge", *(f"Shown {ordinal(place + 1)}" for place in range(most))], rows)


def _samples(evidence: Evidence) -> Iterator[PageBlock]:
    if samples := [
        SampleVerdict(vote, prompt_label(vote, evidence.texts)) for vote in evidence.samples
    ]:
        yield Footnote("Picked at random. Each pair stands in the order that the judge saw.")
        yield SideBySide(samples)


def _settings(run: RunRecord) -> Iterator[PageBlock]:
    def definitions(values: Mapping[str, Any]) -> Definitions:
        given = {key: value for key, value in values.items() if value not in (None, {})}
        return Definitions([(key, [_setting(value)]) for key, value in given.items()], "settings")

    started, own = run.started[:16].replace("T", " "), dict(run.settings)
    sources, oracles = own.pop("sources", None) or {}, own.pop("oracles")
    yield Footnote(f"This was run {run.run} of its journal, and it started at {started} UTC.")
    yield definitions(own)
    for place, values in sources.items():
        yield Subheading(place)
        yield definitions(values if isinstance(values, Mapping) else {"from": values})
    for name, values in oracles.items():
        yield Subheading(f"Judge: {name}")
        yield definitions(values)


def _setting(value: Any) -> str:
    """A server's address can be internal, or hold a key."""
    shown = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return shortened(_URL.sub("(address left out)", shown), _SETTING_LENGTH)
