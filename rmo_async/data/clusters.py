"""Prompts in one cluster, such as paraphrases, are one observation."""

from collections.abc import Iterable, Mapping


def merged_clusters(memberships: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each prompt's cluster, from pairs of a prompt and a cluster.

    Clusters that share a prompt are not independent, so they become one, under the least name.
    """
    if not (pairs := list(memberships)):
        return {}
    from scipy.cluster.hierarchy import DisjointSet

    groups = DisjointSet(cluster for _, cluster in pairs)
    first: dict[str, str] = {}
    for prompt, cluster in pairs:
        groups.merge(first.setdefault(prompt, cluster), cluster)
    names = {groups[name]: name for name in map(min, groups.subsets())}
    return {prompt: names[groups[cluster]] for prompt, cluster in first.items()}


def cluster_note(clusters: Mapping[str, str]) -> str:
    count = len(set(clusters.values()))
    return f"Clusters, each of which is one observation: {count:,}, with {len(clusters):,} prompts."
