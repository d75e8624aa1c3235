"""What the report shows of single verdicts."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from rmo_async.journal.reader import read_texts, read_votes_at
from rmo_async.journal.records import PairTotal, Vote
from rmo_async.report.stored_texts import prompt_summary
from rmo_async.text import shortened

_SAMPLES = 8
# The samples are chosen from this many random votes, so that most judges have some among them.
_CANDIDATES = 500
_PROMPT_LENGTH, _ID_LENGTH = 300, 40


class Evidence(NamedTuple):
    tallies: Mapping[tuple[str, str], tuple[float, int]] = {}
    """An item's total score against an opponent, and their verdicts, in either order."""
    samples: Sequence[Vote] = ()
    """A few verdicts, picked with no regard to who won."""
    texts: Mapping[int, Any] = {}
    """The samples' prompts, as `read_texts` gives them."""


def read_evidence(
    journal: Path, run: int, totals: Sequence[PairTotal], items: Collection[str]
) -> Evidence:
    """`totals` are the run's. Only pairs of these items are tallied."""
    rows = range(1, sum(total.votes for total in totals) + 1)
    picked = random.Random(0).sample(rows, min(len(rows), _CANDIDATES))
    votes = read_votes_at(journal, run, picked)
    samples = _samples(votes[row] for row in picked)
    return Evidence(tallies(totals, set(items)), samples, read_prompts(journal, samples))


def tallies(
    totals: Iterable[PairTotal], items: Collection[str]
) -> dict[tuple[str, str], tuple[float, int]]:
    found: dict[tuple[str, str], tuple[float, int]] = {}
    for total in totals:
        if total.left in items and total.right in items:
            score, verdicts = found.get((total.left, total.right), (0.0, 0))
            score, verdicts = score + total.score, verdicts + total.verdicts
            found[total.left, total.right] = score, verdicts
            found[total.right, total.left] = verdicts - score, verdicts
    return found


def _samples(votes: Iterable[Vote]) -> list[Vote]:
    """The judges take turns. One that gave any reasons shows only verdicts that have them."""
    by_judge = defaultdict(list)
    for vote in votes:
        same_answers = vote.left_text and vote.left_text == vote.right_text
        if vote.score is not None and vote.draws == 1 and not same_answers:
            by_judge[vote.oracle].append(vote)
    pools = [[vote for vote in own if vote.text] or own for _, own in sorted(by_judge.items())]
    return [vote for turn in zip_longest(*pools) for vote in turn if vote][:_SAMPLES]


def read_prompts(journal: Path, votes: Iterable[Vote]) -> dict[int, Any]:
    return read_texts(journal, [vote.prompt_text for vote in votes if vote.prompt_text])


def prompt_label(vote: Vote, texts: Mapping[int, Any]) -> str:
    """On one line, the prompt's id in the user's files and its text, as far as each is known."""
    id = str(vote.prompt or "" if vote.source_id is None else vote.source_id)
    if not (vote.prompt_text and vote.prompt_text in texts):
        return shortened(id, _PROMPT_LENGTH)
    text = prompt_summary(texts[vote.prompt_text])
    # A prompt that was given no id goes by its text.
    label = text if len(id) > _ID_LENGTH or text.strip() == id.strip() else f"{id}: {text}"
    return shortened(" ".join(label.split()), _PROMPT_LENGTH)
