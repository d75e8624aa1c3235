"""Chooses the cells to buy: those that would teach the most, and some at random."""

from collections.abc import Callable, Iterator
from math import ceil
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.filled import Block, FilledTable
from rmo_async.methods.win_rate.table import Table
from rmo_async.methods.win_rate.verdicts import Cell
from rmo_async.stats.arrays import Floats, Ints

_OVERLAP = 0.3
"""A cell is worth this much less for each call under way that shows one of its answers."""


class Slots(NamedTuple):
    """Places in the table. One may hold several cells, such as a prompt's samples."""

    sheet: Ints
    oracle: Ints
    left: Ints
    right: Ints
    value: Floats

    def take(self, chosen: Ints | slice) -> "Slots":
        return Slots._make(column[chosen] for column in self)

    def cells(
        self, table: Table, taken: Callable[[Cell], bool], random: np.random.Generator
    ) -> Iterator[Cell | None]:
        """For each slot, one of its cells that is not `taken`, each as likely as any other."""
        for sheet, oracle, left, right in np.transpose(self[:4]).tolist():
            positions = table.positions(sheet, oracle, left, right)
            cells = ((oracle, left, right, x) for x in _shuffled(positions, random))
            unlimited = not table.views[oracle].finite
            yield next((cell for cell in cells if unlimited or not taken(cell)), None)


def _shuffled(positions: Ints, random: np.random.Generator) -> Iterator[int]:
    """A long list is nearly always served by a few tries, which saves shuffling it."""
    if len(positions) > 16:
        yield from positions[random.integers(len(positions), size=16)].tolist()
    yield from (random.permutation(positions) if len(positions) > 1 else positions).tolist()


def joined(parts: list[Slots]) -> Slots:
    empty = (*np.zeros((4, 0), np.intp), np.zeros(0))
    return Slots._make(map(np.concatenate, zip(empty, *parts, strict=True)))


def most_telling(
    filled: FilledTable,
    importance: Floats,
    prices: Floats,
    busy: Floats,
    count: int,
    random: np.random.Generator,
) -> Slots:
    """About `count` slots, best first for their price. A slot's value is how much its verdict would
    take off trace(importance @ filled.error). `busy[sheet, item]` counts the calls under way."""
    each = 1 + ceil(2 * count / max(filled.table.prompts, 1))
    sides = np.append(filled.rows.left, filled.rows.right)
    verdicts = 1 + np.bincount(sides, minlength=filled.table.size)
    crowding = filled.shared_error * min(count, filled.table.prompts) / verdicts
    found = []
    for block in filled.blocks():
        # Each prompt's picks must allow for those made on the others, or all would go to one item.
        # So each takes a random place in every item's queue, and later places count for less.
        later = 1 / (1 + crowding * random.random((len(block.sheets), len(crowding))))
        gains = _gains(filled, block, importance * later[:, :, None] * later[:, None])
        gains /= prices[:, None, None]
        # The jitter parts cells that look alike, so that none is favoured by its place.
        gains *= np.minimum(block.unasked, 1) * random.uniform(0.98, 1, gains.shape)
        gains[filled.table.pooled[block.sheets]] = 0
        fresh = _OVERLAP ** busy[block.sheets]
        gains *= (fresh[:, :, None] * fresh[:, None])[:, None]
        sheets = np.arange(len(gains))
        for _ in range(each):
            best = gains.reshape(len(gains), -1).argmax(axis=1)
            oracle, left, right = np.unravel_index(best, gains.shape[1:])
            found.append(
                Slots(block.sheets, oracle, left, right, gains[sheets, oracle, left, right])
            )
            gains[sheets, oracle, left, right] = 0
            for item in (left, right):
                gains[sheets, :, item] *= _OVERLAP
                gains[sheets, :, :, item] *= _OVERLAP
    slots = joined(found)
    slots = slots.take(
        np.argsort(-slots.value, kind="stable")[: min(count, (slots.value > 0).sum())]
    )
    return slots._replace(value=slots.value * prices[slots.oracle])


def _gains(filled: FilledTable, block: Block, importance: Floats) -> Floats:
    """The squared covariance of each verdict with the win rates, over its own variance.

    They covary through the strengths of its answers, and because it is a part of two of them.
    """
    model, beliefs, (_, variance, slope) = filled.model, block.beliefs, block.prediction
    with_strengths = filled.slopes(block) @ beliefs.local
    with_strengths += filled.through_mean @ beliefs.inherited.swapaxes(1, 2)
    weighted = importance @ with_strengths
    gains = slope**2 * model.of_leads(with_strengths.swapaxes(1, 2) @ weighted)

    by_set = weighted.reshape(*weighted.shape[:2], model.sets, -1).swapaxes(1, 2)[:, model.set_of]
    own, lean = np.einsum("pkii->pki", by_set[..., :-1]), by_set[..., -1]
    crossed = (own + lean)[..., None] + (own - lean)[..., None, :]
    crossed -= by_set[..., :-1] + by_set[..., :-1].swapaxes(2, 3)
    diagonal, direct = np.einsum("pii->pi", importance), block.weight * block.noise
    own_importance = (diagonal[:, :, None] + diagonal[:, None] - 2 * importance)[:, None]
    gains += direct * (2 * slope * crossed + direct * own_importance)
    return np.asarray(filled.misfit * gains / variance)


def at_random(filled: FilledTable, rates: Floats, random: np.random.Generator) -> Slots:
    """Independent draws, with replacement and in a random order. An unasked cell is expected to be
    drawn its weight times `rates[oracle, left, right]` times. A slot's value is its prediction."""
    found = []
    for block in filled.blocks():
        expected = np.cumsum(block.weight * block.unasked * rates)
        drawn = expected.searchsorted(random.uniform(0, expected[-1], random.poisson(expected[-1])))
        sheet, *route = np.unravel_index(drawn, block.weight.shape)
        found.append(Slots._make((block.sheets[sheet], *route, block.prediction.mean.flat[drawn])))
    slots = joined(found)
    return slots.take(random.permutation(len(slots.sheet)))
