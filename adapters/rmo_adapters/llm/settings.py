"""`type = "llm"` in rmo.toml, under `[[oracles]]` and `[[candidates]]`."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from statistics import fmean
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from rmo_adapters.llm.candidate import LLMCandidate
from rmo_adapters.llm.criteria import CRITERIA
from rmo_adapters.llm.judge import LLMGrader, LLMJudge
from rmo_async import Budget, Dataset, InputError, Oracle
from rmo_async.data import OneOrMore
from rmo_async.plugins import ConfigPath, LiveSettings, OracleSettings

Axis = Sequence[str | None]
Names = Annotated[list[str], OneOrMore, Field(min_length=1)]


class ChatSettings(BaseModel):
    # A key that is written into the file by mistake must not reach a log.
    model_config = ConfigDict(hide_input_in_errors=True)

    base_url: str | None = None
    api_key_env: str | None = None
    api_version: str | None = None
    moved_from: str | None = None
    headers: dict[str, str] | None = Field(None, repr=False)
    system: str | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    parameters: dict[str, Any] | None = None
    usd_per_million_tokens: dict[str, float] | None = None
    batch: bool = False
    poll_seconds: float | None = None

    def chat_options(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ChatSettings.model_fields}


class JudgeSettings(OracleSettings, ChatSettings):
    """One judge for each model, criterion and, with `per_task`, task.

    The judges of a prompt share the table's weight equally, and those that pay share its budget.
    """

    model: Names
    criterion: Names | None = None
    criteria_together: bool = False
    answers_per_call: int = 2
    tasks: Names | None = None
    per_task: bool = False
    verdict: Literal["text", "json", "logprobs"] = "text"
    template: str | None = None
    template_file: ConfigPath | None = None
    pattern: str | None = None
    labels: dict[str, float] | None = None

    @field_validator("template")
    @classmethod
    def _is_source(cls, template: str | None) -> str | None:
        if template is not None and "{" not in template:
            raise ValueError("this is for the Jinja text itself; name a file in template_file")
        return template

    def build(self, data: Dataset) -> list[LLMJudge]:
        if self.template is not None and self.template_file:
            raise InputError("Set a judge's template or its template_file, not both.")
        if self.criteria_together and len(set(self.criterion or ())) < 2:
            raise InputError(
                'criteria_together needs a list, such as criterion = ["correctness", "honesty"].'
            )
        axes = [[*dict.fromkeys(x)] for x in (self.model, self._criteria(), self._tasks(data))]
        models, criteria, tasks = axes
        payers = len(models) * len(tasks) * (1 if self.criteria_together else len(criteria))
        options: dict[str, Any] = {
            **self.model_dump(include={"answers_per_call", "verdict", "pattern", "labels"}),
            "template": self.template_file or self.template,
            **self.chat_options(),
            **self.options(),
            **self._budget_for_one_of(payers),
            "weight": self.options().get("weight", 1.0) / (len(models) * len(criteria)),
        }
        judges: list[LLMJudge] = []
        for model, task in product(models, tasks):
            names = {self._name(axes, (model, one, task)): one for one in criteria}
            options |= {"model": model, "tasks": [task] if task else self.tasks}
            options["criteria_together"] = names if self.criteria_together else ()
            panel = [LLMJudge(name, data, criterion=one, **options) for name, one in names.items()]
            if self.criteria_together:
                _share_one_grader(panel)
            judges += panel
        for judge in judges:
            judge.part = 1 / (len(models) * len(criteria))
        return _with_equal_tasks(judges) if len(tasks) > 1 else judges

    def _criteria(self) -> Axis:
        """A judge takes its criterion from its name, but a panel's members have longer names."""
        if self.criterion:
            return self.criterion
        return [self.name if self.name in CRITERIA else None]

    def _tasks(self, data: Dataset) -> Axis:
        if not self.per_task:
            return [None]
        if self.tasks:
            return self.tasks
        for prompt in data.prompts.values():
            if not prompt.task:
                raise InputError(
                    f"per_task would leave out prompt {prompt.id!r}, which has no task. "
                    "Give it one, or list the tasks to judge in tasks."
                )
        return sorted({prompt.task for prompt in data.prompts.values() if prompt.task}) or [None]

    def _name(self, axes: Sequence[Axis], member: Axis) -> str:
        varying = [part for part, axis in zip(member, axes, strict=True) if len(axis) > 1]
        stem = self.name or (self.model[0] if len(self.model) == 1 else None)
        return "/".join(filter(None, [stem, *varying]))

    def _budget_for_one_of(self, payers: int) -> dict[str, Budget]:
        if not (budget := self.options().get("budget")):
            return {}
        calls = None if budget.calls is None else budget.calls // payers
        usd = None if budget.usd is None else budget.usd / payers
        return {"budget": replace(budget, calls=calls, usd=usd)}


def _with_equal_tasks(judges: list[LLMJudge]) -> list[LLMJudge]:
    """A prompt counts by its judges' weight, so a small task's judge needs a larger one.

    Every task gets the same total, and the mean weight over the prompts stays as it was.
    """
    data = judges[0].data
    answers = Counter(id for own in data.answers.values() for id in own)
    judged = [one for one in data.prompts.values() if answers[one.id] + len(data.candidates) > 1]
    sizes = [
        len({judge.prompt(one.id) for one in judged if one.task in (judge.tasks or ())})
        for judge in judges
    ]
    for judge, size in zip(judges, sizes, strict=True):
        judge.weight *= fmean(filter(None, sizes)) / size if size else 1
    return judges


def _share_one_grader(panel: Sequence[Oracle]) -> None:
    """One call grades every criterion, and any judge may need it first, so all share a payer."""
    graders = [judge for judge in panel if isinstance(judge, LLMGrader)]
    for one in graders:
        one.grader = graders[0].grader


class CandidateSettings(LiveSettings, ChatSettings):
    model: str

    def build(self) -> LLMCandidate:
        options = {**self.chat_options(), **self.options()}
        return LLMCandidate(self.name or self.model, model=self.model, **options)
