"""Groups a pair's cells into independent observations: one for each prompt, or cluster of them."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rmo_async.errors import InputError
from rmo_async.protocol import Problem, Reply, Request
from rmo_async.stats.seeds import hash_seed, nth_uniform


class Observation(NamedTuple):
    score: float
    """The candidate's mean score, with each unknown verdict as 0."""
    failed: float
    """The share of that mean which is unknown, because a verdict failed or an answer is missing.
    A retry may have hidden a verdict, so it counts as a failure."""
    weight: float


@dataclass(eq=False)
class Prompt:
    cluster: Hashable | None = None
    requests: list[Request] = field(default_factory=list)
    unanswered: set[int] = field(default_factory=set)
    """The oracles that would have judged it, but for a missing answer."""


class Observations:
    def __init__(self, problem: Problem, candidate: int, baseline: int) -> None:
        self._problem = problem
        self.orders = (candidate, baseline), (baseline, candidate)
        weighted = [index for index, oracle in enumerate(problem.oracles) if oracle.weight]
        finite = [index for index in weighted if problem.oracles[index].finite]
        self._unlimited = [index for index in weighted if index not in finite]
        self.promptless = False
        prompts = self._prompts_with_cells(finite)
        if not (prompts or self._unlimited):
            names = " and ".join(repr(problem.items[item]) for item in self.orders[0])
            raise InputError(f"No oracle has a prompt on which to compare {names}.")
        self._add_missing(prompts, finite)
        self.prompts = list(prompts.values())
        self.clusters = _shuffled_clusters(prompts, problem.seed)
        """By a hash. A prompt that names no cluster is a cluster of its own."""
        self._heaviest = max(
            (math.fsum(map(self._prompt_weight, some)) for some in self.clusters.values()),
            default=1,
        )
        judges = {oracle for one in self.prompts for oracle in _judges(one)}
        self._finite_weight = self._weight(judges)

    def requests(self, cluster: int) -> list[Request]:
        """With only unlimited oracles, `cluster` is the observation's number."""
        cells = [cell for prompt in self.clusters.get(cluster, ()) for cell in prompt.requests]
        return [*cells, *self._fresh_draws(cluster)]

    def read(self, cluster: int, replies: Sequence[Reply]) -> Observation:
        """From the replies to `requests`. Its weight is a share of the heaviest cluster's."""
        rest, scores = iter(replies), []
        for prompt in self.clusters.get(cluster, ()):
            own = [next(rest) for _ in prompt.requests]
            scores.append(self.mean_score(own, prompt.unanswered))
        score, failed, weight = self.with_draws(scores, list(rest))
        return Observation(score, failed, weight / self._heaviest)

    def mean_score(self, replies: Sequence[Reply], unanswered: Iterable[int] = ()) -> Observation:
        """On one prompt: over repeats, then orders of display, then oracles by weight.

        Its weight is the mean of those oracles' weights.
        """
        repeats = Counter(reply.request[:2] for reply in replies)
        orders = Counter(oracle for oracle, _ in repeats)
        judges = {*orders, *unanswered}
        weight = self._weight(judges)
        score, failed = 0.0, self._weight(unanswered) / weight
        for reply in replies:
            oracle, left = reply.request[:2]
            share = self._problem.oracles[oracle].weight / weight
            share /= orders[oracle] * repeats[oracle, left]
            if reply.failed:
                failed += share
            else:
                mean = reply.total / reply.verdicts
                score += share * (mean if left == self.orders[0][0] else 1 - mean)
        return Observation(score, failed, self._mean_weight(judges))

    def with_draws(self, prompts: Sequence[Observation], draws: Sequence[Reply]) -> Observation:
        """The mean over these prompts, in which each unlimited oracle has its weight's share."""
        if not draws:
            return pooled(prompts)
        drawn = self.mean_score(draws)._replace(
            weight=self._weight({reply.request.oracle for reply in draws})
        )
        if not prompts:
            return drawn._replace(weight=1)
        judged = pooled(prompts)
        both = pooled([judged._replace(weight=self._finite_weight), drawn])
        return both._replace(weight=judged.weight)

    def _prompts_with_cells(self, oracles: Sequence[int]) -> dict[Hashable, Prompt]:
        problem = self._problem
        prompts: dict[Hashable, Prompt] = {}
        for index in oracles:
            oracle = problem.oracles[index]
            for left, right in self.orders:
                for position, case in enumerate(oracle.cases(left, right)):
                    name = oracle.prompt(case)
                    self.promptless |= name is None
                    alone = (oracle.name, problem.items[left], position)
                    prompt = prompts.setdefault(alone if name is None else (name,), Prompt())
                    prompt.requests.append(Request(index, left, right, position))
                    if prompt.cluster is None:
                        prompt.cluster = oracle.cluster(case)
        return prompts

    def _add_missing(self, prompts: dict[Hashable, Prompt], oracles: Sequence[int]) -> None:
        judged = set(prompts)
        for index in oracles:
            oracle = self._problem.oracles[index]
            outside = ((None, name) for name in oracle.missing_outside)
            for item, name in (*oracle.missing, *outside):
                # Another item's missing answer matters only if it got the prompt dropped.
                if item in self.orders[0] or (name,) not in judged:
                    prompt = prompts.setdefault((name,), Prompt(oracle.cluster(name)))
                    prompt.unanswered.add(index)
                    prompt.requests = [cell for cell in prompt.requests if cell.oracle != index]

    def _fresh_draws(self, number: int) -> list[Request]:
        problem = self._problem
        return [
            Request(index, *self.orders[nth_uniform(hash_seed(problem.seed, index), number) < 0.5])
            for index in self._unlimited
        ]

    def _prompt_weight(self, prompt: Prompt) -> float:
        return self._mean_weight(_judges(prompt))

    def _mean_weight(self, oracles: set[int]) -> float:
        """Oracles that are parts of one judge count as one between them."""
        return self._weight(oracles) / math.fsum(self._problem.oracles[x].part for x in oracles)

    def _weight(self, oracles: Iterable[int]) -> float:
        return math.fsum(self._problem.oracles[index].weight for index in oracles)


def pooled(observations: Sequence[Observation]) -> Observation:
    """Their weighted mean, with their total weight."""
    weight = math.fsum(one.weight for one in observations)
    score = math.fsum(one.weight / weight * one.score for one in observations)
    failed = math.fsum(one.weight / weight * one.failed for one in observations)
    return Observation(min(score, 1.0), failed, weight)


def _judges(prompt: Prompt) -> set[int]:
    return {cell.oracle for cell in prompt.requests} | prompt.unanswered


def _shuffled_clusters(prompts: dict[Hashable, Prompt], seed: int) -> dict[int, list[Prompt]]:
    """In an order that only the seed decides, so that the order of a file's rows plays no part."""
    clusters: defaultdict[Hashable, list[Prompt]] = defaultdict(list)
    for key, prompt in prompts.items():
        clusters[key if prompt.cluster is None else ("cluster", prompt.cluster)].append(prompt)
    keys = sorted(clusters, key=lambda key: hash_seed(seed, key))
    return {hash_seed(key): clusters[key] for key in keys}
