"""An oracle that answers from recorded votes or scores."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from rmo_adapters.replay_cells import Case, ScoreCells, VoteCells
from rmo_async import Dataset, InputError, Oracle, Query, Verdict
from rmo_async.data import (
    MAX_ROWS,
    Image,
    OwnColumns,
    Prompt,
    PromptDetails,
    Scores,
    ScoreTable,
    Source,
    Turns,
    Votes,
    answer_images,
    answer_to_json,
    read_verdicts,
)
from rmo_async.plugins import MAX_ORACLES, OracleOptions, Style


class Replay(Oracle):
    """Build one with `from_file`, `from_votes` or `from_scores`."""

    def __init__(
        self,
        name: str,
        cells: VoteCells | ScoreCells,
        recorded: Votes | Scores | None = None,
        *,
        tasks: Mapping[str, str] | None = None,
        **options: Unpack[OracleOptions],
    ) -> None:
        """`recorded` gives what the files tell of the prompts and answers."""
        options.setdefault("usd_per_call", 0.0)
        options.setdefault("repeatable", True)
        options.setdefault("concurrency", 64)
        super().__init__(name, **options)
        self.items = list(cells.items)
        self.notes = recorded.notes if recorded else ()
        """What the reader left out, such as verdicts recorded as failed."""
        self._cells = cells
        self._prompts = recorded.details if recorded else PromptDetails()
        self._tasks: Mapping[Any, str] = tasks or self._prompts.tasks
        self._answers = recorded.by_answer(recorded.answers) if recorded else {}
        self.texts = Dataset()
        """Where to find the prompts and answers that its own files do not hold."""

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
        text, task and cluster, `judge` picks some of the judges, and `columns` gives your headings.
        """
        recorded = read_verdicts(path, columns, texts=True, prompts=prompts).of_judges(judge)
        return cls.from_recorded(recorded, pooled=pooled, **options)

    @classmethod
    def from_recorded(
        cls,
        recorded: Votes | Scores,
        *,
        pooled: bool = False,
        **options: Unpack[OracleOptions],
    ) -> list["Replay"]:
        """`from_file`, for verdicts that are already read."""
        if not pooled and (judges := len(recorded.judges_present)) > MAX_ORACLES:
            raise InputError(
                f"The verdicts have {judges:,} judges, and the limit is {MAX_ORACLES:,}. "
                "Set pooled to treat them as one."
            )
        if isinstance(recorded, Votes):
            if (recorded.count % 1).any() or recorded.count.sum() > MAX_ROWS:
                raise InputError(
                    "A replay gives one vote at a time, so counts must be whole and add up to at "
                    f"most {MAX_ROWS:,}. `rmo fit` takes any."
                )
            recorded = recorded.resampled()
        return [
            cls(
                name,
                VoteCells(part) if isinstance(part, Votes) else ScoreCells(part.table()),
                part,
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
        return cls(name, VoteCells(votes), votes, tasks=tasks, **options)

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
        """Each item's mean score against the opponents that it met, over every verdict.

        A pair's score is a mean over repeats, then over the orders of display, then over prompts.
        """
        with np.errstate(invalid="ignore"):
            table = self._cells.head_to_head(self._prompts)
            rates = np.nansum(table, axis=1) / np.count_nonzero(~np.isnan(table), axis=1)
        # Rounded so that an exact tie is equal.
        return dict(zip(self.items, rates.round(12).tolist(), strict=True))

    def cases(self, left: str, right: str) -> Sequence[Case]:
        return self._cells.cases(left, right)

    def prompt(self, case: Case) -> Hashable | None:
        return self._prompts.original(case[0])

    def cluster(self, case: Case) -> str | None:
        return self._prompts.cluster(case[0])

    def source_id(self, case: Case) -> Hashable | None:
        return self._prompts.given_ids.get(case[0], case[0])

    def style(self, item: str, case: Case) -> Style | None:
        return self._cells.style(item, case)

    def task(self, case: Case) -> str | None:
        return self._tasks.get(case[0])

    def _prompt(self, case: Case) -> Prompt | None:
        if (id := case[0]) is None:
            return None
        return self._prompts.texts.get(id) or self.texts.prompts.get(id)

    def _answer(self, item: str, case: Case) -> Turns:
        id, given = case[0], self.texts.answers.get(item, {})
        if recorded := self._answers.get((item, id)):
            return tuple(recorded[0])
        # Of several samples, nothing says which was judged.
        return () if id is None or f"{id} #2" in given else given.get(id, ())

    def prompt_json(self, case: Case) -> object:
        return prompt.to_json() if (prompt := self._prompt(case)) else None

    def answer_json(self, item: str, case: Case) -> object:
        return answer_to_json(self._answer(item, case)) or None

    def images(self, case: Case, item: str | None = None) -> list[Image]:
        if item is not None:
            return answer_images(self._answer(item, case))
        return prompt.images if (prompt := self._prompt(case)) else []

    def key(self, query: Query) -> str:
        return repr((*query[:3], self.compare_now(query)))

    async def compare(self, query: Query) -> float | Verdict:
        score = self.compare_now(query)
        reason = self._cells.reason(query.left, query.right, query.case)
        return Verdict(score, reason=reason) if reason else score

    def compare_now(self, query: Query) -> float:
        try:
            return self._cells.score(query.left, query.right, query.case)
        except KeyError:
            raise InputError(f"Oracle {self.name!r} has no verdict for {query[:3]}.") from None
