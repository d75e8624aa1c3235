"""One run's votes in memory, to filter and sort. It follows a run that is still going.

A match is two models' answers to one prompt, with all the verdicts on them, in either order.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rmo_async.journal.reader import read_texts, read_votes_after, read_votes_at
from rmo_async.journal.records import Vote
from rmo_async.report.stored_texts import answer_parts, prompt_parts
from rmo_async.stats.arrays import Codes, Floats, Mask

# Each part is read in a transaction of its own, so that a run that is starting never waits long.
_VOTES_AT_ONCE = 50_000
_SIDES = {"lost": -1, "tied": 0, "won": 1}
_CODES = ("row", "left", "right", "judge", "task", "prompt", "match")
_TEXTS = ("prompt_text", "left_text", "right_text")
_COLUMNS = [*((x, "i4") for x in _CODES + _TEXTS), ("score", "f8"), ("draws", "f8")]


@dataclass(frozen=True)
class Filters:
    """An empty one lets all through."""

    model: str = ""
    opponent: str = ""
    task: str = ""
    judge: str = ""
    outcome: str = ""
    search: str = ""


class IndexedVote(NamedTuple):
    vote: Vote
    """One that the filters chose."""
    model: str
    opponent: str
    score: float
    """The model's mean, or NaN with no verdict."""
    verdicts: int


class VoteIndex:
    def __init__(self, journal: Path, run: int) -> None:
        self.journal, self.run = journal, run
        self.items, self.judges, self.tasks, self._prompts, self._matches = (
            defaultdict[Any, int](count().__next__) for _ in range(5)
        )
        self._votes: dict[str, NDArray[Any]] = {x: np.zeros(0, kind) for x, kind in _COLUMNS}
        self._reasons: list[bytes] = []
        self._texts: dict[int, bytes] = {}
        self._searched: tuple[str, Mask] | None = None

    def catch_up(self) -> None:
        last = int(self._votes["row"].max(initial=0))
        while fresh := read_votes_after(self.journal, self.run, last, _VOTES_AT_ONCE):
            rows = np.array([self._row(*each) for each in fresh.items()], _COLUMNS)
            self._add_texts(rows)
            self._reasons += [_folded(vote.text or "") for vote in fresh.values()]
            self._votes = {name: np.append(old, rows[name]) for name, old in self._votes.items()}
            self._searched, last = None, max(fresh)

    def _row(self, row: int, vote: Vote) -> tuple[float, ...]:
        left, right = self.items[vote.left], self.items[vote.right]
        one, other = (left, vote.left_text or 0), (right, vote.right_text or 0)
        match = vote.source_id, *(one + other if left < right else other + one)
        return (
            *(row, left, right, self.judges[vote.oracle], self.tasks[vote.task]),
            *(self._prompts[vote.prompt or ""], self._matches[match]),
            *(vote.prompt_text or 0, one[1], other[1]),
            np.nan if vote.score is None else vote.score,
            vote.draws,
        )

    def _add_texts(self, rows: NDArray[Any]) -> None:
        for column in _TEXTS:
            parts = prompt_parts if column == "prompt_text" else answer_parts
            new = set(np.unique(rows[column]).tolist()) - self._texts.keys() - {0}
            for id, value in read_texts(self.journal, new).items() if new else ():
                self._texts[id] = _folded("\n".join(text for _, text in parts(value)))

    @property
    def verdicts(self) -> int:
        return int(self._judged()[3].sum())

    def verdicts_by_item(self) -> dict[str, int]:
        """In the order of their names."""
        (left, right, _, draws), size = self._judged(), len(self.items)
        counts = np.bincount(left, draws, size) + np.bincount(right, draws, size)
        return {name: int(counts[code]) for name, code in sorted(self.items.items())}

    def head_to_head(self, names: Sequence[str]) -> tuple[Floats, Floats]:
        """[i, j]: the mean score of names[i] against names[j], and their number of verdicts."""
        size = len(names) + 1
        places = np.full(len(self.items) + 1, size - 1)
        places[[self.items.get(name, -1) for name in names]] = np.arange(len(names))
        left, right, won, draws = self._judged()
        wins, counts = (
            np.bincount(places[left] * size + places[right], x, size**2).reshape(size, size)
            for x in (won, draws)
        )
        wins, counts = wins + (counts - wins).T, counts + counts.T
        return np.asarray(wins / np.maximum(counts, 1)), counts.astype(float)

    def _judged(self) -> tuple[NDArray[Any], ...]:
        """Each vote's items, the left one's total score, and its draws. A failure has none."""
        score = self._votes["score"]
        draws = self._votes["draws"] * ~np.isnan(score)
        return self._votes["left"], self._votes["right"], np.fmax(score, 0) * draws, draws

    def matches(self, filters: Filters, page: slice) -> tuple[list[IndexedVote], int]:
        """A page of them, the model's worst first, and how many there are in all.

        With no model chosen, each is seen from its loser's side.
        """
        chosen = self._chosen(filters)
        match, left, right, score, draws = (
            self._votes[name][chosen] for name in ("match", "left", "right", "score", "draws")
        )
        # `ours` is the score of the model, or else of the one that has the lower code.
        forward = left < right
        if filters.model:
            forward = left == self.items.get(filters.model, -1)
        elif filters.opponent:
            forward = right == self.items.get(filters.opponent, -1)
        failed, size = np.isnan(score), len(self._matches)
        ours, draws = np.fmax(np.where(forward, score, 1 - score), 0), draws * ~failed
        counts = np.bincount(match, draws, size)
        with np.errstate(invalid="ignore"):
            means = (np.bincount(match, ours * draws, size) / counts).round(9)
        named = bool(filters.model or filters.opponent)
        turned = (means > 0.5) & (not named)
        means = np.where(turned, 1 - means, means)

        wanted = self._found(filters.search)[chosen]
        if filters.outcome == "failed":
            wanted &= failed
        elif filters.outcome == "flipped":
            wanted &= _flipped(match, self._votes["judge"][chosen], forward, ours, draws)
        elif filters.outcome in _SIDES:
            side = _SIDES[filters.outcome]
            wanted &= (np.sign(means - 0.5) == (side if named else -abs(side)))[match]
        example = np.full(size, -1)
        example[match[wanted]] = np.flatnonzero(wanted)
        found = np.flatnonzero(example >= 0)
        # Of equal scores, the one with more verdicts is the surer loss.
        worst = np.nan_to_num(means[found], nan=2) - 1e-10 * counts[found] / counts.max(initial=1)
        shown = example[found[_lowest(worst, page)]]
        rows = self._votes["row"][chosen][shown].tolist()
        votes, listed = read_votes_at(self.journal, self.run, rows), []
        for row, code, straight in zip(rows, match[shown], forward[shown], strict=True):
            if vote := votes.get(row):
                pair = (vote.left, vote.right)[:: 1 if straight != turned[code] else -1]
                listed.append(
                    IndexedVote(vote, pair[0], pair[1], float(means[code]), int(counts[code]))
                )
        return listed, len(found)

    def votes_on(self, prompt: str, pair: Filters, page: slice) -> tuple[list[list[Vote]], int]:
        """A page of two models' votes on a prompt and its copies, by match, and how many in all."""
        chosen = self._chosen(pair) & (self._votes["prompt"] == self._prompts.get(prompt, -1))
        rows, judges, matches = (self._votes[name][chosen] for name in ("row", "judge", "match"))
        shown = np.lexsort((judges, matches))[page]
        votes = read_votes_at(self.journal, self.run, rows[shown].tolist())
        by_match = defaultdict(list)
        for row, match in zip(rows[shown].tolist(), matches[shown], strict=True):
            if row in votes:
                by_match[match].append(votes[row])
        return list(by_match.values()), len(rows)

    def _chosen(self, filters: Filters) -> Mask:
        votes, chosen = self._votes, np.ones(len(self._reasons), bool)
        for name in filter(None, (filters.model, filters.opponent)):
            code = self.items.get(name, -1)
            chosen &= (votes["left"] == code) | (votes["right"] == code)
        if filters.task:
            chosen &= votes["task"] == self.tasks.get(filters.task, -1)
        if filters.judge:
            chosen &= votes["judge"] == self.judges.get(filters.judge, -1)
        return chosen & (not filters.model or filters.model != filters.opponent)

    def _found(self, search: str) -> Mask:
        """The votes whose prompt, prompt's id, answers or reason hold the words."""
        if not (words := _folded(search)):
            return np.ones(len(self._reasons), bool)
        if not self._searched or self._searched[0] != search:
            found = _holding(words, self._reasons)
            texts = [id for id, text in self._texts.items() if words in text]
            for column in _TEXTS:
                found |= np.isin(self._votes[column], texts)
            found |= self._votes["prompt"] == self._prompts.get(search.strip(), -1)
            self._searched = search, found
        return self._searched[1]


