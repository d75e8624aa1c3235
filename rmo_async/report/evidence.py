"""What the report shows of single verdicts."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

from rmo_async.journal.records import Vote
from rmo_async.report.stored_texts import prompt_summary
from rmo_async.text import shortened

SAMPLES = 8
_PROMPT_LENGTH, _ID_LENGTH = 300, 40


class Evidence(NamedTuple):
    tally: Callable[[str, str], tuple[float, int]] = lambda item, opponent: (0.0, 0)
    """An item's total score against an opponent, and their verdicts, in either order."""
    samples: Sequence[Vote] = ()
    """A few verdicts, picked with no regard to who won."""
    texts: Mapping[int, Any] = {}
    """At least the samples' prompts, as `read_texts` gives them."""


def prompt_label(vote: Vote, texts: Mapping[int, Any]) -> str:
    """On one line, the prompt's id in the user's files and its text, as far as each is known."""
    id = str(vote.prompt or "" if vote.source_id is None else vote.source_id)
    if not (vote.prompt_text and vote.prompt_text in texts):
        return shortened(id, _PROMPT_LENGTH)
    text = prompt_summary(texts[vote.prompt_text])
    # A prompt that was given no id goes by its text.
    label = text if len(id) > _ID_LENGTH or text.strip() == id.strip() else f"{id}: {text}"
    return shortened(" ".join(label.split()), _PROMPT_LENGTH)


class EvidenceGatherer:
    """Finds the evidence about `items` while the verdicts pass on their way to the exports."""

    def __init__(self, items: Iterable[str]) -> None:
        self._items = set(items)
        self._verdicts = Counter[tuple[str, str]]()
        self._scores = defaultdict[tuple[str, str], float](float)
        self._random = random.Random(0)
        self._seen = Counter[tuple[str, bool]]()
        self._kept = defaultdict[tuple[str, bool], list[Vote]](list)

    def watch(self, votes: Iterable[Vote]) -> Iterator[Vote]:
        for vote in votes:
            if vote.score is not None:
                if vote.left in self._items and vote.right in self._items:
                    self._verdicts[vote.left, vote.right] += vote.draws
                    self._scores[vote.left, vote.right] += vote.score * vote.draws
                if vote.draws == 1:
                    self._sample(vote)
            yield vote

    def evidence(self, texts: Mapping[int, Any]) -> Evidence:
        return Evidence(self._tally, self._samples(), texts)

    def _tally(self, item: str, opponent: str) -> tuple[float, int]:
        first, second = self._verdicts[item, opponent], self._verdicts[opponent, item]
        score = self._scores.get((item, opponent), 0) - self._scores.get((opponent, item), 0)
        return score + second, first + second

    def _samples(self) -> list[Vote]:
        """The oracles take turns. One that gave any reasons shows only verdicts that have them."""
        oracles = sorted({oracle for oracle, _ in self._kept})
        pools = [self._kept.get((name, True)) or self._kept[name, False] for name in oracles]
        return [vote for turn in zip_longest(*pools) for vote in turn if vote][:SAMPLES]

    def _sample(self, vote: Vote) -> None:
        kind = vote.oracle, bool(vote.text)
        self._seen[kind] += 1
        kept = self._kept[kind]
        if len(kept) < SAMPLES:
            kept.append(vote)
        elif (slot := int(self._random.random() * self._seen[kind])) < SAMPLES:
            kept[slot] = vote
