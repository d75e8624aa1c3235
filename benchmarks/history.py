"""A leaderboard that is kept for months.

python -m benchmarks.history weeks [SEEDS]    what a new model costs, and whether ratings stay put
python -m benchmarks.history noise [RUNS]     how often `rmo compare` calls noise a real move
python -m benchmarks.history power [PAIRS]    how often it finds a move that is real
python -m benchmarks.history commands         CPU time of the commands on a journal of 200 runs
"""

import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from itertools import combinations, cycle
from pathlib import Path
from statistics import fmean

import numpy as np

from rmo_async import Budget, Dataset, Ranking, rank_sync
from rmo_async.data import AnswerOracle, Prompt
from rmo_async.history.comparison import compare
from rmo_async.history.moves import Move, moves
from rmo_async.stats.seeds import nth_uniform

_MOST_PROMPTS = 400
_STRENGTHS = [0.0, 0.5, -0.4, 0.9, 0.2, -0.8, 0.6, 1.1, -0.1, 0.8, 1.3, 0.4]
# Each week's models (numbers in _STRENGTHS), prompts, and version of the judge.
WEEKS = [
    ([0, 1, 2, 3, 4, 5], 100, "1"),
    ([0, 1, 2, 3, 4, 5, 6], 100, "1"),
    ([0, 1, 2, 3, 4, 5, 6, 7], 100, "1"),
    ([0, 1, 2, 3, 4, 6, 7], 100, "1"),
    ([0, 1, 2, 3, 4, 6, 7, 8], 100, "1"),
    ([0, 1, 2, 3, 4, 6, 7, 8], 140, "1"),
    ([0, 1, 2, 3, 4, 6, 7, 8, 9], 140, "1"),
    ([0, 1, 3, 4, 6, 7, 9], 140, "1"),
    ([0, 1, 3, 4, 6, 7, 9], 140, "2"),
    ([0, 1, 3, 4, 6, 7, 9, 10], 140, "2"),
    ([0, 1, 3, 4, 6, 7, 9, 10, 11], 140, "2"),
    ([0, 1, 3, 6, 7, 9, 10, 11], 140, "2"),
]


class Judge(AnswerOracle):
    """An answer starts with its quality, which this judge sees through logistic noise."""

    async def compare(self, query):
        left, right = (float(text.split()[0]) for (text,) in self.answers(query))
        return float(nth_uniform(query.seed, 0) < 1 / (1 + np.exp(2 * (right - left))))


def answers(
    strengths: Mapping[int, float], prompts: int, world: int, samples: Mapping[int, int] = {}
) -> Dataset:
    """Half of an answer's luck belongs to its model and prompt, and half to its sample."""
    asked = {str(n): Prompt(str(n), (f"Question {n}?",)) for n in range(prompts)}
    given = {}
    for model, strength in strengths.items():
        seeds = [world, model, 0], [world, model, 1 + samples.get(model, 0)]
        luck = sum(np.random.default_rng(seed).normal(0, 0.7, _MOST_PROMPTS) for seed in seeds)
        given[f"model-{model}"] = {
            id: (f"{strength + luck[int(id)]:.6f} by {model}",) for id in asked
        }
    return Dataset(asked, given)


def ranked(data: Dataset, version: str = "1", calls: int = 10**6, **options) -> Ranking:
    judge = Judge("judge", data, version=version, usd_per_call=0.001)
    return rank_sync(data.models, judge, budget=Budget(calls=calls, per="run"), **options)


