"""The report's sections on earlier runs: the change since the last one, and a chart of them all."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from rmo_async.history.comparison import compare
from rmo_async.history.inputs import judge_changes
from rmo_async.history.runs import leaderboards_before
from rmo_async.history.wording import comparison_document
from rmo_async.journal.reader import list_runs
from rmo_async.journal.records import RunSummary
from rmo_async.journal.timeline import read_fields
from rmo_async.report.charts import Trend, round_ticks
from rmo_async.report.document import Footnote
from rmo_async.report.sections import PageBlock, Section
from rmo_async.text import short_names

_MOST_RUNS, _MOST_LINES, _MOST_DATES = 52, 24, 3
_STEPS = 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000


def history_sections(journal: Path, run: int) -> list[Section]:
    """There are none for a first leaderboard, or for a run that has not ended."""
    runs = list_runs(journal)
    [this] = (one for one in runs if one.run == run)
    # A rerun that changed nothing must not hide the last change.
    earlier = [one for one in leaderboards_before(runs, this.repeats or run) if not one.repeats]
    if not (earlier and this.kind == "leaderboard" and this.informed):
        return []
    headline, *rest = comparison_document(compare((journal, earlier[-1].run), (journal, run)))
    return [
        Section("change", f"Since run {earlier[-1].run}", [str(headline), *rest]),
        Section("trend", "Over time", [*_trend(journal, [*earlier, this][-_MOST_RUNS:])]),
    ]


def _trend(journal: Path, runs: Sequence[RunSummary]) -> Iterator[PageBlock]:
    results = read_fields(journal, [one.run for one in runs], "baseline", "standings")
    baselines = {run: baseline for run, (baseline, _) in results.items()}
    standings = {run: rows for run, (_, rows) in results.items() if rows}
    baseline, runs = baselines[runs[-1].run], [one for one in runs if one.run in standings]
    # Ratings are on one scale only among runs with the same baseline.
    anchored = [one for one in runs if baseline and baselines[one.run] == baseline]
    rated = len(anchored) > 1
    runs = anchored if rated else runs
    if len(runs) < 2:
        return
    across = {one.run: 100 * place / (len(runs) - 1) for place, one in enumerate(runs)}
    # From the last run back, so that today's leaders come first, and then those who left last.
    series = defaultdict[str, list[tuple[int, float]]](list)
    for one in reversed(runs):
        for item, row in standings[one.run].items():
            value = row["rating"]["value"] if rated else 100 * row["win_rate"]["value"]
            series[item].append((one.run, value))
    shown, unit = list(series.items())[:_MOST_LINES], "" if rated else "%"
    ticks = round_ticks([value for _, values in shown for _, value in values], _STEPS)

    def point(run: int, value: float) -> tuple[float, float, str]:
        height = 100 * (value - ticks[0]) / (ticks[-1] - ticks[0])
        return round(across[run], 1), round(height, 1), f"{value:.0f}{unit} in run {run}"

    labelled = runs[:: -math.ceil(len(runs) / _MOST_DATES)]
    breaks = [
        (across[old.run] + across[new.run]) / 2
        for old, new in pairwise(runs)
        if any(judge_changes(old.settings, new.settings))
        or old.settings["style_control"] != new.settings["style_control"]
    ]
    names = short_names((item for item, _ in shown), 40)
    yield Trend(
        title=f"Rating by run, with {names.get(baseline, 'the baseline')} at 1000"
        if rated
        else "Win rate by run",
        x_ticks=[(across[one.run], one.run, one.started[:10]) for one in labelled],
        y_ticks=[f"{tick}{unit}" for tick in ticks],
        lines=[(names[item], [point(*one) for one in values]) for item, values in shown],
        breaks=breaks,
    )
    yield Footnote(" ".join(_caption(rated, bool(breaks), len(shown), len(series))))


def _caption(rated: bool, has_breaks: bool, shown: int, items: int) -> Iterator[str]:
    if rated:
        yield (
            "The baseline keeps the scale in place, so a checkpoint that has left can be read "
            "against a later one."
        )
    else:
        yield "A win rate also moves when rivals join or leave. Set a baseline for a fixed scale."
    yield "The dots are estimates, so a small step may be noise."
    if has_breaks:
        yield "A dashed line marks a change of the judging or of style control."
    if shown < items:
        yield f"It shows {shown} of {items:,} items."
