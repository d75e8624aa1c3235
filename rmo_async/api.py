"""`rank` and `rank_sync`."""

import asyncio
import inspect
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict, replace
from importlib.metadata import version
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, ParamSpec

import anyio

from rmo_async.budget import Budget
from rmo_async.errors import InputError, JournalError, RmoError
from rmo_async.journal.store import Journal, Start
from rmo_async.methods.registry import describe, resolve
from rmo_async.oracles.function import Compare
from rmo_async.oracles.oracle import Oracle, overrides
from rmo_async.protocol import Method, Problem, Until
from rmo_async.ranking import Ranking
from rmo_async.results.progress import Progress
from rmo_async.scheduler.arithmetic import arithmetic
from rmo_async.scheduler.identity import Identities
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.queries import hashed
from rmo_async.scheduler.run import Run
from rmo_async.scheduler.stopping import Interrupt
from rmo_async.scheduler.stored import StoredVerdicts, replies_of
from rmo_async.text import counted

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
        budget: Hard caps on calls, dollars and seconds.
        journal: A SQLite file that keeps every verdict. Running again resumes from it.
        on_progress: Called on the event loop about four times a second, and once at the end.
        notes: Remarks on the data, to stand first in `Ranking.notes`, before the oracles' own.
        wait: With False, submit batches, collect those that are ready, and stop as "waiting".
        retry_failed: Pay again for cells that gave no verdict in earlier runs.
        sources: JSON values that say where the data came from, for the report.
    """
    given = list(oracles) if isinstance(oracles, Iterable) else [oracles]
    with _exclusive([one for one in given if isinstance(one, Oracle)]):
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
        settings = _settings(job, resolved) | {"sources": dict(sources or {})}
        with Journal.open(path) as store:
            identities = Identities(job, store)
            hashes, start = _pick_up(job, store, settings, retry_failed=retry_failed)
            store.start_run(*hashes, settings, start)
            identities.write()
            notes += _stranded_batches(job, store)
            run = Run(job, store, identities.keys, start, on_progress, wait=wait)
            try:
                interrupt = _INTERRUPT.get() or Interrupt()
                ranking = await run.rank(resolved, describe(resolved)[0], interrupt, notes)
            except Exception as error:
                if kept := _keep_verdicts(job, store, identities):
                    if isinstance(error, RmoError):
                        error.args = (f"{error} {kept}",)
                    else:
                        error.add_note(kept)
                raise
            finally:
                identities.learn_state()
            if ranking.stopped == "oracle-failed" and (
                kept := _keep_verdicts(job, store, identities)
            ):
                return replace(ranking, notes=[*ranking.notes, kept])
            return ranking


class Preview(NamedTuple):
    problem: Problem
    reusable: int
    """Stored verdicts."""
    answers: Mapping[str, int]
    """Each live model's stored answers."""
    finished: bool
    notes: list[str]


def preview(job: Job, method: Method, journal: Path, *, retry_failed: bool = False) -> Preview:
    """The problem that a run on this journal would pose, and what it could reuse.

    It calls nothing and writes nothing, and raises as that run would if an oracle has changed.
    """

    async def look(store: Journal) -> Preview:
        settings = _settings(job, resolve(method, style_control=job.style_control))
        hashes, start = _pick_up(job, store, settings, retry_failed=retry_failed)
        stored = StoredVerdicts(job, store, Identities(job, store).keys)
        texts: set[tuple[str, int]] = set()
        stored.on_text = lambda service, text: texts.add((service.name, text.id))
        held = await stored.up_to(start.last_result)
        problem = job.problem(start.planned_calls, start.timed, store.epoch)
        problem.stored, problem.memo = replies_of(held), start.memo
        if start.last_result < store.last_result:
            held = await stored.up_to(store.last_result)
        if store.last_result and len(job.items) > 1:
            await stored.recall_answers()
        return Preview(
            problem,
            sum(reply.verdicts + reply.retried for reply in replies_of(held)),
            Counter(name for name, _ in texts),
            store.has_finished(hashes[0]),
            _stranded_batches(job, store),
        )

    with Journal.read(journal) as store:
        return anyio.run(look, store)


