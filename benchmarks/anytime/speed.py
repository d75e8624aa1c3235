"""Wall time on a virtual clock, and the method's own CPU."""

import asyncio
import time
from statistics import fmean

import looptime

from benchmarks.papers.output import print_table, rounded
from rmo_adapters import families
from rmo_async import rank
from rmo_async.methods.anytime import RmoAnytime
from rmo_async.testing.simulation import simulate

SLOTS = 64
SEEDS = 32


def on_the_clock(seed, size=64):
    """The virtual seconds of one run, and those of its calls if every slot were always busy."""
    instance = families.paper(size, seed=seed, latency=(0.5, 1.5), concurrency=SLOTS)
    for oracle in instance.oracles:
        oracle.endpoint = "shared"
    with asyncio.Runner(loop_factory=lambda: looptime.new_event_loop(start=0)) as runner:
        ranking = runner.run(
            rank(instance.items, instance.oracles, method="rmo-anytime", seed=seed)
        )
        seconds = runner.get_loop().time()
    return seconds, ranking.spent.calls / SLOTS


class Timed:
    """Adds up the CPU spent inside the method."""

    seconds = 0.0

    def __call__(self, problem):
        routine, replies = RmoAnytime()(problem), None
        while True:
            start = time.process_time()
            try:
                step = routine.send(replies)
            except StopIteration as stop:
                return stop.value
            finally:
                self.seconds += time.process_time() - start
            replies = yield step


def cpu_row(size, seeds):
    timed = Timed()
    run = simulate(timed, lambda seed: families.paper(size, seed=seed), seeds=seeds)
    return [size, rounded(run.calls), f"{1e6 * timed.seconds / len(seeds) / run.calls:.0f}"]


def main(first_seed):
    runs = [on_the_clock(seed) for seed in range(first_seed, first_seed + SEEDS)]
    ratios = [seconds / ideal for seconds, ideal in runs]
    seconds, ideal = (f"{fmean(column):.0f}" for column in zip(*runs, strict=True))
    print_table(
        ["Seconds", "Calls × 1 s / 64", "Mean ratio", "Worst ratio"],
        [[seconds, ideal, f"{fmean(ratios):.2f}", f"{max(ratios):.2f}"]],
    )
    print_table(
        ["N", "Calls", "µs a call"],
        [cpu_row(size, range(first_seed, first_seed + 3)) for size in (16, 64, 256, 1024)],
    )
