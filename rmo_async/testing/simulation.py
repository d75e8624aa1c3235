"""Measures a method's error rate and calls, over many seeds and with no event loop."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import cast

from rmo_async.api import rank_sync
from rmo_async.budget import Budget
from rmo_async.errors import InputError
from rmo_async.methods.registry import describe, resolve
from rmo_async.oracles.oracle import Oracle, overrides
from rmo_async.protocol import Method, Until
from rmo_async.ranking import Ranking
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.offline import run_offline

# True values this close are an exact tie, blurred by rounding.
_TIE = 1e-12


@dataclass(frozen=True)
class Instance:
    """Items and oracles whose truth is known. Higher is better, and equal values are a tie."""

    items: Sequence[str]
    oracles: Sequence[Oracle]
    strengths: Mapping[str, float] | None = None
    """The truth for methods that rank by who beats whom."""
    win_rates: Mapping[str, float] | None = None
    """The truth for methods that rank by win rate."""


@dataclass(frozen=True)
class Trial:
    seed: int
    ranking: Ranking
    false_claims: set[tuple[str, str]]
    misordered: int
    """Pairs that `order` has the wrong way round. An item that it leaves out counts as last."""
    right_set: bool
    """Whether `order` holds the best items, in any order."""


@dataclass(frozen=True, repr=False)
class Simulation:
    trials: list[Trial]

    @property
    def error_rate(self) -> float:
        """The share of runs with any false claim in `proven`."""
        return fmean(bool(trial.false_claims) for trial in self.trials)

    @property
    def success_rate(self) -> float:
        """The share of runs whose order is wholly right."""
        return fmean(not trial.misordered for trial in self.trials)

    @property
    def calls(self) -> float:
        """The mean for a run."""
        return fmean(trial.ranking.spent.calls for trial in self.trials)

    @property
    def usd(self) -> float:
        """The mean for a run."""
        return fmean(trial.ranking.spent.usd for trial in self.trials)

    def __repr__(self) -> str:
        return (
            f"Simulation(runs={len(self.trials)}, error_rate={self.error_rate:.3f}, "
            f"success_rate={self.success_rate:.3f}, calls={self.calls:.0f})"
        )


def simulate(
    method: str | Method,
    instance: Instance | Callable[[int], Instance],
    *,
    seeds: int | Iterable[int] = 100,
    top: int | None = None,
    delta: float = 0.05,
    tolerance: float | None = None,
    until: Until = "stable",
    style_control: bool = False,
    baseline: str | None = None,
    budget: Budget | None = None,
) -> Simulation:
    """Run `method` once for each seed, on one instance or on `instance(seed)`.

    The oracles' latency and limits play no part, and neither does a budget's `seconds`. Prices
    are taken to be make-believe: no budget is demanded, and one that is given applies to each seed.
    A free oracle that must be opened or prepared, such as a `Scorer`, goes through `rank`.
    """
    resolved = resolve(method, style_control=style_control)
    name, _ = describe(resolved)
    trials = []
    for seed in range(seeds) if isinstance(seeds, int) else seeds:
        case = instance(seed) if callable(instance) else instance
        job = Job.checked(
            case.items,
            case.oracles,
            top=top,
            delta=delta,
            tolerance=tolerance,
            budget=budget and replace(budget, seconds=None),
            seed=seed,
            until=until,
            style_control=style_control,
            baseline=baseline,
        )
        trials.append(_marked(seed, _run(job, resolved, name), case))
    if not trials:
        raise InputError("simulate needs at least one seed.")
    return Simulation(trials)


def _run(job: Job, method: Method, name: str) -> Ranking:
    needy = [one.name for one in job.oracles if one.prepares or overrides(one, "open")]
    if not needy:
        return cast(Ranking, run_offline(job, method, name))
    for service in job.services:
        if service.paid or service.by_people:
            raise InputError(
                f"Oracle {needy[0]!r} must be opened, and calls to {service.name!r} cost money or "
                "people's time, which simulate would spend for every seed. Use rank()."
            )
    ranking = rank_sync(**job.arguments, method=method)
    if ranking.stopped == "interrupted":
        raise KeyboardInterrupt
    return ranking


def _marked(seed: int, ranking: Ranking, instance: Instance) -> Trial:
    needed = "win_rates" if ranking.basis == "win-rate" else "strengths"
    truth: Mapping[str, float] | None = getattr(instance, needed)
    if truth is None:
        raise InputError(f"Checking method {ranking.method!r} needs the instance's {needed}.")
    chosen = set(ranking.order)
    rest = [truth[item] for item in instance.items if item not in chosen]
    values = [truth[item] for item in ranking.order]
    everyone = values + rest
    return Trial(
        seed,
        ranking,
        false_claims={(a, b) for a, b in ranking.proven if truth[a] <= truth[b] + _TIE},
        misordered=sum(
            later > value + _TIE
            for place, value in enumerate(values)
            for later in everyone[place + 1 :]
        ),
        right_set=not rest or max(rest) <= min(values) + _TIE,
    )