def _folded(text: str) -> bytes:
    return text.strip().casefold().encode(errors="replace")


def _holding(words: bytes, texts: Sequence[bytes]) -> Mask:
    return np.fromiter(map(bytes.find, texts, repeat(words)), np.intp, len(texts)) >= 0


def _lowest(values: Floats, page: slice) -> Codes:
    """`argsort(values)[page]`, without sorting those that come after the page."""
    edge = np.partition(values, page.stop)[page.stop] if page.stop < len(values) else np.inf
    below, level = np.flatnonzero(values < edge), np.flatnonzero(values == edge)
    return np.append(below[np.argsort(values[below], kind="stable")], level)[page]


def _flipped(
    match: NDArray[Any], judge: NDArray[Any], forward: Mask, ours: Floats, draws: Floats
) -> Mask:
    """For each vote, whether its judge saw the match in both orders, and said different things."""
    both = np.unique(match * np.int64(judge.max(initial=0) + 1) + judge, return_inverse=True)[1]
    leads, counts = (
        np.bincount(2 * both + forward, values, 2 * len(both)).reshape(-1, 2)
        for values in ((ours - 0.5) * draws, draws)
    )
    sides = np.sign(leads.round(9))
    return np.asarray(((sides[:, 0] != sides[:, 1]) & (counts.min(axis=1, initial=1) > 0))[both])
