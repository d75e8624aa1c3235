"""Whether groups are as safe as pairs, when the judge strongly favours the first or last place."""

from statistics import fmean

import numpy as np

from benchmarks.groups import POPULATION, World, against_the_field
from benchmarks.win_rate.populations import ranked
from benchmarks.win_rate.tables import header, row
from benchmarks.win_rate.trials import any_false
from rmo_adapters import SimulatedJudge

RUNS, FIRST_SEED = 40, 50_000


def errors(seed, lean, grouped) -> tuple[float, bool]:
    """The share of intervals that hold, and whether any separated pair is false."""
    random = np.random.default_rng(seed)
    size, prompts = int(random.integers(4, 11)), int(random.integers(20, 81))
    # In every other world all models are equal, so that any separated pair is false.
    means = random.normal(0, 0.6 * (seed % 2), size)
    world = World(means, random.uniform(0.3, 1.2), lean, 0.3, np.ones(size))
    shown = int(random.integers(3, min(size, 8) + 1)) if grouped else 2
    truth = np.full(size, 0.5)
    if means.any():
        truth = against_the_field(world.expected(world.qualities(POPULATION, 0), shown)).mean(0)
    judge = SimulatedJudge(
        "judge",
        [str(item) for item in range(size)],
        world.qualities(prompts, [seed, 1]).T,
        answers_per_call=shown,
        noise=world.noise,
        place_bias=world.place_bias(shown).tolist(),
        resolution=world.resolution,
    )
    ranking = ranked([judge], seed)
    intervals = [ranking.standings[item].new_prompts for item in judge.items]
    held = fmean(x.low <= rate <= x.high for x, rate in zip(intervals, truth, strict=True))
    return held, any_false(ranking, truth)


if __name__ == "__main__":
    header("Favoured place", "Calls show", "Intervals that hold", "Any false pair")
    for place, lean in (("First", 2.0), ("Last", -2.0)):
        for name, grouped in (("3 to 8 answers", True), ("2 answers", False)):
            runs = [errors(FIRST_SEED + run, lean, grouped) for run in range(RUNS)]
            row(place, name, *(f"{share:.1%}" for share in np.mean(runs, axis=0)))
