"""A fault at each request of a batch run in turn, against a server that keeps its own bill.

After every run, our spending must lie between the bill and the cap. In the end, every request must
have been submitted once, every verdict must be there, and our spending must equal the bill.
"""

import asyncio
import random
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from itertools import count
from pathlib import Path
from typing import Any

from aiohttp import web

from benchmarks.judge_throughput import every_cell
from rmo_adapters import LLMJudge
from rmo_async import Budget, Ranking, rank
from rmo_async.journal.reader import read_spend
from tests.llm.batch_server import BatchServer, prompt_tokens
from tests.llm.judging import QUICK, graded
from tests.llm.server import error, longer_wins

DATA, CELLS = graded(2, 4), 8
CAP = 0.12
"""It covers five requests at their worst, so the run takes two batches."""
USD_PER_MILLION = {"gpt-4o": (1.25, 5), "gpt-4o-mini": (0.075, 0.3)}
PAGE = "<html>\n<h1>Down for maintenance</h1>\n</html>"


class Provider(BatchServer):
    """Its batches end at the first poll, which keeps the number of requests small."""

    def __init__(self, seed):
        super().__init__(self._answer)
        self.chance = random.Random(seed)
        self.start_afresh()

    def start_afresh(self):
        self.bill, self.requests = 0.0, 0
        self.trouble = self.after = lambda route: None
        self.spoil = lambda route, reply: reply
        for records in (self.files, self.batches, self.submitted):
            records.clear()

    def _answer(self, call):
        usage = prompt_tokens(call.body), min(self.chance.randint(100, 200), call.limit)
        rates = USD_PER_MILLION[call.body["model"]]
        self.bill += (usage[0] * rates[0] + usage[1] * rates[1]) / 1e6
        return longer_wins(call, usage=usage)

    async def _serve(self, route, data, *id):
        self.requests += 1
        if route == "GET batches id" and self.batches[id[0]]["status"] == "validating":
            self.batches[id[0]]["status"] = "finalizing"
        return await super()._serve(route, data, *id)


@cache
def judge(url: str, **settings: Any) -> LLMJudge:
    options = {"model": "gpt-4o", "batch": True, "poll_seconds": 0.001, "retry": QUICK}
    return LLMJudge("judge", DATA, base_url=url, **options | settings)


async def run(server: Provider, journal: Path, wait: bool = True, **settings: Any) -> Ranking:
    oracle, budget = judge(server.url, **settings), Budget(usd=CAP)
    oracle.chat.output_limit.longest_reply = 0  # As in a new process.
    try:
        return await rank(
            DATA.models, [oracle], method=every_cell, budget=budget, journal=journal, wait=wait
        )
    finally:
        assert server.bill - 1e-12 <= read_spend(journal).usd <= CAP


async def finish(server: Provider, journal: Path) -> None:
    """Run again, as a user would after an error, and check that nothing was lost or repeated."""
    wait = server.chance.random() < 0.5
    for _ in range(6):
        if (ranking := await run(server, journal, wait)).stopped == "done":
            break
    assert (ranking.stopped, ranking.health["judge"].verdicts) == ("done", CELLS)
    assert set(server.submitted.values()) == {1}
    assert abs(ranking.spent_in_journal.usd - server.bill) < 1e-9


Spoil = Callable[[web.Response, random.Random], web.Response]

STATUSES = 400, 401, 404, 429, 500, 502
SPOILT: dict[str, Spoil] = {
    **{f"{n} afterwards": lambda reply, chance, n=n: error(n) for n in STATUSES},
    "page": lambda reply, chance: web.Response(text=PAGE),
    "empty object": lambda reply, chance: web.json_response({}),
    "empty": lambda reply, chance: web.Response(),
    "cut": lambda reply, chance: web.Response(body=reply.body[: chance.randrange(len(reply.body))]),
    "a line short": lambda reply, chance: web.Response(body=reply.body[:-1].rpartition(b"\n")[0]),
    "late file": lambda reply, chance: web.Response(body=reply.body.replace(b"output_file", b"x")),
}
"""The request has had its effect, and then its reply is spoilt. With a status alone it has none."""
SETTINGS = {"model": {"model": "gpt-4o-mini"}, "limit": {"max_tokens": 300}}
"""The run is cut off, and the next one has these."""
FAULTS = *STATUSES, *SPOILT, *SETTINGS


async def inject(
    server: Provider, journal: Path, fault: object, due: Callable[[str], bool]
) -> None:
    """One job, which meets the fault at each request for whose route `due` is true."""
    if fault in STATUSES:
        server.trouble = lambda route: error(fault) if due(route) else None
    elif fault in SPOILT:
        spoil = SPOILT[fault]
        server.spoil = lambda route, reply: spoil(reply, server.chance) if due(route) else reply
    else:
        first, loop = asyncio.create_task(run(server, journal)), asyncio.get_running_loop()

        def cut_off(route: str) -> None:
            if due(route):
                loop.call_soon_threadsafe(first.cancel)

        server.after = cut_off
        await asyncio.wait([first])
        if first.cancelled() or first.result().stopped != "done":
            await run(server, journal, **SETTINGS[fault])
    await finish(server, journal)


async def at_each_request(faults: Sequence[object], folder: Path, seed: int = 0) -> int:
    """A job for each request in turn, with one of the faults. Returns the number of jobs."""
    with Provider(seed) as server:
        for nth in count(1):
            server.start_afresh()
            fault, journal = server.chance.choice(faults), folder / f"{nth}.db"
            await inject(server, journal, fault, lambda route, nth=nth: server.requests == nth)
            if server.requests < nth:
                return nth - 1
    raise AssertionError


def main() -> None:
    jobs = 0
    for seed, fault in enumerate(FAULTS):
        with tempfile.TemporaryDirectory() as folder:
            jobs += asyncio.run(at_each_request([fault], Path(folder), seed))
    print(f"{jobs} jobs met one of {len(FAULTS)} faults each, and every check held.")


if __name__ == "__main__":
    main()
