"""The joint model's view of the table: the doubt left, and how much each verdict would remove."""

from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from rmo_async.methods.win_rate.filled import FilledTable
from rmo_async.methods.win_rate.joint_model import JointModel
from rmo_async.methods.win_rate.table import CellTable
from rmo_async.methods.win_rate.tallies import Tallies
from rmo_async.stats.arrays import Floats, Ints

_ALL = slice(None)
_VERDICTS_TO_SETTLE = 40
"""For each item."""
_VARIANCE_BANDS = [0.005, 0.02, 0.05, 0.1, 0.15, 0.2]


class JointFilled(FilledTable):
    def __init__(self, table: CellTable, votes: Tallies, model: JointModel) -> None:
        super().__init__(table, votes, model.forecast(), np.zeros(()))
        self.model = model
        _, variance, slope = self.forecast
        self.noise: Floats = np.maximum(variance - slope**2 * model.gaps(_ALL)[1], variance / 10)
        """The part of a verdict's variance that its answers' strengths would not explain."""
        self.misfit = self._misfit()

    @cached_property
    def _doubt(self) -> tuple[Floats, Floats]:
        # Keeping the object itself would hold its matrices, in a cycle with this one.
        remaining = RemainingError(self, np.zeros(0, np.intp))
        return remaining.variance, remaining.through_means

    def error(self) -> Floats:
        return self._doubt[0]

    def widen(self, parts: csr_array) -> tuple[Floats, Floats]:
        (doubt, through_means), predicted = self._doubt, parts.toarray()
        # A prompt's verdicts also move the means, and so the predictions for all other prompts.
        influence = predicted + self.model.prompt_pulls @ through_means.T
        influence -= influence.mean(axis=0)
        covariance = influence.T @ influence
        # A few verdicts can agree by chance, and then their spread says less than the model knows.
        least = (predicted**2).sum(axis=0) + doubt
        added = np.maximum(self._of_shared_effects(), least - np.diag(covariance))
        # Influences leave out the fitted variances, which matter while most is still prediction.
        fresh = 1 / (1 + self.votes.count.sum() / (_VERDICTS_TO_SETTLE * self.table.items))
        share = doubt / (np.diag(covariance) + added + 1e-300)
        return covariance, added + fresh * share * doubt

    def _of_shared_effects(self) -> Floats:
        """Their doubt, less what the means absorb where judged and unseen cells mix alike."""
        table, added = self.table, np.zeros(self.table.items)
        sway = table.weight * self.unseen * self.forecast.slope
        sides = table.sides
        for effect in self.model.shared:
            sways = effect.gather(_ALL, sway) + 1e-100
            judged = np.broadcast_to((effect.firmness / sways)[effect.slots], sides.shape)
            usual = table.by_item(*(sway * judged)) / (table.by_item(sway, sway) + 1e-100)
            unabsorbed = 1 - judged * (sway > 0) / (usual + 1e-100)[sides]
            added += table.by_item(
                *(sway * (sways / effect.precision)[effect.slots] * unabsorbed**2)
            )
        return added

    def _misfit(self) -> float:
        """Squared errors over predicted variances, on held-out verdicts like the unseen ones."""
        predicted, variance = self.model.held_out
        scores = self.votes.total[self.votes.count > 0]
        found, expected, unseen = (
            np.bincount(np.digitize(band, _VARIANCE_BANDS), values, len(_VARIANCE_BANDS) + 1)
            for band, values in (
                (variance, (scores - predicted) ** 2),
                (variance, variance),
                (self.forecast.variance, self.forecast.variance * self.unseen + 1e-300),
            )
        )
        return float(np.average((found + 0.25) / (expected + 0.25), weights=unseen))


class RemainingError:
    """The model made linear, as it will be once the cells in `coming` have their verdicts."""

    def __init__(self, filled: JointFilled, coming: Ints) -> None:
        self._filled = filled
        table, model, noise = filled.table, filled.model, filled.noise
        _, variance, slope = filled.forecast
        weight = table.weight * filled.unseen
        weight[coming] = 0
        sway = weight * slope
        through_strengths = self._follow_strengths(coming, sway)

        self._direct, firmness = np.zeros((2, len(weight))), slope[coming] ** 2 / variance[coming]
        for effect in model.shared:
            precision = effect.precision + effect.gather(coming, firmness)
            self._direct += slope * (effect.gather(_ALL, sway) / precision)[effect.slots]
        self._direct += weight * noise
        self.variance: Floats = filled.misfit * (
            through_strengths + table.by_item(*(weight * self._direct))
        )
        """Of each win rate about the full table's."""

    def _follow_strengths(self, coming: Ints, sway: Floats) -> Floats:
        """Notes how the win rates move with the strengths, and returns the variance from those."""
        filled = self._filled
        firmness = filled.forecast.slope[coming] ** 2 / filled.noise[coming]
        self._within, inherited, of_means = filled.model.beliefs_with(coming, firmness)
        slopes = filled.model.laplacians(_ALL, sway)[:, :-1]
        by_means = (slopes @ inherited).sum(axis=0)
        self.through_means: Floats = by_means @ of_means
        """The win rates' covariance with the items' mean strengths."""
        self._with_answers = slopes @ self._within
        """[prompt, item, answer]: a win rate's covariance with an answer's strength."""
        local = np.einsum("pij,pij->i", self._with_answers, slopes)
        self._with_answers += self.through_means @ inherited.swapaxes(1, 2)
        return np.asarray(local + np.einsum("ij,ij->i", self.through_means, by_means))

    def gains(self, importance: Floats) -> Floats:
        """How much each cell's verdict would take off `importance @ variance`."""
        filled, plain = self._filled, self._with_answers
        table, model, slope = filled.table, filled.model, filled.forecast.slope
        weighted = importance[:, None] * plain
        squares = plain.swapaxes(1, 2) @ weighted

        def of(part: slice) -> list[Floats]:
            prompt, sides = table.prompt[part], (table.left[part], table.right[part])
            moved = slope[part] ** 2 * model.of_gaps(squares, part)
            for side, sign in enumerate((1, -1)):
                one, other, direct = sides[side], sides[1 - side], self._direct[side, part]
                own = weighted[prompt, one, one] - weighted[prompt, one, other]
                own += sign * weighted[prompt, one, -1]
                moved += direct * (2 * slope[part] * own + importance[one] * direct)
            variance = filled.noise[part] + slope[part] ** 2 * model.of_gaps(self._within, part)
            return [filled.misfit * moved / variance]

        return np.asarray(table.in_blocks(of)[0])
