"""Small instances and oracles that the tests share."""

from dataclasses import replace

from rmo_adapters import families
from rmo_async import Oracle
from rmo_async.testing.simulation import Instance, simulate


class Scripted(Oracle):
    """Scores by `score(query)`, keeps its queries, and is finite if it is given `cases`."""

    def __init__(self, score, name="scripted", cases=None, **options):
        super().__init__(name, **options)
        self.score, self._cases, self.queries = score, cases, []

    def cases(self, left, right):
        return self._cases(left, right) if self._cases else None

    async def compare(self, query):
        self.queries.append(query)
        return self.score(query)


def alphabetical(query):
    return float(query.left < query.right)


def ranked(items, *oracles, method="rmo-anytime", seed=0, **options):
    instance = Instance(list(items), oracles, strengths=dict.fromkeys(items, 0))
    return simulate(method, instance, seeds=[seed], **options).trials[0].ranking


def with_gaps(gaps, seed=0, **options):
    """The instance, and its items from the first place to the last by mean score."""
    instance = families.from_gaps(gaps, seed, **options)
    places = sorted(instance.items, key=instance.win_rates.get, reverse=True)
    return replace(instance, strengths=instance.strengths or instance.win_rates), places


def only_ranking(instance, method="rmo-anytime", **options):
    return simulate(method, instance, seeds=1, **options).trials[0].ranking
