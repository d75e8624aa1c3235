"""`rank` and `rank_sync`."""

import asyncio
import inspect
import tempfile
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec, cast

import anyio

from rmo_async.budget import Budget
from rmo_async.errors import InputError, JournalError, RmoError
from rmo_async.journal import journal_at
from rmo_async.journal.store import Journal
from rmo_async.methods.registry import describe, resolve
from rmo_async.oracles.function import Compare
from rmo_async.oracles.oracle import Oracle, overrides
from rmo_async.protocol import Method, Problem, Until
from rmo_async.ranking import Ranking, RunResult
from rmo_async.results.progress import Progress
from rmo_async.scheduler.job import Job, as_list
from rmo_async.scheduler.overlap import BLOCKED_THREAD, shared_caps, turn_at
from rmo_async.scheduler.resumption import Resumption
from rmo_async.scheduler.run import Runner
from rmo_async.scheduler.signals import Interrupt
from rmo_async.scheduler.votes import lone_reply

P = ParamSpec("P")

_INTERRUPT: ContextVar[Interrupt | None] = ContextVar("interrupt", default=None)
_in_use: set[int] = set()


async def rank(
    items: Iterable[str],
    oracles: Iterable[Oracle | Compare] | Oracle | Compare,
    *,
    method: str | Method = "win-rate",
    top: int | None = None,
    delta: float = 0.05,
    tolerance: float | None = None,
    until: Until = "stable",
    style_control: bool = False,
    baseline: str | None = None,
    budget: Budget | None = None,
    seed: int = 0,
    journal: str | PathLike[str] | None = None,
    reuse: Iterable[str | PathLike[str]] = (),
    on_progress: Callable[[Progress], object] | None = None,
    notes: Sequence[str] = (),
    wait: bool = True,
    retry_failed: bool = False,
    sources: Mapping[str, Any] | None = None,
) -> Ranking:
    """Rank distinct strings by the verdicts of `oracles`, each an `Oracle` or a function.

    Args:
        method: A name, a configured method, or your own generator function.
        top: Find only the best K.
        delta: The chance that anything reported as proven is false.
        tolerance: Smaller differences aren't worth paying for. Each method has a default.
        until: "stable" stops when more calls would add little about new prompts. "proven" goes
            on until every pair of this table is settled, and `tolerance=0` implies it.
        style_control: Rank with the effect of length and Markdown taken out.
        baseline: The item that is rated 1000. Each standing also has its win rate against it.
        budget: Hard caps on calls, dollars and seconds. Runs that overlap in one process, and are
            given the same object, share its calls and dollars.
        journal: A SQLite file that keeps every verdict. Running again resumes from it.
        reuse: Other runs' folders or journals. What they hold for this job is copied, not bought.
        on_progress: Called on the event loop about four times a second, and once at the end.
        notes: Remarks on the data, to stand first in `Ranking.notes`, before the oracles' own.
        wait: With False, submit batches, collect those that are ready, and stop as "waiting".
        retry_failed: Pay again for comparisons that gave no verdict in earlier runs.
        sources: JSON values that say where the data came from, for the report.
    """
    given = as_list(oracles)
    with _held_until_finished([one for one in given if isinstance(one, Oracle)]):
        resolved = resolve(method, style_control=style_control)
        job = Job.checked(
            items,
            given,
            top=top,
            delta=delta,
            tolerance=tolerance,
            budget=budget,
            seed=seed,
            until=until,
            style_control=style_control,
            baseline=baseline,
        )
        job.check_money()
        if journal is not None:
            job.check_keys()
        if inspect.iscoroutinefunction(on_progress):
            raise InputError("on_progress must be a plain function, not an async one.")
        path = _journal_path(journal)
        if path is None and any(service.batcher for service in job.services):
            raise InputError("Batches need a journal, to be found again. Pass journal='run.db'.")
        notes = [*dict.fromkeys([*([notes] if isinstance(notes, str) else notes), *job.notes])]
        others = _journals_to_reuse(reuse, path)
        with shared_caps(job) as caps:
            async with turn_at(path):
                with Journal.open(path) as store:
                    resumption = Resumption(job, resolved, *describe(resolved), store, sources)
                    await resumption.pick_up(others, retry_failed=retry_failed)
                    await resumption.begin_run()
                    runner = Runner(resumption, on_progress, shared_caps=caps, wait=wait)
                    # A gate or a check gives the result of its own kind.
                    return cast(Ranking, await _run_to_result(runner, resumption, notes))


async def _run_to_result(runner: Runner, resumption: Resumption, notes: Sequence[str]) -> RunResult:
    interrupt = _INTERRUPT.get() or Interrupt()
    try:
        result = await runner.rank(interrupt, [*notes, *resumption.stranded_batches()])
    except Exception as error:
        if kept := _rescue_verdicts(resumption):
            if isinstance(error, RmoError):
                error.args = (f"{error} {kept}",)
            else:
                error.add_note(kept)
        raise
    finally:
        resumption.identities.learn_state()
    if result.stopped == "oracle-failed" and (kept := _rescue_verdicts(resumption)):
        return replace(result, notes=[*result.notes, kept])
    return result


