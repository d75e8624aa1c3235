"""Chooses the cells to buy: those that would teach the most, and some at random."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

import numpy as np

from rmo_async.methods.win_rate.filled import Block, FilledTable
from rmo_async.methods.win_rate.table import Cell, Table
from rmo_async.stats.arrays import Floats, Ints

_OVERLAP = 0.3
"""A cell's gain is multiplied by this for each call in flight that shows one of its answers."""


class Slots(NamedTuple):
    """Arrays with an entry for each slot of the table."""

    sheet: Ints
    oracle: Ints
    left: Ints
    right: Ints

    @property
    def size(self) -> int:
        return len(self.sheet)

    def take(self, chosen: Ints | slice) -> "Slots":
        return Slots._make(column[chosen] for column in self)

    def cells(
        self, table: Table, is_taken: Callable[[Cell], bool], random: np.random.Generator
    ) -> Iterator[Cell | None]:
        """For each slot, one of its cells that is not taken, each as likely as any other."""
        for sheet, oracle, left, right in np.transpose(self).tolist():
            positions = table.positions(sheet, oracle, left, right)
            cells = (Cell(oracle, left, right, x) for x in _shuffled(positions, random))
            unlimited = not table.views[oracle].finite
            yield next((cell for cell in cells if unlimited or not is_taken(cell)), None)


def _shuffled(positions: Ints, random: np.random.Generator) -> Iterator[int]:
    """A long list is nearly always served by a few tries, which saves shuffling it."""
    if len(positions) > 16:
        yield from positions[random.integers(len(positions), size=16)].tolist()
    yield from (random.permutation(positions) if len(positions) > 1 else positions).tolist()


def joined(parts: Sequence[Slots]) -> Slots:
    return Slots._make(np.hstack([np.zeros((4, 0), np.intp), *parts]))


def most_informative(
    filled: FilledTable,
    importance: Floats,
    prices: Floats,
    busy: Floats,
    count: int,
    random: np.random.Generator,
) -> tuple[Slots, Floats]:
    """About `count` slots, with the best for its price first; and the gain of each.

    A slot's gain is what its verdict would take off trace(importance @ error covariance).
    `busy[sheet, item]` counts the calls in flight that show that answer.
    """
    table = filled.table
    picks_per_sheet = 1 + ceil(2 * count / max(table.prompts, 1))
    # Each prompt makes its picks alone, so all might pick the same uncertain item, though each pick
    # makes the next worth less. So each prompt lowers each item's importance by a random amount, as
    # if other prompts had picked that item first. Other prompts can shrink only the error that
    # comes from the shared mean, and they matter less to an item that has many verdicts.
    verdicts = 1 + np.bincount(filled.rows.sides.ravel(), minlength=table.size)
    picking_prompts = min(count, table.prompts)
    crowding = filled.share_from_mean * picking_prompts / verdicts
    found, found_gains = [], [np.zeros(0)]
    for block in filled.blocks():
        discount = 1 / (1 + crowding * random.random((len(block.sheets), table.size)))
        gains = _gains(filled, block, importance * discount[:, :, None] * discount[:, None])
        gains /= prices[:, None, None]
        # The jitter breaks ties, so that no cell is favoured by its place in the array.
        gains *= np.minimum(block.unasked, 1) * random.uniform(0.98, 1, gains.shape)
        gains[table.pooled[block.sheets]] = 0
        overlap = _OVERLAP ** busy[block.sheets]
        gains *= (overlap[:, :, None] * overlap[:, None])[:, None]
        sheets = np.arange(len(gains))
        for _ in range(picks_per_sheet):
            best = gains.reshape(len(gains), -1).argmax(axis=1)
            oracle, left, right = np.unravel_index(best, gains.shape[1:])
            found.append(Slots(block.sheets, oracle, left, right))
            found_gains.append(gains[sheets, oracle, left, right])
            if not found_gains[-1].any():
                break
            gains[sheets, oracle, left, right] = 0
            for item in (left, right):
                gains[sheets, :, item] *= _OVERLAP
                gains[sheets, :, :, item] *= _OVERLAP
    per_price = np.concatenate(found_gains)
    best = np.argsort(-per_price, kind="stable")[: min(count, (per_price > 0).sum())]
    slots = joined(found).take(best)
    return slots, per_price[best] * prices[slots.oracle]


def _gains(filled: FilledTable, block: Block, importance: Floats) -> Floats:
    """c′ · importance · c / variance, for each slot, where c is its verdict's covariance with the
    win rates.

    c = slope · a + direct · (e_left − e_right), where e_i is 1 at item i and 0 elsewhere. The
    vector a is the covariance of the slot's lead with the win rates. The verdict is also itself a
    term in two win rates, which gives `direct`: its weight times the variance of its noise.
    """
    model, beliefs, (_, variance, slope) = filled.model, block.beliefs, block.prediction
    # [sheet, item, vector]: the covariance of each win rate with each strength.
    with_strengths = filled.slopes(block) @ beliefs.covariance_given_mean
    with_strengths += filled.covariance_with_mean @ beliefs.slope_by_mean.swapaxes(1, 2)
    weighted = importance @ with_strengths

    # a′ · importance · a
    gains = slope**2 * model.quadratic_forms(with_strengths.swapaxes(1, 2) @ weighted)

    # (e_left − e_right)′ · importance · a
    by_set = weighted.reshape(*weighted.shape[:2], model.set_count, -1).swapaxes(1, 2)
    by_oracle = by_set[:, model.set_of]
    strengths, lean = by_oracle[..., :-1], by_oracle[..., -1]
    own = np.einsum("pkii->pki", strengths)
    crossed = (own + lean)[..., None] + (own - lean)[..., None, :]
    crossed -= strengths + strengths.swapaxes(2, 3)

    # (e_left − e_right)′ · importance · (e_left − e_right)
    diagonal = np.einsum("pii->pi", importance)
    of_the_gap = (diagonal[:, :, None] + diagonal[:, None] - 2 * importance)[:, None]

    direct = block.weight * block.noise
    gains += direct * (2 * slope * crossed + direct * of_the_gap)
    return np.asarray(filled.misfit * gains / variance)


def at_random(
    filled: FilledTable, rates: Floats, random: np.random.Generator
) -> tuple[Slots, Floats]:
    """Independent draws, with replacement and in a random order; and the score predicted for each.

    An unasked cell's expected number of draws is its weight × `rates[oracle, left, right]`.
    """
    found, predictions = [], [np.zeros(0)]
    for block in filled.blocks():
        expected = np.cumsum(block.weight * block.unasked * rates)
        drawn = expected.searchsorted(random.uniform(0, expected[-1], random.poisson(expected[-1])))
        sheet, oracle, left, right = np.unravel_index(drawn, block.weight.shape)
        found.append(Slots(block.sheets[sheet], oracle, left, right))
        predictions.append(block.prediction.mean.flat[drawn])
    slots = joined(found)
    order = random.permutation(slots.size)
    return slots.take(order), np.concatenate(predictions)[order]
