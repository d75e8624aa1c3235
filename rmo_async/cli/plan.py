"""From validated settings to a checked job: reads the data and builds the oracles."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from rmo_async.cli.config import Config, ObjectReference, parse_config, place_of
from rmo_async.cli.toml_file import read_text
from rmo_async.cli.user_objects import user_candidate, user_method, user_oracles
from rmo_async.data.dataset import Dataset
from rmo_async.errors import InputError, errors_in, suggest
from rmo_async.oracles.oracle import Oracle
from rmo_async.protocol import Method
from rmo_async.scheduler.job import Job


@dataclass(frozen=True)
class Plan:
    job: Job
    method: Method
    data: Dataset
    notes: list[str]
    sources: Mapping[str, Any]
    inputs: Sequence[Path]
    reuse: Sequence[Path]


def load_plan(path: Path, *, gate: Method | None = None) -> Plan:
    with errors_in(path), redirect_stdout(sys.stderr):
        config = parse_config(read_text(path), path.parent, gate)
        return _plan(_keeping_prompts(config) if gate else config)


def _keeping_prompts(config: Config) -> Config:
    """A gate keeps the prompts that a third model failed to answer: they are often the hardest."""
    if not (data := config.keys.data) or data.missing != "drop":
        return config
    data = data.model_copy(update={"missing": "keep"})
    return replace(config, keys=config.keys.model_copy(update={"data": data}))


def _plan(config: Config) -> Plan:
    keys, folder, method = config.keys, config.folder, config.method
    if not config.oracles:
        raise InputError("it names no judge. Add one under [[oracles]].")
    data = _data(config)
    oracles: list[Oracle] = []
    for index, settings in enumerate(config.oracles):
        with errors_in(place_of("oracles", index)):
            if isinstance(settings, ObjectReference):
                oracles += user_oracles(settings, folder, data)
            else:
                oracles += settings.build(data)
    job = Job.checked(
        _items(keys.items, data, oracles),
        oracles,
        top=keys.top,
        delta=keys.delta,
        tolerance=keys.tolerance,
        budget=keys.budget,
        seed=keys.seed,
        until=keys.until,
        style_control=keys.style_control,
        baseline=keys.baseline,
    )
    method = user_method(method, folder) if isinstance(method, ObjectReference) else method
    reuse = [folder / Path(place).expanduser() for place in keys.reuse]
    notes = list(dict.fromkeys([*data.notes, *job.notes]))
    return Plan(job, method, data, notes, config.sources, _inputs(config), reuse)


def _inputs(config: Config) -> list[Path]:
    """The files that the data and the oracles read."""
    tables = [one for one in (config.keys.data, *config.oracles) if isinstance(one, BaseModel)]
    paths = []
    for value in (value for table in tables for value in vars(table).values()):
        paths += value if isinstance(value, list) else [value]
    return [path for path in paths if isinstance(path, Path)]


def _data(config: Config) -> Dataset:
    candidates = []
    for index, settings in enumerate(config.candidates):
        with errors_in(place_of("candidates", index)):
            if isinstance(settings, ObjectReference):
                candidates.append(user_candidate(settings, config.folder))
            else:
                candidates.append(settings.build())
    if config.keys.data is None:
        if candidates:
            raise InputError("[[candidates]] need prompts to answer: name their file under [data].")
        return Dataset()
    return config.keys.data.load(candidates)


def _items(chosen: list[str] | None, data: Dataset, oracles: Sequence[Oracle]) -> list[str]:
    known = list(dict.fromkeys(item for oracle in oracles for item in oracle.items))
    items = (data.models or known) if chosen is None else chosen
    if not items:
        raise InputError('there is nothing to rank. Add [data], or items = ["a", "b"] at the top.')
    if data.models:
        for item in {*items} - {*data.models, *known}:
            raise InputError(f"items: {item!r} has no answers. {suggest(item, data.models)}")
    return items
