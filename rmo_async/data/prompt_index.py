"""Works out which prompt each row is about, and what that prompt is.

A row names its prompt by an id, or else by its text. What all models were given belongs to the
prompt. A template or a system message that differs between models does not, and no judge sees it.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import Any

from rmo_async.data.cells import distinct_texts, given_id, id_of_text, quoted, quoted_list, words_of
from rmo_async.data.dataset import Prompt
from rmo_async.data.messages import Turns, answer_messages, answer_of
from rmo_async.data.readers.question import Question
from rmo_async.data.readers.text_rows import TextRow
from rmo_async.errors import InputError

_NO_TEXT = "the prompt's text is missing. Add it, or give a file of prompts."
_TEMPLATED = "Answers whose prompt had a template of the model's own, which no judge is shown"
_OWN_SYSTEM = "Answers with a system message of the model's own, which no judge is shown"

_system, _context = attrgetter("question.system"), attrgetter("context")


class PromptIndex:
    def __init__(self) -> None:
        self.prompts: dict[str, Prompt] = {}
        self.columns: dict[str, dict[tuple[str | None, str], Any]] = {}
        """The other columns of a file of prompts, as in `Dataset`."""
        self.remarks = defaultdict[str, Counter[str]](Counter)
        """What to tell the user, with how often it happened to each model."""
        self._listed = False
        self._questions: dict[str, Question] = {}
        self._ids_by_text: dict[str, list[str]] = {}
        self._aliases: dict[str, str] = {}
        self._text_id = cache(lambda question: id_of_text(question.text))

    def add_list(self, rows: Sequence[TextRow]) -> None:
        """From a file of prompts. After this, answers add no prompt."""
        for id, group, text in self._groups(self._without_repeated_requests(rows)):
            for row in group:
                if not row.model and any(x(row) != x(group[0]) for x in (_system, _context)):
                    raise row.error(f"prompt {quoted(id)} has another context here than before.")
                for name, cell in row.others.items():
                    self.columns.setdefault(name, {})[None, id] = cell
            self._add_prompt(id, group, text)
        self._listed = True

    def group_answers(self, rows: Sequence[TextRow]) -> dict[str | None, list[TextRow]]:
        """The rows by their prompt's id. Under None are those about a prompt that is not listed."""
        groups: dict[str | None, list[TextRow]] = {}
        if not self._listed:
            for id, group, text in self._groups(rows):
                self._add_prompt(id, groups.setdefault(id, group), text)
            return groups
        for row in rows:
            found = self._find(row)
            groups.setdefault(found, []).append(self._checked(row, found) if found else row)
        for id in filter(None, groups):
            self.prompts[id] = self._completed(self.prompts[id], groups[id])
        return groups

    def add_references(self, rows: Iterable[TextRow]) -> None:
        given: dict[str, Turns] = {}
        for row in rows:
            if (answer := row.answers[0]) is not None and (id := self._find(row)) is not None:
                self._checked(row, id)
                if given.setdefault(id, answer) != answer and not row.appended:
                    raise row.error(f"prompt {quoted(id)} has another reference before this one.")
                self.prompts[id] = _with_reference(row, self.prompts[id], answer)
        if not given:
            raise InputError("None of the references belongs to one of the prompts.")

    def _without_repeated_requests(self, rows: Sequence[TextRow]) -> Iterator[TextRow]:
        """Each model's batch may ask the same things under ids of its own."""
        first: dict[str, TextRow] = {}
        met: set[str | None] = set()
        for row in rows:
            if row.model and row.id and row.question.turns and row.id not in met:
                earlier = first.setdefault(self._text_id(row.question), row)
                if earlier.id and earlier.model != row.model:
                    self._aliases[row.id] = earlier.id
                met.add(row.id)
            yield replace(row, id=self._aliases[row.id]) if row.id in self._aliases else row

    def _groups(self, rows: Iterable[TextRow]) -> Iterator[tuple[str, list[TextRow], str | None]]:
        """Each prompt's id and rows, and its whole text if it has no id of its own."""
        groups: dict[str, list[TextRow]] = {}
        for row in rows:
            if not (row.id or row.question.turns):
                raise row.error(_NO_TEXT)
            groups.setdefault(row.id or self._text_id(row.question), []).append(row)
        for id, group in groups.items():
            if any(row.id for row in group):
                yield id, group, None
                continue
            # One model that meets a question with two contexts has met two prompts.
            varying = [part for part in (_system, _context) if _varies_for_a_model(group, part)]
            question = group[0].question.text
            if not varying:
                yield id, group, question
                continue
            apart: dict[tuple[str, ...], list[TextRow]] = {}
            for row in group:
                apart.setdefault(words_of(part(row) for part in varying), []).append(row)
            for own in apart.values():
                text = "\n\n".join(filter(None, (question, *(part(own[0]) for part in varying))))
                yield id_of_text(text), own, text

    def _add_prompt(self, id: str, group: Sequence[TextRow], text: str | None) -> None:
        asking = [row for row in group if row.question.turns]
        if not asking:
            raise group[0].error(_NO_TEXT)
        # A failed call's row may hold less of the prompt.
        asking = [row for row in asking if any(row.answers) or not row.bare.turns] or asking
        question, odd = _fullest([row.question for row in asking])
        if odd is not None:
            question, still_odd = _fullest([row.bare for row in asking])
            if still_odd is not None or not all(row.bare.turns for row in asking):
                raise asking[odd].error(
                    f"prompt {quoted(id)} has another text here than before. If each model had its "
                    "own template, give a file of prompts."
                )
            self.remarks[_TEMPLATED].update(row.model for row in asking)
        given = text or next(given_id(row.given_id) for row in group if row.id)
        prompt = Prompt(id, question.turns, history=question.history, given_id=given)
        self.prompts[id], self._questions[id] = self._completed(prompt, group), question
        for text_id in {self._text_id(question), self._text_id(question.without_images())}:
            self._ids_by_text.setdefault(text_id, []).append(id)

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
                prompt = _with_reference(row, prompt, row.reference)
        answered = [row for row in group if any(row.answers)] or group
        system, context = prompt.system, prompt.context
        if not system and distinct_texts(map(_system, answered)) == 1:
            system = answered[0].question.system
        if not context and distinct_texts(map(_context, answered)) == 1:
            context = answered[0].context_beside(prompt)
        for row in answered:
            if (own := row.question.system) and distinct_texts((own, system)) > 1:
                self.remarks[_OWN_SYSTEM][row.model] += 1
        return replace(prompt, task=task, cluster=cluster, system=system, context=context)

    def _find(self, row: TextRow) -> str | None:
        """The id of the known prompt that a row is about."""
        id = self._aliases.get(row.id or "", row.id)
        if id in self.prompts:
            return id
        if not row.question.turns:
            if id is None:
                raise row.error("it names no prompt.")
            return None
        text = self._text_id(row.question)
        ids = self._ids_by_text.get(text, [])
        if (possible := row.possible_id) in self.prompts and (
            possible in ids or (not ids and row.question.wraps(self._questions[possible]))
        ):
            return possible
        if len(ids) > 1:
            alike = [one for one in ids if _was_given(row, self.prompts[one])]
            if len(alike) != 1:
                raise row.error(f"prompts {quoted_list(ids)} have this text. Add their prompt_id.")
            return alike[0]
        if ids:
            return ids[0]
        # A column named prompt may hold ids.
        return text if not id and text in self.prompts else None

    def _checked(self, row: TextRow, id: str) -> TextRow:
        """A row that goes by its id may word the prompt otherwise only by wrapping it."""
        known = self._questions[id]
        if known.history:
            row = _after_history(row, known)
        by_id = row.id or row.possible_id == id
        if by_id and row.question.turns and not row.question.agrees(known):
            if not (row.question.wraps(known) or (row.bare.turns and row.bare.agrees(known))):
                raise row.error(f"prompt {quoted(id)} has another text here than before.")
            self.remarks[_TEMPLATED][row.model] += 1
        return row


