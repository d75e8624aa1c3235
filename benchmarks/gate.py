"""The gate's error rate, power and calls, beside two tests that a team might use instead.

python -m benchmarks.gate [--runs 2000]
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from benchmarks.many_items.waiting import timed
from benchmarks.shared_data import SHARED_DATA
from rmo_async import Budget, NoVerdict, Oracle, Query, Ranking
from rmo_async.methods.gate import Gate
from rmo_async.protocol import Problem, Routine
from rmo_async.ranking import GateDecision
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.offline import run_offline

Scores = NDArray[np.float64]
PAIR = ["new", "old"]
FIRST_SEED = 10_000


class Table(Oracle):
    """`scores[prompt, order]` is the score of "new", shown first and then second. NaN fails."""

    def __init__(self, name: str, scores: Scores, **options: Any) -> None:
        super().__init__(name, **options)
        self._scores = scores.tolist()

    def cases(self, left: str, right: str) -> Sequence[int]:
        return range(len(self._scores))

    async def compare(self, query: Query) -> float:
        score = self._scores[query.case][query.left != "new"]
        if score != score:
            raise NoVerdict("unreadable")
        return float(score if query.left == "new" else 1 - score)


class Templates(Table):
    """`templates[prompt]` is the cluster of each prompt."""

    def __init__(self, name: str, scores: Scores, templates: Sequence[int]) -> None:
        super().__init__(name, scores)
        self._templates = templates

    def cluster(self, case: int) -> int:
        return self._templates[case]


class Dropping(Table):
    """The prompts on which "new" gave no answer are dropped."""

    def __init__(self, name: str, scores: Scores, dropped: Sequence[int]) -> None:
        super().__init__(name, scores)
        self.missing = [("new", prompt) for prompt in dropped]
        self._cases = sorted(set(range(len(scores))) - set(dropped))

    def cases(self, left: str, right: str) -> Sequence[int]:
        return self._cases


class Task(Table):
    """It judges only these prompts."""

    def __init__(self, name: str, scores: Scores, prompts: Sequence[int], **options: Any) -> None:
        super().__init__(name, scores, **options)
        self._cases = prompts

    def cases(self, left: str, right: str) -> Sequence[int]:
        return self._cases


def noisy(random: np.random.Generator, mean: float, prompts: int) -> list[Scores]:
    """One judge. The chance of winning differs from prompt to prompt."""
    chances = random.beta(2 * mean, 2 * (1 - mean), (prompts, 1))
    return [(random.random((prompts, 2)) < chances).astype(float)]


def unanimous(random: np.random.Generator, mean: float, prompts: int) -> list[Scores]:
    """Three judges, whose six verdicts on a prompt always agree: they are worth only one."""
    return [np.repeat(random.random((prompts, 1)) < mean, 2, axis=1).astype(float)] * 3


def first_wins(random: np.random.Generator, mean: float, prompts: int) -> list[Scores]:
    """On 60% of the prompts, the judge picks whichever answer comes first."""
    [fair] = noisy(random, 0.5 + (mean - 0.5) / 0.4, prompts)
    return [np.where(random.random((prompts, 1)) < 0.6, [1.0, 0.0], fair)]


def rare_routs(random: np.random.Generator, mean: float, prompts: int) -> list[Scores]:
    """Soft scores: a narrow win on 19 prompts in 20, and a rout on the last."""
    return [np.repeat((random.random((prompts, 1)) < 0.95) * mean / 0.95, 2, axis=1)]


def losses_fail(random: np.random.Generator, mean: float, prompts: int) -> list[Scores]:
    """Half of the candidate's losses come back as failures."""
    [scores] = noisy(random, mean, prompts)
    return [np.where((scores == 0) & (random.random(scores.shape) < 0.5), np.nan, scores)]


World = Callable[[np.random.Generator, float, int], list[Scores]]
WORLDS: list[World] = [noisy, unanimous, first_wins, rare_routs, losses_fail]


def templates(random: np.random.Generator, told: bool) -> list[Oracle]:
    """20 templates with five variants each. The variants of a template win or lose together."""
    owner = np.repeat(np.arange(20), 5)
    scores = unanimous(random, 0.5, 20)[0][owner]
    return [Templates("judge", scores, owner.tolist()) if told else Table("judge", scores)]


def uneven_templates(random: np.random.Generator, told: bool) -> list[Oracle]:
    """The candidate wins on the 3 in 4 that have one variant, and loses on those with three.
    If not `told`, the gate sees one variant of each, as if clusters counted equally."""
    wins = random.random(60) < 0.75
    owner = np.repeat(np.arange(60), np.where(wins, 1, 3 if told else 1))
    scores = np.repeat(wins[owner, None], 2, axis=1).astype(float)
    return [Templates("judge", scores, owner.tolist())]


