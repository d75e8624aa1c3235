"""The Batch API on a loopback server: rounds and dollars, kills, a tight cap, and memory."""

import argparse
import multiprocessing
import random
import re
import resource
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import anyio
import numpy as np

from benchmarks.judge_throughput import every_cell
from benchmarks.win_rate.tables import header, row
from rmo_adapters import LLMJudge
from rmo_async import Budget, Dataset, Gate, Ranking, rank_sync
from rmo_async.data import Prompt
from tests.llm.batch_server import ENDED, BatchServer, prompt_tokens
from tests.llm.judging import graded
from tests.llm.server import Call, longer_wins, verdict

MODEL, INPUT_USD, OUTPUT_USD = "gpt-4o", 2.5e-6, 10e-6
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        __name__,
        "rmo_async.api",
        "rmo_async.methods.win_rate",
        "rmo_adapters.llm.prices",
        "rmo_adapters.llm.connection",
    ]
)
ROUTES = "POST files", "POST batches", "GET batches id", "GET files id content", "DELETE files id"


class World:
    """Models 300 Elo apart in all, answers of 1,600 characters, and a noisy judge with a bias."""

    def __init__(self, seed: int, models: int = 12, prompts: int = 500) -> None:
        chance = np.random.default_rng(seed)
        quality = chance.uniform(0, 1.7, (models, 1)) + chance.normal(0, 1, (models, prompts))
        margin = (
            quality[:, None] - quality + 0.3 + chance.logistic(0, 0.5, (models, *quality.shape))
        )
        self.scores = np.where(abs(margin) < 0.2, 0.5, margin > 0)
        self.lengths = chance.lognormal(np.log(200), 0.35, self.scores.shape).astype(int)
        both = (self.scores + 1 - self.scores.transpose(1, 0, 2)).mean(axis=2) / 2
        self.win_rates = (both.sum(axis=1) - 0.5) / (models - 1)
        self.data = Dataset(
            {str(p): Prompt(str(p), (f"Question {p}?",)) for p in range(prompts)},
            {
                f"m{m}": {str(p): (f"#{m}.{p}" + " word" * 320,) for p in range(prompts)}
                for m in range(models)
            },
        )
        self.usd = 0.0
        """At direct prices. A batch costs half."""

    def __call__(self, call: Call) -> object:
        (left, prompt), (right, _) = re.findall(r"#(\d+)\.(\d+)", call.prompt)
        cell = int(left), int(right), int(prompt)
        usage = prompt_tokens(call.body), int(min(self.lengths[cell], call.limit))
        self.usd += usage[0] * INPUT_USD + usage[1] * OUTPUT_USD
        finish = "stop" if usage[1] == self.lengths[cell] else "length"
        return verdict(call, "BCA"[int(2 * self.scores[cell])], usage=usage, finish=finish)

    def error(self, ranking: Ranking) -> float:
        """The mean squared distance from the win rates that judging everything gives."""
        found = [ranking.standings[model].win_rate.value for model in self.data.models]
        return float(np.mean((found - self.win_rates) ** 2))


def run(url: str, data: Dataset, *, batch: bool = True, usd: float = 1000, **options) -> Ranking:
    judge = LLMJudge(
        "judge", data, model=MODEL, base_url=url, batch=batch, poll_seconds=0.002, concurrency=32
    )
    with tempfile.TemporaryDirectory() as scratch:
        options.setdefault("journal", Path(scratch, "journal.db"))
        return rank_sync(data.models, [judge], budget=Budget(usd=usd), **options)


def counting_rounds(server: BatchServer) -> list[int]:
    """A round starts with a batch that is submitted after another has ended."""
    rounds, depth = [0], {}

    def after(route: str) -> None:
        if route == "POST batches":
            ended = [depth[id] for id in depth if server.batches[id]["status"] in ENDED]
            depth[list(server.batches)[-1]] = 1 + max(ended, default=0)
            rounds[0] = max(depth.values())

    server.after = after
    return rounds


JOBS = {
    "leaderboard": ((8, 120), {}),
    "gate": ((2, 300), {"method": Gate(candidate="m1", baseline="m0")}),
    "texts": ((200, 1), {"top": 10}),
}
"""The models and prompts of each job, and its options."""


def costs(job: str, seeds: int) -> None:
    size, options = JOBS[job]
    header("Job", "Sent", "Most rounds", "Calls", "Dollars", "Error in points")
    for batch in (True, False):
        runs = []
        for seed in range(seeds):
            world = World(seed, *size)
            with BatchServer(world, keep_calls=False) as server:
                rounds = counting_rounds(server)
                ranking = run(server.url, world.data, batch=batch, seed=seed, **options)
            error = 0.0 if options else world.error(ranking)
            runs.append((rounds[0], ranking.spent.calls, ranking.spent.usd, error))
        _, calls, usd, error = np.mean(runs, axis=0)
        sent, most = "In batches" if batch else "Direct", max(runs)[0] or ""
        row(
            job, sent, most, f"{calls:,.0f}", f"${usd:.2f}", f"{100 * error**0.5:.2f}" * bool(error)
        )


