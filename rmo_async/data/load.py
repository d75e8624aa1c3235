"""Makes a data set from files of prompts, answers and references."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from rmo_async.data import limits
from rmo_async.data.answer_table import AnswerTable
from rmo_async.data.cells import check_spellings, given_names, quoted, quoted_list
from rmo_async.data.clusters import cluster_note
from rmo_async.data.columns import ANSWERS, OwnColumns
from rmo_async.data.dataset import Candidate, Dataset
from rmo_async.data.prompt_index import PromptIndex
from rmo_async.data.readers.sources import Source, file_stem
from rmo_async.data.readers.text_rows import TextReader, TextRow
from rmo_async.errors import InputError, suggest
from rmo_async.text import counted

Missing: TypeAlias = Literal["error", "drop", "keep", "empty"]


def load_dataset(
    answers: Source | None = None,
    *,
    prompts: Source | None = None,
    references: Source | None = None,
    candidates: Iterable[Candidate] = (),
    models: Collection[str] | None = None,
    missing: Missing = "error",
    columns: OwnColumns | None = None,
    image_folders: Sequence[str | os.PathLike[str]] | str | os.PathLike[str] = (),
) -> Dataset:
    """Each source is a path, a glob, a DataFrame, a list of dicts, or a list of those.

    `prompts` is optional when the answers carry theirs. `models` picks some of the answers'
    models. When one lacks an answer, `missing` decides: "error" stops, "drop" leaves that prompt
    out for all, "keep" judges each pair on what both answered, "empty" judges an empty answer.
    `columns` gives your own headings, such as `{"prompt": "q", "response": "out"}`.
    A file may name images in or below its own folder, or one of `image_folders`.
    """
    if missing not in get_args(Missing):
        raise InputError(f"missing cannot be {missing!r}. {suggest(missing, get_args(Missing))}")
    if answers is None and prompts is None:
        raise InputError("Give answers, or prompts for live candidates to answer.")
    folders = [image_folders] if isinstance(image_folders, str | os.PathLike) else image_folders
    reader, store = TextReader(columns, folders), _RowStore()
    live = _by_name(candidates)
    picked = None if models is None else given_names(models)
    listed = None if prompts is None else store.rows(reader.prompts(prompts))
    rows = []
    if answers is not None:
        rows = store.rows(reader.answers(answers, picked, listed is not None))
        rows = _of_models(rows, reader.models, picked, live)
    reference_rows = [] if references is None else store.rows(reader.references(references))
    reader.headings.check_all_found()
    index = PromptIndex()
    if listed is not None:
        index.add_list(listed)
    table = AnswerTable(index, rows)
    if references is not None:
        index.add_references(reference_rows)
    data = table.dataset()
    if clash := next((name for name in live if name in data.answers), None):
        raise InputError(f"{clash!r} is both a live candidate and a model in the answers.")
    notes = [*data.notes, *reader.notes]
    notes += check_spellings(data.answers, lambda model: set(data.answers[model]))
    for source, count in reader.unattributed.items():
        notes.append(f"The file {quoted(source)} has {count:,} failed requests, of no known model.")
    notes += _check_answers_differ(data, reader.answer_columns)
    if rows and not live and data.models == [file_stem(rows[0].source)]:
        notes.append(
            "There is one model, named after its file. If a column names the models, give it in "
            "`columns` as model. If each model has a column, list them there under response."
        )
    if clusters := {id: one.cluster for id, one in index.prompts.items() if one.cluster}:
        notes.append(cluster_note(clusters))
    data = replace(data, candidates=live, notes=tuple(notes))
    return _with_missing_answers(data, missing, table.failures)


def _by_name(candidates: Iterable[Candidate]) -> dict[str, Candidate]:
    named: dict[str, Candidate] = {}
    for candidate in candidates:
        if named.setdefault(candidate.name, candidate) is not candidate:
            raise InputError(f"Two live candidates are named {candidate.name!r}.")
    return named


class _RowStore:
    """Holds rows within the limits, and a text that many of them repeat only once."""

    def __init__(self) -> None:
        self._shared: dict[Any, Any] = {}
        self._characters = 0

    def rows(self, rows: Iterable[TextRow]) -> list[TextRow]:
        held, shared = list[TextRow](), self._shared
        prompts: set[object] = set()
        for row in rows:
            if len(held) == limits.MAX_ROWS:
                raise row.error(f"it passes the limit of {limits.MAX_ROWS:,} rows.")
            size, question, context = 0, shared.get(row.question), row.context
            if question is None:
                question = shared[row.question] = row.question
                size += sum(map(len, (question.system, *question.texts)))
            if context and context not in shared:
                size += len(context)
            row.question = question
            row.context = context and shared.setdefault(context, context)
            for texts in (*row.answers, row.reference):
                if texts:
                    size += sum(map(len, texts))
            if row.others:
                size += sum(len(one) for one in row.others.values() if type(one) is str)
            self._characters += size
            if self._characters > limits.MAX_DATASET_CHARACTERS:
                limit = f"{limits.MAX_DATASET_CHARACTERS:,} characters"
                raise row.error(f"the texts pass the limit of {limit}.")
            prompts.add(row.id or row.question)
            if len(prompts) > limits.MAX_PROMPTS:
                raise row.error(f"it passes the limit of {limits.MAX_PROMPTS:,} prompts.")
            held.append(row)
        return held


def _of_models(
    rows: list[TextRow], named: set[str], picked: Collection[str] | None, live: Collection[str]
) -> list[TextRow]:
    """The rows of the picked models, once every row has a model. `named` are the files' models."""
    if unnamed := [row for row in rows if not row.model]:
        _name_after_files(unnamed)
    models = named | {row.model for row in unnamed}
    if not models:
        raise InputError("The files of answers hold no answer: every request failed, or none ran.")
    for model in picked or ():
        if model not in models and model not in live:
            raise InputError(f"The answers have no model {model!r}. {suggest(model, models)}")
    if len(picked or models) > limits.MAX_MODELS:
        raise InputError(f"The answers pass the limit of {limits.MAX_MODELS:,} models.")
    return [row for row in rows if picked is None or row.model in picked]


