"""`type = "llm"` in rmo.toml, under `[[oracles]]` and `[[candidates]]`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, field_validator

from rmo_adapters.llm.candidate import LLMCandidate
from rmo_adapters.llm.judge import LLMJudge
from rmo_adapters.llm.prompting import CRITERIA
from rmo_async import Dataset, InputError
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

    They share the table's weight and budget equally.
    """

    model: Names
    criterion: Names | None = None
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
        axes = self.model, self._criteria(), self._separate_tasks(data)
        members = list(dict.fromkeys(product(*axes)))
        return [
            LLMJudge(
                self._name(axes, (model, criterion, task)),
                data,
                model=model,
                criterion=criterion,
                tasks=[task] if task else self.tasks,
                verdict=self.verdict,
                template=self.template_file or self.template,
                pattern=self.pattern,
                labels=self.labels,
                **self.chat_options(),
                **self._share(len(members)),
            )
            for model, criterion, task in members
        ]

    def _criteria(self) -> Axis:
        """A judge takes its criterion from its name, but a panel's members have longer names."""
        if self.criterion:
            return self.criterion
        return [self.name if self.name in CRITERIA else None]

    def _separate_tasks(self, data: Dataset) -> Axis:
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

    def _share(self, members: int) -> dict[str, Any]:
        options: dict[str, Any] = {**self.options()}
        options["weight"] = options.get("weight", 1.0) / members
        if budget := self.options().get("budget"):
            options["budget"] = replace(
                budget,
                calls=budget.calls and budget.calls // members,
                usd=budget.usd and budget.usd / members,
            )
        return options


class CandidateSettings(LiveSettings, ChatSettings):
    model: str

    def build(self) -> LLMCandidate:
        options = {**self.chat_options(), **self.options()}
        return LLMCandidate(self.name or self.model, model=self.model, **options)
