"""Puts each row's answers in their place: by model, by prompt and by sample."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeAlias

from rmo_async.data import limits
from rmo_async.data.cells import distinct_texts, quoted, quoted_list
from rmo_async.data.dataset import AnswerCost, Dataset, Prompt
from rmo_async.data.messages import Turns, with_context
from rmo_async.data.prompt_index import PromptIndex
from rmo_async.data.readers.text_rows import TextRow
from rmo_async.errors import InputError

_Sample: TypeAlias = tuple[Turns | None, TextRow]
"""An answer, or None if it failed, and its row."""

_FEWER_SAMPLES = "Prompts with fewer samples than another model's, which are used in turn"


class AnswerTable:
    def __init__(self, index: PromptIndex, rows: Sequence[TextRow]) -> None:
        """Unless `index` has a file of prompts, the rows add their prompts to it."""
        groups = index.group_answers(rows)
        self._prompts, self._columns, self._remarks = index.prompts, index.columns, index.remarks
        self._unlisted = groups.pop(None, [])
        models = sorted({row.model for row in rows})
        self._answers: dict[str, dict[str, Turns]] = {model: {} for model in models}
        self._costs = defaultdict[str, dict[str, AnswerCost]](dict)
        self._failures = defaultdict[str, Counter[str]](Counter)
        self._further_samples: dict[str, list[str]] = {}
        """By prompt, the ids of its second and later samples."""
        for id in filter(None, groups):
            self._add(self._prompts[id], groups[id])

    @property
    def failures(self) -> list[str]:
        """A sentence for each cause of missing answers."""
        return _counted(self._failures)

    def dataset(self) -> Dataset:
        """Each prompt is followed by a copy for each further sample. Answers may be missing."""
        prompts = {}
        for id, prompt in self._prompts.items():
            prompts[id] = prompt
            for copy in self._further_samples.get(id, ()):
                prompts[copy] = replace(prompt, id=copy, given_id=prompt.source_id)
        if len(prompts) > limits.MAX_PROMPTS:
            raise InputError(
                f"With their samples, they pass the limit of {limits.MAX_PROMPTS:,} prompts."
            )
        answers = {model: self._whole_answers(model, prompts) for model in self._answers}
        notes = tuple(self._notes(answers))
        return Dataset(prompts, answers, {}, notes, self._columns, dict(self._costs))

    def _add(self, prompt: Prompt, group: Sequence[TextRow]) -> None:
        by_model = self._samples(prompt, group)
        most = max(map(len, by_model.values()))
        ids = [prompt.id]
        if most > 1:
            free = (id for n in count(2) if (id := f"{prompt.id} #{n}") not in self._prompts)
            self._further_samples[prompt.id] = [next(free) for _ in range(most - 1)]
            ids += self._further_samples[prompt.id]
        chosen = []
        for model, samples in by_model.items():
            # Shorter labels come first, so that "10" follows "9".
            keys = sorted(samples, key=lambda key: (len(key[0]), key)) if most > 1 else [*samples]
            if len(keys) < most:
                self._remarks[_FEWER_SAMPLES][model] += 1
            for number, id in enumerate(ids):
                answer, row = samples[keys[number % len(keys)]]
                if answer is not None:
                    self._answers[model][id] = answer
                    chosen.append((id, row))
                    if row.cost:
                        usd = row.cost.usd and row.cost.usd / len(row.answers)
                        self._costs[model][id] = AnswerCost(usd, row.cost.seconds)
        self._add_columns(ids, chosen)

    def _samples(
        self, prompt: Prompt, group: Sequence[TextRow]
    ) -> dict[str, dict[tuple[str, int], _Sample]]:
        """By model, and then by the sample's label and its place in its row."""
        by_model: dict[str, dict[tuple[str, int], _Sample]] = {}
        for row in group:
            if row.remark and None in row.answers:
                self._failures[row.remark][row.model] += 1
            elif row.remark:
                self._remarks[f"{row.remark}, judged as they are"][row.model] += 1
            samples = by_model.setdefault(row.model, {})
            context = row.context and row.context_beside(prompt)
            is_own = context and distinct_texts((context, prompt.context)) > 1
            for place, answer in enumerate(row.answers):
                key = row.sample or "", place
                if answer is not None:
                    row.check_turns(answer, prompt)
                    answer = with_context(answer, context) if is_own else answer
                if key not in samples or self._replaces((answer, row), samples[key], prompt.id):
                    samples[key] = answer, row
        return by_model

    def _replaces(self, new: _Sample, old: _Sample, id: str) -> bool:
        """A second answer is an error, unless it comes from a rerun that appended to its file."""
        (answer, row), (known, earlier) = new, old
        if answer is None or answer == known:
            return False
        if known is None:
            return True
        if row.appended and earlier.source == row.source:
            self._remarks["Answers replaced by a later row of their file"][row.model] += 1
            return True
        cause = (
            f"{quoted(row.model)} has another answer to prompt {quoted(id)} in {earlier.source}, "
            f"row {earlier.row}. Keep one, give each its own model name, or number them in a "
            "column named sample."
        )
        if unlike := [
            name for name, cell in row.others.items() if cell != earlier.others.get(name)
        ]:
            cause += (
                f" The rows differ in {quoted_list(unlike)}: a column that is part of the task, "
                "or names the model, goes in `columns` as context or model."
            )
        raise row.error(cause)

    def _add_columns(self, ids: Sequence[str], chosen: Sequence[tuple[str, TextRow]]) -> None:
        """A cell that is the same beside every answer belongs to the prompt."""
        for cells in self._columns.values():
            if (None, ids[0]) in cells:
                cells |= {(None, id): cells[None, ids[0]] for id in ids}
        for name in dict.fromkeys(name for _, row in chosen for name in row.others):
            cells, first = self._columns.setdefault(name, {}), chosen[0][1].others.get(name)
            shared = all(row.others.get(name) == first for _, row in chosen)
            if shared and cells.get((None, ids[0]), first) == first:
                cells |= {(None, id): first for id in ids}
            else:
                cells |= {
                    (row.model, id): row.others[name] for id, row in chosen if name in row.others
                }

    def _whole_answers(self, model: str, prompts: Mapping[str, Prompt]) -> dict[str, Turns]:
        """Those that answer every turn. A model that has none is an error."""
        given = self._answers[model]
        if whole := {id: one for id, one in given.items() if len(one) == len(prompts[id].turns)}:
            return whole
        if id := next(iter(given), None):
            raise InputError(
                f"{quoted(model)} finishes no conversation: it answers {len(given[id])} of the "
                f"{len(prompts[id].turns)} turns of prompt {quoted(id)}."
            )
        if row := next((row for row in self._unlisted if row.model == model), None):
            raise row.error(
                f"{quoted(model)} answers none of the listed prompts ({quoted_list([*prompts])}). "
                f"This row is about {quoted(row.id or row.question.turns[0])}."
            )
        said = f"Every answer of {quoted(model)} is blank or failed."
        raise InputError(" ".join([said, *self.failures]))

    def _notes(self, answers: Mapping[str, Mapping[str, Turns]]) -> list[str]:
        unlisted = Counter(row.model for row in self._unlisted)
        empty = Counter(
            model
            for model, given in answers.items()
            for turns in given.values()
            if not any(map(str.strip, turns))
        )
        notes = _counted(
            {
                "Answers to prompts that are not in the list, left out": unlisted,
                **self._remarks,
                "Empty answers, judged as they are": empty,
            }
        )
        if further := self._further_samples.values():
            notes.append(
                f"Prompts with several samples: {len(further):,}, with up to "
                f"{1 + max(map(len, further)):,}. Each sample is judged, and a prompt still counts "
                "once."
            )
        return notes


def _counted(remarks: Mapping[str, Counter[str]]) -> list[str]:
    """A sentence for each thing that happened to some models' answers."""
    return [
        f"{what}: {by_model.total():,} (of {quoted_list(sorted(by_model))})."
        for what, by_model in remarks.items()
        if by_model
    ]
