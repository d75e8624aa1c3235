"""Joins rows into prompts and answers, and finds what belongs to a prompt and what to a model."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import count
from typing import Any, TypeAlias

from rmo_async.data import limits
from rmo_async.data.cells import given_id, id_of_text, quoted, quoted_list, words_of
from rmo_async.data.dataset import AnswerCost, Prompt
from rmo_async.data.messages import Turns, answer_messages, answer_of, with_context
from rmo_async.data.parts import images_in, parts_of
from rmo_async.data.readers.chat_formats import Question
from rmo_async.data.readers.text_rows import TextRow
from rmo_async.errors import InputError

Samples: TypeAlias = dict[tuple[str, int], tuple[Turns | None, TextRow]]
"""One model's answers to one prompt, by their label and their place in a row."""

_NO_QUESTION = Question(())
_LONGER_THAN_CHANCE = 32
_TEMPLATED = "Answers whose prompt had a template of the model's own, which no judge is shown"
_OWN_SYSTEM = "Answers with a system message of the model's own, which no judge is shown"
_FEWER_SAMPLES = "Prompts with fewer samples than another model's, which are used in turn"


def _whole_text(question: Question) -> str:
    return "\n\n".join(question.texts)


def _without_images(question: Question | Prompt) -> Question:
    texts = Question(question.turns, history=question.history).texts
    return Question(tuple("".join(x for x in parts_of(y) if isinstance(x, str)) for y in texts))


def _has_images(question: Question | Prompt) -> bool:
    return bool(images_in((*question.turns, *(one.text for one in question.history))))


def _system(row: TextRow) -> str:
    return row.question.system if row.question else ""


def _context(row: TextRow) -> str:
    return row.context


def _distinct(texts: Iterable[str]) -> int:
    unlike = set(texts)
    return len(unlike) if len(unlike) < 2 else len(set(words_of(unlike)))


def _fullness(question: Question) -> tuple[bool, int]:
    return _has_images(question), len(question.turns)


def _words_asked(question: Question | Prompt) -> tuple[str, ...]:
    return words_of(Question(question.turns, history=question.history).texts)


def _agree(one: Question | Prompt, other: Question | Prompt) -> bool:
    if one.turns == other.turns and one.history == other.history:
        return True
    # A file of answers may repeat a prompt's text without its images.
    if _has_images(one) != _has_images(other):
        return _agree(_without_images(one), _without_images(other))
    # A failed conversation may hold only its first turns.
    same = all(a == b for a, b in zip(_words_asked(one), _words_asked(other), strict=False))
    return same and len(one.history) == len(other.history)


def _new_context(context: str, turns: Turns) -> str:
    """A context, unless the prompt already holds it."""
    if not (text := context.strip()):
        return ""
    closes = f"\n\n{turns[0].strip()}".endswith(f"\n\n{text}")
    return "" if closes or (len(text) >= _LONGER_THAN_CHANCE and text in turns[0]) else context


def _after_history(row: TextRow, prompt: Prompt) -> TextRow:
    """A transcript repeats the turns that a prompt gives as its history."""
    skipped = sum(one.role == "user" for one in prompt.history)
    if not row.question or row.question.history or len(row.question.turns) <= skipped:
        return row
    asked = [one.text for one in prompt.history if one.role == "user"]
    if words_of(row.question.turns[:skipped]) != words_of(asked):
        return row
    question = Question(row.question.turns[skipped:], row.question.system, prompt.history)
    answers = [one and answer_of(answer_messages(one)[skipped:]) for one in row.answers]
    return replace(row, question=question, answers=[one or None for one in answers])


