"""Ranking with Multiple Oracles (Jin, Wu, Gu and Farnoud, 2025), and its baselines.

Each method is a sorter and a duel.
"""

import math
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import ClassVar

from rmo_async.errors import InputError
from rmo_async.methods.duels.endings import Duel, check_draws, is_over
from rmo_async.methods.duels.multi_oracle import N0, compare, practical_try_compare
from rmo_async.methods.duels.single_oracle import attempt_to_compare, successive_comparison
from rmo_async.methods.guarantees import chained_wins, direct_wins
from rmo_async.methods.papers.forecast import TYPICAL_CHANCE, TrialRun, about, binding_budget
from rmo_async.methods.papers.sorters.insertion import Insert, binary_insert, insertion_sort
from rmo_async.methods.papers.sorters.interval_tree import tree_insert
from rmo_async.methods.papers.sorters.probe import probe, probe_sort
from rmo_async.methods.papers.sorters.round_robin import OPENING_SHARE, opening_round
from rmo_async.methods.papers.sorters.state import SortState
from rmo_async.protocol import Estimate, Problem, Routine

_TRIAL_PAIRS = 8


class _DuelRanking:
    name: ClassVar[str]

    def __call__(self, problem: Problem) -> Routine[Estimate]:
        state = SortState(problem)
        notes: list[str] = []
        guarantee = (
            (direct_wins if problem.finite else chained_wins)(problem.delta)
            if self._proves
            else "Nothing is proven: Algorithm 5 tests on the draws that chose its oracles."
        )

        def best_so_far() -> Estimate:
            return state.estimate(guarantee, notes, proves=self._proves)

        state.arena.publish(best_so_far)
        yield from opening_round(state.arena, self._opening_draws(problem), notes)
        yield from self._sort(state)
        return best_so_far()

    def appetite(self, problem: Problem) -> str:
        return (
            f"{self.name} needs {about(self.calls(problem, TYPICAL_CHANCE))} if the better item "
            f"of each pair wins {TYPICAL_CHANCE:.0%} of the time, and more if items are closer."
        )

    def calls(self, problem: Problem, chance: float) -> float:
        """A forecast, for oracles that all prefer the better item with this chance."""
        return self._forecast(TrialRun(problem, chance)) if problem.size > 1 else 0

    def _opening_draws(self, problem: Problem) -> float:
        budget = binding_budget(problem)
        small = budget is not None and budget < self.calls(problem, TYPICAL_CHANCE)
        if not (small or problem.timed):
            return 0
        least = self.calls(problem, 1.0)
        return budget / 2 if budget is not None and budget < least else least * OPENING_SHARE

    @property
    def _proves(self) -> bool:
        return True

    @property
    def _duel(self) -> Duel:
        raise NotImplementedError

    def _sort(self, state: SortState) -> Routine[None]:
        raise NotImplementedError

    def _forecast(self, trial: TrialRun) -> float:
        raise NotImplementedError


class _Probing(_DuelRanking):
    def _sort(self, state: SortState) -> Routine[None]:
        return probe_sort(state, self._duel)

    def _forecast(self, trial: TrialRun) -> float:
        """Every pair pays for the levels that fail, but only a sort's worth pay for the last."""
        state, size = trial.state, trial.state.problem.size
        rivals, failing = range(1, min(size, _TRIAL_PAIRS + 1)), 0.0
        for rival in rivals:
            for level in count(1):
                before = trial.calls
                winner = trial.run(probe(state, self._duel, (0, rival), level))
                if winner is not None or is_over(state.arena.match(0, rival)):
                    break
                failing += trial.calls - before
        pairs = math.comb(size, 2)
        sorting = min(size - 1 + (state.places - 1) * math.log2(size / 2), pairs)
        return (pairs * failing + sorting * (trial.calls - failing)) / len(rivals)


class _Inserting(_DuelRanking):
    _insert: ClassVar[Insert] = staticmethod(tree_insert)

    def _sort(self, state: SortState) -> Routine[None]:
        return insertion_sort(state, self._duel, type(self)._insert)

    def _forecast(self, trial: TrialRun) -> float:
        """The cost of one insertion, into the middle of a list that is half full."""
        state, size = trial.state, trial.state.problem.size
        ranked = list(range(min(size // 2, state.places) + 1))
        item = ranked.pop(len(ranked) // 2)
        trial.run(type(self)._insert(state, self._duel, item, ranked))
        return (size - 1) * trial.calls


@dataclass(frozen=True, kw_only=True)
class _MultiOracle(_DuelRanking):
    practical: bool = False
    """Use Algorithm 5 in place of Algorithm 4. It needs far fewer calls, and proves nothing."""
    n0: float = N0
    """Algorithm 5 draws `n0`/h² times from each oracle in its first round."""

    def __post_init__(self) -> None:
        check_draws("n0", self.n0, whole=False)
        if self.n0 != N0 and not self.practical:
            raise InputError("n0 belongs to Algorithm 5: set practical to true as well.")

    @property
    def _proves(self) -> bool:
        return not self.practical

    @property
    def _duel(self) -> Duel:
        if self.practical:
            return partial(compare, attempt=partial(practical_try_compare, n0=self.n0))
        return compare


@dataclass(frozen=True, kw_only=True)
class RmoWst(_MultiOracle, _Probing):
    """Algorithms 1 to 4: Probe-Rank's sorter, with a duel that seeks out the sharp oracles."""

    name: ClassVar[str] = "rmo-wst"


@dataclass(frozen=True, kw_only=True)
class RmoSst(_MultiOracle, _Inserting):
    """Algorithms 6 to 9: IIR's sorter, with the same duel."""

    name: ClassVar[str] = "rmo-sst"


@dataclass(frozen=True, kw_only=True)
class BinarySearch(_MultiOracle, _Inserting):
    """Saad, Verzelen and Carpentier (2023): binary insertion, with the same duel."""

    name: ClassVar[str] = "binary-search"
    _insert: ClassVar[Insert] = staticmethod(binary_insert)


@dataclass(frozen=True, kw_only=True)
class ProbeRank(_Probing):
    """Lou, Jin, Wu, Xu, Gu and Farnoud (2022), on oracles picked at random."""

    name: ClassVar[str] = "probe-rank"
    accumulate: bool = False
    """Keep a pair's draws from one level to the next, in place of fresh samples."""

    @property
    def _duel(self) -> Duel:
        return partial(successive_comparison, accumulate=self.accumulate)


@dataclass(frozen=True, kw_only=True)
class Iir(_Inserting):
    """Iterative-Insertion-Ranking (Ren, Liu and Shroff, 2019), on oracles picked at random."""

    name: ClassVar[str] = "iir"

    @property
    def _duel(self) -> Duel:
        return attempt_to_compare
