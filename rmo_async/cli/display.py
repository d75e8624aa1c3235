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
from rmo_async.journal.format import CHECK_METHOD
from rmo_async.ranking import Ranking
from rmo_async.report import table
from rmo_async.report.spending import unknown_spend
from rmo_async.report.wording import claim_word
from rmo_async.results.progress import Progress
from rmo_async.text import counted, dollars, duration, listed, percent, printable, shortened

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
        counts = _counts(progress, self._budget)
        parts = [_activity(progress), _learned(progress.ranking), *counts, *_delays(progress)]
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
        ranking = progress.ranking
        has_no_order = ranking.decision is not None or ranking.method == CHECK_METHOD
        learned = "" if _waiting(progress) else _learned(ranking)
        return Group(
            *([] if has_no_order else self._standings(ranking)),
            Text.assemble((_activity(progress), "bold"), "  ", learned),
            Text(" · ".join(_counts(progress, self._budget))),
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


def _learned(ranking: Ranking) -> str:
    if table.is_estimated(ranking) or ranking.method == CHECK_METHOD:
        return ""
    if ranking.decision is None:
        if ranking.prompts:  # It aims at new prompts, so the share proven is no sign of progress.
            return ""
        return f"{percent(ranking.share_claimed)} of pairs {claim_word(ranking)}"
    rate = ranking.gate and ranking.gate.win_rate
    return f"The candidate has scored {rate.value:.1%}" if rate else ""


def _waiting(progress: Progress) -> bool:
    return progress.stopping and progress.in_flight > 0


def _replaying(progress: Progress) -> bool:
    return progress.replaying and progress.ranking.spent.reused > 0


def _activity(progress: Progress) -> str:
    if _waiting(progress):
        return "Stopping when the calls in flight end (Ctrl-C twice abandons them)"
    minutes, seconds = divmod(int(progress.ranking.seconds), 60)
    doing = "Replaying the journal" if _replaying(progress) else "Judging"
    if progress.paused.keys() >= progress.ranking.health.keys() and progress.paused:
        doing = "Paused"
    return f"{doing} {minutes}:{seconds:02}"


def _counts(progress: Progress, budget: Budget) -> list[str]:
    run = progress.ranking.spent
    capped = run if budget.per == "run" else progress.ranking.spent_in_journal
    calls, usd = counted(capped.calls, "call"), dollars(capped.usd_known)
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
        *([unknown_spend(capped)] if capped.usd_unknown else []),
        *(f"{count:,} {what}" for what, count in counts.items() if count),
    ]


def _delays(progress: Progress) -> list[str]:
    """What the run is waiting for. Oracles that share an endpoint share a line."""
    waiting = defaultdict(list)
    for name, pause in progress.paused.items():
        waiting[pause].append(name)
    lines = [
        f"{listed(names)} paused for {duration(pause.seconds)}, giving up after "
        f"{duration(pause.gives_up_after)}: {shortened(pause.cause, 200)}"
        for pause, names in waiting.items()
    ]
    if progress.last_fault and not lines:
        lines.append(f"last fault: {shortened(progress.last_fault, 200)}")
    batches = [f"{name}: {shortened(state, 200)}" for name, state in progress.batches.items()]
    lines += batches[:BATCHES_SHOWN]
    if more := batches[BATCHES_SHOWN:]:
        lines.append(f"other batches: {len(more):,}")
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
