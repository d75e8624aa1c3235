"""What a job takes over from the journal: its saved result, or the verdicts to go on from.

There are three ways to go on:

- A finished job of a built-in method returns the result that it saved.
- A method whose `replays` is False is given all that is stored now, and plans from there.
- Any other method is replayed. It starts again from its first step, and the journal answers until
  it asks for something new.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rmo_async.errors import errors_in
from rmo_async.journal.copying import copy_results
from rmo_async.journal.runs import FinishedRun, JobHistory
from rmo_async.journal.store import Journal
from rmo_async.oracles.oracle import overrides
from rmo_async.oracles.service import is_built_in
from rmo_async.protocol import Method, Problem
from rmo_async.ranking import Kind
from rmo_async.scheduler.identity import Identities
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.lookup import Lookup
from rmo_async.scheduler.queries import Ticket, hashed
from rmo_async.scheduler.stored import StoredVerdicts
from rmo_async.scheduler.votes import VoteRecorder, lone_reply
from rmo_async.text import counted


class Resumption:
    def __init__(
        self,
        job: Job,
        method: Method,
        name: str,
        options: Mapping[str, Any],
        journal: Journal,
        sources: Mapping[str, Any] | None = None,
    ) -> None:
        """It writes nothing. It raises if an oracle has changed."""
        self.job, self.journal = job, journal
        self.method, self.method_name, self._options = method, name, options
        self.replays: bool = getattr(method, "replays", True)
        self._kind: Kind = getattr(method, "kind", "leaderboard")
        self.identities = Identities(job, journal)
        self.lookup = Lookup(job, self.identities.keys, journal)
        self.stored = StoredVerdicts(job, journal, self.lookup)
        settings = _settings(job, name, options) | {"sources": dict(sources or {})}
        hashes = _job_hashes(job, settings) if journal.path else [""]
        self.history = JobHistory(journal, hashes, self._kind, settings)
        self.given: list[Ticket] = []
        """The tickets from which `Problem.stored` was made."""
        self._due: list[Ticket] = []
        self._lost: list[Ticket] = []
        self._memos = self.history.memos()
        self._has_copies = self.retry_failed = False
        self._finished_elsewhere: FinishedRun | None = None

    async def pick_up(self, reuse: Sequence[Path], *, retry_failed: bool) -> None:
        """Decide which failures are due, copy from other journals, and find where the job began."""
        job = self.job
        self.retry_failed = retry_failed
        self.history.offer_failures_again(asked=retry_failed or job.retries_are_free)
        if reuse:
            # An oracle keeps the first answer that it recalls, and ours must come before theirs.
            await self.stored.recall_answers()
        for path in reuse:
            with Journal.read(path) as journal, errors_in(path):
                await self._take_from(
                    Resumption(job, self.method, self.method_name, self._options, journal)
                )
        self._start = self.history.start(job.affordable_calls, timed=job.seconds is not None)

    async def _take_from(self, other: "Resumption") -> None:
        """Copy its results on this job's cells, and its progress if it has run this same job."""
        saved = await other.saved_result()
        found = saved[1] if saved else await other.stored_now()
        await other.stored.recall_answers()
        results = {
            ticket.result.id for ticket in found if ticket.result
        } | other.lookup.intermediate
        texts = other.stored.texts_used
        copies = copy_results(results.union(*texts.values()), other.journal, self.journal)
        self._has_copies |= bool(copies)
        self.stored.known_elsewhere += [x.request for x in found if x.answer and not x.result]
        self.stored.lost_elsewhere.update(ticket.request for ticket in other.stored.lost)
        for supplier, ids in texts.items():
            self.stored.texts_used[supplier].update(copies[id] for id in ids if id in copies)
        if saved and not self._finished_elsewhere:
            self._finished_elsewhere = saved[0]._replace(has_its_votes=False, repeats=None)
        # Two runs' steps cannot be mixed, so the other's are taken only if they continue ours.
        if other._memos[: len(self._memos)] == self._memos:
            for memo in other._memos[len(self._memos) :]:
                self._memos.append(memo)
                self.history.put_memo(memo)

    async def begin_run(self) -> None:
        await self.identities.ask_again(self.stored)
        self.history.begin_run(self._start)
        self.identities.write()

    async def stored_now(self) -> list[Ticket]:
        # A job searches for renamed verdicts once. After that, its stored votes lead to them.
        return await self.stored.now(search=self._has_copies or not self.history.has_votes())

    async def saved_result(self) -> tuple[FinishedRun, list[Ticket]] | None:
        """The job's finished run, if nothing has happened since that could change its result."""
        job, journal = self.job, self.journal
        # A user's method may have been edited, and a check's requests are no part of its job.
        built_in = is_built_in(type(self.method).__module__) and self._kind != "check"
        in_batches = any(not one.collected for one in journal.submissions.values())
        if in_batches or not built_in or any(service.same_as for service in job.services):
            return None
        if not (finished := self.history.finished()):
            # A reused journal's run has that journal's result ids, which were checked there.
            finished = self._finished_elsewhere and self._finished_elsewhere._replace(results=set())
        if not finished:
            return None
        found = [ticket for ticket in await self.stored_now() if ticket.answer]
        results = [result for ticket in found if (result := ticket.result)]
        weights = {name: one.get("weight") for name, one in finished.settings["oracles"].items()}
        unchanged = (
            finished.results <= {result.id for result in results}
            and finished.result.cells == job.everything()[0]
            and all(weights.get(oracle.name) == oracle.weight for oracle in job.oracles)
        )
        due = any(map(self.lookup.is_due, found))
        return (finished, found) if unchanged and not due else None

    async def problem(self) -> Problem:
        job, start = self.job, self._start
        if self.replays:
            problem = job.problem(start.planned_calls, start.timed)
            self.given = await self.stored.up_to(start.last_result, start.last_vote)
        else:
            problem = job.problem(job.affordable_calls, timed=job.seconds is not None)
            found = await self.stored_now()
            self._due = list(filter(self.lookup.is_due, found))
            self._lost = self.stored.lost if self._kind == "leaderboard" else []
            self.given = [one for one in found if one.answer and not self.lookup.is_due(one)]
            unfinished = (one for one in found if not one.answer or self.lookup.is_due(one))
            problem.unfinished = [lone_reply(ticket).request for ticket in unfinished]
        problem.stored = list(map(lone_reply, self.given))
        problem.memo, problem.memos = start.memo, self._memos
        return problem

    async def late(self, never_given: Sequence[Ticket], votes: VoteRecorder) -> list[Ticket]:
        """Every answer on the job's cells that the method has had neither as a reply nor as stored.

        Besides `never_given`, these are the other judgments of its calls, whatever other jobs have
        bought since it began, and failures that were due for a retry and did not get one.
        """
        journal = self.journal
        known = self._start.last_result if self.replays else journal.last_earlier_result
        unused = (id for id in range(known + 1, journal.last_result + 1) if id not in votes.results)
        others = await self.stored.of(unused)
        others = [one for one in others if one.result and one.result.id not in votes.results]
        late = [*never_given, *filter(votes.note, [*others, *self._due])]
        for ticket in self.given:
            votes.note(ticket)
        given = {(one.observation, one.result) for one in self.given} if late else set()
        return [ticket for ticket in late if (ticket.observation, ticket.result) not in given]

    def still_lost(self, votes: VoteRecorder) -> list[Ticket]:
        """Cells of edited answers that have yet to be judged again. The other verdicts can't speak
        for them, so in a run that is cut short they count against every claim, as failures do."""
        return [ticket for ticket in self._lost if not votes.has_noted(ticket)]

    def costs_per_answer(self) -> tuple[dict[str, float], dict[str, float]]:
        """Each item's mean dollars and seconds for an answer, where they are known."""
        job, usd, seconds = self.job, dict[str, float](), dict[str, float]()
        knowing = [oracle for oracle in job.oracles if overrides(oracle, "answer_cost")]
        for item in job.items:
            cost = knowing[0].answer_cost(item) if knowing else (None, None)
            if texts := self.stored.texts_used.get(item):
                cost = self.journal.mean_cost(texts)
            for known, mean in zip((usd, seconds), cost, strict=True):
                if mean is not None:
                    known[item] = mean
        return usd, seconds

    def stranded_batches(self) -> list[str]:
        collected = {service.name for service in self.job.services if service.batcher}
        submissions = self.journal.submissions.values()
        out = Counter(one.attempt.service for one in submissions if not one.collected)
        return [
            f"Batches of {name!r} still hold {counted(count, 'request')}, whose worst case counts "
            "against the budget. To collect them, run with that name and batch = true."
            for name, count in out.items()
            if name not in collected
        ]


