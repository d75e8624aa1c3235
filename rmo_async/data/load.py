"""Makes a data set from files of prompts, answers and references."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from rmo_async.data import limits
from rmo_async.data.cells import check_spellings, given_names, quoted, quoted_list
from rmo_async.data.clusters import cluster_note
from rmo_async.data.columns import ANSWERS, OwnColumns
from rmo_async.data.dataset import Candidate, Dataset, Prompt
from rmo_async.data.join import Join
from rmo_async.data.messages import Turns
from rmo_async.data.readers.sources import Source, file_stem
from rmo_async.data.readers.text_rows import TextReader, TextRow
from rmo_async.errors import InputError, suggest

Missing: TypeAlias = Literal["error", "drop", "keep", "empty"]
Answers: TypeAlias = dict[str, dict[str, Turns]]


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
    join, reader, store = Join(), TextReader(columns, folders), _RowStore()
    live = _by_name(candidates)
    picked = None if models is None else given_names(models)
    listed = None if prompts is None else store.rows(reader.prompts(prompts))
    rows = []
    if answers is not None:
        rows = store.rows(reader.answers(answers, picked, listed is not None))
        rows = _of_models(rows, reader.models, picked, live)
    reference_rows = [] if references is None else store.rows(reader.references(references))
    reader.headings.check_all_found()
    if listed is not None:
        join.add_prompts(listed)
    join.add_answers(rows)
    if references is not None:
        join.add_references(reference_rows)
    if clash := next((name for name in live if name in join.answers), None):
        raise InputError(f"{clash!r} is both a live candidate and a model in the answers.")
    spellings = check_spellings(join.answers, lambda model: set(join.answers[model]))
    cases = join.every_case()
    _keep_whole_answers(join, cases)
    notes = [*_notes(join), *reader.notes, *spellings]
    for source, count in reader.unattributed.items():
        notes.append(f"The file {quoted(source)} has {count:,} failed requests, of no known model.")
    if _all_alike(join.answers):
        notes.append(_same_answers(join, reader))
    if rows and not live and [*join.answers] == [file_stem(rows[0].source)]:
        notes.append(
            "There is one model, named after its file. If a column names the models, give it in "
            "`columns` as model. If each model has a column, list them there under response."
        )
    if clusters := {id: one.cluster for id, one in join.prompts.items() if one.cluster}:
        notes.append(cluster_note(clusters))
    answered = {model: set(given) for model, given in join.answers.items()}
    kept = _settle_gaps(cases, join.answers, missing, notes, _counted(join.failures))
    dropped = [
        (prompt, [model for model, ids in answered.items() if id not in ids])
        for id, prompt in cases.items()
        if id not in kept
    ]
    # Costs are compared on the prompts that are judged.
    costs = {
        model: {id: cost for id, cost in known.items() if id in kept}
        for model, known in join.costs.items()
    }
    return Dataset(kept, join.answers, live, tuple(notes), join.columns, costs, dropped)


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
            size, question, context = 0, row.question, row.context
            if question and question not in shared:
                size += sum(map(len, (question.system, *question.texts)))
            if context and context not in shared:
                size += len(context)
            row.question = shared.setdefault(question, question)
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


def _keep_whole_answers(join: Join, prompts: Mapping[str, Prompt]) -> None:
    for model, answers in join.answers.items():
        short = [id for id, turns in answers.items() if len(turns) < len(prompts[id].turns)]
        if len(short) < len(answers):
            for id in short:
                del answers[id]
        elif short:
            turns = f"{len(answers[short[0]])} of the {len(prompts[short[0]].turns)} turns"
            raise InputError(
                f"{quoted(model)} finishes no conversation: it answers {turns} of prompt "
                f"{quoted(short[0])}."
            )
        elif unlisted := join.unlisted.get(model):
            name = quoted(unlisted[0].id or (unlisted[0].prompt or [""])[0])
            raise unlisted[0].error(
                f"{quoted(model)} answers none of the listed prompts ({quoted_list([*prompts])}). "
                f"This row is about {name}."
            )
        else:
            said = f"Every answer of {quoted(model)} is blank or failed."
            raise InputError(" ".join([said, *_counted(join.failures)]))


def _counted(counts: Mapping[str, Mapping[str, int]]) -> list[str]:
    """A sentence for each thing that happened to some models' answers."""
    return [
        f"{what}: {sum(by_model.values()):,} (of {quoted_list(models)})."
        for what, by_model in counts.items()
        if (models := sorted(model for model, count in by_model.items() if count))
    ]


def _notes(join: Join) -> list[str]:
    counts: dict[str, Mapping[str, int]] = {
        "Answers to prompts that are not in the list, left out": {
            model: len(rows) for model, rows in join.unlisted.items()
        },
        **join.counts,
        "Empty answers, judged as they are": {
            model: sum(not any(map(str.strip, turns)) for turns in answers.values())
            for model, answers in join.answers.items()
        },
    }
    notes = _counted(counts)
    if join.copies:
        most = 1 + max(map(len, join.copies.values()))
        notes.append(
            f"Prompts with several samples: {len(join.copies):,}, with up to {most:,}. Each sample "
            "is judged, and a prompt still counts once."
        )
    return notes


def _all_alike(answers: Answers) -> bool:
    first, *others = [*answers.values()] or [{}]
    return bool(others) and all(other == first for other in others)


def _same_answers(join: Join, reader: TextReader) -> str:
    """A column such as `answer` may hold the right answers, with the models' own beside it."""
    said = "All models give the same answers, so every pair ties."
    if reader.answer_columns <= {"response", *ANSWERS}:
        return said
    for name, cells in join.columns.items():
        if any(model and isinstance(cell, str) for (model, _), cell in cells.items()):
            raise InputError(
                f"{said} They differ in the column {quoted(name)}. If that holds their answers, "
                f'set: columns = {{ response = "{name}" }}. If not, list it there under ignore.'
            )
    return said


def _settle_gaps(
    prompts: dict[str, Prompt],
    answers: Answers,
    missing: Missing,
    notes: list[str],
    causes: list[str],
) -> dict[str, Prompt]:
    """The prompts that are left."""
    gaps = {model: given for model, given in answers.items() if len(given) < len(prompts)}
    if not gaps:
        return prompts
    parts = []
    for model in list(gaps)[:10]:
        ids = [id for id in prompts if id not in gaps[model]]
        parts.append(f"{quoted(model)} lacks {len(ids):,} ({quoted_list(ids)})")
    parts += [f"and {len(gaps) - 10} more models"] * (len(gaps) > 10)
    said = f"Missing or failed answers, of {len(prompts):,} prompts: {'; '.join(parts)}."
    said = " ".join([said, *causes])
    if missing == "error":
        raise InputError(
            f'{said} Add them, or set missing = "drop" (leave those prompts out for all), '
            '"keep" (judge each pair on what both answered) or "empty" (judge them as empty).'
        )
    if missing == "drop":
        shared = set(prompts).intersection(*gaps.values())
        if not shared:
            raise InputError(f"{said} No prompt was answered by every model.")
        prompts = {id: prompt for id, prompt in prompts.items() if id in shared}
        for model, given in answers.items():
            answers[model] = {id: given[id] for id in prompts}
        notes.append(f"{said} All are judged on the other {len(shared):,} prompts.")
    elif missing == "empty":
        for given in gaps.values():
            for id, prompt in prompts.items():
                given.setdefault(id, ("",) * len(prompt.turns))
        notes.append(f"{said} They are judged as empty answers.")
    else:
        notes.append(f"{said} Each pair is judged on the prompts that both answered.")
    return prompts
