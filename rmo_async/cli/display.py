"""Shows a run's progress on standard error: live on a terminal, and as lines anywhere else."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from rmo_async.budget import Budget
from rmo_async.cli.results import styled, tell
from rmo_async.progress import Progress
from rmo_async.ranking import Ranking
from rmo_async.report import table
from rmo_async.report.text import counted, dollars, percent, printable, shortened
from rmo_async.report.wording import claim_word

SECONDS_BETWEEN_LINES = 10.0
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
    """A line now and then, and sooner when there is news: a fault, a replay or a stop."""

    def __init__(self, budget: Budget, clock: Callable[[], float] = time.monotonic) -> None:
        self._budget, self._clock = budget, clock
        self._last_line = clock()
        self._last_news = -SECONDS_BETWEEN_NEWS
        self._told: object = (None, False, False)

    def update(self, progress: Progress) -> None:
        if progress.ranking.stopped:
            return
        now, state = self._clock(), (progress.last_fault, _replaying(progress), _waiting(progress))
        if state != self._told and now >= self._last_news + SECONDS_BETWEEN_NEWS:
            self._told, self._last_news = state, now
        elif now < self._last_line + SECONDS_BETWEEN_LINES:
            return
        self._last_line = now
        counts = _counts(progress, self._budget)
        parts = [_activity(progress), _learned(progress.ranking), *counts, _fault(progress)]
        tell("; ".join(filter(None, parts)))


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
        ranking, is_gate = progress.ranking, progress.ranking.decision is not None
        learned = "" if _waiting(progress) else _learned(ranking)
        return Group(
            *([] if is_gate else self._standings(ranking)),
            Text.assemble((_activity(progress), "bold"), "  ", learned),
            Text(" · ".join(_counts(progress, self._budget))),
            Text(_fault(progress), style="yellow"),
        )

    def _standings(self, ranking: Ranking) -> list[RenderableType]:
        room = max(self._console.height - _LINES_BESIDE_STANDINGS, 2)
        shown = table.rows(ranking, room)[:room]
        hidden = len(ranking.order) - len(shown)
        return [
            styled([table.leaderboard(ranking, shown)], self._console.width),
            *([Text(f"and {hidden:,} more", style="dim")] if hidden > 0 else []),
        ]


def _learned(ranking: Ranking) -> str:
    if table.is_estimated(ranking):
        return ""
    if ranking.decision is None:
        return f"{percent(ranking.share_claimed)} of pairs {claim_word(ranking)}"
    return printable(ranking.notes[0]).rstrip(".") if ranking.notes else ""


def _waiting(progress: Progress) -> bool:
    return progress.stopping and progress.in_flight > 0


def _replaying(progress: Progress) -> bool:
    return progress.replaying and progress.ranking.spent.reused > 0


def _activity(progress: Progress) -> str:
    if _waiting(progress):
        return "Stopping when the calls in flight end (Ctrl-C twice abandons them)"
    minutes, seconds = divmod(int(progress.ranking.seconds), 60)
    doing = "Replaying the journal" if _replaying(progress) else "Judging"
    return f"{doing} {minutes}:{seconds:02}"


def _counts(progress: Progress, budget: Budget) -> list[str]:
    run = progress.ranking.spent
    capped = run if budget.per == "run" else progress.ranking.spent_in_journal
    calls, usd = counted(capped.calls, "call"), dollars(capped.usd)
    counts = {
        "reused": run.reused,
        "in flight": progress.in_flight,
        "retried": run.retries,
        "waiting to retry": progress.retrying,
        "with no verdict": run.failures,
    }
    return [
        calls if budget.calls is None else f"{capped.calls:,} of {counted(budget.calls, 'call')}",
        *([f"{usd} of {dollars(budget.usd)}"] if budget.usd else [usd] if capped.usd else []),
        *(f"{count:,} {what}" for what, count in counts.items() if count),
    ]


def _fault(progress: Progress) -> str:
    fault = progress.last_fault
    return f"last fault: {shortened(printable(fault), 200)}" if fault else ""


class _Teller(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tell(record.getMessage())


@contextmanager
def _logging(verbose: bool) -> Iterator[None]:
    logger = logging.getLogger("rmo_async")
    handler, level = _Teller() if verbose else logging.NullHandler(), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if verbose else level)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
