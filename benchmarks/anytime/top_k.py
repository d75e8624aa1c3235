"""The best of 1,024 items when the better one wins 65% of the time (Mohajer et al.)."""

from statistics import fmean

from benchmarks.papers.output import print_table, rounded
from rmo_adapters import families
from rmo_async import Budget
from rmo_async.methods.papers import Select, Top
from rmo_async.testing.simulation import simulate

SEEDS = 32
RUNS = [
    ("`rmo-anytime`, 30,000 calls", "rmo-anytime", {"top": 1, "budget": Budget(calls=30_000)}),
    ("`select`, m = 29", Select(m=29), {"top": 1}),
    ("`select`, m = 61", Select(m=61), {"top": 1}),
    ("`rmo-anytime`, 110,000 calls", "rmo-anytime", {"top": 16, "budget": Budget(calls=110_000)}),
    ("`top`, m = 53", Top(m=53), {"top": 16}),
    ("`top`, m = 121", Top(m=121), {"top": 16}),
    ("`rmo-anytime`, no budget, δ = 0.1", "rmo-anytime", {"top": 1, "delta": 0.1}),
]


def main(first_seed):
    trials = [[] for _ in RUNS]
    for seed in range(first_seed, first_seed + SEEDS):
        instance = families.uniform_noise(1024, 0.65, seed)
        for kept, (_, method, options) in zip(trials, RUNS, strict=True):
            kept += simulate(method, instance, seeds=[seed], **options).trials
    print_table(
        ["Method", "K", "Calls", "Right, in order", "Proven", "Falsely"],
        [
            [
                name,
                options["top"],
                rounded(fmean(trial.ranking.spent.calls for trial in kept)),
                f"{sum(not trial.misordered for trial in kept)} of {SEEDS}",
                sum(bool(trial.ranking.proven) for trial in kept),
                sum(bool(trial.false_claims) for trial in kept),
            ]
            for kept, (name, _, options) in zip(trials, RUNS, strict=True)
        ],
    )
