"""Oracles that grade each answer once, alone, and then compare answers by their grades."""

import asyncio
from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from rmo_async import Dataset, Query, Verdict
from rmo_async.data import AnswerOracle
from rmo_async.plugins import Floats, Grades, Quote, RunContext, Service, sigmoid


class Grade(NamedTuple):
    value: float
    reason: str = ""


class GradingOracle(AnswerOracle):
    """Its own calls are comparisons, which are free. `grader` is the service that is paid."""

    def __init__(
        self,
        name: str,
        data: Dataset,
        grader: Service,
        *,
        tasks: Collection[str] | None,
        weight: float,
        scale: float | None = None,
    ) -> None:
        """The higher grade wins. With `scale`, the verdict is sigmoid(difference / scale)."""
        super().__init__(
            name,
            data,
            tasks=tasks,
            weight=weight,
            version=grader.version,
            same_as=grader.same_as,
            concurrency=grader.concurrency,
            usd_per_call=0.0,
            timeout=grader.timeout,
        )
        self.grader, self.scale = grader, scale
        self.grades = Grades(self._value_of, self._verdicts)
        self._grades: dict[str, Grade] = {}

    def _grade_key(self, model: str, prompt_id: str) -> str:
        """All that could change the grade of this model's answer."""
        prompt = self.data.prompts[prompt_id]
        texts = prompt.content, prompt.reference or (), self.answer(model, prompt_id)
        return " ".join(map(self.digest, texts))

    async def _buy_grade(self, key: str, model: str, prompt_id: str, context: RunContext) -> Grade:
        """From `grader`, through `context.buy`."""
        raise NotImplementedError

    def _value_of(self, model: str, case: Hashable) -> float | None:
        try:
            return self._grades[self._grade_key(model, str(case))].value
        except KeyError:
            return None

    def _verdicts(self, differences: Floats) -> Floats:
        return sigmoid(differences / self.scale) if self.scale else (1 + np.sign(differences)) / 2

    def quote(self, items: Sequence[str]) -> Quote:
        answers = sum(len(self.prompts_judged(model, items)) for model in items)
        return Quote(self.grader, answers, self._dearest_grade(items))

    def _dearest_grade(self, items: Sequence[str]) -> float | None:
        return self.grader.price

    def suppliers(self) -> Sequence[Service]:
        return [self.grader, *super().suppliers()]

    async def open(self, context: RunContext) -> None:
        await super().open(context)
        self._grades.clear()

    async def prepare(self, query: Query) -> None:
        await self.recall(query, self.context)

    async def recall(self, query: Query, context: RunContext) -> None:
        await super().recall(query, context)
        if super().known_verdict(query):
            return

        async def buy(key: str, model: str) -> None:
            self._grades[key] = await self._buy_grade(key, model, query.case, context)

        models = {self._grade_key(model, query.case): model for model in query.items}
        purchases = (buy(key, model) for key, model in models.items() if key not in self._grades)
        # Not a task group, which would wrap the scheduler's exceptions in a group.
        for error in await asyncio.gather(*purchases, return_exceptions=True):
            if error:
                raise error

    def known_verdict(self, query: Query) -> Verdict:
        if identical := super().known_verdict(query):
            return identical
        left, right = (self._grades[self._grade_key(model, query.case)] for model in query.items)
        score = float(self._verdicts(np.array(left.value - right.value)))
        words = [f"Scored {left.value:g} against {right.value:g}."]
        words += [
            f"On the {place} answer, judged alone:\n\n{grade.reason}"
            for place, grade in (("first", left), ("second", right))
            if grade.reason
        ]
        return Verdict(score, usd=0.0, reason="\n\n".join(words))

    async def compare(self, query: Query) -> Verdict:
        await self.prepare(query)
        return self.known_verdict(query)
