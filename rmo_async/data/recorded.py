"""Recorded verdicts in arrays: pairwise votes, or each model's score on each prompt."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from rmo_async.data.cells import given_names
from rmo_async.data.dataset import Prompt
from rmo_async.data.limits import MAX_SCORE_CELLS
from rmo_async.errors import InputError, suggest
from rmo_async.stats.arrays import Codes, Floats, Mask
from rmo_async.stats.games import Games


@dataclass(frozen=True, kw_only=True, repr=False)
class PromptDetails:
    """What the files say of their prompts, by id. A vote that names no prompt has the id None."""

    tasks: Mapping[Any, str] = field(default_factory=dict)
    texts: Mapping[Any, Prompt] = field(default_factory=dict)
    given_ids: Mapping[Any, str | int] = field(default_factory=dict)
    """What the file has, where that is not the id: a number, or a whole text."""
    originals: Mapping[Any, str] = field(default_factory=dict)
    """For each copy of a prompt, the id of the first with that text."""
    clusters: Mapping[Any, str] = field(default_factory=dict)
    """Only the first of a prompt's copies is listed."""

    def original(self, id: str | None) -> str | None:
        return self.originals.get(id, id)

    def cluster(self, id: str | None) -> str | None:
        return self.clusters.get(self.original(id))

    def codes(self, ids: Iterable[str], *, by_cluster: bool = False) -> Codes:
        """A number for each id. Copies of a prompt share one. `by_cluster`, so does a cluster."""
        keys: list[object] = []
        for id in ids:
            cluster = self.cluster(id) if by_cluster else None
            keys.append(("cluster", cluster) if cluster else self.original(id))
        codes: dict[object, int] = {}
        return np.array([codes.setdefault(key, len(codes)) for key in keys], np.intp)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Recorded:
    """Each array has an entry for each row. Codes are positions in the lists of names."""

    items: Sequence[str]
    judges: Sequence[str]
    voters: Sequence[str]
    prompts: Sequence[str]
    judge: Codes
    voter: Codes
    """Which person, where a judge is several. -1 for a row that names none."""
    prompt: Codes
    """-1 for a row that names none."""
    score: Floats
    details: PromptDetails
    style: Floats | None = None
    """`Style`'s counts, or NaN: [row, side, count] for votes, and [row, count] for scores."""
    why_no_style: str = ""
    answers: Any = None
    """The answers' texts, or None: [row, side] for votes, and [row] for scores."""
    reason: Any = None
    """For each row, the judge's own words, or None."""
    notes: tuple[str, ...] = ()

    def take(self, rows: Codes | Mask) -> Self:
        arrays = {name: one for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        return replace(self, **{name: array[rows] for name, array in arrays.items()})  # type: ignore[arg-type]

    def of_judges(self, names: str | Sequence[str] | None) -> Self:
        """Only these judges' rows, or everyone's for None."""
        if names is None:
            return self
        names = given_names(names)
        codes = {name: code for code, name in enumerate(self.judges)}
        for name in names or [""]:
            if name not in codes:
                hint = suggest(name, self.judges[:50])
                raise InputError(f"The verdicts have no judge named {name!r}. {hint}")
        return self.take(np.isin(self.judge, [codes[name] for name in names]))

    @property
    def judges_present(self) -> list[str]:
        return sorted(self.judges[code] for code in np.unique(self.judge).tolist())

    def by_judge(self) -> dict[str, Self]:
        order = np.argsort(self.judge, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(self.judge[order])) + 1)
        rows = {self.judges[self.judge[group[0]]]: group for group in groups}
        return {name: self.take(rows[name]) for name in sorted(rows)}

    @property
    def judged(self) -> Codes:
        """The items of each row: [row, side] for votes, and [row, 1] for scores."""
        raise NotImplementedError

    def by_answer(self, values: Any) -> dict[tuple[str, str | None], list[Any]]:
        """`style` or `answers` by item and prompt, where all of that answer's rows agree."""
        if values is None:
            return {}
        keys = (self.prompt[:, None] * len(self.items) + self.judged).ravel()
        values = values.reshape(len(keys), -1)
        given = values.astype(bool) if values.dtype == object else ~np.isnan(values)
        known = (keys >= 0) & given.all(axis=1)
        values = values[known]
        keys, first, answer = np.unique(keys[known], return_index=True, return_inverse=True)
        agree = np.bincount(answer, (values != values[first][answer]).any(axis=1)) == 0
        prompts, items = np.divmod(keys[agree], len(self.items))
        rows = zip(items, prompts, values[first[agree]].tolist(), strict=True)
        return {(self.items[item], self.prompts[prompt]): row for item, prompt, row in rows}

    def _sorted_items(self, *columns: Codes) -> tuple[list[str], Codes]:
        """The items in these columns by name, and each old code's place among them."""
        used = sum(np.bincount(column, minlength=len(self.items)) for column in columns)
        codes = sorted(np.flatnonzero(used).tolist(), key=self.items.__getitem__)
        places = np.zeros(len(self.items), np.intp)
        places[codes] = np.arange(len(codes))
        return [self.items[code] for code in codes], places


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Votes(Recorded):
    """`score` is the left item's, from 0 to 1."""

    left: Codes
    right: Codes
    count: Floats
    """How many votes the row stands for."""
    sampling_weight: Floats
    """From battles.jsonl, where it undoes the run's choice of cells. Elsewhere it is 1."""

    @property
    def judged(self) -> Codes:
        return np.stack((self.left, self.right), axis=1)

    def compact(self) -> "Votes":
        """With only the items that have a vote, sorted by name."""
        items, places = self._sorted_items(self.left, self.right)
        return replace(self, items=items, left=places[self.left], right=places[self.right])

    def games(self) -> Games:
        """The same rows, ready to be summed or fitted. A cluster's prompts share one code."""
        prompt = np.append(self.details.codes(self.prompts, by_cluster=True), -1)[self.prompt]
        none = np.empty((len(self.left), 0))
        weight = self.count * self.sampling_weight
        return Games(len(self.items), self.left, self.right, self.score, weight, prompt, none)

    def resampled(self) -> "Votes":
        """With each vote dropped or repeated, so that whole counts follow the sampling weights."""
        if (self.sampling_weight == 1).all():
            return self
        order = np.lexsort((self.score, self.right, self.left, self.judge))
        count = np.empty(len(order))
        running = np.cumsum((self.count * self.sampling_weight)[order]).round()
        count[order] = np.diff(running, prepend=0)
        note = "Votes are dropped or repeated by sampling_weight, to undo the run's choice of them."
        ones = np.ones(len(order))
        even = replace(self, count=ones, sampling_weight=ones, notes=(*self.notes, note))
        rows = np.repeat(np.arange(len(order)), count.astype(np.intp))
        return even.take(rows)._with_a_prompt_for_each_vote()

    def _with_a_prompt_for_each_vote(self) -> "Votes":
        """A pair's votes on one prompt are averaged, which would undo their repeats.

        So each further one gets a new prompt. That stays in the cluster of the real prompt, where
        it adds weight and no evidence.
        """
        old, prompt = self.details, self.prompt.copy()
        codes = {id: code for code, id in enumerate(self.prompts)}
        real, seen = dict[str, str](), Counter[object]()
        pairs = map(frozenset, self.judged.tolist())
        for row, (judge, pair) in enumerate(zip(self.judge.tolist(), pairs, strict=True)):
            if prompt[row] >= 0:
                id = self.prompts[prompt[row]]
                cell = judge, pair, old.original(id)
                seen[cell] += 1
                new = f"{id} (vote {seen[cell]})"
                real[new], prompt[row] = id, codes.setdefault(new, len(codes))
        details = PromptDetails(
            tasks={new: old.tasks[id] for new, id in real.items() if id in old.tasks},
            texts={new: old.texts[id] for new, id in real.items() if id in old.texts},
            given_ids={new: old.given_ids.get(id, id) for new, id in real.items()},
            clusters={
                new: old.cluster(id) or old.originals.get(id, id) for new, id in real.items()
            },
        )
        return replace(self, prompts=[*codes], prompt=prompt, details=details)