def twelve_weeks(world: int, journal: Path) -> tuple[list[float], list[bool]]:
    """Each newcomer's calls over its share of a fresh run, which is 1/N of N models' calls.
    And each later rating, as to whether it lies in the model's first interval on that table."""
    ratios, inside, first, last = [], [], {}, None
    for models, prompts, version in WEEKS:
        data = answers({model: _STRENGTHS[model] for model in models}, prompts, world)
        ranking = ranked(data, version, baseline="model-0", seed=world, journal=journal)
        if not last or last[1:] != (prompts, version):
            first = {}
        elif set(models) - set(last[0]):
            fresh = ranked(data, version, baseline="model-0", seed=world).spent.calls
            ratios.append(ranking.spent.calls / (fresh / len(models)))
        for item, row in ranking.standings.items():
            if item in first and item != "model-0":
                inside.append(first[item].low <= row.rating.value <= first[item].high)
            first.setdefault(item, row.rating)
        last = models, prompts, version
    return ratios, inside


def weeks(worlds: int = 3) -> None:
    every = []
    for world in range(worlds):
        with tempfile.TemporaryDirectory() as folder:
            ratios, inside = twelve_weeks(world, Path(folder, "journal.db"))
        every += ratios
        shares = " ".join(f"{ratio:.2f}" for ratio in ratios)
        print(f"seed {world}: shares {shares}; {sum(inside)} of {len(inside)} inside", flush=True)
    print(f"A new model costs {fmean(every):.2f} times its share, and at most {max(every):.2f}.")


def false_moves(runs: int = 60) -> None:
    """Every two of `runs` runs are compared. No two share a prompt, which is the noisiest case."""
    four = {0: 0.0, 1: 0.3, 2: -0.3, 3: 0.6}
    cases = {
        "100 calls": [(four, 100)],
        "no cap": [(four, 10**6)],
        "no cap, and half have two more models": [(four, 10**6), (four | {4: 1.5, 5: -1}, 10**6)],
    }
    for name, kinds in cases.items():
        rankings = [
            ranked(answers(strengths, 40, world), calls=calls, seed=world)
            for world, (strengths, calls) in zip(range(1000, 1000 + runs), cycle(kinds))
        ]
        rate = fmean(any(x.real for x in moves(*two, {})) for two in combinations(rankings, 2))
        print(f"{name}: a false move in {rate:.1%} of comparisons", flush=True)


def power(pairs: int = 20) -> None:
    """One of six models gives new answers to 100 prompts, and the others' verdicts are reused."""
    six = dict(enumerate(_STRENGTHS[:6]))
    found: dict[float, list[dict[str, Move]]] = {0: [], 0.5: [], 0.75: []}
    for world in range(pairs):
        with tempfile.TemporaryDirectory() as folder:
            first = Path(folder, "first.db")
            ranked(answers(six, 100, world), seed=world, journal=first)
            for gain, comparisons in found.items():
                journal = Path(shutil.copy(first, Path(folder, f"{gain}.db")))
                ranked(answers(six | {0: gain}, 100, world, {0: 1}), seed=world, journal=journal)
                comparisons.append({x.item: x for x in compare((journal, 1), (journal, 2)).moves})
    for comparisons in found.values():
        own = [one.pop("model-0") for one in comparisons]
        others = sum(any(x.real for x in one.values()) for one in comparisons)
        print(
            f"{100 * fmean(x.own_change for x in own):+.0f} points: called real in "
            f"{sum(x.real for x in own)} of {pairs}, and another model's move in {others}"
        )


def commands(runs: int = 200) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for run in range(runs):
            data = answers(dict(enumerate(_STRENGTHS[:8])), 40 + run // 4, 0, {7: run // 20})
            ranked(data, seed=run, baseline="model-0", journal=Path(folder, "journal.db"))
        for command in ("report", "history", "compare"):
            seconds = min(_cpu_seconds(command, folder) for _ in range(3))
            print(f"rmo {command}: {seconds:.2f} s of CPU")


def _cpu_seconds(*words: str) -> float:
    launch = "import sys; from rmo_async.cli.main import main; sys.exit(main())"
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, "-c", launch, *words], check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


if __name__ == "__main__":
    parts = {"weeks": weeks, "noise": false_moves, "power": power, "commands": commands}
    parts[sys.argv[1]](*map(int, sys.argv[2:]))
