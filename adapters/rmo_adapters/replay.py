"""An oracle that answers from recorded votes or scores."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from rmo_adapters.replay_cells import Case, ScoreCells, VoteCells
from rmo_async import InputError, Oracle, Query
from rmo_async.data import (
    MAX_ROWS,
    OwnColumns,
    Scores,
    ScoreTable,
    Source,
    Votes,
    id_of_text,
    read_prompts,
    read_verdicts,
    shown,
    words_of,
)
from rmo_async.plugins import MAX_ORACLES, OracleOptions, Style


class Replay(Oracle):
    """Build one with `from_file`, `from_votes` or `from_scores`."""

    def __init__(
        self,
        name: str,
        cells: VoteCells | ScoreCells,
        *,
        tasks: Mapping[str, str] | None = None,
        originals: Mapping[str, str] | None = None,
        clusters: Mapping[str, str] | None = None,
        given_ids: Mapping[str, str | int] | None = None,
        notes: Sequence[str] = (),
        **options: Unpack[OracleOptions],
    ) -> None:
        options.setdefault("usd_per_call", 0.0)
        options.setdefault("repeatable", True)
        options.setdefault("concurrency", 64)
        super().__init__(name, **options)
        self.items = list(cells.items)
        self.notes = tuple(notes)
        """What the reader left out, such as verdicts recorded as failed."""
        self._cells = cells
        self._tasks, self._clusters = tasks or {}, clusters or {}
        self._originals, self._given_ids = originals or {}, given_ids or {}

    @classmethod
    def from_file(
        cls,
        path: Source,
        *,
        pooled: bool = False,
        prompts: Source | None = None,
        judge: str | Sequence[str] | None = None,
        columns: OwnColumns | None = None,
        **options: Unpack[OracleOptions],
    ) -> list["Replay"]:
        """One oracle for each judge, sorted by name, or a single one named "pooled".

        `path` may also be a glob, a DataFrame or a list of dicts. `prompts` gives each prompt's
        task and text, `judge` picks some of the judges, and `columns` gives your own headings.
        """
        recorded = read_verdicts(path, columns, styles=True).of_judges(judge)
        return cls.from_recorded(recorded, pooled=pooled, prompts=prompts, **options)

    @classmethod
    def from_recorded(
        cls,
        recorded: Votes | Scores,
        *,
        pooled: bool = False,
        prompts: Source | None = None,
        **options: Unpack[OracleOptions],
    ) -> list["Replay"]:
        """`from_file`, for verdicts that are already read."""
        if not pooled and (judges := len(recorded.judges_present)) > MAX_ORACLES:
            raise InputError(
                f"The verdicts have {judges:,} judges, and the limit is {MAX_ORACLES:,} oracles. "
                "Set pooled to treat them as one."
            )
        if isinstance(recorded, Votes) and (
            (recorded.count % 1).any() or recorded.count.sum() > MAX_ROWS
        ):
            raise InputError(
                f"Replay makes a cell of each vote, so counts must be whole and add up to at "
                f"most {MAX_ROWS:,}. `rmo fit` takes any."
            )
        if isinstance(recorded, Votes):
            recorded = recorded.resampled()
        if prompts is not None:
            recorded = _with_prompts(recorded, prompts)
        return [
            cls(
                name,
                VoteCells(part) if isinstance(part, Votes) else ScoreCells(part.table()),
                tasks=recorded.tasks,
                originals=recorded.originals,
                clusters=recorded.clusters,
                given_ids=recorded.given_ids,
                notes=recorded.notes,
                **options,
            )
            for name, part in ({"pooled": recorded} if pooled else recorded.by_judge()).items()
        ]

    @classmethod
    def from_votes(
        cls,
        name: str,
        rows: Iterable[Sequence[Any]],
        *,
        tasks: Mapping[str, str] | None = None,
        **options: Unpack[OracleOptions],
    ) -> "Replay":
        """Each row is (left, right, left's score, prompt). The prompt may be None, or left off."""
        fields = ("left", "right", "score_a", "prompt_id")
        votes = read_verdicts([dict(zip(fields, row, strict=False)) for row in rows])
        assert isinstance(votes, Votes)
        return cls(name, VoteCells(votes), tasks=tasks, notes=votes.notes, **options)

    @classmethod
    def from_scores(
        cls,
        name: str,
        items: Sequence[str],
        matrix: ArrayLike,
        *,
        tasks: Mapping[str, str] | None = None,
        **options: Unpack[OracleOptions],
    ) -> "Replay":
        """`matrix[item, prompt]`, with NaN for no score. Prompt ids are "0", "1" and so on."""
        wrong = (
            f"{name}: the scores need one row of numbers for each of {len(items)} distinct items."
        )
        try:
            scores = np.array(matrix, dtype=float)
        except (ValueError, TypeError):
            raise InputError(wrong) from None
        if scores.ndim != 2 or not len(scores) == len(items) == len(set(items)):
            raise InputError(wrong)
        columns = [(str(column), name) for column in range(scores.shape[1])]
        return cls(name, ScoreCells(ScoreTable(items, columns, scores)), tasks=tasks, **options)

    def win_rates(self) -> dict[str, float]:
        """The full table's: each item's mean score against an opponent, over those it met."""
        wins = self._cells.wins()
        games = wins + wins.T
        with np.errstate(invalid="ignore"):
            rates = np.nansum(wins / games, axis=1) / np.count_nonzero(games, axis=1)
        # Rounded so that an exact tie is equal.
        return dict(zip(self.items, rates.round(12).tolist(), strict=True))

    def cases(self, left: str, right: str) -> Sequence[Case]:
        return self._cells.cases(left, right)

    def prompt(self, case: Case) -> Hashable | None:
        return self._originals.get(case[0] or "", case[0])

    def cluster(self, case: Case) -> str | None:
        id = case[0] or ""
        return self._clusters.get(self._originals.get(id, id))

    def source_id(self, case: Case) -> Hashable | None:
        return self._given_ids.get(case[0] or "", case[0])

    def style(self, item: str, case: Case) -> Style | None:
        return self._cells.style(item, case)

    def task(self, case: Case) -> str | None:
        return self._tasks.get(case[0] or "")

    def key(self, query: Query) -> str:
        return repr((*query[:3], self.compare_now(query)))

    async def compare(self, query: Query) -> float:
        return self.compare_now(query)

    def compare_now(self, query: Query) -> float:
        try:
            return self._cells.score(query.left, query.right, query.case)
        except KeyError:
            raise InputError(f"Oracle {self.name!r} has no verdict for {query[:3]}.") from None


def _with_prompts(recorded: Votes | Scores, prompts: Source) -> Votes | Scores:
    """Adds the prompts' tasks and clusters, and finds the copies among them."""
    memberships = list(recorded.memberships)
    tasks, originals = {}, dict(recorded.originals)
    known = set(recorded.prompts)
    first: dict[tuple[str, ...], str] = {}
    for row in read_prompts(prompts):
        for id in filter(known.__contains__, (row.id, row.prompt and id_of_text(row.prompt[0]))):
            if id and row.task:
                tasks[id] = row.task
            if id and row.cluster:
                memberships.append((id, row.cluster))
            if id and row.prompt:
                originals[id] = first.setdefault(words_of(row.content), originals.get(id, id))
    if not (tasks or first or memberships):
        example = f", such as {shown(recorded.prompts[0])}" if known else ""
        raise InputError(f"The prompts give a task for none of the verdicts' prompts{example}.")
    return replace(
        recorded, tasks={**recorded.tasks, **tasks}, originals=originals, memberships=memberships
    )