def _settings(job: Job, method: str, options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "version": version("rmo-async"),
        "method": method,
        "method_options": options,
        **job.arguments,
        "budget": asdict(job.budget),
        "oracles": {
            one.name: one.settings() | {"timeout": one.timeout, "attempts": one.retry.attempts}
            for one in job.services
        },
    }


def _job_hashes(job: Job, settings: Mapping[str, Any]) -> list[str]:
    """A hash of the whole job, and then one of its settings alone, by which format 1 knew it.

    If a hash changes, every finished job runs again. So a new setting is hashed only if it is used.
    """
    keys = "method", "method_options", "items", "top", "delta", "tolerance", "seed"
    versions = [(oracle.name, str(oracle.version)) for oracle in job.oracles]
    of_settings = hashed({key: settings[key] for key in keys}, versions)
    tables = [
        (one.fingerprint(), one.weight, one.contents(job.known_to(one))) for one in job.oracles
    ]
    suppliers = [one.settings() | {"price": None} for one in job.suppliers]
    # Batches take another path, so a switch is a new job that starts from the stored verdicts.
    slow = [view.slow for view in job.views]
    groups = [(one.name, one.answers_per_call) for one in job.oracles if one.answers_per_call != 2]
    added = [*groups, *([] if job.baseline is None else [job.baseline])]
    whole = hashed(of_settings, job.until, job.style_control, tables, suppliers, slow, *added)
    return [whole.hex(), *([] if added or job.style_control else [of_settings.hex()])]