class Join:
    def __init__(self) -> None:
        self.prompts: dict[str, Prompt] = {}
        self.answers: dict[str, dict[str, Turns]] = {}
        self.columns: dict[str, dict[tuple[str | None, str], Any]] = {}
        self.costs: dict[str, dict[str, AnswerCost]] = {}
        self.unlisted: dict[str, list[TextRow]] = {}
        """By model, its answers to prompts that are not in the list."""
        self.counts: dict[str, Counter[str]] = {}
        """What to tell the user, with how often it happened to each model."""
        self.failures: dict[str, Counter[str]] = {}
        """The same for the causes of missing answers."""
        self.copies: dict[str, list[str]] = {}
        """By prompt, the ids of its second and later samples."""
        self._listed = False
        self._ids_by_text: dict[str, list[str]] = {}
        self._aliases: dict[str, str] = {}
        self._text_id = cache(lambda question: id_of_text(_whole_text(question)))

    def add_prompts(self, rows: Sequence[TextRow]) -> None:
        """From here on, answers add no prompt."""
        for id, group, text in self._groups(self._without_repeated_requests(rows)):
            for row in group:
                if not row.model and any(x(row) != x(group[0]) for x in (_system, _context)):
                    raise row.error(f"prompt {quoted(id)} has another context here than before.")
            self._add_prompt(id, group, text)
            for row in group:
                for name, cell in row.others.items():
                    self.columns.setdefault(name, {})[None, id] = cell
        self._listed = True

    def _without_repeated_requests(self, rows: Sequence[TextRow]) -> Iterator[TextRow]:
        """Each model's batch may ask the same things under ids of its own."""
        first: dict[str, TextRow] = {}
        met: set[str | None] = set()
        for row in rows:
            if row.model and row.id and row.question and row.id not in met:
                earlier = first.setdefault(self._text_id(row.question), row)
                if earlier.id and earlier.model != row.model:
                    self._aliases[row.id] = earlier.id
                met.add(row.id)
            yield replace(row, id=self._aliases[row.id]) if row.id in self._aliases else row

    def add_answers(self, rows: Sequence[TextRow]) -> None:
        self.answers = {model: {} for model in sorted({row.model for row in rows})}
        groups: dict[str, list[TextRow]] = {}
        if self._listed:
            for row in rows:
                if (id := self.find(row)) is None:
                    self.unlisted.setdefault(row.model, []).append(row)
                else:
                    groups.setdefault(id, []).append(self._checked(row, self.prompts[id]))
            for id, group in groups.items():
                self.prompts[id] = self._completed(self.prompts[id], group)
        else:
            for id, group, text in self._groups(rows):
                self._add_prompt(id, groups.setdefault(id, group), text)
        for id, group in groups.items():
            self._add_samples(self.prompts[id], group)

    def add_references(self, rows: Iterable[TextRow]) -> None:
        given: dict[str, Turns] = {}
        for row in rows:
            if (answer := row.answers[0]) is not None and (id := self.find(row)) is not None:
                self._checked(row, self.prompts[id])
                if given.setdefault(id, answer) != answer and not row.appended:
                    raise row.error(f"prompt {quoted(id)} has another reference before this one.")
                self.prompts[id] = self._with_reference(row, self.prompts[id], answer)
        if not given:
            raise InputError("None of the references belongs to one of the prompts.")

    def every_case(self) -> dict[str, Prompt]:
        """Each prompt, followed by a copy for each further sample."""
        cases = {}
        for id, prompt in self.prompts.items():
            cases[id] = prompt
            for copy in self.copies.get(id, ()):
                cases[copy] = replace(prompt, id=copy, given_id=prompt.source_id)
        if len(cases) > limits.MAX_PROMPTS:
            raise InputError(
                f"With their samples, they pass the limit of {limits.MAX_PROMPTS:,} prompts."
            )
        return cases

    def _count(self, what: str, model: str) -> None:
        self.counts.setdefault(what, Counter())[model] += 1

    def _groups(self, rows: Iterable[TextRow]) -> Iterator[tuple[str, list[TextRow], str | None]]:
        """Each prompt's id and rows, and its whole text if it has no id of its own."""
        groups: dict[str, list[TextRow]] = {}
        for row in rows:
            if not (row.id or row.prompt):
                raise row.error("the prompt's text is missing. Add it, or give a file of prompts.")
            groups.setdefault(row.id or self._text_id(row.question), []).append(row)
        for id, group in groups.items():
            if any(row.id for row in group):
                yield id, group, None
                continue
            # One model that meets a question with two contexts has met two prompts.
            telling = [part for part in (_system, _context) if self._varies(group, part)]
            question = _whole_text(group[0].question or _NO_QUESTION)
            if not telling:
                yield id, group, question
                continue
            apart: dict[tuple[str, ...], list[TextRow]] = {}
            for row in group:
                apart.setdefault(words_of(part(row) for part in telling), []).append(row)
            for own in apart.values():
                text = "\n\n".join(filter(None, (question, *(part(own[0]) for part in telling))))
                yield id_of_text(text), own, text

    @staticmethod
    def _varies(group: Sequence[TextRow], part: Callable[[TextRow], str]) -> bool:
        if len(set(map(part, group))) == 1:
            return False
        by_model: dict[object, list[str]] = {}
        for row in group:
            by_model.setdefault((row.model, row.sample), []).append(part(row))
        return any(_distinct(texts) > 1 for texts in by_model.values())

    def _add_prompt(self, id: str, group: Sequence[TextRow], text: str | None) -> None:
        asking = [row for row in group if row.prompt]
        if not asking:
            raise group[0].error("the prompt's text is missing. Add it, or give a file of prompts.")
        # A failed call's row may hold less of the prompt.
        asking = [row for row in asking if any(row.answers) or not row.bare] or asking
        questions = [row.question or _NO_QUESTION for row in asking]
        if odd := self._disagreeing_row(asking, questions):
            questions = [row.bare or _NO_QUESTION for row in asking]
            if not all(one.turns for one in questions) or self._disagreeing_row(asking, questions):
                raise odd.error(
                    f"prompt {quoted(id)} has another text here than before. If each model had its "
                    "own template, give a file of prompts."
                )
            for row in asking:
                self._count(_TEMPLATED, row.model)
        question = max(dict.fromkeys(questions), key=_fullness)
        given = text or next(given_id(row.given_id) for row in group if row.id)
        prompt = Prompt(id, question.turns, history=question.history, given_id=given)
        self.prompts[id] = self._completed(prompt, group)
        for text_id in {self._text_id(question), self._text_id(_without_images(question))}:
            self._ids_by_text.setdefault(text_id, []).append(id)

    @staticmethod
    def _disagreeing_row(rows: Sequence[TextRow], questions: Sequence[Question]) -> TextRow | None:
        longest = max(dict.fromkeys(questions), key=_fullness)
        pairs = zip(rows, questions, strict=True)
        return next((row for row, one in pairs if not _agree(one, longest)), None)

    def _completed(self, prompt: Prompt, group: Sequence[TextRow]) -> Prompt:
        """With what its rows add: a task, a reference, and all that every model was given."""
        task, cluster = prompt.task, prompt.cluster
        for row in group:
            if row.cluster and cluster and row.cluster != cluster:
                both = f"{quoted(row.cluster)} here and {quoted(cluster)} before"
                raise row.error(f"prompt {quoted(prompt.id)} has the cluster {both}.")
            cluster = cluster or row.cluster
            if row.task and task and row.task != task and not self._listed:
                tasks = f"{quoted(row.task)} here and {quoted(task)} before"
                raise row.error(f"prompt {quoted(prompt.id)} has the task {tasks}.")
            task = task or row.task
            if row.reference and not prompt.reference:
                prompt = self._with_reference(row, prompt, row.reference)
        answered = [row for row in group if any(row.answers)] or group
        system, context = prompt.system, prompt.context
        if not system and _distinct(map(_system, answered)) == 1:
            system = _system(answered[0])
        if not context and _distinct(map(_context, answered)) == 1:
            context = _new_context(answered[0].context, prompt.turns)
        for row in answered:
            if (own := _system(row)) and _distinct((own, system)) > 1:
                self._count(_OWN_SYSTEM, row.model)
        return replace(prompt, task=task, cluster=cluster, system=system, context=context)

    def _with_reference(self, row: TextRow, prompt: Prompt, turns: Turns) -> Prompt:
        _check_turns(row, turns, prompt)
        return replace(prompt, reference=(*turns, *[""] * (len(prompt.turns) - len(turns))))

    def find(self, row: TextRow) -> str | None:
        """The id of the known prompt that a row is about."""
        id = self._aliases.get(row.id or "", row.id)
        if id in self.prompts:
            return id
        if not (row.question and row.question.turns):
            if id is None:
                raise row.error("it names no prompt.")
            return None
        text = self._text_id(row.question)
        ids = self._ids_by_text.get(text, [])
        if row.possible_id in self.prompts and (
            row.possible_id in ids or (not ids and _wraps(row, self.prompts[row.possible_id]))
        ):
            return row.possible_id
        if len(ids) > 1:
            own = words_of((_system(row), row.context))
            alike = [one for one in ids if self._has_parts(self.prompts[one], own)]
            if len(alike) != 1:
                raise row.error(
                    f"prompts {quoted_list(ids)} have this text. Add a prompt_id column."
                )
            return alike[0]
        # A column named prompt may hold ids.
        return ids[0] if ids else text if not id and text in self.prompts else None

    @staticmethod
    def _has_parts(prompt: Prompt, own: Sequence[str]) -> bool:
        parts = words_of((prompt.system, prompt.context))
        return all(part in ("", one) for part, one in zip(parts, own, strict=True))

    def _checked(self, row: TextRow, prompt: Prompt) -> TextRow:
        """A row that goes by its id may word the prompt otherwise only by wrapping it."""
        if prompt.history:
            row = _after_history(row, prompt)
        by_id = row.id or row.possible_id == prompt.id
        if by_id and row.question and row.prompt and not _agree(row.question, prompt):
            if not (_wraps(row, prompt) or (row.bare and _agree(row.bare, prompt))):
                raise row.error(f"prompt {quoted(prompt.id)} has another text here than before.")
            self._count(_TEMPLATED, row.model)
        return row

    def _add_samples(self, prompt: Prompt, group: Sequence[TextRow]) -> None:
        by_model: dict[str, Samples] = {}
        for row in group:
            if row.remark and None in row.answers:
                self.failures.setdefault(row.remark, Counter())[row.model] += 1
            elif row.remark:
                self._count(f"{row.remark}, judged as they are", row.model)
            samples = by_model.setdefault(row.model, {})
            context = row.context and _new_context(row.context, prompt.turns)
            own = context and _distinct((context, prompt.context)) > 1
            for place, answer in enumerate(row.answers):
                key = row.sample or "", place
                if answer is not None:
                    _check_turns(row, answer, prompt)
                    answer = with_context(answer, context) if own else answer
                if key not in samples or self._replaces(answer, row, *samples[key], prompt.id):
                    samples[key] = answer, row
        most = max(map(len, by_model.values()))
        ids = [prompt.id]
        if most > 1:
            free = (id for n in count(2) if (id := f"{prompt.id} #{n}") not in self.prompts)
            self.copies[prompt.id] = [next(free) for _ in range(most - 1)]
            ids += self.copies[prompt.id]
        chosen = []
        for model, samples in by_model.items():
            keys = sorted(samples, key=lambda key: (len(key[0]), key)) if most > 1 else [*samples]
            if len(keys) < most:
                self._count(_FEWER_SAMPLES, model)
            for number, id in enumerate(ids):
                answer, row = samples[keys[number % len(keys)]]
                if answer is not None:
                    self.answers[model][id] = answer
                    chosen.append((id, row))
                    if row.cost:
                        usd = row.cost.usd and row.cost.usd / len(row.answers)
                        self.costs.setdefault(model, {})[id] = AnswerCost(usd, row.cost.seconds)
        self._add_columns(ids, chosen)

    def _replaces(
        self, answer: Turns | None, row: TextRow, known: Turns | None, earlier: TextRow, id: str
    ) -> bool:
        if answer is None or answer == known:
            return False
        if known is not None:
            if not row.appended or earlier.source != row.source:
                unlike = [name for name, x in row.others.items() if x != earlier.others.get(name)]
                hint = (
                    f" The rows differ in {quoted_list(unlike)}: a column that is part of the "
                    "task, or names the model, goes in `columns` as context or model."
                )
                raise row.error(
                    f"{quoted(row.model)} has another answer to prompt {quoted(id)} in "
                    f"{earlier.source}, row {earlier.row}. Keep one, give each its own model name, "
                    f"or number them in a column named sample.{hint if unlike else ''}"
                )
            self._count("Answers replaced by a later row of their file", row.model)
        return True

    def _add_columns(self, ids: Sequence[str], chosen: Sequence[tuple[str, TextRow]]) -> None:
        """A cell that is the same beside every answer belongs to the prompt."""
        for cells in self.columns.values() if len(ids) > 1 else ():
            if (None, ids[0]) in cells:
                cells |= {(None, id): cells[None, ids[0]] for id in ids}
        for name in dict.fromkeys(name for _, row in chosen for name in row.others):
            cells, first = self.columns.setdefault(name, {}), chosen[0][1].others.get(name)
            shared = all(row.others.get(name) == first for _, row in chosen)
            if shared and cells.get((None, ids[0]), first) == first:
                cells |= {(None, id): first for id in ids}
            else:
                cells |= {
                    (row.model, id): row.others[name] for id, row in chosen if name in row.others
                }


def _wraps(row: TextRow, prompt: Prompt) -> bool:
    """Whether the row's text is the prompt's with more around it."""
    wrapped = " ".join(_words_asked(row.question or _NO_QUESTION))
    first = words_of(prompt.turns)[0]
    before, found, after = wrapped.partition(first) if first else ("", "", "")
    # "Question 12" is not "Question 1" in a template.
    return (
        bool(found)
        and not (first[-1].isdigit() and after[:1].isdigit())
        and not (first[0].isdigit() and before[-1:].isdigit())
    )


def _check_turns(row: TextRow, turns: Turns, prompt: Prompt) -> None:
    if len(turns) > (asked := len(prompt.turns)):
        raise row.error(f"it has {len(turns)} turns, and prompt {quoted(prompt.id)} has {asked}.")
