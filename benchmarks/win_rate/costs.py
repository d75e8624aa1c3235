"""What a run costs: after a change to its inputs, with a helper, in CPU, and in idle slots."""

import asyncio
import random
import resource
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.win_rate.curve import curve
from benchmarks.win_rate.populations import Judge, recorded, sample
from benchmarks.win_rate.recorded import full_table, instances, judges
from benchmarks.win_rate.tables import header, mean_and_error, row
from benchmarks.win_rate.traps import on_a_virtual_clock
from rmo_adapters import Replay, families
from rmo_async import Budget, Oracle, rank, rank_sync, simulate
from rmo_async.methods.win_rate import WinRate
from rmo_async.testing.simulation import Instance

_SLOTS = 8, 64, 256
_MEAN_WAIT = np.exp(0.5)
"""Of a log-normal wait whose median and sigma are 1."""


class Watched(Oracle):
    """Another oracle's verdicts, on some of its prompts. It notes what a journal would hold."""

    def __init__(self, inner: Oracle, prompts=None) -> None:
        super().__init__(inner.name)
        self._inner, self._prompts, self.bought = inner, prompts, set()

    def cases(self, left, right):
        cases = self._inner.cases(left, right)
        return (
            [case for case in cases if self.prompt(case) in self._prompts]
            if self._prompts
            else cases
        )

    def prompt(self, case):
        return self._inner.prompt(case)

    def compare_now(self, query):
        self.bought.add(query[:4] if query.case is None else query[:3])
        return self._inner.compare_now(query)


def _bought(items, oracle, seed, prompts=None) -> set:
    """The cells of a run that goes on until it is done."""
    watched = Watched(oracle, prompts)
    simulate(
        "win-rate", Instance(items, [watched], win_rates=Counter()), seeds=[seed], until="proven"
    )
    return watched.bought


