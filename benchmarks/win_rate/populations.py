"""Full tables that stand for all prompts, and samples of their prompts to run on.

A table is `scores[prompt, left, right]`, with NaN where there is no cell.
"""

from functools import cache
from itertools import permutations

import numpy as np

from benchmarks.win_rate.recorded import judges
from rmo_async import Oracle, Query, Ranking, simulate
from rmo_async.oracles.faults import NoVerdict
from rmo_async.testing.simulation import Instance


class Judge(Oracle):
    """Gives a table's verdicts. Rows with the same number in `prompts` are copies of one prompt."""

    def __init__(self, scores, *, name="judge", fails=None, prompts=None, **options):
        super().__init__(name, **options)
        self.scores, self.fails, self.prompts = scores, fails, prompts
        self.items = [str(item) for item in range(scores.shape[1])]
        self._cases, shared = {}, {}
        for left, right in np.ndindex(scores.shape[1:]):
            rows = tuple(np.flatnonzero(~np.isnan(scores[:, left, right])).tolist())
            self._cases[str(left), str(right)] = shared.setdefault(rows, rows)

    def cases(self, left, right):
        return self._cases[left, right]

    def prompt(self, case):
        return case if self.prompts is None else self.prompts[case]

    def compare_now(self, query: Query) -> float:
        cell = query.case, int(query.left), int(query.right)
        if self.fails is not None and self.fails[cell]:
            raise NoVerdict("too long to judge")
        return self.scores.item(cell)

    async def compare(self, query: Query) -> float:
        return self.compare_now(query)


def ranked(oracles, seed, method="win-rate", **options) -> Ranking:
    items = oracles[0].items
    instance = Instance(items, oracles, win_rates=dict.fromkeys(items, 0))
    return simulate(method, instance, seeds=[seed], **options).trials[0].ranking


def win_rates(scores):
    """By the definition, with none of the method's own arithmetic."""
    both = np.concatenate((scores, 1 - scores.swapaxes(1, 2)))
    counts = (~np.isnan(both)).sum(axis=0)
    return (np.nansum(both, axis=0) / np.maximum(counts, 1)).sum(axis=1) / (len(counts) - 1)


def sample(population, prompts, seed):
    return population[np.random.default_rng(seed).integers(len(population), size=prompts)]


@cache
def recorded(name):
    """Such as "vicuna80_prd/gpt4", or a folder alone for all its verdicts pooled."""
    folder, _, judge = name.partition("/")
    (oracle,) = (one for one in judges(folder, pooled=not judge) if judge in ("", one.name))
    size, rows = len(oracle.items), {}
    for (i, left), (j, right) in permutations(enumerate(oracle.items), 2):
        for case in oracle.cases(left, right):
            row = rows.setdefault(oracle.prompt(case), np.full((size, size), np.nan))
            row[i, j] = oracle.compare_now(Query(left, right, case))
    return np.array(list(rows.values()))
