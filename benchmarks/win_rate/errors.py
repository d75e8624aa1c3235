"""How often a claim is false, or an interval misses, where the truth is known."""

from statistics import fmean

from benchmarks.win_rate.tables import header, row
from benchmarks.win_rate.traps import TRAPS, run


def false_claims(seeds: range) -> None:
    seeds = range(seeds.start, seeds.start + 15 * len(seeds))
    header("Instance", "Tolerance", "Runs", "False claim", "Missed win rate", "Ended", "Calls")
    for name, trap in TRAPS.items():
        rankings, false, missed = zip(*(run(trap, seed) for seed in seeds), strict=True)
        ended = [ranking.stopped == "done" for ranking in rankings]
        shares = (f"{fmean(flags):.1%}" for flags in (false, missed, ended))
        calls = fmean(ranking.spent.calls for ranking in rankings)
        row(name, trap.tolerance, len(seeds), *shares, f"{calls:,.0f}")
