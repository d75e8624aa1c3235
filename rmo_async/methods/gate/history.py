"""Carries an undecided test into the next run, so that adding prompts is no second try."""

from collections.abc import Sequence
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from rmo_async.methods.gate.observations import Observation, Observations
from rmo_async.protocol import Problem
from rmo_async.stats.seeds import hash_seed


class Stage(NamedTuple):
    """The part of a test that one set of prompts allowed."""

    horizon: int
    """How many observations were still to come at its start."""
    seen: dict[int, Observation]
    """By cluster, in order."""


class _SavedTest(BaseModel):
    settings: tuple[float, float | None]
    prompts: int
    """A hash of all that the last stage could have seen."""
    finished: bool
    stages: list[Stage]


def earlier_stages(problem: Problem, observations: Observations) -> list[Stage] | None:
    """The stages to replay first. None if there was a test, and this run cannot continue it."""
    try:
        memo = _SavedTest.model_validate_json(problem.memo)
    except ValidationError:
        return []
    if memo.settings != (problem.delta, problem.tolerance):
        return None
    if memo.prompts == _hash(observations):
        return memo.stages[:-1]
    removed = any(key not in observations.clusters for _, seen in memo.stages for key in seen)
    # New prompts may have been added because they are harder, so an old decision doesn't stand.
    return None if memo.finished or removed else [stage for stage in memo.stages if stage.seen]


def memo_of(
    problem: Problem, observations: Observations, stages: Sequence[Stage], *, finished: bool
) -> str:
    return _SavedTest.model_construct(
        settings=(problem.delta, problem.tolerance),
        prompts=_hash(observations),
        finished=finished,
        stages=list(stages),
    ).model_dump_json()


def _hash(observations: Observations) -> int:
    return hash_seed(sorted(observations.clusters))
