"""The base of every oracle that judges a data set's answers: LLMs, people, reward models."""

import heapq
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from functools import cache, cached_property
from statistics import fmean
from typing import Any, Unpack

from rmo_async.data.cells import quoted_list, words_of
from rmo_async.data.clusters import merged_clusters
from rmo_async.data.dataset import AnswerCost, Dataset, Prompt
from rmo_async.data.messages import Turns, answer_images, answer_to_json
from rmo_async.data.parts import Image
from rmo_async.errors import InputError, suggest
from rmo_async.oracles.batcher import Deferred
from rmo_async.oracles.oracle import Oracle, OracleOptions, Query, RunContext, Verdict
from rmo_async.oracles.service import Service
from rmo_async.oracles.style import Style, count_style
from rmo_async.stats.seeds import digest

_COLUMNS_NAMED = 30


def _size(answer: Turns) -> tuple[int, int]:
    """Its pixels, and its bytes of text."""
    pixels = sum(image.width * image.height for image in answer_images(answer))
    return pixels, len("".join(answer).encode(errors="replace"))


class AnswerOracle(Oracle):
    """Its cases are prompt ids. Verdicts are keyed by the texts, so an edit is judged again."""

    context: RunContext
    columns: Sequence[str] = ()
    """Which of the data set's other columns it reads. Its keys cover them."""
    takes_images: bool = False
    """Set it if `compare` looks at images. Otherwise a data set that has any is refused."""

    def __init__(
        self,
        name: str,
        data: Dataset,
        *,
        tasks: Collection[str] | None = None,
        **options: Unpack[OracleOptions],
    ) -> None:
        """With `tasks`, it judges only the prompts of those categories."""
        super().__init__(name, **options)
        if not data.prompts:
            raise InputError(f"Oracle {name!r} needs prompts and answers to judge.")
        tasks = [tasks] if isinstance(tasks, str) else tasks
        known = {prompt.task for prompt in data.prompts.values() if prompt.task}
        for task in tasks or ():
            if task not in known:
                hint = suggest(task, known) if known else "The prompts have no categories."
                raise InputError(f"Oracle {name!r}: no prompt has the task {task!r}. {hint}")
        self.data = data
        self.tasks = tasks
        self.items = data.models
        self.prepares = bool(data.candidates) or type(self).prepare is not AnswerOracle.prepare
        self._prompt_ids = [p.id for p in data.prompts.values() if not tasks or p.task in tasks]
        self._missing = {
            model: frozenset(id for id in self._prompt_ids if id not in answers)
            for model, answers in data.answers.items()
        } | dict.fromkeys(data.candidates, frozenset[str]())
        self._cases_without = {frozenset[str](): self._prompt_ids}
        """By a set of missing prompts, the rest. Pairs that lack the same ones share a list."""
        self._bought: dict[tuple[str, str], Turns] = {}
        self._count_style = cache(count_style)
        self._digests: dict[Turns, str] = {}
        self._prompts = {**data.prompts, **{prompt.id: prompt for prompt, _ in data.dropped}}
        """With those that were dropped."""
        self._gaps = [(model, id) for model, ids in self._missing.items() for id in sorted(ids)]
        self._gaps += [
            (model, prompt.id)
            for prompt, models in data.dropped
            if not tasks or prompt.task in tasks
            for model in models
        ]
        self._check_images()

    def _check_images(self) -> None:
        text_only = [] if self.takes_images else [self.name]
        text_only += (name for name, one in self.data.candidates.items() if not one.takes_images)
        if not text_only:
            return
        refusal = f"has an image, and {text_only[0]!r} takes only text."
        for id in self._prompt_ids:
            if self.data.prompts[id].images:
                raise InputError(f"Prompt {id!r} {refusal}")
            for model, answers in self.data.answers.items():
                if not self.takes_images and answer_images(answers.get(id, ())):
                    raise InputError(f"The answer of {model!r} to prompt {id!r} {refusal}")

    @cached_property
    def missing(self) -> Collection[tuple[str, str]]:  # type: ignore[override]
        """The model and prompt of each missing answer, also where that prompt was dropped."""
        return [(model, self.prompt(id)) for model, id in self._gaps]

    @property
    def notes(self) -> Sequence[str]:  # type: ignore[override]
        unseen = [name for name in self.data.unshown_columns if name not in self.columns]
        if not unseen:
            return self.data.notes
        names = quoted_list(unseen, _COLUMNS_NAMED)
        return [
            *self.data.notes,
            f"Columns that {self.name} will not see: {names}. To show one, give it in `columns` as "
            "context, or use it in an LLM judge's template.",
        ]

    def answer(self, model: str, prompt_id: str) -> Turns:
        if model in self.data.candidates:
            return self._bought[model, prompt_id]
        return self.data.answers[model][prompt_id]

    def answers(self, query: Query) -> tuple[Turns, ...]:
        """In the order shown. There are two, unless `answers_per_call` is more."""
        return tuple(self.answer(item, query.case) for item in query.items)

    def images(self, case: str, item: str | None = None) -> list[Image]:
        """Those in `prompt_json(case)`, or with `item`, those in `answer_json(item, case)`."""
        if item is None:
            return self.data.prompts[case].images
        try:
            return answer_images(self.answer(item, case))
        except KeyError:
            return []

    def answer_cost(self, item: str) -> AnswerCost:
        """The means over the item's answers whose files tell. A live model's are in the journal."""
        known = self.data.costs.get(item, {})
        usd = [cost.usd for cost in known.values() if cost.usd is not None]
        seconds = [cost.seconds for cost in known.values() if cost.seconds is not None]
        return AnswerCost(fmean(usd) if usd else None, fmean(seconds) if seconds else None)

    def digest(self, turns: Turns) -> str:
        if turns not in self._digests:
            self._digests[turns] = digest(turns, 16).hex()
        return self._digests[turns]

    def cases(self, left: str, right: str) -> Sequence[str]:
        missing = self._missing[left] | self._missing[right]
        if missing not in self._cases_without:
            self._cases_without[missing] = [id for id in self._prompt_ids if id not in missing]
        return self._cases_without[missing]

    def prompt(self, case: str) -> str:
        """Copies of a prompt, and its several samples, all give the id of the first."""
        return self._originals.get(case, case)

    @cached_property
    def _originals(self) -> dict[str, str]:
        first: dict[tuple[str, ...], str] = {}
        originals = {}
        for id, prompt in self._prompts.items():
            before = (one.spelled_out for one in prompt.preamble)
            if any(asked := (*before, *prompt.turns, *self._column_values(id))):
                originals[id] = first.setdefault(words_of(asked), id)
        return originals

    def cluster(self, case: str) -> str | None:
        return self._clusters.get(self.prompt(case))

    @cached_property
    def _clusters(self) -> dict[str, str]:
        prompts = self._prompts.values()
        return merged_clusters((self.prompt(one.id), one.cluster) for one in prompts if one.cluster)

    def source_id(self, case: str) -> str | int:
        return self._prompts[case].source_id

    def task(self, case: str) -> str | None:
        return self._prompts[case].task

    def prompt_json(self, case: str) -> object:
        return self.data.prompts[case].to_json()

    def answer_json(self, item: str, case: str) -> object:
        try:
            return answer_to_json(self.answer(item, case))
        except KeyError:
            return None

    def identity(self) -> dict[str, object]:
        return {name: one for name, one in super().identity().items() if one is not self.data}

    def contents(self, items: Sequence[str]) -> object:
        prompts, answers = [self.data.prompts[id] for id in self._prompt_ids], self.data.answers
        table = [
            (p.id, p.task, self.digest(p.content), p.reference, self._column_values(p.id))
            for p in prompts
        ]
        texts = [
            [
                (id, self.digest(turns), self._column_values(id, item))
                for id, turns in answers[item].items()
            ]
            for item in items
            if item in answers
        ]
        # These change what can be claimed, though no verdict.
        claims = [*self._clusters.items(), *(self._gaps if self.data.dropped else ())]
        return (table, texts, claims) if claims else (table, texts)

    def count_cells(self, items: Sequence[str]) -> int:
        if type(self).cases is not AnswerOracle.cases:
            return super().count_cells(items)
        absent = Counter(id for item in items for id in self._missing[item])
        present = (len(items) - absent[id] for id in self._prompt_ids)
        return sum(models * (models - 1) for models in present)

    def key(self, query: Query) -> str:
        prompt = self.data.prompts[query.case]
        texts = prompt.content, prompt.reference or (), *self.answers(query)
        key = " ".join(map(self.digest, texts))
        if self.columns:
            values = [self._column_values(query.case, model) for model in query[:2]]
            key += f" {digest(values, 16).hex()}"
        return key

    def _column_values(self, prompt_id: str, model: str | None = None) -> list[Any]:
        return [self.data.cell(column, prompt_id, model) for column in self.columns]

    def known_verdict(self, query: Query) -> Verdict | None:
        left, right = self.answers(query)
        if left != right:
            return None
        ours, theirs = (self._column_values(query.case, model) for model in query[:2])
        if ours != theirs:
            return None
        return Verdict(0.5, usd=0.0, reason="The answers are identical.")

    def lengths(self, query: Query) -> tuple[int, int]:
        left, right = self.answers(query)
        return sum(map(len, left)), sum(map(len, right))

    def style(self, item: str, case: str) -> Style | None:
        try:
            return self._count_style(self.answer(item, case))
        except KeyError:
            return None

    def prompts_judged(self, model: str, items: Sequence[str]) -> list[Prompt]:
        """Those on which the model meets any other of `items`."""
        lists = [self.cases(model, other) for other in items if other != model and model in items]
        # Most pairs share one list, which is read once.
        judged = set[str]().union(*{id(cases): cases for cases in lists}.values())
        return [prompt for prompt in self.data.prompts.values() if prompt.id in judged]

    def dearest_call(self, items: Sequence[str]) -> float | None:
        # A live answer has no known size: one of its model's tokens can be many of the judge's.
        if self.data.candidates.keys() & set(items) or (self.prepares and not self.data.candidates):
            return None
        return self.dearest_of(self._longest_queries(items))

    def _longest_queries(self, models: Sequence[str]) -> Iterator[Query]:
        """A prompt's dearest call shows its longest answers."""
        for id in self._prompt_ids:
            sizes = {
                model: _size(self.answer(model, id))
                for model in models
                if id not in self._missing[model]
            }
            longest = heapq.nlargest(max(self.answers_per_call, 2), sizes, key=sizes.__getitem__)
            if len(longest) < 2:
                continue
            for shown in (longest, longest[::-1]):
                yield Query(shown[0], shown[1], id, shown=tuple(shown) if shown[2:] else ())

    def suppliers(self) -> Sequence[Service]:
        return list(self.data.candidates.values())

    async def open(self, context: RunContext) -> None:
        self.context = context
        self._bought.clear()
        for name, candidate in self.data.candidates.items():
            if name in context.items:
                await candidate.open()

    async def prepare(self, query: Query) -> None:
        await self._get_answers(query, self.context)

    async def recall(self, query: Query, context: RunContext) -> None:
        if (
            type(self).prepare is not AnswerOracle.prepare
            and type(self).recall is AnswerOracle.recall
        ):
            raise NotImplementedError  # Its own `prepare` does more than this knows of.
        await self._get_answers(query, context)

    async def _get_answers(self, query: Query, context: RunContext) -> None:
        deferred = None
        for model in query.items:
            if model in self.data.candidates and (model, query.case) not in self._bought:
                candidate, prompt = self.data.candidates[model], self.data.prompts[query.case]
                try:
                    self._bought[model, query.case] = await candidate.answer(context, prompt)
                except Deferred as waiting:  # The other answer must join the same round.
                    deferred = waiting
        if deferred:
            raise deferred

    async def close(self) -> None:
        for candidate in self.data.candidates.values():
            await candidate.close()

    def settings(self) -> dict[str, object]:
        return {**super().settings(), "tasks": sorted(self.tasks) if self.tasks else None}
