"""From the labels and the judges' verdicts on the same pairs, to what the user is told."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from rmo_async.results.check import Agreement, Comparison, JudgeAgreement
from rmo_async.stats.agreement import agreement, kappa, kappa_gap, share, share_gap
from rmo_async.stats.arrays import Codes, Floats

_DECIDED = np.outer([1, 0, 1], [1, 0, 1])


def outcomes(scores: Floats) -> Floats:
    """With a last axis for first, tie and second: a 1 for what each score says, or all 0."""
    return np.asarray(np.sign(0.5 - scores)[..., None] == [-1, 0, 1], dtype=float)


@dataclass(frozen=True)
class LabelledScores:
    """Each array's first axis is the labelled pair, of a model a and a model b on one prompt."""

    prompt: Codes
    """Pairs with the same code are one observation."""
    labels: Floats
    """[pair, 3]: how many say that a won, a tie, and that b won."""
    label_pairs: Floats
    """[pair, 3, 3]: how many ordered pairs of labels, by different voters, say each two things."""
    longer: Floats
    """1 if a's answer is longer, -1 if b's is, and 0 if neither or unknown."""
    scores: Floats
    """[pair, judge, order]: the first answer's score, with a first and then with b. Or NaN."""
    swapped: Floats | None = None
    """[pair, order, 3]: where a judge gave the labels, what it said in the other order. A verdict
    is compared with that alone, so two judges that share a lean to one place gain nothing."""

    def by_prompt(self, values: Floats) -> Floats:
        totals = np.zeros((self.prompt.max() + 1, *values.shape[1:]))
        np.add.at(totals, self.prompt, values)
        return totals

    def verdicts(self, judge: int) -> Floats:
        return outcomes(self.scores[:, judge])

    def confusion(self, verdicts: Floats) -> Floats:
        """[prompt, label, verdict]. Each label meets the verdict of each order, in that order."""
        labels = np.stack([self.labels, self.labels[:, ::-1]], axis=1)
        met = labels if self.swapped is None else self.swapped
        return self.by_prompt(np.einsum("pol,pov->plv", met, verdicts))

    def longer_wins(self, votes: Floats) -> Floats:
        """[prompt, 2]: wins of the longer answer, and decided votes. `votes` is like `labels`."""
        wins = np.where(self.longer > 0, votes[:, 0], votes[:, 2])
        counts = np.stack([wins, votes[:, 0] + votes[:, 2]], axis=1)
        return self.by_prompt(counts * np.abs(self.longer)[:, None])


def measure_labellers(evidence: LabelledScores) -> Agreement:
    """Each label against the pair's other labels, which together count as one."""
    total = evidence.label_pairs.sum(axis=(1, 2))
    weight = evidence.labels.sum(axis=1) / np.where(total > 0, total, np.inf)
    tables = evidence.by_prompt(evidence.label_pairs * weight[:, None, None] / 2)
    # As for a judge, both orders count, so that naming a model first changes nothing.
    tables = tables + tables[:, ::-1, ::-1]
    return Agreement(
        int(np.count_nonzero(total)),
        agreement(tables),
        agreement(tables * _DECIDED),
        kappa(tables),
        share(*evidence.longer_wins(evidence.labels).T),
    )


def measure_judge(evidence: LabelledScores, judge: int) -> JudgeAgreement:
    verdicts = evidence.verdicts(judge)
    tables, judged = evidence.confusion(verdicts), verdicts.sum(axis=2)
    both = judged.prod(axis=1)
    steady = (verdicts[:, 0] * verdicts[:, 1, ::-1]).sum(axis=1)
    # Only pairs seen both ways, so that a better model shown first is no bias.
    sides = evidence.by_prompt(verdicts.sum(axis=1) * both[:, None])
    longer = evidence.longer_wins(verdicts[:, 0] + verdicts[:, 1, ::-1])
    # Each pair's labels weigh as much as its verdicts, however many there are.
    labels = evidence.labels.sum(axis=1)
    weight = judged.sum(axis=1) / np.where(labels > 0, labels, np.inf)
    return JudgeAgreement(
        int(np.count_nonzero(weight)),
        agreement(tables),
        agreement(tables * _DECIDED),
        kappa(tables),
        share(*longer.T),
        share(evidence.by_prompt(steady), evidence.by_prompt(both)),
        share(sides[:, 0], sides[:, 0] + sides[:, 2]),
        share_gap(longer, evidence.longer_wins(evidence.labels * weight[:, None])),
    )


def compare_judges(
    evidence: LabelledScores, names: Sequence[str], delta: float
) -> list[Comparison]:
    """On the cells that both judged, so that failing on the hard ones is no advantage."""
    pairs = list(combinations(range(len(names)), 2))
    verdicts = [evidence.verdicts(judge) for judge in range(len(names))]
    found = []
    for one, other in pairs:
        common = (verdicts[one].sum(axis=2) * verdicts[other].sum(axis=2))[..., None]
        ours, theirs = (evidence.confusion(verdicts[judge] * common) for judge in (one, other))
        if gap := kappa_gap(ours, theirs, error=delta / len(pairs)):
            ahead, behind, lead = (one, other, gap) if gap.value >= 0 else (other, one, -gap)
            found.append(Comparison(names[ahead], names[behind], lead))
    return found