def _name_after_files(rows: Sequence[TextRow]) -> None:
    """By the file's name, unless that gives a model two files on one prompt: then by its folder."""
    paths = {source: Path(source).resolve() for source in {row.source for row in rows}}
    stems = {source: file_stem(source) for source in paths}
    depth = max(len(path.parents) for path in paths.values())
    folders = (
        {source: path.parts[max(-len(path.parts), -2 - up)] for source, path in paths.items()}
        for up in range(depth)
    )

    def tells_apart(names: Mapping[str, str]) -> bool:
        files: dict[object, str] = {}
        return len(set(names.values())) == len(names) or all(
            files.setdefault((names[row.source], row.id or row.content, row.sample), row.source)
            == row.source
            for row in rows
        )

    names = stems if tells_apart(stems) else next(filter(tells_apart, folders), stems)
    for row in rows:
        row.model = names[row.source]


def _check_answers_differ(data: Dataset, answer_columns: set[str]) -> list[str]:
    """A column such as `answer` may hold the right answers, with the models' own beside it."""
    by_model = list(data.answers.values())
    if len(by_model) < 2 or any(given != by_model[0] for given in by_model):
        return []
    said = "All models give the same answers, so every pair ties."
    if answer_columns <= {"response", *ANSWERS}:
        return [said]
    for name, cells in data.columns.items():
        if any(model and isinstance(cell, str) for (model, _), cell in cells.items()):
            raise InputError(
                f"{said} They differ in the column {quoted(name)}. If that holds their answers, "
                f'set: columns = {{ response = "{name}" }}. If not, list it there under ignore.'
            )
    return [said]


def _with_missing_answers(data: Dataset, missing: Missing, causes: list[str]) -> Dataset:
    """Does what `missing` asks for, and says so in a note."""
    gaps = {
        model: [id for id in data.prompts if id not in given]
        for model, given in data.answers.items()
        if len(given) < len(data.prompts)
    }
    if not gaps:
        return data
    total = counted(len(data.prompts), "prompt")
    lacks = [
        f"{quoted(model)} has no answer to {len(ids):,} of the {total} ({quoted_list(ids)})"
        for model, ids in list(gaps.items())[:10]
    ]
    if len(gaps) > 10:
        lacks.append(f"and {len(gaps) - 10} more models")
    said = " ".join([f"Missing or failed answers: {'; '.join(lacks)}.", *causes])
    if missing == "error":
        raise InputError(
            f'{said} Add them, or set missing = "drop" (leave those prompts out for all), '
            '"keep" (judge each pair on what both answered) or "empty" (judge them as empty).'
        )
    if missing == "drop":
        data = _without_gaps(data)
        if not data.prompts:
            raise InputError(f"{said} No prompt was answered by every model.")
        done = f"All are judged on the remaining {counted(len(data.prompts), 'prompt')}."
    elif missing == "empty":
        answers = {model: dict(given) for model, given in data.answers.items()}
        for model, ids in gaps.items():
            answers[model] |= {id: ("",) * len(data.prompts[id].turns) for id in ids}
        data, done = replace(data, answers=answers), "They are judged as empty answers."
    else:
        done = "Each pair is judged on the prompts that both answered."
    return replace(data, notes=(*data.notes, f"{said} {done}"))


def _without_gaps(data: Dataset) -> Dataset:
    """With only the prompts that every model answered. Costs are compared on those too."""
    kept, dropped = {}, []
    for id, prompt in data.prompts.items():
        if lacking := [model for model, given in data.answers.items() if id not in given]:
            dropped.append((prompt, lacking))
        else:
            kept[id] = prompt
    answers = {model: {id: given[id] for id in kept} for model, given in data.answers.items()}
    costs = {
        model: {id: cost for id, cost in known.items() if id in kept}
        for model, known in data.costs.items()
    }
    return replace(data, prompts=kept, answers=answers, costs=costs, dropped=dropped)