def _fullest(questions: Sequence[Question]) -> tuple[Question, int | None]:
    """The one with images and the most turns, and the place of the first that disagrees with it."""
    distinct = dict.fromkeys(questions)
    fullest = max(distinct, key=lambda one: (one.has_images, len(one.turns)))
    odd = (questions.index(one) for one in distinct if not one.agrees(fullest))
    return fullest, next(odd, None)


def _varies_for_a_model(group: Sequence[TextRow], part: Callable[[TextRow], str]) -> bool:
    if len(set(map(part, group))) == 1:
        return False
    by_model: dict[object, list[str]] = {}
    for row in group:
        by_model.setdefault((row.model, row.sample), []).append(part(row))
    return any(distinct_texts(texts) > 1 for texts in by_model.values())


def _was_given(row: TextRow, prompt: Prompt) -> bool:
    """Whether the row has the prompt's system message and context, where the prompt has any."""
    parts = words_of((prompt.system, prompt.context)), words_of((_system(row), row.context))
    return all(wanted in ("", own) for wanted, own in zip(*parts, strict=True))


def _with_reference(row: TextRow, prompt: Prompt, turns: Turns) -> Prompt:
    row.check_turns(turns, prompt)
    return replace(prompt, reference=(*turns, *[""] * (len(prompt.turns) - len(turns))))


def _after_history(row: TextRow, known: Question) -> TextRow:
    """A transcript repeats the turns that a prompt gives as its history."""
    asked = [one.text for one in known.history if one.role == "user"]
    turns, system, history = row.question
    skipped = len(asked)
    if history or len(turns) <= skipped or words_of(turns[:skipped]) != words_of(asked):
        return row
    question = Question(turns[skipped:], system, known.history)
    answers = [one and answer_of(answer_messages(one)[skipped:]) for one in row.answers]
    return replace(row, question=question, answers=[one or None for one in answers])
