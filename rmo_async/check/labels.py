"""Reads the labels, and finds the requests that would judge each labelled pair."""

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.data.cells import id_of_text, prompt_id, quoted, quoted_list
from rmo_async.data.columns import OwnColumns
from rmo_async.data.dataset import Dataset
from rmo_async.data.limits import MAX_NAME_CHARACTERS
from rmo_async.data.messages import answer_to_json
from rmo_async.data.recorded import Votes
from rmo_async.data.verdicts import read_verdicts
from rmo_async.errors import InputError, JournalError, suggest
from rmo_async.journal import journal_at
from rmo_async.journal.reader import read_run, read_texts, read_votes
from rmo_async.oracles.oracle import Oracle
from rmo_async.protocol import Request
from rmo_async.scheduler.job import Job

_AMBIGUOUS = -1


class ExactCase(NamedTuple):
    """Names one case. A prompt's id would name all its samples, if each model answered it twice."""

    id: Hashable


class Label(NamedTuple):
    prompt: Hashable
    left: str
    right: str
    score: float
    votes: float
    voter: Hashable
    """None if the labels name no one."""
    chosen: bool = False
    """Whether a run picked its pair, as a close call."""


@dataclass(frozen=True)
class LabelledPair:
    """Its labels all have `a` on the left."""

    a: str
    b: str
    labels: list[Label]
    requests: list[tuple[Request | None, Request | None]]
    """For each judge: with a first, and with b first. None where it cannot judge that."""
    reference: int | None = None
    """If there are no labels, the judge whose verdicts stand in for them."""

    @property
    def asked(self) -> list[Request]:
        return [request for orders in self.requests for request in orders if request]


def read_labels(
    sources: Sequence[Path], labellers: Sequence[str] | None, columns: OwnColumns, data: Dataset
) -> tuple[list[Label], list[str]]:
    """The labels in files of votes, or in one run's journal or folder; and notes for the user."""
    first = journal_at(sources[0])
    if len(sources) == 1 and first.suffix == ".db" and first.is_file():
        return _from_journal(first, labellers, data)
    votes = read_verdicts(sources, columns)
    if not isinstance(votes, Votes):
        raise InputError("The labels are scores. A check needs votes: model_a, model_b, winner.")
    if labellers:
        votes = _by_labellers(votes, labellers)
    notes, names, prompts = list(votes.notes), votes.items, [*votes.prompts, None]
    if len(judges := votes.judges_present) > 1:
        notes.append(
            f"The labels are the votes of {quoted_list(judges)}. --labeller picks among them."
        )
    # Notes go into files that may be published, so voters are only counted.
    if (voters := len(np.unique(votes.voter[votes.voter >= 0]))) > 1:
        notes.append(f"The labels are the votes of {voters:,} voters. --labeller picks among them.")
    named = len(judges) > 1 or votes.voter.max() >= 0
    chosen = bool((votes.sampling_weight != 1).any())
    labels = []
    for row in range(len(votes.score)):
        left, right = names[votes.left[row]], names[votes.right[row]]
        score, count = votes.score.item(row), votes.count.item(row)
        voter = (votes.judge.item(row), votes.voter.item(row)) if named else None
        labels.append(Label(prompts[votes.prompt[row]], left, right, score, count, voter, chosen))
    return labels, notes


def _by_labellers(votes: Votes, labellers: Sequence[str]) -> Votes:
    """Each name may be a judge's or a voter's."""
    known = [*votes.judges, *votes.voters]
    for who in sorted(set(labellers) - set(known)):
        hint = suggest(who, known[:50])
        raise InputError(f"The labels have no judge or voter named {who!r}. {hint}")
    judges, voters = (
        [code for code, name in enumerate(names) if name in labellers]
        for names in (votes.judges, votes.voters)
    )
    return votes.take(np.isin(votes.judge, judges) | np.isin(votes.voter, voters))


def _from_journal(
    journal: Path, labellers: Sequence[str] | None, data: Dataset
) -> tuple[list[Label], list[str]]:
    votes = [vote for vote in read_votes(journal) if vote.ballots]
    if not votes:
        raise InputError(f"The last run in {journal} has no votes by people.")
    voters = {ballot.voter for vote in votes for ballot in vote.ballots}
    for who in set(labellers or ()) - voters:
        raise InputError(f"No one named {who!r} voted in {journal}. {suggest(who, voters)}")
    texts, samples = read_texts(journal), defaultdict[Hashable, list[str]](list)
    for id, prompt in data.prompts.items():
        # If the voters' file had no ids, their votes name the prompt by its text.
        for alias in {_name(prompt.source_id), _name("".join(prompt.turns[:1]))}:
            samples[alias].append(id)

    def was_shown(id: str, item: str, text: int | None) -> bool:
        turns = data.answers.get(item, {}).get(id)
        return not (turns and text) or answer_to_json(turns) == texts[text]

    labels, stale, chosen = [], 0, not _judged_everything(journal)
    for vote in votes:
        name: Hashable = None if vote.source_id is None else _name(vote.source_id)
        sides = (vote.left, vote.left_text), (vote.right, vote.right_text)
        if ids := samples.get(name):
            if not (same := [id for id in ids if all(was_shown(id, *side) for side in sides)]):
                stale += len(vote.ballots)
                continue
            name = ExactCase(same[0])
        labels += [
            Label(name, vote.left, vote.right, ballot.score, 1, ballot.voter, chosen)
            for ballot in vote.ballots
            if not labellers or ballot.voter in labellers
        ]
    note = f"Labels of answers that have since changed, left out: {stale:,}."
    return labels, [note] if stale else []


