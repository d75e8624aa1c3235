"""A round is one unit of time at fixed rates: its draws, and all that their bets need."""

import numpy as np

from rmo_async.methods.win_rate.betting import StakeInputs
from rmo_async.methods.win_rate.probit import Forecast
from rmo_async.methods.win_rate.sampler import CellSampler
from rmo_async.methods.win_rate.table import CellTable
from rmo_async.stats.arrays import Floats


class Round:
    def __init__(
        self, table: CellTable, clocks: CellSampler, forecast: Forecast, rates: Floats
    ) -> None:
        self._table = table
        undrawn, mean = clocks.undrawn, forecast.mean
        self.size = float(rates @ undrawn)
        # All of this is fixed before the clocks run: a bet may know nothing of its own draws.
        weight = table.weight * undrawn
        self._rest = table.by_item(weight * mean, weight * (1 - mean))
        # A cell that cannot ring has an all but infinite scale, which stops its items' bets.
        scale = np.where(undrawn > 0, table.weight / np.maximum(rates, 1e-100), 0)
        falls = np.zeros((2, table.items**2))
        np.maximum.at(falls[0], table.pair, scale * mean)
        np.maximum.at(falls[1], table.pair, scale * (1 - mean))
        left, right = falls.reshape(2, table.items, table.items)
        variance = table.by_pair(weight * scale * forecast.variance)
        traffic = table.by_pair(rates * undrawn * (table.weight > 0))
        self.terms = StakeInputs(
            np.maximum(left, right.T), variance + variance.T, traffic + traffic.T
        )

        self.strata, self.times = clocks.run(rates)
        self.predicted, self.scale = mean[self.strata], scale[self.strata]

    def span(self, part: slice) -> tuple[float, float]:
        """The stretch of time that these draws account for."""
        start = self.times[part.start - 1] if part.start else 0.0
        return start, self.times[part.stop - 1] if part.stop < len(self.times) else 1.0

    def predicted_rest(self, draws: int) -> Floats:
        """The part of each win rate that is still a prediction after this many draws."""
        table, strata, predicted = self._table, self.strata[:draws], self.predicted[:draws]
        weight = table.weight[strata] * table.finite[strata]
        return self._rest - table.by_item(weight * predicted, weight * (1 - predicted), strata)