def worst_fifth_missing(random: np.random.Generator, told: bool) -> list[Oracle]:
    """The candidate has no answer to the fifth of the 80 prompts on which it would do worst."""
    chances = random.random(80)
    scores = (random.random((80, 2)) < chances[:, None]).astype(float)
    dropped = np.flatnonzero(chances < 0.2).tolist()
    return [Dropping("judge", scores, dropped) if told else Table("judge", scores[chances >= 0.2])]


def more_judges_on_wins(random: np.random.Generator, told: bool) -> list[Oracle]:
    """Three judges see the task where the candidate scores 75%, and one the task where it scores
    25%. If not `told`, the three get the weights that a sum of weights would give them."""
    easy = random.random(80) < 0.5
    scores = np.where(easy[:, None], *noisy(random, 0.75, 80), *noisy(random, 0.25, 80))
    chat, code = np.flatnonzero(easy).tolist(), np.flatnonzero(~easy).tolist()
    panel = [Task(f"chat-{n}", scores, chat, weight=1 if told else 3) for n in range(3)]
    return [*panel, Task("code", scores, code)]


Trap = Callable[[np.random.Generator, bool], list[Oracle]]
TRAPS: list[Trap] = [templates, uneven_templates, worst_fifth_missing, more_judges_on_wins]
"""In each, the true win rate is a half. With `told` False, the gate can't see the trap."""


def decide(
    oracles: Sequence[Oracle], margin: float = 0.0, budget: Budget | None = None, **settings: Any
) -> Ranking:
    job = Job.checked(PAIR, oracles, budget=budget, **settings)
    return run_offline(job, Gate("new", "old", margin), "gate")


def trials(
    world: World, mean: float, prompts: int, seeds: range, **settings: Any
) -> list[tuple[Ranking, list[Scores]]]:
    """Each seed has its own sample of prompts."""
    found = []
    for seed in seeds:
        tables = world(np.random.default_rng(seed), mean, prompts)
        oracles = [Table(f"judge-{n}", scores) for n, scores in enumerate(tables)]
        found.append((decide(oracles, seed=seed, **settings), tables))
    return found


def share_decided(trap: Trap, seeds: range, *, told: bool = True, **settings: Any) -> float:
    runs = (decide(trap(np.random.default_rng(x), told), seed=x, **settings) for x in seeds)
    return fmean(ranking.decision != "undecided" for ranking in runs)


def growing(
    mean: float, sizes: Sequence[int], seed: int, *, remember: bool = True, **settings: Any
) -> Ranking:
    """A team that adds prompts, and runs the gate again, for as long as it is undecided."""
    [scores], memo = noisy(np.random.default_rng(seed), mean, sizes[-1]), ""

    def gate(problem: Problem) -> Routine[GateDecision]:
        nonlocal memo
        problem.memo = memo * remember
        decision = yield from Gate("new", "old")(problem)
        memo = problem.next_memo
        return decision

    for size in sizes:
        job = Job.checked(PAIR, [Table("judge", scores[:size])], seed=seed, **settings)
        if (ranking := run_offline(job, gate, "gate")).decision != "undecided":
            break
    return ranking


def t_test_passes(tables: list[Scores], line: float, error: float) -> bool:
    """Judge everything, drop the failures, and test the prompts' means."""
    means = np.ma.masked_invalid(tables).mean(axis=(0, 2)).compressed()
    spread = means.std(ddof=1) / np.sqrt(len(means))
    return bool(means.mean() - line > _t_quantile(error, len(means) - 1) * spread)


@cache
def _t_quantile(error: float, freedom: int) -> float:
    return float(stats.t.isf(error, freedom))


def kelly_passes(tables: list[Scores], line: float, error: float) -> bool:
    """The usual anytime-valid test: stake the gains' running mean over their mean square."""
    gains = np.nan_to_num(np.array(tables)).mean(axis=(0, 2)) / line - 1
    sums, squares = np.cumsum(gains) - gains, np.cumsum(gains**2) - gains**2
    stakes = np.clip(sums / (squares + 0.5), 0, 0.95)
    return bool(np.cumprod(1 + stakes * gains).max() >= 1 / error)


def covers(ranking: Ranking, mean: float) -> bool:
    rate = ranking.gate and ranking.gate.win_rate
    return not rate or rate.low <= mean <= rate.high


