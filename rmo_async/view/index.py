"""One run's votes in memory, to filter and sort. It follows a run that is still going.

A match is two models on one prompt, with all the verdicts on them. It has a sample for each two
answers that they gave to that prompt, or to a copy of it.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from rmo_async.journal.reader import read_texts, read_vote_columns, read_votes_at
from rmo_async.journal.records import Vote
from rmo_async.report.document import Target
from rmo_async.report.evidence import prompt_label, read_prompts
from rmo_async.stats.arrays import Codes, Floats, Mask
from rmo_async.view.scores import Groups, VoteScores, changed_with_order, grouped, mean_scores
from rmo_async.view.search import SearchableTexts, answer_words, prompt_words, search_terms

# Each part is read in a transaction of its own, so that a run that is starting never waits long.
_VOTES_AT_ONCE = 5_000
_SIDES = {"lost": -1, "tied": 0, "won": 1}
_TEXTS = {"prompt_text": prompt_words, "left_text": answer_words, "right_text": answer_words}
_SAMPLE = ("id", "model_text", "opponent_text")
_NO_VOTES = defaultdict[str, Sequence[Any]](tuple)

Votes: TypeAlias = dict[str, NDArray[Any]]
"""A column for each field, with a row for each vote."""
Dimension: TypeAlias = Literal["model", "opponent", "task", "judge", "criterion"]


class Judge(NamedTuple):
    weight: float = 1.0
    criterion: str = ""


class Match(NamedTuple):
    vote: Vote
    """One that the filters chose."""
    model: str
    opponent: str
    score: float
    """The model's, or NaN with no verdict."""
    verdicts: int
    samples: int


class SampleVotes(NamedTuple):
    votes: list[Vote]
    """Those on this page."""
    score: float


class Outcomes(NamedTuple):
    """Counts of matches."""

    lost: int
    tied: int
    won: int