def _judged_everything(journal: Path) -> bool:
    try:
        ranking = read_run(journal).ranking
    except JournalError:  # No run has ended yet.
        return False
    asked = sum(one.verdicts + one.failures for one in ranking.health.values())
    return asked == ranking.cells


def labelled_pairs(labels: Sequence[Label], job: Job) -> tuple[list[LabelledPair], list[str]]:
    """The pairs and notes. The order is random, so a check that stops early has a fair sample."""
    grouped = defaultdict(list)
    for label in labels:
        if label.left > label.right:
            label = label._replace(left=label.right, right=label.left, score=1 - label.score)
        grouped[label.prompt, label.left, label.right].append(label)
    finder, lost = RequestFinder(job), Counter[str]()
    pairs: dict[tuple[object, ...], LabelledPair] = {}
    for (prompt, a, b), own in grouped.items():
        requests = [finder.both_orders(judge, prompt, a, b) for judge in range(len(job.oracles))]
        pair = LabelledPair(a, b, [], requests)
        if unknown := {a, b} - finder.items.keys():
            lost[f"the settings have no model {quoted(min(unknown))}"] += len(own)
        elif any(request.case == _AMBIGUOUS for request in pair.asked):
            lost["their prompt has several answers by one model"] += len(own)
        elif not pair.asked:
            lost["no judge has both answers to their prompt"] += len(own)
        else:
            # Files may name one prompt in two ways, such as by its id and by its text.
            pairs.setdefault(tuple(requests), pair).labels.extend(own)
    notes = [f"Labels left out because {why}: {count:,}." for why, count in lost.most_common(10)]
    if not pairs:
        example = [f"The first is on prompt {quoted(one.prompt)}." for one in labels[:1]]
        raise InputError(" ".join(["No label can be checked.", *notes, *example]))
    found = [pairs[key] for key in sorted(pairs, key=repr)]
    random.Random(job.seed).shuffle(found)
    return found, notes


class RequestFinder:
    """Finds a judge's request from the names in a label."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self.items = {name: place for place, name in enumerate(job.items)}
        self._places: dict[tuple[int, int], tuple[object, dict[Hashable, int]]] = {}

    def both_orders(
        self, judge: int, prompt: Hashable, a: str, b: str
    ) -> tuple[Request | None, Request | None]:
        return self.find(judge, prompt, a, b), self.find(judge, prompt, b, a)

    def find(self, judge: int, prompt: Hashable, left: str, right: str) -> Request | None:
        if left not in self.items or right not in self.items:
            return None
        pair = self.items[left], self.items[right]
        cases = self._job.views[judge].cases(*pair)
        # Most pairs share one list of cases. It is kept here, so that no other takes its id.
        if (shared := (judge, id(cases))) not in self._places:
            self._places[shared] = cases, _places(self._job.oracles[judge], cases)
        place = self._places[shared][1].get(prompt)
        return None if place is None else Request(judge, *pair, place)


def _places(oracle: Oracle, cases: Sequence[Hashable]) -> dict[Hashable, int]:
    """Each case's position, by every name that a label may give its prompt."""
    found: dict[Hashable, tuple[int, int]] = {}
    for place, case in enumerate(cases):
        for vagueness, name in enumerate(_names(oracle, case)):
            best, earlier = found.setdefault(name, (vagueness, place))
            if vagueness < best:
                found[name] = vagueness, place
            # A recorded judge's repeated verdicts are about the same answers, so the first serves.
            elif vagueness == best and earlier != place and isinstance(oracle, AnswerOracle):
                found[name] = vagueness, _AMBIGUOUS
    return {name: place for name, (_, place) in found.items()}


def _names(oracle: Oracle, case: Hashable) -> Iterator[Hashable]:
    """The most exact first. If a name fits two cases, the one that it fits more exactly wins."""
    yield ExactCase(case)
    source = oracle.source_id(case)
    yield _name(case if source is None else source)
    yield id_of_text(str(source))
    if isinstance(oracle, AnswerOracle):
        yield str(case)
        yield id_of_text("".join(oracle.data.prompts[str(case)].turns[:1]))
        if len(oracle.data.prompts) == 1:
            yield None


def _name(id: object) -> str | None:
    """As the readers name a prompt with this id."""
    return id_of_text(text) if len(text := str(id)) > MAX_NAME_CHARACTERS else prompt_id(text)
