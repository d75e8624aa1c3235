"""Full tables that stand for all prompts, and samples of their prompts to run on.

One judge's table is `scores[prompt, left, right]`, with NaN where there is no cell.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import permutations

import numpy as np

from benchmarks.win_rate.recorded import judges, tasks_of
from rmo_async import Instance, NoVerdict, Oracle, Query, Ranking, simulate


class Judge(Oracle):
    """Gives a table's verdicts. Rows with the same number in `prompts` are copies of one prompt."""

    def __init__(
        self, scores, *, name="judge", fails=None, prompts=None, tasks=None, variants=1, **options
    ):
        super().__init__(name, **options)
        self.scores, self.fails, self.prompts = scores, fails, prompts
        self._tasks, self._variants = tasks, variants
        self.items = [str(item) for item in range(scores.shape[1])]
        self._cases, shared = {}, {}
        for left, right in np.ndindex(scores.shape[1:]):
            rows = tuple(np.flatnonzero(~np.isnan(scores[:, left, right])).tolist())
            self._cases[str(left), str(right)] = shared.setdefault(rows, rows)

    def cases(self, left, right):
        return self._cases[left, right]

    def prompt(self, case):
        return case if self.prompts is None else self.prompts[case]

    def task(self, case):
        return None if self._tasks is None else f"task {self._tasks[case]}"

    def cluster(self, case):
        return case // self._variants if self._variants > 1 else None

    def compare_now(self, query: Query) -> float:
        cell = query.case, int(query.left), int(query.right)
        if self.fails is not None and self.fails[cell]:
            raise NoVerdict("too long to judge")
        return self.scores.item(cell)

    async def compare(self, query: Query) -> float:
        return self.compare_now(query)


@dataclass(frozen=True)
class Population:
    scores: np.ndarray
    """[prompt, judge, left, right]."""
    weights: np.ndarray
    tasks: np.ndarray | None = None
    variants: int = 1
    """Each run of this many prompts is one cluster."""

    def sample(self, prompts, seed) -> "Population":
        clusters = np.random.default_rng([seed, 2]).integers(
            len(self.scores) // self.variants, size=prompts // self.variants
        )
        rows = (clusters[:, None] * self.variants + np.arange(self.variants)).ravel()
        tasks = None if self.tasks is None else self.tasks[rows]
        return replace(self, scores=self.scores[rows], tasks=tasks)

    def oracles(self, fails=None) -> list[Judge]:
        return [
            Judge(
                self.scores[:, judge],
                name=f"judge {judge}" if weight else "helper",
                weight=weight,
                fails=fails,
                tasks=self.tasks,
                variants=self.variants,
            )
            for judge, weight in enumerate(self.weights)
        ]

    @property
    def win_rates(self) -> np.ndarray:
        return self._summary[0]

    @property
    def influence(self) -> np.ndarray:
        return self._summary[1]

    @property
    def covariance(self) -> np.ndarray:
        """Of one cluster's win rates."""
        parts = self.influence
        return parts.T @ parts * len(parts) ** 2 / max(len(parts) - 1, 1)

    @cached_property
    def _summary(self):
        """By the definition, with none of the method's own arithmetic."""
        total = weight = present = 0
        for judge in np.flatnonzero(self.weights):
            both = np.stack((self.scores[:, judge], 1 - self.scores[:, judge].swapaxes(1, 2)))
            orders = (~np.isnan(both)).sum(axis=0, dtype=np.int8)
            total = total + self.weights[judge] * np.nansum(both, axis=0) / np.maximum(orders, 1)
            weight, present = weight + self.weights[judge] * (orders > 0), present + (orders > 0)
        total, weight = total / np.maximum(present, 1), weight / np.maximum(present, 1)
        sums, size = np.maximum(weight.sum(axis=0), 1e-300), total.shape[1]
        means = total.sum(axis=0) / sums
        parts = ((total - weight * means) / sums).sum(axis=2) / (size - 1)
        return means.sum(axis=1) / (size - 1), parts.reshape(-1, self.variants, size).sum(axis=1)


def ranked(oracles, seed, method="win-rate", **options) -> Ranking:
    items = oracles[0].items
    instance = Instance(items, oracles, win_rates=dict.fromkeys(items, 0))
    return simulate(method, instance, seeds=[seed], **options).trials[0].ranking


def one_judge(scores) -> Population:
    return Population(scores[:, None], np.ones(1))


@cache
def recorded(name) -> Population:
    """Such as "vicuna80_prd/gpt4+claude", or a folder alone for all its verdicts pooled."""
    folder, _, names = name.partition("/")
    every = {one.name: one for one in judges(folder, pooled=not names)}
    oracles = [every[one] for one in names.split("+")] if names else list(every.values())
    items = [item for item in oracles[0].items if all(item in one.items for one in oracles)]
    rows = {}
    for judge, oracle in enumerate(oracles):
        for (i, left), (j, right) in permutations(enumerate(items), 2):
            for case in oracle.cases(left, right):
                if (prompt := oracle.prompt(case)) not in rows:
                    rows[prompt] = np.full((len(oracles), len(items), len(items)), np.nan)
                rows[prompt][judge, i, j] = oracle.compare_now(Query(left, right, case))
    tasks = tasks_of(folder)
    return Population(
        np.array(list(rows.values())),
        np.ones(len(oracles)),
        np.array([tasks[prompt] for prompt in rows]) if tasks else None,
    )