class Preview(NamedTuple):
    problem: Problem
    reusable: int
    """How many verdicts are stored."""
    answers: Mapping[str, int]
    """How many answers are stored, for each live model."""
    finished: bool
    notes: list[str]


def preview(
    job: Job,
    method: Method,
    journal: Path,
    *,
    retry_failed: bool = False,
    reuse: Iterable[str | PathLike[str]] = (),
) -> Preview:
    """The problem that a run on this journal would pose, and what it could reuse.

    It calls nothing and writes nothing, and raises as that run would if an oracle has changed.
    """
    others = _journals_to_reuse(reuse, journal)

    async def look(store: Journal) -> Preview:
        resolved = resolve(method, style_control=job.style_control)
        resumption = Resumption(job, resolved, *describe(resolved), store)
        await resumption.pick_up(others, retry_failed=retry_failed)
        finished = bool(await resumption.saved_result())
        problem, stored = await resumption.problem(), resumption.stored
        held = await resumption.stored_now() if resumption.replays else resumption.given
        await stored.recall_answers()
        return Preview(
            problem,
            sum(one.draws for one in held if one.answer and lone_reply(one).has_verdict),
            {name: len(texts) for name, texts in stored.texts_used.items()},
            finished,
            resumption.stranded_batches(),
        )

    opening = Journal.read if journal.exists() and not others else Journal.scratch_copy
    with opening(journal) as store:
        return anyio.run(look, store)


def _blocking(ranker: Callable[P, Awaitable[Ranking]]) -> Callable[P, Ranking]:
    def rank_sync(*args: P.args, **kwargs: P.kwargs) -> Ranking:
        """`rank`, for code that isn't async. It works in a notebook too.

        Ctrl-C, SIGTERM or SIGHUP stores the calls in flight, and returns the result so far with
        `stopped="interrupted"`. A second one abandons those calls.
        """
        interrupt, thread_id = Interrupt(), threading.get_ident()

        async def run() -> Ranking:
            _INTERRUPT.set(interrupt)
            BLOCKED_THREAD.set(thread_id)
            return await ranker(*args, **kwargs)

        with interrupt.on_signals():
            if not _in_event_loop():
                return anyio.run(run)
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(anyio.run, run).result()

    # For help() and editors, which then show rank's parameters.
    rank_sync.__wrapped__ = ranker  # type: ignore[attr-defined]
    return rank_sync


rank_sync = _blocking(rank)


def _in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def _journal_path(journal: str | PathLike[str] | None) -> Path | None:
    if journal is None or journal == ":memory:":
        return None
    path = Path(journal).expanduser()
    if path.is_dir():
        raise InputError(f"journal must name a file, such as 'run.db', and {path} is a folder.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise JournalError(f"The folder for {path} cannot be made: {error.strerror}.") from error
    return path


def _journals_to_reuse(places: Iterable[str | PathLike[str]], own: Path | None) -> list[Path]:
    """Teammates may share one list, so a run's own journal is passed over."""
    named = [places] if isinstance(places, str | PathLike) else places
    paths = (journal_at(Path(place).expanduser()) for place in named)
    journals = [path for path in paths if not own or path.resolve() != own.resolve()]
    for path in journals:
        if not path.is_file():
            raise JournalError(f"There is no journal to reuse at {path}.")
    return journals


@contextmanager
def _held_until_finished(oracles: Sequence[Oracle]) -> Iterator[None]:
    """Two runs can't share an oracle that opens or closes: the first to end would close it."""
    for oracle in oracles:
        if id(oracle) in _in_use:
            raise InputError(
                f"Oracle {oracle.name!r} is in use by another run. Make one for each run."
            )
    held = {id(oracle) for oracle in oracles if overrides(oracle, "open", "close")}
    _in_use.update(held)
    try:
        yield
    finally:
        _in_use.difference_update(held)
        for oracle in oracles:
            oracle.finished()


def _rescue_verdicts(resumption: Resumption) -> str | None:
    """If a run with no journal fails after paying for something, give it one, and say where."""
    journal = resumption.journal
    if journal.path or not journal.verdicts:
        return None
    journal.commit()
    billed = journal.mean_prices()
    used = [one for one in resumption.job.services if one.name in billed]
    if all(one.price == 0 and not (one.by_people or billed[one.name]) for one in used):
        return None  # They are all known to be free.
    resumption.identities.write_late()
    path = Path(tempfile.mkdtemp(prefix="rmo-"), "journal.db")
    journal.copy_to(path)
    return f"The verdicts so far are kept in {path}. Pass that as journal= to go on from them."