class VoteIndex:
    def __init__(self, journal: Path, run: int, judges: Mapping[str, Judge]) -> None:
        self.journal, self.run, self.judge = journal, run, defaultdict(Judge, judges)
        # Each of these gives a name the next free code when it first meets it.
        self.items, self.judges, self.tasks, self._prompts, self._ids = (
            defaultdict[str, int](count().__next__) for _ in range(5)
        )
        self.criteria = sorted({judge.criterion for judge in judges.values()} - {""})
        self._votes = self._coded(_NO_VOTES)
        self._reasons, self._texts = SearchableTexts(), SearchableTexts()

    def catch_up(self) -> None:
        parts, last = [self._votes], int(self._votes["row"].max(initial=0))
        while read := read_vote_columns(self.journal, self.run, last, _VOTES_AT_ONCE):
            parts.append(part := self._coded(read))
            self._reasons.add(zip(part["reason"].tolist(), read["text"], strict=True))
            last = read["row"][-1]
        if len(parts) == 1:
            return
        votes = {name: np.concatenate([part[name] for part in parts]) for name in self._votes}
        for column, words in _TEXTS.items():
            fresh = np.unique(votes[column][len(self._votes[column]) :]).tolist()
            values = read_texts(self.journal, [id for id in fresh if id not in self._texts])
            self._texts.add((id, words(value)) for id, value in values.items())
        self._votes = votes

    def _coded(self, read: Mapping[str, Sequence[Any]]) -> Votes:
        """The journal's columns as arrays, with a code in place of each name."""
        votes: Votes = {name: np.array(read[name], np.int32) for name in ("row", "call", *_TEXTS)}
        votes |= {name: np.array(read[name], float) for name in ("score", "draws")}
        for name, column, codes in (
            ("left", "left", self.items),
            ("right", "right", self.items),
            ("judge", "oracle", self.judges),
            ("task", "task", self.tasks),
            ("prompt", "prompt", self._prompts),
            ("id", "source_id", self._ids),
        ):
            votes[name] = np.fromiter(map(codes.__getitem__, read[column]), np.int32)
        # The votes of one call share its reply, which is kept once.
        shared = (votes["call"] > 0) & ~np.isnan(votes["score"])
        return votes | {"reason": np.where(shared, 2 * votes["call"], 2 * votes["row"] + 1)}

    @property
    def verdicts(self) -> int:
        return int(self._votes["draws"][~np.isnan(self._votes["score"])].sum())

    @property
    def has_prompts(self) -> bool:
        return any(self._prompts)

    def names(self, by: Dimension) -> list[str]:
        """In the order of their codes. An empty one stands for votes with no task or criterion."""
        if by == "criterion":
            return ["", *self.criteria]
        return list({"task": self.tasks, "judge": self.judges}.get(by, self.items))

    def newest(self, most: int) -> list[Vote]:
        return self._read(self._votes["row"][: -most - 1 : -1])

    def prompt_labels(self, prompts: Iterable[str]) -> dict[str | None, str]:
        """The id and the start of each of these prompts that has a vote, by its key."""
        rows = [row for one in prompts for row in self._votes["row"][self._on_prompt(one)][:1]]
        votes = self._read(np.array(rows, np.intp))
        texts = read_prompts(self.journal, votes)
        return {vote.prompt: prompt_label(vote, texts) for vote in votes}

    def of_call(self, call: int) -> list[Vote]:
        return self._read(self._votes["row"][self._votes["call"] == call])

    def matches(self, filters: Target, page: slice) -> tuple[list[Match], int]:
        """A page of them, and how many there are in all. The clearest outcome comes first.

        With no model chosen, each is seen from its loser's side.
        """
        chosen = self._chosen(filters)
        votes = self._seen_by(filters, chosen)
        matches = grouped(votes["model"], votes["opponent"], votes["prompt"])
        scores, verdicts = self._scores(matches, votes), _vote_scores(votes)
        counts = np.bincount(matches.of, verdicts.draws, len(scores))
        named = bool(filters.model or filters.opponent)
        turned = (scores > 0.5) & (not named)
        scores = np.where(turned, 1 - scores, scores)

        wanted = self._found(filters.search, np.flatnonzero(chosen))[chosen]
        if filters.outcome == "failed":
            wanted &= np.isnan(votes["score"])
        elif filters.outcome == "flipped":
            wanted &= changed_with_order(_samples(matches, votes), verdicts)
        elif filters.outcome in _SIDES:
            side = _SIDES[filters.outcome]
            wanted &= (np.sign(scores - 0.5) == (side if named else -abs(side)))[matches.of]
        example = np.full(len(scores), -1)
        example[matches.of[wanted]] = np.flatnonzero(wanted)
        found = np.flatnonzero(example >= 0)

        order = np.nan_to_num(1 - scores if filters.outcome == "won" and named else scores, nan=2)
        # Of equal scores, the one with more verdicts is the surer.
        order -= 1e-10 * counts / counts.max(initial=1)
        if filters.search:
            # No key is above 2, so this puts a prompt with that id before all others.
            order[matches.of[self._on_prompt(filters.search.strip())[chosen]]] -= 3
        shown = found[np.argsort(order[found], kind="stable")[page]]

        names, listed = list(self.items), []
        for match, vote in zip(shown, self._read(votes["row"][example[shown]]), strict=True):
            own = np.flatnonzero(matches.of == match)
            pair = [names[votes[side][own[0]]] for side in ("model", "opponent")]
            model, opponent = pair[::-1] if turned[match] else pair
            samples = len(set(zip(*(votes[x][own].tolist() for x in _SAMPLE), strict=True)))
            listed.append(
                Match(vote, model, opponent, float(scores[match]), int(counts[match]), samples)
            )
        return listed, len(found)

    def outcomes(self, filters: Target, by: Dimension) -> dict[str, Outcomes]:
        """What `matches` would count for each name of that dimension, if it were a filter too."""
        votes = self._seen_by(filters, self._chosen(filters))
        if by == "model" and not filters.opponent:
            votes = _from_both_sides(votes)
        names = self.names(by)
        if by == "criterion":
            codes = [names.index(self.judge[name].criterion) for name in self.judges]
            votes["criterion"] = np.array(codes, np.intp)[votes["judge"]]
        matches = grouped(votes[by], votes["model"], votes["opponent"], votes["prompt"])
        scores = self._scores(matches, votes)
        judged = np.isfinite(scores)
        sides = np.sign(scores[judged] - 0.5).astype(int) + 1
        cells = 3 * votes[by][matches.example[judged]] + sides
        counts = np.bincount(cells, minlength=3 * len(names)).reshape(-1, 3).tolist()
        return {x: Outcomes(*row) for x, row in zip(names, counts, strict=True) if x and any(row)}

    def samples(
        self, filters: Target, first: tuple[int, ...], page: slice
    ) -> tuple[list[SampleVotes], Match | None, int]:
        """A page of one match's votes by sample, the match as a whole, and its number of votes.

        The sample whose texts have the ids in `first` leads. The rest follow from the one that
        best shows the match's outcome, so a loss opens on a loss.
        """
        on_prompt = self._on_prompt(filters.prompt)
        votes = self._seen_by(filters, self._chosen(filters) & on_prompt)
        if not (filters.model and filters.opponent and len(votes["row"])):
            return [], None, 0
        match = grouped(votes["model"])
        samples = _samples(match, votes)
        score, scores = self._scores(match, votes)[0], self._scores(samples, votes)
        order = np.nan_to_num(1 - scores if score > 0.5 else scores, nan=2)[samples.of]
        if len(first) == 2:  # No key is above 2, so this sample then comes before all others.
            order[(votes["model_text"] == first[0]) & (votes["opponent_text"] == first[1])] -= 3
        shown = np.lexsort((votes["judge"], samples.of, order))[page]
        by_sample = defaultdict(list)
        for sample, vote in zip(samples.of[shown], self._read(votes["row"][shown]), strict=True):
            by_sample[sample].append(vote)
        [example], verdicts = self._read(votes["row"][:1]), int(_vote_scores(votes).draws.sum())
        whole = Match(example, filters.model, filters.opponent, float(score), verdicts, len(scores))
        listed = [SampleVotes(own, float(scores[sample])) for sample, own in by_sample.items()]
        return listed, whole, len(votes["row"])

    def _read(self, rows: Codes) -> list[Vote]:
        votes = read_votes_at(self.journal, self.run, rows.tolist())
        return [votes[row] for row in rows.tolist()]

    def _scores(self, groups: Groups, votes: Votes) -> Floats:
        weights = np.array([self.judge[name].weight for name in self.judges], float)
        return mean_scores(groups, _vote_scores(votes), weights)

    def _chosen(self, filters: Target) -> Mask:
        votes = self._votes
        chosen = np.full(len(votes["row"]), not filters.model or filters.model != filters.opponent)
        for name in filter(None, (filters.model, filters.opponent)):
            code = self.items.get(name, -1)
            chosen &= (votes["left"] == code) | (votes["right"] == code)
        if filters.task:
            chosen &= votes["task"] == self.tasks.get(filters.task, -1)
        if filters.judge:
            chosen &= votes["judge"] == self.judges.get(filters.judge, -1)
        if filters.criterion:
            judging = [self.judge[name].criterion == filters.criterion for name in self.judges]
            chosen &= np.array(judging, bool)[votes["judge"]]
        return chosen & self._on_prompt(filters.prompt) if filters.prompt else chosen

    def _on_prompt(self, name: str) -> Mask:
        """A copy's id finds the whole prompt."""
        prompts = self._votes["prompt"]
        if name in self._prompts:
            return np.asarray(prompts == self._prompts[name])
        return np.isin(prompts, prompts[self._votes["id"] == self._ids.get(name, -1)])

    def _seen_by(self, filters: Target, chosen: Mask) -> Votes:
        """The chosen votes from the model's side, or else from that of the earlier item."""
        votes = {name: column[chosen] for name, column in self._votes.items()}
        first = votes["left"] < votes["right"]
        if filters.model:
            first = votes["left"] == self.items.get(filters.model, -1)
        elif filters.opponent:
            first = votes["right"] == self.items.get(filters.opponent, -1)
        return _from_side(votes, first)

    def _found(self, search: str, rest: Codes) -> Mask:
        """Which of these votes have each term in their prompt, its id, answers or reason."""
        for term in search_terms(search):
            has = self._on_prompt(term)[rest]
            texts = np.stack([self._votes[column][rest] for column in _TEXTS])
            has |= self._texts.holding(term, texts).any(axis=0)
            has[~has] = self._reasons.holding(term, self._votes["reason"][rest[~has]])
            rest = rest[has]
        found = self._on_prompt(search.strip())
        found[rest] = True
        return found


def _from_side(votes: Votes, first: Mask) -> Votes:
    """`first` says for each vote whether "model" is the one that was shown first."""
    return votes | {
        "first": first,
        "model": np.where(first, votes["left"], votes["right"]),
        "opponent": np.where(first, votes["right"], votes["left"]),
        "model_text": np.where(first, votes["left_text"], votes["right_text"]),
        "opponent_text": np.where(first, votes["right_text"], votes["left_text"]),
    }


def _from_both_sides(votes: Votes) -> Votes:
    other = _from_side(votes, ~votes["first"])
    return {name: np.append(column, other[name]) for name, column in votes.items()}


def _vote_scores(votes: Votes) -> VoteScores:
    score = np.where(votes["first"], votes["score"], 1 - votes["score"])
    draws = votes["draws"] * ~np.isnan(score)
    return VoteScores(votes["judge"], votes["first"], np.fmax(score, 0), draws)


def _samples(matches: Groups, votes: Votes) -> Groups:
    answers = grouped(votes["model_text"], votes["opponent_text"])
    return grouped(matches.of, votes["id"], answers.of)