@dataclass(frozen=True)
class ScoreTable:
    items: Sequence[str]
    columns: Sequence[tuple[str, str]]
    """Each column's prompt and judge. A part that stands alone is named after its judge."""
    scores: Floats
    """[item, column], and NaN where there is none."""
    styles: Floats | None = None
    """[item, column, count]."""
    reasons: Mapping[tuple[int, int], str] = field(default_factory=dict)
    """By item and column."""

    def wins(self) -> tuple[Floats, Floats]:
        """[i, j] counts the columns where i scored above j, and half the ties. Then the ties."""
        above = np.array([np.count_nonzero(row > self.scores, axis=1) for row in self.scores])
        present = np.isfinite(self.scores).astype(float)
        ties = present @ present.T - above - above.T
        np.fill_diagonal(ties, 0)
        return above + ties / 2, ties


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Scores(Recorded):
    """`score` is on any scale. On one prompt and under one judge, the higher wins."""

    item: Codes
    parts: Sequence[str] = ()
    part: Codes
    """Which turn or criterion is scored, or -1."""

    @property
    def judged(self) -> Codes:
        return self.item[:, None]

    def table(self) -> ScoreTable:
        """Repeated scores, such as a conversation's turns, are averaged.

        Where the models were not all scored on the same parts, their means are not alike, so each
        part is compared by itself.
        """
        items, places = self._sorted_items(self.item)
        width = len(self.parts) + 2
        key = (self.prompt * len(self.judges) + self.judge) * width
        if self.parts:
            key += (self.part + 2) * self._uneven(key)
        keys, column = np.unique(key, return_inverse=True)
        size = len(items) * len(keys)
        if size > MAX_SCORE_CELLS:
            raise InputError(
                f"{len(items):,} models by {len(keys):,} prompts is over the limit of "
                f"{MAX_SCORE_CELLS:,} scores."
            )
        cell = places[self.item] * len(keys) + column

        def means(values: Floats) -> Floats:
            with np.errstate(invalid="ignore"):
                found = np.bincount(cell, values, size) / np.bincount(cell, minlength=size)
            return found.reshape(len(items), -1)

        styles = None if self.style is None else np.dstack(list(map(means, self.style.T)))
        endings = ["", ":", *(f": {part}" for part in self.parts)]
        codes = np.unravel_index(keys, (len(self.prompts), len(self.judges), width))
        columns = [
            (self.prompts[prompt], self.judges[judge] + endings[part])
            for prompt, judge, part in zip(*(one.tolist() for one in codes), strict=True)
        ]
        reasons: dict[tuple[int, int], list[str]] = {}
        if self.reason is not None:
            for at in np.flatnonzero(self.reason).tolist():
                reasons.setdefault(divmod(int(cell[at]), len(keys)), []).append(self.reason[at])
        joined = {place: "\n\n".join(texts) for place, texts in reasons.items()}
        return ScoreTable(items, columns, means(self.score), styles, joined)

    def _uneven(self, key: Codes) -> Mask:
        """For each row, whether some model with its key lacks a part that another has."""
        group = np.unique(key, return_inverse=True)[1]

        def distinct(codes: Codes) -> Codes:
            size = codes.max() + 1
            return np.bincount(np.unique(group * size + codes) // size)

        both = self.item * (len(self.parts) + 1) + self.part + 1
        return np.asarray(distinct(both) < distinct(self.item) * distinct(self.part + 1))[group]
