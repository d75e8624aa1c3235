"""What a run costs: after a change to its inputs, with a helper, in CPU, and in idle slots."""

import asyncio
import random
import resource
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.win_rate.populations import Judge, recorded
from benchmarks.win_rate.tables import header, row
from benchmarks.win_rate.traps import on_a_virtual_clock
from benchmarks.win_rate.trials import mean_of, trial
from benchmarks.win_rate.worlds import draw_features, population
from rmo_adapters import Replay
from rmo_async import Budget, rank, rank_sync
from rmo_async.methods.win_rate import WinRate

_SLOTS = 8, 64, 256
_MEAN_WAIT = np.exp(0.5)
"""Of a log-normal wait whose median and sigma are 1."""


def reuse(seeds: range) -> None:
    header("Change to a finished run", "Data", "Runs", "Fresh run", "Added", "Over its share")
    for name, prompts in (("ja_mtbench/GPT-4-Turbo", 80), ("alpaca_eval", 200)):
        for change, before, share in (
            ("a 13th model", (12, prompts), 1 / 13),
            ("the last tenth of the prompts", (13, prompts * 9 // 10), 1 / 10),
        ):
            calls = []
            for seed in seeds[: max(len(seeds) // 2, 1)]:
                scores = recorded(name).sample(prompts, seed).scores[:, 0]
                models = np.random.default_rng(seed).permutation(scores.shape[1])[:13]
                scores = scores[:, models][:, :, models]
                with tempfile.TemporaryDirectory() as folder:
                    journal = Path(folder, "journal.db")
                    _calls(scores, *before, seed, journal)
                    calls.append([_calls(scores, 13, prompts, seed, x) for x in (None, journal)])
            fresh, added = np.mean(calls, axis=0)
            times = f"{added / fresh / share:.2f}x"
            row(change, name, len(calls), f"{fresh:,.0f}", f"{added:,.0f}", times)


class FirstPrompts(Judge):
    def cases(self, left, right):
        return [case for case in super().cases(left, right) if case < self.count]


def _calls(scores, models, prompts, seed, journal) -> int:
    judge = FirstPrompts(scores)
    judge.count = prompts
    return rank_sync(judge.items[:models], [judge], seed=seed, journal=journal).spent.calls


def helper(seeds: range) -> None:
    """A helper costs a twentieth of a call that counts. Each row has the same runs without it."""
    header("World", "Runs", "Dear calls", "The whole bill", "Extra variance", "Without the helper")
    seeds = range(seeds.start, seeds.start + 2 * len(seeds))
    for kind in ("good", "useless"):
        drawn = [draw_features(seed, helper=kind, judges=1) for seed in seeds]
        worlds = ((population(x, seed), x.prompts) for x, seed in zip(drawn, seeds, strict=True))
        _helper_row(f"random, a {kind} helper", worlds, seeds)
    for name in ("ja_mtbench/GPT-4.1+GPT-4.1-mini", "vicuna80_prd/gpt4+claude"):
        world = replace(recorded(name), weights=np.array([1, 0]))
        _helper_row(name, [(world, 80)] * (len(seeds) // 2), seeds)


def _helper_row(name, worlds, seeds) -> None:
    helped, alone = [], []
    for (world, prompts), seed in zip(worlds, seeds, strict=False):
        helped.append(trial(world, prompts, seed))
        bare = replace(world, scores=world.scores[:, :1], weights=world.weights[:1])
        alone.append(trial(bare, prompts, seed))
    count, helped, alone = len(helped), mean_of(helped), mean_of(alone)
    bill = helped.calls_an_answer + helped.helper_calls_an_answer / 20
    changes = (f"{x / alone.calls_an_answer - 1:+.0%}" for x in (helped.calls_an_answer, bill))
    row(name, count, *changes, f"{helped.extra_variance:.2f}", f"{alone.extra_variance:.2f}")


class Waiting(Judge):
    async def compare(self, query):
        await asyncio.sleep(self.waits.lognormvariate(0, 1))
        return self.compare_now(query)


def slots(seeds: range) -> None:
    """Each cell is the share of the slots that is busy. More calls in flight steer less well."""
    header("Data", "look_ahead", "Calls", *(f"{slots} slots" for slots in _SLOTS))
    for name, prompts in (("vicuna80_prd/gpt4", 80), ("alpaca_eval", 200)):
        for look_ahead in (1, 4):
            method, world = WinRate(look_ahead=look_ahead), recorded(name)
            runs = [
                [_busy(world.sample(prompts, seed), method, slots, seed) for slots in _SLOTS]
                for seed in seeds[: max(len(seeds) // 10, 1)]
            ]
            calls, busy = np.mean(runs, axis=0).T
            row(name, look_ahead, f"{calls[0]:,.0f}", *(f"{share:.0%}" for share in busy))


def _busy(sample, method, slots, seed) -> tuple[int, float]:
    judge = Waiting(sample.scores[:, 0], concurrency=slots)
    judge.waits = random.Random(seed)
    ranking, seconds = on_a_virtual_clock(rank(judge.items, [judge], method=method, seed=seed))
    return ranking.spent.calls, ranking.spent.calls * _MEAN_WAIT / (slots * seconds)


class Noisy(Judge):
    """Both orders of every pair, with no table in memory."""

    def __init__(self, size, prompts, seed):
        super().__init__(np.empty((0, size, size)))
        chance = np.random.default_rng(seed)
        self._quality = chance.normal(0, 0.5, size) + chance.normal(size=(prompts, size))

    def cases(self, left, right):
        return range(len(self._quality))

    def compare_now(self, query):
        left, right = (self._quality.item(query.case, int(item)) for item in query[:2])
        return float(left - right > random.Random(query.seed).gauss(0, 0.7))


def scale(seeds: range) -> None:
    """Through `rank_sync`. Memory is the process's peak so far, so the rows rise."""
    header("Models", "Prompts", "Cells", "Calls", "CPU a call", "Peak memory")
    scores = np.random.default_rng(seeds.start).normal(size=(100, 2_000))
    for oracle, prompts, calls in (
        (Noisy(20, 500, seeds.start), 500, None),
        (Replay.from_scores("judge", [str(n) for n in range(100)], scores), 2_000, 10_000),
        (Noisy(30, 2_000, seeds.start), 2_000, None),
    ):
        start = time.process_time()
        ranking = rank_sync(oracle.items, [oracle], budget=Budget(calls=calls))
        each = (time.process_time() - start) / ranking.spent.calls
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        sizes = (f"{n:,}" for n in (len(oracle.items), prompts, ranking.cells, ranking.spent.calls))
        row(*sizes, f"{each * 1e3:.2f} ms", f"{peak:,.0f} MB")
