"""`rank` and `rank_sync`."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import ContextVar
from dataclasses import asdict
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, ParamSpec

import anyio

from rmo_async.budget import Budget
from rmo_async.errors import InputError, JournalError
from rmo_async.function_oracle import Compare
from rmo_async.journal.store import Journal, Plan
from rmo_async.methods.registry import describe, resolve
from rmo_async.oracle import Oracle
from rmo_async.progress import Progress
from rmo_async.protocol import Method, Until
from rmo_async.ranking import Ranking
from rmo_async.scheduler.conversation import Conversation
from rmo_async.scheduler.driver import Driver
from rmo_async.scheduler.interrupt import Interrupt
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.ticket import hashed

P = ParamSpec("P")

_INTERRUPT: ContextVar[Interrupt | None] = ContextVar("interrupt", default=None)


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
    budget: Budget | None = None,
    seed: int = 0,
    journal: str | PathLike[str] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
    notes: Sequence[str] = (),
    wait: bool = True,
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
        budget: Hard caps on calls, dollars and seconds.
        journal: A SQLite file that keeps every verdict. Running again resumes from it.
        on_progress: Called on the event loop about four times a second, and once at the end.
        notes: Remarks on the data, to stand first in `Ranking.notes`.
        wait: With False, submit batches, collect those that are ready, and stop as "waiting".
        sources: JSON values that say where the data came from, for the report.
    """
    resolved = resolve(method)
    name, options = describe(resolved)
    job = Job.checked(
        items,
        oracles,
        top=top,
        delta=delta,
        tolerance=tolerance,
        budget=budget,
        seed=seed,
        until=until,
        style_control=style_control,
    )
    job.check_money()
    if journal is not None:
        job.check_keys()
    if inspect.iscoroutinefunction(on_progress):
        raise InputError("on_progress must be a plain function, not an async one.")
    notes = [notes] if isinstance(notes, str) else notes
    interrupt = _INTERRUPT.get() or Interrupt()
    with closing(Journal(_journal_path(journal))) as store:
        plan = _start_run(store, job, name, options)
        conversation = Conversation(resolved, job.problem(*plan, store.epoch), name)
        return await Driver(job, conversation, store, on_progress).run(interrupt, notes)


def _blocking(ranker: Callable[P, Awaitable[Ranking]]) -> Callable[P, Ranking]:
    def rank_sync(*args: P.args, **kwargs: P.kwargs) -> Ranking:
        """`rank`, for code that isn't async. It works in a notebook too.

        Ctrl-C or SIGTERM stores the calls in flight, and returns the result so far with
        `stopped="interrupted"`. A second one abandons those calls.
        """
        interrupt = Interrupt()

        async def run() -> Ranking:
            _INTERRUPT.set(interrupt)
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


def _start_run(journal: Journal, job: Job, method: str, options: Mapping[str, Any]) -> Plan:
    path = {
        "method": method,
        "method_options": options,
        "items": job.items,
        "top": job.top,
        "delta": job.delta,
        "tolerance": job.tolerance,
        "seed": job.seed,
        "until": job.until,
        "style_control": job.style_control,
    }
    settings = {
        "version": version("rmo-async"),
        **path,
        "budget": asdict(job.budget),
        "oracles": {service.name: service.settings() for service in job.services},
    }
    key = hashed(path, [(oracle.name, str(oracle.version)) for oracle in job.oracles]).hex()
    plan = Plan(job.affordable_calls, timed=job.seconds is not None)
    return journal.start_run(method, settings, key, plan)