def reuse(seeds: range) -> None:
    header("Change to a finished run", "Data", "Runs", "Fresh run", "Added", "Share", "Worst")

    def report(change, data, pairs):
        _reuse_row(change, data, *np.array([(len(new), len(new - old)) for old, new in pairs]).T)

    def thirteenth(name, seed):
        instance = instances(name)[seed % len(instances(name))]
        items = np.random.default_rng(seed).permutation(instance.items)[:13].tolist()
        return (_bought(some, instance.oracles[0], seed) for some in (items[:12], items))

    def more_prompts(seed):
        (oracle,) = instances("qlora_oasst, pooled")[0].oracles
        prompts = sorted({oracle.prompt(case) for case in oracle.cases(*oracle.items[:2])})
        old = set(prompts[: len(prompts) * 9 // 10])
        return (_bought(oracle.items, oracle, seed, some) for some in (old, None))

    report("a 13th model", "ja_mtbench", [thirteenth("ja_mtbench", seed) for seed in seeds])
    few = seeds[: max(len(seeds) // 4, 1)]
    report("a 13th model", "arena_20240814", [thirteenth("arena_20240814", seed) for seed in few])
    report("the last tenth of the prompts", "qlora_oasst", [more_prompts(seed) for seed in few])


def reuse_by_default(seeds: range) -> None:
    """The same for default runs, which start from all that a journal holds."""
    header("Change to a finished run", "Data", "Runs", "Fresh run", "Added", "Share", "Worst")
    for name, prompts in (("ja_mtbench/GPT-4-Turbo", 80), ("alpaca_eval", 200)):
        for change, before in (
            ("a 13th model", (12, prompts)),
            ("the last tenth of the prompts", (13, prompts * 9 // 10)),
        ):
            calls = []
            for seed in seeds[: max(len(seeds) // 2, 1)]:
                models = np.random.default_rng(seed).permutation(recorded(name).shape[1])[:13]
                scores = sample(recorded(name), prompts, seed)[:, models][:, :, models]
                with tempfile.TemporaryDirectory() as folder:
                    journal = Path(folder, "journal.db")
                    _calls(scores, *before, seed, journal)
                    calls.append(
                        [_calls(scores, 13, prompts, seed, one) for one in (None, journal)]
                    )
            _reuse_row(change, name, *np.transpose(calls))


class FirstPrompts(Judge):
    def cases(self, left, right):
        return [case for case in super().cases(left, right) if case < self.count]


def _calls(scores, models, prompts, seed, journal) -> int:
    judge = FirstPrompts(scores)
    judge.count = prompts
    return rank_sync(judge.items[:models], [judge], seed=seed, journal=journal).spent.calls


def _reuse_row(change, data, fresh, added) -> None:
    shares, sizes = added / fresh, (f"{calls.mean():,.0f}" for calls in (fresh, added))
    row(change, data, len(fresh), *sizes, f"{shares.mean():.0%}", f"{shares.max():.0%}")


def helper(seeds: range) -> None:
    """A helper costs a twentieth of a call that counts, and its calls are shown apart."""
    header("Counts", "Helper", "Calls that count", "Helper's calls", "Misordered", "Proven, %")
    for folder, target, cheap, budgets in (
        ("ja_mtbench", "GPT-4.1", "GPT-4.1-mini", (2_000, 4_000)),
        ("vicuna80_prd", "human", "gpt4", (200, 400)),
    ):
        by_name = {oracle.name: oracle for oracle in judges(folder)}
        dear, aide = by_name[target], by_name[cheap]
        aide.weight = 0
        alone = full_table(dear.items, [dear])
        for name, instance, calls in (
            ("none", alone, sorted({*budgets, budgets[1] * 3 // 2, budgets[1] * 2})),
            (cheap, replace(alone, oracles=[dear, aide]), budgets),
        ):
            many = (
                seeds
                if folder == "ja_mtbench"
                else range(seeds.start, seeds.start + 5 * len(seeds))
            )
            results = np.array([curve(instance, calls, seed) for seed in many], float)
            for budget, (wrong, _, proven, _, helped) in zip(
                calls, results.transpose(1, 2, 0), strict=True
            ):
                shown = (
                    f"{helped.mean():,.0f}",
                    mean_and_error(wrong),
                    mean_and_error(proven, 1, 100),
                )
                row(f"{folder}, {target}", name, f"{budget:,}", *shown)


def slots(seeds: range) -> None:
    header("Items", "Runs", "Slots busy", "Least")
    for size in (8, 30):
        busy = []
        for seed in seeds:
            instance = families.equal(
                size, 1, seed, gap=0.02, latency=1, latency_sigma=1, concurrency=256
            )
            budget = Budget(calls=50_000)
            ranking, seconds = on_a_virtual_clock(
                rank(instance.items, instance.oracles, budget=budget, seed=seed)
            )
            busy.append(ranking.spent.calls * _MEAN_WAIT / (256 * seconds))
        row(size, len(busy), f"{np.mean(busy):.0%}", f"{min(busy):.0%}")


class Waiting(Judge):
    async def compare(self, query):
        await asyncio.sleep(self.waits.lognormvariate(0, 1))
        return self.compare_now(query)


def slots_by_default(seeds: range) -> None:
    """Each cell is the share of the slots that is busy. More calls in flight steer less well."""
    header("Data", "look_ahead", "Calls", *(f"{slots} slots" for slots in _SLOTS))
    for name, prompts in (("vicuna80_prd/gpt4", 80), ("qlora_oasst", 200), ("alpaca_eval", 200)):
        for look_ahead in (1, 4):
            method, table = WinRate(look_ahead=look_ahead), recorded(name)
            calls, busy = np.mean(
                [
                    [_busy(sample(table, prompts, seed), method, slots, seed) for slots in _SLOTS]
                    for seed in seeds[: max(len(seeds) // 4, 1)]
                ],
                axis=0,
            ).T
            row(name, look_ahead, f"{calls[0]:,.0f}", *(f"{share:.0%}" for share in busy))


def _busy(scores, method, slots, seed) -> tuple[int, float]:
    judge = Waiting(scores, concurrency=slots)
    judge.waits = random.Random(seed)
    ranking, seconds = on_a_virtual_clock(rank(judge.items, [judge], method=method, seed=seed))
    return ranking.spent.calls, ranking.spent.calls * _MEAN_WAIT / (slots * seconds)


def scale(seeds: range) -> None:
    """Through `rank_sync`. Memory is the process's peak so far, so the rows rise."""
    header("Models", "Prompts", "Cells", "Calls", "CPU a call", "Peak memory", "Proven")
    for size, prompts, calls in (
        (20, 500, 5_000),
        (20, 5_000, 50_000),
        (200, 5_000, 50_000),
        (200, 5_000, 500_000),
        (63, 1_000, 100_000),
    ):
        chance = np.random.default_rng(seeds.start)
        scores = chance.normal(size=(size, 1)) + chance.normal(size=(size, prompts))
        oracle = Replay.from_scores("judge", [f"model-{n}" for n in range(size)], scores)
        start = time.process_time()
        ranking = rank_sync(oracle.items, [oracle], tolerance=0, budget=Budget(calls=calls))
        each = (time.process_time() - start) / ranking.spent.calls
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        sizes = (f"{n:,}" for n in (size, prompts, ranking.cells, ranking.spent.calls))
        row(*sizes, f"{each * 1e6:.0f} µs", f"{peak:,.0f} MB", f"{ranking.share_proven:.0%}")