def reruns(runs: int) -> None:
    print("\n| True score | Prompts at each run | Decided | With no memory |\n|---|---|---|---|")
    for mean, sizes, count in [
        (0.5, range(40, 241, 20), runs // 4),
        (0.5, (50, 100, 200), runs),
        (0.6, (80, 200, 400), runs // 4),
    ]:
        seeds = range(FIRST_SEED, FIRST_SEED + count)
        shares = [
            fmean(growing(mean, sizes, seed, remember=on).decision != "undecided" for seed in seeds)
            for on in (True, False)
        ]
        print(f"| {mean} | {', '.join(map(str, sizes))} | {shares[0]:.1%} | {shares[1]:.1%} |")


def more_reruns(runs: int) -> None:
    """The gate uses nearly all of its delta, so telling whether it uses more takes many runs."""
    seeds = range(1_000, 1_000 + runs)
    decided = fmean(growing(0.5, (50, 100, 200), seed).decision != "undecided" for seed in seeds)
    print(f"\nOf {runs:,} more runs on 50, 100 and 200 prompts, {decided:.1%} decide.")


def row(world: World, mean: float, prompts: int, margin: float, runs: int) -> str:
    found = trials(world, mean, prompts, range(FIRST_SEED, FIRST_SEED + runs), margin=margin)
    decisions = Counter(ranking.decision for ranking, _ in found)
    error = 0.05 if margin else 0.025
    rivals = [
        fmean(test(tables, 0.5 - margin, error) for _, tables in found)
        for test in (kelly_passes, t_test_passes)
    ]
    shares = [decisions["better"] / runs, decisions["worse"] / runs, *rivals]
    shares.append(fmean(covers(ranking, mean) for ranking, _ in found))
    calls = fmean(ranking.spent.calls for ranking, _ in found)
    cells = [
        f"`{world.__name__}`",
        f"{mean:.2f}",
        f"{margin:g}",
        f"{prompts:,}",
        *(f"{share:.1%}" for share in shares),
        f"{calls:.0f} of {np.size(found[0][1]):,}",
    ]
    return f"| {' | '.join(cells)} |"


def traps(runs: int) -> None:
    print("\n| World | Decided | Without the rule |\n|---|---|---|")
    seeds = range(FIRST_SEED, FIRST_SEED + runs)
    for trap in TRAPS:
        told, blind = (share_decided(trap, seeds, told=told) for told in (True, False))
        print(f"| `{trap.__name__}` | {told:.1%} | {blind:.1%} |", flush=True)


def waits(runs: int) -> None:
    print(
        "\n| True score | Calls | Round trips | Calls in batches | Batches |\n" + "|---" * 5 + "|"
    )
    for mean in (0.5, 0.6, 0.7, 0.85):
        found = []
        for seed in range(FIRST_SEED, FIRST_SEED + runs):
            judge = Table("judge", noisy(np.random.default_rng(seed), mean, 300)[0])
            gate = Gate("new", "old")
            direct, batched = (
                timed(gate, PAIR, judge, seed=seed, concurrency=64, slow=slow)
                for slow in (False, True)
            )
            found.append([direct.calls, direct.round_trips, batched.calls, batched.round_trips])
        print("| {} | {:.0f} | {:.1f} | {:.0f} | {:.1f} |".format(mean, *np.mean(found, axis=0)))


def recorded(seeds: int) -> None:
    from rmo_adapters import Replay

    oracles = Replay.from_file(SHARED_DATA / "vicuna80_prd" / "battles.csv.gz")
    judge = next(oracle for oracle in oracles if oracle.name == "gpt4")
    print("\n| Candidate | Baseline | Better | Worse | Calls |\n|---|---|---|---|---|")
    pairs = [("gpt4", "bard"), ("gpt4", "claude"), ("gpt35", "bard"), ("vicuna-13b", "gpt35")]
    for pair in pairs:
        jobs = (Job.checked(pair, [judge], seed=seed) for seed in range(seeds))
        found = [run_offline(job, Gate(*pair), "gate") for job in jobs]
        better, worse = (fmean(x.decision == word for x in found) for word in ("better", "worse"))
        calls = fmean(ranking.spent.calls for ranking in found)
        print(f"| {pair[0]} | {pair[1]} | {better:.0%} | {worse:.0%} | {calls:.0f} of 160 |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    runs = parser.parse_args().runs
    titles = (
        "World | True score | Margin | Prompts | Better | Worse | Kelly | t-test | Covered | Calls"
    )
    header = f"| {titles} |\n{'|---' * 10}|"
    print(header)
    for world in WORLDS:
        print(row(world, 0.5, 80, 0, runs), flush=True)
    for world in (noisy, rare_routs):
        print(row(world, 0.45, 80, 0.05, runs), flush=True)
    print(f"\n{header}")
    for world, mean, prompts, margin in [
        (noisy, 0.6, 80, 0),
        (noisy, 0.65, 80, 0),
        (noisy, 0.8, 80, 0),
        (first_wins, 0.56, 80, 0),
        (noisy, 0.5, 80, 0.1),
        (noisy, 0.55, 500, 0),
        (noisy, 0.7, 500, 0),
    ]:
        print(row(world, mean, prompts, margin, runs // 2), flush=True)
    traps(runs * 2 // 5)
    waits(runs * 3 // 100)
    reruns(runs)
    more_reruns(4 * runs)
    if SHARED_DATA.is_dir():
        recorded(200)
    for prompts in (5_000, 50_000):
        start = time.process_time()
        [(ranking, _)] = trials(noisy, 0.5, prompts, range(1), tolerance=0)
        each = (time.process_time() - start) / ranking.spent.calls
        print(f"{prompts:,} prompts: {each * 1e6:.0f} µs of CPU a call")


if __name__ == "__main__":
    main()
