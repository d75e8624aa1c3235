"""Steps a method's generator and holds it to the protocol. It does no I/O."""

from collections import Counter
from collections.abc import Collection, Generator, Sequence
from dataclasses import fields, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np

from rmo_async.errors import MethodError
from rmo_async.findings import Findings
from rmo_async.protocol import Estimate, Method, Pair, Problem, Reply, RunEnded, Step
from rmo_async.ranking import Ranking


class Conversation:
    def __init__(self, method: Method, problem: Problem, name: str) -> None:
        self._problem = problem
        self._name = name
        self._routine = method(problem)
        if not isinstance(self._routine, Generator):
            raise MethodError(f"Method {name!r} must be a generator function.")
        self._started = False
        self._outstanding = 0
        self._won, self._played = [0.0] * problem.size, [0] * problem.size
        self._final: Estimate | None = None
        self.given: dict[tuple[int | None, ...], int] = {}
        """The cells whose verdict the method has, and how many of each pair's fresh draws."""

    def advance(self, replies: list[Reply]) -> Step | None:
        """The next step, or None once the method has returned."""
        self._tally(replies)
        try:
            step = self._routine.send(replies) if self._started else next(self._routine)
        except StopIteration as stop:
            self._final = self._returned(stop.value)
            return None
        self._started = True
        if not isinstance(step, Step):
            raise MethodError(f"Method {self._name!r} yielded {step!r:.80}, not a Step.")
        self._outstanding += len(step.ask)
        if not 0 <= step.wait <= self._outstanding or not (step.wait or step.ask):
            raise MethodError(
                f"Method {self._name!r} waits for {step.wait} replies, "
                f"with {self._outstanding} requests outstanding."
            )
        self._outstanding -= step.wait
        return step

    def end(self, replies: list[Reply]) -> None:
        """Stop the method early, handing it the replies that it has not seen."""
        self._tally(replies)
        try:
            self._routine.throw(RunEnded(replies))
        except StopIteration as stop:
            self._final = self._returned(stop.value)
        except RunEnded:
            pass
        else:
            raise MethodError(f"Method {self._name!r} asked for more after the run had ended.")

    @property
    def takes_every_verdict(self) -> bool:
        """Whether the answer rests on `Problem.stored` and on what `conclude` is given."""
        problem = self._problem
        return bool(problem.last_word or not (self._final or problem.best_so_far))

    def conclude(self, late: Sequence[Reply]) -> None:
        if last_word := self._problem.last_word:
            self._final = self._returned(last_word(late))
        else:
            stored = [one for one in self._problem.stored if one.request[:4] not in self.given]
            self._tally([*stored, *late])

    @property
    def memo(self) -> str:
        return self._final.memo if self._final else ""

    def ranking(self) -> Ranking:
        """The final answer, or else the best so far, by name and with no word of spending."""
        problem = self._problem
        estimate = self._final or self._returned((problem.best_so_far or self._by_mean_score)())
        return _named(estimate, problem, self._name)

    def _tally(self, replies: list[Reply]) -> None:
        given, published = self.given, self._problem.best_so_far
        for request, total, verdicts, _, _, retried, retried_total in replies:
            cell = request[:4]
            if request.case is None:
                given[cell] = given.get(cell, 0) + request.draws
            elif verdicts or retried:
                given[cell] = 1
            if not published:
                total, verdicts = total + retried_total, verdicts + retried
                for item, won in ((request.left, total), (request.right, verdicts - total)):
                    self._won[item] += won
                    self._played[item] += verdicts

    def _by_mean_score(self) -> Estimate:
        means = [(won + 0.5) / (n + 1) for won, n in zip(self._won, self._played, strict=True)]
        return Estimate(
            sorted(range(len(means)), key=lambda item: -means[item]),
            notes=["The method published no order, so this one is by the mean score so far."],
        )

    def _returned(self, value: object) -> Estimate:
        value = value.tolist() if isinstance(value, np.ndarray) else value
        estimate = Estimate(value) if isinstance(value, list | tuple | range) else value
        if not isinstance(estimate, Estimate):
            raise MethodError(f"Method {self._name!r} returned {value!r:.80}, not an Estimate.")
        ranked, size = set(estimate.order), self._problem.size
        complete = len(ranked) >= (self._problem.top or 1 if size else 0)
        if len(ranked) < len(estimate.order) or not complete or not ranked <= set(range(size)):
            raise MethodError(
                f"Method {self._name!r} must order the items' positions, each at most once."
            )
        return estimate


def _named(estimate: Estimate, problem: Problem, method: str) -> Ranking:
    names = problem.items
    # A real table of head-to-head verdicts has cycles, so its wins can't be chained.
    chained = estimate.basis == "win-rate" or not problem.finite
    proven, on_cycle = _sound(estimate.proven, chained=chained)
    if on_cycle:
        cycle = ", ".join(names[item] for item in on_cycle)
        note = f"The claims about {cycle} contradict each other, and are withdrawn."
        estimate = replace(estimate, notes=[*estimate.notes, note])
    separated = _sound(estimate.separated, chained=True)[0] if problem.finite else proven

    def still_open(pairs: Collection[Pair]) -> set[tuple[str, str]]:
        return {
            (min(names[i], names[j]), max(names[i], names[j]))
            for i, j in pairs
            if (i, j) not in proven and (j, i) not in proven
        }

    def ranks(claims: set[Pair]) -> dict[str, tuple[int, int]]:
        below, above = Counter(i for i, _ in claims), Counter(j for _, j in claims)
        return {
            name: (1 + above.get(i, 0), len(names) - below.get(i, 0))
            for i, name in enumerate(names)
        }

    return Ranking(
        **{field.name: getattr(estimate, field.name) for field in fields(Findings)},
        order=[names[item] for item in estimate.order][: problem.top],
        proven={(names[i], names[j]) for i, j in proven},
        rank_ranges=ranks(proven),
        separated={(names[i], names[j]) for i, j in separated},
        separated_ranks=ranks(separated),
        too_close=still_open(estimate.too_close),
        undecidable=still_open(estimate.undecidable),
        method=method,
        delta=problem.delta,
        top=problem.top,
    )


def _sound(claims: Collection[Pair], *, chained: bool) -> tuple[set[Pair], list[int]]:
    """The claims that lie on no cycle, with what follows if `chained`; and the items on one."""
    beats: dict[int, set[int]] = {}
    for better, worse in claims:
        beats.setdefault(int(better), set()).add(int(worse))
    on_cycle = []
    try:
        worst_first = list(TopologicalSorter(beats).static_order())
    except CycleError:
        on_cycle = _on_cycles(beats)
        beats = {i: below - set(on_cycle) for i, below in beats.items() if i not in on_cycle}
        worst_first = list(TopologicalSorter(beats).static_order())
    if chained:
        place = {item: number for number, item in enumerate(worst_first)}
        for item in filter(beats.__contains__, worst_first):
            # Best first, since one that is already reached brings nothing new.
            reached: set[int] = set()
            for worse in sorted(beats[item], key=place.__getitem__, reverse=True):
                if worse not in reached:
                    reached.update(beats.get(worse, ()), [worse])
            beats[item] = reached
    return {(better, worse) for better, below in beats.items() for worse in below}, on_cycle


def _on_cycles(beats: dict[int, set[int]]) -> list[int]:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    better, worse = np.array([(i, j) for i, below in beats.items() for j in below]).T
    size = 1 + max(better.max(), worse.max())
    graph = coo_array((np.ones(len(better)), (better, worse)), shape=(size, size))
    _, group = connected_components(graph, connection="strong")
    return sorted(set(better[group[better] == group[worse]].tolist()))