def _pick_up(
    job: Job, journal: Journal, settings: Mapping[str, Any], *, retry_failed: bool
) -> tuple[tuple[str, str], Start]:
    """The job's hashes and where it starts. The journal's epoch moves on if failures are due."""
    hashes = _job_hashes(job, settings) if journal.path else ("", "")
    start = journal.start_of(*hashes, settings, job.start)
    asked = retry_failed or job.retries_are_free
    journal.retry_failures(hashes[0], settings["oracles"], asked=asked)
    return hashes, start


def _stranded_batches(job: Job, journal: Journal) -> list[str]:
    collected = {service.name for service in job.services if service.batcher}
    out = Counter(one.attempt.service for one in journal.submissions.values() if not one.collected)
    return [
        f"Batches of {name!r} still hold {counted(count, 'request')}, whose worst case counts "
        "against the budget. To collect them, run with that name and batch = true."
        for name, count in out.items()
        if name not in collected
    ]


def _blocking(ranker: Callable[P, Awaitable[Ranking]]) -> Callable[P, Ranking]:
    def rank_sync(*args: P.args, **kwargs: P.kwargs) -> Ranking:
        """`rank`, for code that isn't async. It works in a notebook too.

        Ctrl-C, SIGTERM or SIGHUP stores the calls in flight, and returns the result so far with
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


@contextmanager
def _exclusive(oracles: Sequence[Oracle]) -> Iterator[None]:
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


def _settings(job: Job, method: Method) -> dict[str, Any]:
    name, options = describe(method)
    return {
        "version": version("rmo-async"),
        "arithmetic": arithmetic(),
        "method": name,
        "method_options": options,
        "items": job.items,
        "top": job.top,
        "delta": job.delta,
        "tolerance": job.tolerance,
        "seed": job.seed,
        "until": job.until,
        "style_control": job.style_control,
        "baseline": job.baseline,
        "budget": asdict(job.budget),
        "oracles": {
            one.name: one.settings() | {"timeout": one.timeout, "attempts": one.retry.attempts}
            for one in job.services
        },
    }


def _job_hashes(job: Job, settings: Mapping[str, Any]) -> tuple[str, str]:
    """The hash of the whole job, and that of the settings alone, by which format 1 knew a job."""
    keys = "method", "method_options", "items", "top", "delta", "tolerance", "seed"
    versions = [(oracle.name, str(oracle.version)) for oracle in job.oracles]
    path = hashed({key: settings[key] for key in keys}, versions)
    tables = [
        (one.fingerprint(), one.weight, one.contents(job.known_to(one))) for one in job.oracles
    ]
    suppliers = [one.settings() | {"price": None} for one in job.suppliers]
    # Batches take another path, so a switch is a new job that starts from the stored verdicts.
    slow = [view.slow for view in job.views]
    return hashed(path, job.until, job.style_control, tables, suppliers, slow).hex(), path.hex()


def _keep_verdicts(job: Job, journal: Journal, identities: Identities) -> str | None:
    """If a run with no journal fails after paying for something, give it one, and say where."""
    if journal.path:
        return None
    journal.commit()
    rows = journal.rows("SELECT service, total(picodollars) FROM attempts GROUP BY 1")
    spent: dict[str, float] = dict(rows)
    used = [one for one in job.services if one.name in spent]
    paid = any(one.price != 0 or one.by_people or spent[one.name] for one in used)
    if not (paid and journal.rows("SELECT 1 FROM results WHERE total IS NOT NULL LIMIT 1")):
        return None
    identities.write_late()
    path = Path(tempfile.mkdtemp(prefix="rmo-"), "journal.db")
    journal.copy_to(path)
    return f"The verdicts so far are kept in {path}. Pass that as journal= to go on from them."
