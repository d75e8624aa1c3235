"""Two well-known ways to find the best few. Each returns its choice, and the calls that it made."""

import numpy as np
from scipy.special import expit


def halving(scores, top, calls, seed):
    """Each round pairs items of like Bradley-Terry rating, and keeps the best two thirds."""
    random, size = np.random.default_rng(seed), len(scores)
    sizes = [size]
    while sizes[-1] > 1.5 * top:
        sizes.append(-(-2 * sizes[-1] // 3))
    alive, ratings, asked = random.permutation(size), np.zeros(size), {}
    for number, count in enumerate(sizes):
        alive, left = alive[:count], calls - len(asked)
        # Rounds share the calls evenly, but every item plays in each for as long as calls last.
        goal = len(asked) + min(max(left // (len(sizes) - number), count // 2), left)
        for passes in range(50):
            blur = random.normal(scale=1e-6 + passes * count / 20, size=count)
            line = alive[np.argsort(np.arange(count) + blur)]
            for pair in zip(line[::2].tolist(), line[1::2].tolist(), strict=False):
                pair = pair[:: random.choice([1, -1])]
                pair = pair[::-1] if pair in asked else pair
                if len(asked) < goal:
                    asked[pair] = scores[pair]
        ratings = _bradley_terry(asked, ratings)
        alive = alive[np.argsort(-ratings[alive], kind="stable")]
    return alive[:top].tolist(), len(asked)


def _bradley_terry(asked, ratings):
    """With a lean to the first answer, and a normal prior of variance 4."""
    (left, right), won = np.array(list(asked)).T, np.array(list(asked.values()))
    size, lean = len(ratings), 0.0
    for _ in range(100):
        chance = expit(ratings[left] - ratings[right] + lean)
        miss, weight = won - chance, chance * (1 - chance)
        pull = np.bincount(left, miss, size) - np.bincount(right, miss, size) - ratings / 4
        firmness = np.bincount(left, weight, size) + np.bincount(right, weight, size) + 1 / 4
        ratings, lean = ratings + pull / firmness / 2, lean + miss.sum() / (weight.sum() + 1) / 4
    return ratings


def heapsort(scores, top, seed):
    """As LLM rerankers do: an item rises only if it is preferred in both orders."""
    heap, asked = np.random.default_rng(seed).permutation(len(scores)).tolist(), set()

    def beats(one, other):
        asked.update([(one, other), (other, one)])
        return scores[one, other] > 0.5 > scores[other, one]

    def sink(place):
        best = place
        for child in (2 * place + 1, 2 * place + 2):
            if child < len(heap) and beats(heap[child], heap[best]):
                best = child
        if best != place:
            heap[place], heap[best] = heap[best], heap[place]
            sink(best)

    for place in reversed(range(len(heap) // 2)):
        sink(place)
    chosen = [heap[0]]
    while len(chosen) < top:
        heap[0] = heap.pop()
        sink(0)
        chosen.append(heap[0])
    return chosen, len(asked)
