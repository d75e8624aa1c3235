"""Shows a run's progress on standard error: live on a terminal, and as lines anywhere else."""

import logging
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from rmo_async.budget import Budget
from rmo_async.cli.printing import styled, tell
from rmo_async.ranking import GateDecision, Ranking, RunResult
from rmo_async.report import table
from rmo_async.report.claims import ESTIMATE, claim_kind
from rmo_async.report.spending import against_budget, retries_and_failures
from rmo_async.results.progress import Progress
from rmo_async.text import duration, listed, percent, printable, shortened

SECONDS_BETWEEN_LINES = 10.0
SECONDS_BETWEEN_BATCH_LINES = 300.0
BATCHES_SHOWN = 8
SECONDS_BETWEEN_NEWS = 2.0
_LINES_BESIDE_STANDINGS = 10


@contextmanager
def watching(budget: Budget, *, verbose: bool) -> Iterator[Callable[[Progress], None]]:
    """Yields an `on_progress` that does next to nothing on the event loop."""
    console = Console(stderr=True)
    with ExitStack() as stack:
        stack.enter_context(_logging(verbose))
        if sys.stderr.isatty() and console.is_interactive:
            screen = _Screen(console, budget)
            live = Live(console=console, get_renderable=screen.render, transient=True)
            # Drawn once before anything can print, or the first print could land on its line.
            stack.enter_context(live).refresh()
            yield screen.update
        else:
            yield ProgressLines(budget).update


class ProgressLines:
    """A line now and then, and sooner when there is news: a fault, a pause, a replay, a stop."""

    def __init__(self, budget: Budget, clock: Callable[[], float] = time.monotonic) -> None:
        self._budget, self._clock = budget, clock
        self._last_line = clock()
        self._last_news = -SECONDS_BETWEEN_NEWS
        self._told: object = (None, False, False, [], {})

    def update(self, progress: Progress) -> None:
        if progress.ranking.stopped:
            return
        now, doing = self._clock(), (_replaying(progress), _waiting(progress))
        state = progress.last_fault, *doing, list(progress.paused), dict(progress.batches)
        if state != self._told and now >= self._last_news + SECONDS_BETWEEN_NEWS:
            self._told, self._last_news = state, now
        elif now < self._last_line + (
            SECONDS_BETWEEN_BATCH_LINES if progress.batches else SECONDS_BETWEEN_LINES
        ):
            return
        self._last_line = now
        spent = against_budget(progress.ranking, self._budget)
        parts = [f"{_activity(progress)}: {spent}.", _learned(progress.ranking), *_delays(progress)]
        tell(" ".join(filter(None, parts)))


class _Screen:
    """Drawn in rich's own thread, from the latest progress."""

    def __init__(self, console: Console, budget: Budget) -> None:
        self._console, self._budget = console, budget
        self._progress: Progress | None = None

    def update(self, progress: Progress) -> None:
        self._progress = progress

    def render(self) -> RenderableType:
        if (progress := self._progress) is None:
            return Text("Starting…", style="dim")
        result = progress.ranking
        spent = against_budget(result, self._budget)
        return Group(
            *(self._standings(result) if isinstance(result, Ranking) else []),
            Text.assemble((_activity(progress), "bold"), f": {spent}. {_learned(result)}"),
            Text("\n".join(_delays(progress)), style="yellow"),
        )

    def _standings(self, ranking: Ranking) -> list[RenderableType]:
        room = max(self._console.height - _LINES_BESIDE_STANDINGS, 2)
        shown = table.rows(ranking, room)[:room]
        hidden = len(ranking.order) - len(shown)
        return [
            styled([table.leaderboard(ranking, shown)], self._console.width),
            *([Text(f"and {hidden:,} more", style="dim")] if hidden > 0 else []),
        ]


def _learned(result: RunResult) -> str:
    if isinstance(result, GateDecision) and result.gate and result.gate.win_rate:
        return f"The candidate has scored {result.gate.win_rate.value:.1%}."
    # Where the aim is new prompts, the share of pairs proven is no sign of progress.
    if isinstance(result, Ranking) and not (claim_kind(result) is ESTIMATE or result.prompts):
        return f"So far {percent(result.share_claimed)} of pairs are {claim_kind(result).settled}."
    return ""


def _waiting(progress: Progress) -> bool:
    return progress.stopping and progress.in_flight > 0


def _replaying(progress: Progress) -> bool:
    return progress.replaying and progress.ranking.spent.reused > 0


def _activity(progress: Progress) -> str:
    if _waiting(progress):
        return "Stopping once the calls under way end (pressing Ctrl-C twice abandons them)"
    minutes, seconds = divmod(int(progress.ranking.seconds), 60)
    doing = "Reading earlier verdicts" if _replaying(progress) else "Judging"
    if progress.paused.keys() >= progress.ranking.health.keys() and progress.paused:
        doing = "Paused"
    return f"{doing} ({minutes}:{seconds:02})"


def _delays(progress: Progress) -> list[str]:
    """A sentence on each thing that holds the run up. Judges on one server share one."""
    waiting = defaultdict(list)
    for name, pause in progress.paused.items():
        waiting[pause].append(name)
    lines = [
        f"No reply from {listed(names)} for {duration(pause.seconds)}, and giving up after "
        f"{duration(pause.gives_up_after)}: {shortened(pause.cause, 200)}"
        for pause, names in waiting.items()
    ]
    if progress.last_fault and not lines:
        lines.append(f"Last fault: {shortened(progress.last_fault, 200)}")
    if lines and (trouble := retries_and_failures(progress.ranking.spent)):
        lines.insert(0, trouble)
    batches = [f"Batch {x}: {shortened(state, 200)}." for x, state in progress.batches.items()]
    lines += batches[:BATCHES_SHOWN]
    if more := batches[BATCHES_SHOWN:]:
        lines.append(f"{len(more):,} more batches are under way.")
    return list(map(printable, lines))


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def _logging(verbose: bool) -> Iterator[None]:
    logger = logging.getLogger("rmo_async")
    handler, level = _StderrHandler() if verbose else logging.NullHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if verbose else level)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
