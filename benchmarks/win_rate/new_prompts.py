"""What default runs cost and claim, when their prompts are a sample from a recorded table."""

from dataclasses import replace
from statistics import fmean

import numpy as np

from benchmarks.win_rate.populations import Population, recorded
from benchmarks.win_rate.rivals import RIVALS, Cells
from benchmarks.win_rate.sampled_traps import SAMPLED_TRAPS, rare_routs
from benchmarks.win_rate.tables import header, mean_and_error, row
from benchmarks.win_rate.trials import mean_of, trial
from rmo_async import Instance
from rmo_async.methods.win_rate import WinRate

TABLES = {
    "vicuna80_prd/gpt4": 80,
    "qlora_oasst": 200,
    "alpaca_eval": 200,
    "ja_mtbench/GPT-4-Turbo": 80,
}
_USD_PER_CALL = 0.0045
"""The mean at gpt-4o's prices in `benchmarks.batches costs`."""


def more_for_few_models(seeds: range, world: Population) -> range:
    return range(seeds.start, seeds.start + len(seeds) * max(1, 20 // world.scores.shape[2]))


def cost(seeds: range) -> None:
    """Calls an answer at the default stop, beside uniform sampling's for the same error."""
    header(
        "Table", "Models x prompts", "Runs", "Calls an answer", "Extra variance", "Uniform",
        "Everything", "Intervals that hold", "Separated, of the paired test's",
    )  # fmt: skip
    for name, prompts in TABLES.items():
        world = recorded(name)
        mine = more_for_few_models(seeds, world)
        runs = [trial(world, prompts, seed) for seed in mine]
        mean = mean_of(runs)
        uniform, _ = _rival("uniform", world, prompts, mean.extra_variance, mine)
        row(
            name, f"{world.scores.shape[2]} x {prompts}", len(mine), f"{mean.calls_an_answer:.2f}",
            mean_and_error(one.extra_variance for one in runs), f"{uniform:.2f}",
            f"{_everything(world):.1f}", f"{mean.covered:.1%}",
            f"{mean.separated / mean.separable:.0%}",
        )  # fmt: skip


def in_rounds(problem):
    """The default method, as it runs when its judge answers in batches."""
    problem.oracles = [replace(view, slow=True) for view in problem.oracles]
    return WinRate()(problem)


def dollars(seeds: range) -> None:
    """What each way costs at the default run's error on new prompts, with its own error."""
    header(
        "Table", "Models x prompts", "Default", "In batches", "Uniform", "One baseline",
        "Everything, on fewer prompts",
    )  # fmt: skip
    for name, prompts in TABLES.items():
        world = recorded(name)
        size, mine = world.scores.shape[2], more_for_few_models(seeds, world)
        ours, batched = (
            mean_of(trial(world, prompts, seed, method=method) for seed in mine)
            for method in ("win-rate", in_rounds)
        )
        extra = ours.extra_variance
        ways = [
            (ours.calls_an_answer, extra),
            (batched.calls_an_answer / 2, batched.extra_variance),
            *(_rival(rival, world, prompts, extra, mine) for rival in ("uniform", "one baseline")),
            # The variance from the choice of prompts goes as one over their number.
            (_everything(world) / (1 + extra), extra),
        ]
        variance, usd = np.diag(world.covariance).mean() / prompts, size * prompts * _USD_PER_CALL
        shown = (f"${usd * x:.2f} ({100 * (variance * (1 + e)) ** 0.5:.2f})" for x, e in ways)
        row(name, f"{size} x {prompts}", *shown)


def _rival(rival, world, prompts, extra_variance, seeds) -> tuple[float, float]:
    """The calls an answer at which a rival reaches this error, or its least; and that error."""
    size, curves = world.scores.shape[2], []
    # One baseline meets 2 in every `size` of the cells.
    most = _everything(world) * (2 / size if rival == "one baseline" else 1)
    rates = np.linspace(most / 24, most, 24)
    for seed in seeds:
        sample = world.sample(prompts, seed)
        (judge,), truth = sample.oracles(), sample.win_rates
        known = dict(zip(judge.items, truth, strict=True))
        cells = Cells(Instance(judge.items, [judge], win_rates=known))
        found = RIVALS[rival](cells, np.ceil(rates * size * prompts).astype(int), seed)
        curves.append([((_implied(rival, each) - truth) ** 2).mean() for each in found])
    curve = np.minimum.accumulate(np.mean(curves, axis=0))
    curve *= prompts / np.diag(world.covariance).mean()
    error = max(extra_variance, curve[-1])
    enough = np.argmax(curve <= error) + 1
    return np.interp(-error, -curve[:enough], rates[:enough]), error


def _implied(rival, scores) -> np.ndarray:
    """Win rates against the field, from Bradley-Terry strengths or win rates against a baseline."""
    strengths = scores / (1 - scores) if rival == "one baseline" else scores + 1e-300
    chances = strengths[:, None] / (strengths[:, None] + strengths)
    return (chances.sum(axis=1) - 0.5) / (len(scores) - 1)


def _everything(world) -> float:
    """The calls for each answer."""
    return np.isfinite(world.scores).sum() / len(world.scores) / world.scores.shape[2]


def false_pairs_on_traps(seeds: range) -> None:
    seeds = range(seeds.start, seeds.start + 10 * len(seeds))
    header("Instance", "Prompts", "Runs", "Any false pair", "Intervals that hold the truth")
    for name, trap in SAMPLED_TRAPS.items():
        for prompts in (20, 80, 400) if trap is rare_routs else (80,):
            runs = [trap(seed, prompts) for seed in seeds]
            intervals = [row.new_prompts for one in runs for row in one.standings.values()]
            false = fmean(bool(one.separated) for one in runs)
            held = fmean(each.low <= 0.5 <= each.high for each in intervals)
            row(name, prompts, len(seeds), f"{false:.1%}", f"{held:.1%}")