def tight_caps(job: str) -> None:
    size, options = JOBS[job]
    header("Cap", "Rounds", "Calls", "Spent", "Stopped", "Retries")
    needed = 0.0
    for share in (None, 5, 1.5):
        world, cap = World(0, *size), needed * share if share else 1000
        with BatchServer(world, keep_calls=False) as server:
            rounds = counting_rounds(server)
            ranking = run(server.url, world.data, usd=cap, **options)
        spent, needed = ranking.spent, needed or ranking.spent.usd
        assert world.usd / 2 <= cap
        row(
            f"${cap:.2f}", *rounds, spent.calls, f"${spent.usd:.2f}", ranking.stopped, spent.retries
        )


class Kills(NamedTuple):
    during: Counter[str]
    """The request that the server was working on, or had last answered."""
    submitted_twice: int
    results_lost: int
    over_the_cap: int
    files_left: int


def _small_run(url: str, journal: Path, usd: float) -> Ranking:
    return run(url, World(0, 4, 30).data, usd=usd, journal=journal)


def kills(count: int, seed: int = 0) -> Kills:
    """Each run is killed up to three times. Every other one has a cap that ends it early."""
    chance, during, totals = random.Random(seed), Counter[str](), np.zeros(4, int)
    with tempfile.TemporaryDirectory() as scratch:
        with BatchServer(World(0, 4, 30)) as server:
            expected = _small_run(server.url, Path(scratch, "whole.db"), 1000)
        while during.total() < count:
            world, journal = World(0, 4, 30), Path(scratch, f"{chance.random()}.db")
            cap = chance.choice([1000, expected.spent.usd / 2])
            with BatchServer(world) as server:
                for _ in range(min(3, count - during.total())):
                    during.update(_kill(server, (server.url, journal, cap), chance))
                ranking = _small_run(server.url, journal, cap)
                spent = ranking.spent_in_journal
                totals += (
                    sum(times - 1 for times in server.submitted.values()),
                    len(server.submitted) - ranking.health["judge"].verdicts
                    if cap == 1000
                    else server.count - (spent.calls - spent.calls_unknown),
                    world.usd / 2 > cap or abs(world.usd / 2 - spent.usd) > 1e-6,
                    len(server.files),
                )
    return Kills(during, *totals.tolist())


def _kill(server: BatchServer, arguments: tuple, chance: random.Random) -> list[str]:
    """Kill a run within 15 ms of a random request, which the server takes 10 ms over."""
    routes: list[str] = []
    kind, nth = chance.choice(ROUTES), chance.choice((1, 1, 2))

    async def arrive(route: str) -> None:
        routes.append(route)
        await anyio.sleep(0.005)

    server.trouble, server.after = arrive, lambda route: anyio.sleep(0.005)
    child = PROCESSES.Process(target=_small_run, args=arguments)
    child.start()
    while child.is_alive() and routes.count(kind) < nth:
        time.sleep(0.002)
    time.sleep(chance.uniform(0, 0.015))
    child.kill()
    child.join()
    return routes[-1:] if child.exitcode == -9 else []


def _one_round(url: str, prompts: int, journal: Path, figures) -> None:
    data = graded(16, prompts, words=350)
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.process_time()
    ranking = run(url, data, usd=10_000, journal=journal, method=every_cell)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert (ranking.stopped, ranking.spent.failures) == ("done", 0)
    figures.put((ranking.spent.calls, before / 1024, peak / 1024, time.process_time() - start))


def memory() -> None:
    header("Requests", "Batches", "MB uploaded", "MB before", "Peak MB", "CPU seconds")
    for prompts in (25, 100):
        with (
            BatchServer(longer_wins, keep_calls=False) as server,
            tempfile.TemporaryDirectory() as scratch,
        ):
            figures, journal = PROCESSES.SimpleQueue(), Path(scratch, "journal.db")
            child = PROCESSES.Process(
                target=_one_round, args=(server.url, prompts, journal, figures)
            )
            child.start()
            child.join()
            assert child.exitcode == 0
            calls, *more = figures.get()
            row(f"{calls:,}", len(server.batches), *map(round, (server.uploaded / 1e6, *more)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["costs", "caps", "kills", "memory"])
    parser.add_argument("--job", choices=JOBS, default="leaderboard")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--kills", type=int, default=100)
    arguments = parser.parse_args()
    parts = {
        "costs": lambda: costs(arguments.job, arguments.seeds),
        "caps": lambda: tight_caps(arguments.job),
        "kills": lambda: print(kills(arguments.kills)),
        "memory": memory,
    }
    parts[arguments.part]()


if __name__ == "__main__":
    main()
