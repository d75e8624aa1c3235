"""A check's labels, to show beside its judges' verdicts."""

from collections import defaultdict
from typing import NamedTuple

from rmo_async.ranking import RunResult
from rmo_async.results.check import CheckResult, PairLabels


class LabelCounts(NamedTuple):
    """How many labels say that the model lost, tied and won."""

    lost: float
    tied: float
    won: float


def label_counts(pair: PairLabels, model: str) -> LabelCounts:
    counts = pair.b_wins, pair.ties, pair.a_wins
    return LabelCounts(*(counts if pair.model_a == model else counts[::-1]))


class Labels:
    def __init__(self, result: RunResult | None) -> None:
        self._pairs = defaultdict[tuple[str, frozenset[str]], list[PairLabels]](list)
        for pair in result.labelled if isinstance(result, CheckResult) else ():
            self._pairs[pair.prompt_key or "", frozenset((pair.model_a, pair.model_b))].append(pair)

    def on(
        self, prompt: str | None, model: str, opponent: str, text_ids: tuple[int, int] | None = None
    ) -> LabelCounts | None:
        """With `text_ids`, only those on that sample."""
        counts = []
        for pair in self._pairs.get((prompt or "", frozenset((model, opponent))), ()):
            step = 1 if pair.model_a == model else -1
            if not (text_ids and pair.text_ids) or pair.text_ids[::step] == text_ids:
                counts.append(label_counts(pair, model))
        totals = [sum(column) for column in zip(*counts, strict=True)]
        return LabelCounts(*totals) if any(totals) else None
