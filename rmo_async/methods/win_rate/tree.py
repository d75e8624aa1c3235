"""Strengths in a tree: an item, then on a task, on a prompt, and under one oracle on that prompt.

Each node is its parent plus Gaussian noise, so one pass up and one down give exact beliefs.
"""

from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.table import NONE, CellTable
from rmo_async.stats.arrays import Floats, Ints


class Level(NamedTuple):
    nodes: slice
    parents: Ints


class TreeBeliefs(NamedTuple):
    mean: Floats
    variance: Floats
    precision: Floats
    """Of the evidence at and below each node."""
    evidence: Floats
    """That evidence's mean times its precision."""
    inherited: Floats
    """How much of a change in its parent a node takes on."""


class Tree:
    def __init__(self, table: CellTable) -> None:
        self.items = self.size = table.items
        self.item_spread = 0.5
        """The variance of the items' strengths."""
        self.levels: list[Level] = []
        self.leaves: Ints = table.sides.copy()
        """For each stratum, the nodes that meet in it. With no prompt, those are the items."""
        prompted = np.flatnonzero(table.prompt != NONE)
        prompt, oracle = table.prompt[prompted], table.oracle[prompted]
        task_of, oracle_of = np.zeros((2, len(table.labels.prompts)), np.intp)
        task_of[prompt], oracle_of[prompt] = table.task[prompted] + 1, oracle
        spreads = []
        for needed, label, spread in (
            (len(np.unique(task_of)) > 1, task_of[prompt], 0.03),
            (len(prompted) > 0, prompt, 0.25),
            ((oracle_of[prompt] != oracle).any(), oracle, 0.05),
        ):
            if needed:
                self._branch(prompted, label)
                spreads.append(spread)
        self.leaf_count = len(self.levels[-1].parents) if self.levels else 0
        self.spreads = np.array(spreads)
        """Each level's variance about its parents. The model learns them."""

    def _branch(self, strata: Ints, label: Ints) -> None:
        width = label.max() + 1
        keys, nodes = np.unique(self.leaves[:, strata] * width + label, return_inverse=True)
        self.leaves[:, strata] = self.size + nodes.reshape(2, -1)
        self.levels.append(Level(slice(self.size, self.size + len(keys)), keys // width))
        self.size += len(keys)

    def gather(self, nodes: Ints, values: Floats) -> Floats:
        return np.bincount(nodes.ravel(), values.ravel(), self.size).astype(float, copy=False)

    def beliefs(self, precision: Floats, evidence: Floats) -> TreeBeliefs:
        """From what the verdicts say of each node by itself."""
        precision, evidence, inherited = precision.copy(), evidence.copy(), np.ones(self.size)
        levels = list(zip(self.levels, self.spreads, strict=True))
        for (nodes, parents), spread in reversed(levels):
            inherited[nodes] = 1 / (1 + spread * precision[nodes])
            for sums in (precision, evidence):
                sums[: nodes.start] += np.bincount(
                    parents, inherited[nodes] * sums[nodes], nodes.start
                )
        variance = 1 / (precision + 1 / self.item_spread)
        mean = variance * evidence
        for (nodes, parents), spread in levels:
            kept = inherited[nodes]
            mean[nodes] = kept * (mean[parents] + spread * evidence[nodes])
            variance[nodes] = kept * (kept * variance[parents] + spread)
        return TreeBeliefs(mean, variance, precision, evidence, inherited)

    def covariances(self, beliefs: TreeBeliefs, slopes: Floats) -> Floats:
        """Each node's covariance with the sum, over its item's nodes, of slope times strength."""
        slopes, inherited = slopes.copy(), beliefs.inherited
        for nodes, parents in reversed(self.levels):
            slopes[: nodes.start] += np.bincount(
                parents, inherited[nodes] * slopes[nodes], nodes.start
            )
        covariance = beliefs.variance * slopes
        for (nodes, parents), spread in zip(self.levels, self.spreads, strict=True):
            covariance[nodes] = inherited[nodes] * (covariance[parents] + spread * slopes[nodes])
        return covariance

    def spread_evidence(self, beliefs: TreeBeliefs) -> Floats:
        """For each level, the squared pull on its nodes, and what its spread leads us to expect."""
        sums = np.zeros((2, len(self.levels)))
        for level, (nodes, parents) in enumerate(self.levels):
            kept, precision = beliefs.inherited[nodes], beliefs.precision[nodes]
            pull = kept * (beliefs.evidence[nodes] - precision * beliefs.mean[parents])
            passed = kept * precision
            sums[:, level] = pull @ pull, passed @ (1 - passed * beliefs.variance[parents])
        return sums
