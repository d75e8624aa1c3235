"""Calls to prove a whole ranking, beside the published algorithms and the floor."""

from functools import partial
from statistics import fmean, stdev

from benchmarks.papers.output import print_table, rounded
from rmo_adapters import families
from rmo_async.methods.papers import ProbeRank
from rmo_async.methods.papers.hardness import floor
from rmo_async.testing.simulation import simulate

SEEDS = 32
FAMILIES = {
    "paper, N = 64": partial(families.paper, 64),
    "paper": partial(families.paper, 16),
    "neighbours-only": partial(families.neighbours_only, 16),
    "specialists": partial(families.specialists, 16),
    "needle": partial(families.needle, 16),
    "equal": partial(families.equal, 16),
    "logistic": partial(families.logistic, 16),
}


def mean_and_error(values):
    return f"{fmean(values):,.0f} ± {stdev(values) / len(values) ** 0.5:,.0f}"


def family_row(name, build, seeds):
    instances = {seed: build(seed=seed) for seed in seeds}
    ours = simulate("rmo-anytime", instances.get, seeds=seeds)
    wst = simulate("rmo-wst", instances.get, seeds=seeds).calls
    probe = min(
        simulate(ProbeRank(accumulate=accumulate), instances.get, seeds=seeds).calls
        for accumulate in (False, True)
    )
    least = fmean(floor([oracle.matrix for oracle in one.oracles]) for one in instances.values())
    whole = sum(trial.ranking.share_proven == 1 and not trial.false_claims for trial in ours.trials)
    return [
        name,
        mean_and_error([trial.ranking.spent.calls for trial in ours.trials]),
        f"{whole} of {len(seeds)}",
        *map(rounded, (wst, probe, least)),
        f"{min(wst, probe) / ours.calls:.1f}",
    ]


def price_row(gap, seeds):
    def dollars(prices):
        def build(seed):
            return families.equal(16, len(prices), seed, gap=gap, prices=prices)

        return simulate("rmo-anytime", build, seeds=seeds).usd

    alone, both = dollars([1]), dollars([1, 10])
    return [gap, rounded(alone), rounded(both), f"{both / alone:.2f}"]


def main(first_seed):
    seeds = range(first_seed, first_seed + SEEDS)
    print_table(
        [
            "Family",
            "`rmo-anytime`",
            "Proven and right",
            "`rmo-wst`",
            "`probe-rank`",
            "Floor",
            "Gain",
        ],
        [family_row(name, build, seeds) for name, build in FAMILIES.items()],
    )
    print_table(
        ["Gap", "Cheap oracle alone, $", "Both, $", "Ratio"],
        [price_row(gap, seeds) for gap in (0.15, 0.3, 0.4)],
    )
