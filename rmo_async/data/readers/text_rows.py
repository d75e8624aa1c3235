"""Reads tables of prompts and answers: which column is what."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias

from rmo_async.data import columns, limits
from rmo_async.data.cells import (
    BadCell,
    as_list,
    is_filled,
    label,
    optional_label,
    prompt_id,
    quoted,
    quoted_list,
)
from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.columns import Headings, OwnColumns
from rmo_async.data.dataset import AnswerCost, Prompt
from rmo_async.data.messages import Answer, Message, Turns, answer_messages, answer_of
from rmo_async.data.parts import Image, joined
from rmo_async.data.readers import logs, text_cells
from rmo_async.data.readers.chat_formats import is_chat, parsed, unpacked
from rmo_async.data.readers.costs import read_costs
from rmo_async.data.readers.images import ImageReader
from rmo_async.data.readers.model_columns import model_columns, table_of_each
from rmo_async.data.readers.question import NO_QUESTION, Question
from rmo_async.data.readers.sources import Source, file_stem, read_chunks
from rmo_async.errors import InputError

Samples: TypeAlias = Sequence[Turns | None]
"""One row's answers. None is absent or failed."""

_MEDIA = re.compile(r"(image|img|audio|video)s?(_(url|path|file|bytes|base64|\d+)s?)?")
_SCALARS = {str, int, float, bool, type(None)}
_NO_OTHERS: Mapping[str, Any] = MappingProxyType({})
_LONGER_THAN_CHANCE = 32
"""A shorter context may turn up in its prompt by chance."""


@dataclass(slots=True)
class TextRow:
    source: str
    row: int
    others: Mapping[str, Any]
    """The cells of the columns that have no meaning to us."""
    id: str | None = None
    given_id: Any = None
    """The cell that names the prompt in the file, if `id` comes from one."""
    possible_id: str | None = None
    """A column `id` beside a prompt's text, which is as likely to number the rows."""
    question: Question = NO_QUESTION
    bare: Question = NO_QUESTION
    """The question with no model's template around it, where a log has that too."""
    context: str = ""
    task: str | None = None
    cluster: str | None = None
    reference: Turns | None = None
    model: str = ""
    """Empty if only its file can name it."""
    sample: str | None = None
    answers: Samples = (None,)
    remark: str | None = None
    """What the user should hear about its answers, such as why one is missing."""
    appended: bool = False
    """True if its tool appends to the file on a rerun, so that the last row is the one meant."""
    cost: AnswerCost | None = None
    """Of all the row's samples together."""

    @property
    def content(self) -> tuple[str, ...]:
        """All that a model was asked."""
        return self.question.system, self.context, *self.question.texts

    def context_beside(self, prompt: Prompt) -> str:
        """Its context, unless the prompt's text already holds it."""
        text, asked = self.context.strip(), prompt.turns[0]
        closes = f"\n\n{asked.strip()}".endswith(f"\n\n{text}")
        is_held = closes or (len(text) >= _LONGER_THAN_CHANCE and text in asked)
        return self.context if text and not is_held else ""

    def check_turns(self, turns: Turns, prompt: Prompt) -> None:
        if len(turns) > (asked := len(prompt.turns)):
            raise self.error(
                f"it has {len(turns)} turns, and prompt {quoted(prompt.id)} has {asked}."
            )

    def error(self, cause: str) -> InputError:
        return row_error(self.source, self.row, cause)


def _text_rows(**given: Iterable[Any]) -> Iterator[TextRow]:
    """From a column of values for each field. A field that is not given has its default."""
    return map(TextRow, *(given.get(one.name, repeat(one.default)) for one in fields(TextRow)))


class TextReader:
    """Reads the files of one data set."""

    def __init__(
        self,
        own_columns: OwnColumns | None = None,
        image_folders: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self.headings = Headings(columns.OF_TEXTS, own_columns, wanted=lambda name: True)
        self.models: set[str] = set()
        """All that the files name, whether picked or not."""
        self.answer_columns: set[str] = set()
        self.notes: dict[str, None] = {}
        self.unattributed = Counter[str]()
        """By file, the failed requests that name no model."""
        self._images = ImageReader(image_folders)

    def _table(self, chunk: Chunk) -> "_Table":
        return _Table(chunk, self._images, self.notes)

    def prompts(self, source: Source) -> Iterator[TextRow]:
        for chunk in read_chunks(source, self.headings):
            table, id = self._table(chunk), chunk.find(*columns.PROMPT_ID, "id")
            name = chunk.find(*columns.PROMPT_TEXT, "text") or _chat_column(chunk)
            name = name or chunk.find(*columns.OTHER_PROMPT_TEXT)
            if not (id or name or chunk.find(*columns.IMAGE)):
                raise chunk.lacks("a column named prompt or prompt_id", "prompt")
            # A request awaits one answer, however many messages it has.
            questions = table.questions(name, repeat(int(chunk.has(columns.ASKED_OF))))
            models = [one or "" for one in chunk.read_repeating(columns.ASKED_OF, optional_label)]
            yield from _text_rows(model=models, **table.prompt_fields(id, name, questions))

    def references(self, source: Source) -> Iterator[TextRow]:
        for chunk in read_chunks(source, self.headings):
            if not chunk.has(columns.ASKED_OF):
                answer = chunk.find(*columns.REFERENCE) or _answer_column(chunk)
                yield from self._table(chunk).rows(answer, repeat(""), listed=True)

    def answers(
        self, source: Source, picked: Collection[str] | None, listed: bool
    ) -> Iterator[TextRow]:
        """`listed` says that a file of prompts gives their texts."""
        layouts: dict[tuple[str, ...], dict[str, str]] = {}
        for chunk in read_chunks(source, self.headings):
            if chunk.has(columns.ASKED_OF):
                if listed:
                    continue
                raise InputError(
                    f"{chunk.source} holds a batch's requests. Give it as the prompts."
                )
            if (layout := (chunk.source, *chunk.names)) not in layouts:
                layouts[layout] = model_columns(chunk, self.headings, _answer_column(chunk), picked)
            if models := layouts[layout]:
                self.notes[f"These columns are read as models: {quoted_list([*models], 20)}."] = (
                    None
                )
            for table in table_of_each(chunk, models) if models else [chunk]:
                yield from self._picked_rows(table, picked, listed)

    def _picked_rows(
        self, chunk: Chunk, picked: Collection[str] | None, listed: bool
    ) -> Iterator[TextRow]:
        """The rows of other models are not read, so nothing in them can be an error."""
        answer = _answer_column(chunk)
        self.answer_columns.add(answer or "")
        if not (column := chunk.find(*columns.MODEL)):
            if not Path(chunk.source).is_file():
                raise chunk.lacks("a column named model", "model")
            return self._table(chunk).rows(answer, repeat(""), listed)
        # In a batch's results, a request that failed names no model.
        names = chunk.read_repeating(column, optional_label if chunk.has(columns.REMARK) else label)
        self.models.update(filter(None, names))
        if failed := names.count(None):
            self.unattributed[file_stem(chunk.source)] += failed
        kept = {at: x for at, x in enumerate(names) if x and (picked is None or x in picked)}
        table = self._table(chunk if len(kept) == len(names) else chunk.take([*kept]))
        return table.rows(answer, kept.values(), listed)


def _chat_column(chunk: Chunk) -> str | None:
    """Under its other names, a column may as well hold an id, or a text to work on."""
    for name in filter(chunk.has, columns.MESSAGES):
        if name == "messages" or any(is_chat(unpacked(cell)) for cell in chunk.peek(name)):
            return name
    return None


def _answer_column(chunk: Chunk) -> str | None:
    found = chunk.find(*columns.ANSWER, *columns.ANSWERS)
    return found or _chat_column(chunk) or chunk.find("response_image")


class _Table:
    """A chunk with a row for each prompt, or for each answer."""

    def __init__(self, chunk: Chunk, images: ImageReader, notes: dict[str, None]) -> None:
        self.chunk, self.images, self.notes = chunk, images, notes
        self.read_image = partial(images.read, chunk.source)

    def rows(self, answer: str | None, models: Iterable[str], listed: bool) -> Iterator[TextRow]:
        chunk, chat = self.chunk, _chat_column(self.chunk)
        name = chunk.find(*columns.PROMPT_TEXT) or chat
        if not (name or (listed and chunk.find(*columns.PROMPT_ID, "id"))):
            name = chunk.find(*columns.OTHER_PROMPT_TEXT)
        id = chunk.find(*columns.PROMPT_ID) or (None if name else chunk.find("id"))
        asks = id or name or chunk.find(*columns.IMAGE)
        if not (answer and asks):
            lacking = [key for key, found in (("prompt", asks), ("response", answer)) if not found]
            raise chunk.lacks("the columns prompt (or prompt_id), model and response", *lacking)
        questions, answers = self._exchanges(name, answer, chat)
        return _text_rows(
            model=models,
            answers=answers,
            remark=self._remove_failed(answers),
            sample=chunk.read_repeating(chunk.find(*columns.SAMPLE), prompt_id),
            appended=repeat(chunk.find(*columns.RERUN_MARKS) is not None),
            cost=read_costs(chunk, self.notes),
            **self.prompt_fields(id, name, questions),
        )

    def _exchanges(
        self, name: str | None, answer: str, chat: str | None
    ) -> tuple[list[Question], list[Samples]]:
        """Each row's question and answers, from their own columns or from a whole transcript."""
        self._unpack(chat)
        transcripts = self._read(chat, text_cells.read_transcript) if chat else []
        if answer == chat:
            answers: list[Samples] = [(whole,) for _, whole in transcripts]
        else:
            answers = self._answers(answer)
            for at, (_, whole) in enumerate(transcripts):
                # A transcript that ends with the answer shows how the model came to it.
                last = given[-1] if len(answers[at]) == 1 and (given := answers[at][0]) else ""
                if isinstance(whole, Answer) and last and whole[-1].endswith(last):
                    answers[at] = (whole,)
        for at, images in self._images("response_image"):
            answers[at] = [_with_images(one or ("",), images) for one in answers[at]]
        if name == answer:
            return [question for question, _ in transcripts], answers
        questions = self.questions(name, (len(one[0]) if one[0] else 1 for one in answers))
        for at, (asked, _) in enumerate(transcripts):
            if asked.turns and (question := questions[at]).turns:
                same = name == chat and len(asked.turns) == len(question.turns)
                questions[at] = asked if same else question._replace(system=asked.system)
        return questions, answers

    def _read(self, name: str | None, reader: Any) -> list[Any]:
        return self.chunk.read(name, partial(reader, self.read_image))

    def _unpack(self, name: str | None) -> None:
        """A format with no lists can hold messages only as text."""
        if name is None or (self.chunk.typed and name not in columns.MESSAGES):
            return
        if any(cell[:1] == "[" for cell in self.chunk.peek(name) if isinstance(cell, str)):
            self.chunk.put(name, self.chunk.read(name, unpacked))

    def questions(self, name: str | None, answered: Iterator[int]) -> list[Question]:
        """`answered` gives the number of turns in each row's answer."""
        self._unpack(name)
        chunk, read = self.chunk, partial(text_cells.read_question, self.read_image)
        if set(map(type, chunk.peek(name))) == {str}:
            questions = chunk.read_repeating(name, text_cells.plain_question)
        else:
            questions = chunk.read(name, lambda cell: read(cell, next(answered)))
        if name == "instruction":
            # Alpaca splits a prompt into an instruction and its input.
            for at, more in enumerate(chunk.read(chunk.find("input"), text_cells.filled_turns)):
                if more and (question := questions[at]).turns:
                    whole = joined((question.turns[0], more[0]), "\n\n")
                    questions[at] = question._replace(turns=(whole,))
        return questions

    def _answers(self, name: str) -> list[Samples]:
        if name == "response_image":
            return [(None,)] * len(self.chunk.rows)
        self._unpack(name)
        if name == "choices":
            return self._read(name, text_cells.read_choices)
        if name in columns.ANSWERS:
            return self._read(name, text_cells.read_samples)
        if self.chunk.has("tool_calls"):
            cells = self.chunk.column(name), self.chunk.column("tool_calls")
            self.chunk.put(name, list(map(_with_calls, *cells)))
        return list(zip(self._read(name, text_cells.read_answer), strict=True))

    def _images(self, name: str | None) -> Iterator[tuple[int, list[Image]]]:
        """The position and images of each row that has any."""
        if name and self.chunk.has(name):
            images = self.chunk.read(name, partial(self.images.read_all, self.chunk.source))
            yield from ((at, one) for at, one in enumerate(images) if one)

    def _remove_failed(self, answers: list[Samples]) -> list[str | None]:
        """Returns a remark on each row."""
        chunk = self.chunk
        remarks = list(chunk.column(columns.REMARK))
        errors, endings = chunk.peek("error"), chunk.peek("finish_reason")
        for at, (samples, error, ending) in enumerate(zip(answers, errors, endings, strict=True)):
            if ending in ("content_filter", "error"):
                samples, remarks[at] = [None], logs.FAILED if ending == "error" else logs.FILTERED
            elif ending in ("length", "max_tokens"):
                remarks[at] = logs.CUT
            elif error and is_filled(error):
                remarks[at] = "Answers with an error beside them"
            # A script writes a blank for a failed call, and hidden thinking can use up a limit.
            blank_counts = chunk.typed and not remarks[at]
            kept = []
            for one in samples:
                if one and sum(map(len, one)) > limits.MAX_TEXT_CHARACTERS:
                    remarks[at] = f"Answers of over {limits.MAX_TEXT_CHARACTERS:,} characters"
                    one = None
                kept.append(one and text_cells.unless_failed(one, blank_counts))
            answers[at] = tuple(kept)
        return remarks

    def prompt_fields(
        self, id: str | None, name: str | None, questions: list[Question]
    ) -> dict[str, Iterable[Any]]:
        """`TextRow`'s fields about the prompt. Call it last: unread columns go to `others`."""
        chunk = self.chunk
        for at, images in chain(*(self._images(column) for column in columns.IMAGE)):
            turns = questions[at].turns
            first = joined([*filter(None, turns[:1]), *images], "\n")
            questions[at] = questions[at]._replace(turns=(first, *turns[1:]))
        if column := chunk.find(*columns.SYSTEM):
            for at, system in enumerate(chunk.read_repeating(column, text_cells.read_material)):
                if system not in questions[at].system:
                    both = joined(filter(None, (system, questions[at].system)), "\n\n")
                    questions[at] = questions[at]._replace(system=both)
        found: dict[str, Iterable[Any]] = {
            "source": repeat(chunk.source),
            "row": chunk.rows,
            "question": questions,
            "id": chunk.read_repeating(id, prompt_id),
            "given_id": chunk.column(chunk.find(columns.GIVEN_ID) or id),
            "task": chunk.read_repeating(chunk.find(*columns.TASK), optional_label),
            "cluster": chunk.read_repeating(chunk.find(*columns.CLUSTER), prompt_id),
        }
        materials = [chunk.find(*columns.CONTEXT)]
        if name not in ("instruction", "input"):
            materials.append(chunk.find("input"))
        if contexts := [chunk.read_repeating(x, text_cells.read_material) for x in materials if x]:
            found["context"] = ["\n\n".join(filter(None, x)) for x in zip(*contexts, strict=True)]
        if not id and chunk.has("id"):
            found["possible_id"] = chunk.read("id", _possible_id)
        if chunk.has(columns.BARE_PROMPT):
            found["bare"] = self.questions(columns.BARE_PROMPT, repeat(1))
        if reference := chunk.find(*columns.REFERENCE):
            found["reference"] = chunk.read(reference, text_cells.filled_turns)
        return found | {"others": other_cells(chunk)}


def _with_calls(answer: Any, calls: Any) -> Any:
    calls = parsed(calls) if isinstance(calls, str) else calls
    if not any(map(is_filled, as_list(calls))):
        return answer
    return [{"role": "assistant", "content": answer, "tool_calls": calls}]


def _with_images(answer: Turns, images: Sequence[Image]) -> Turns:
    *earlier, (*said, last) = answer_messages(answer)
    return answer_of([*earlier, [*said, Message(last.role, (*filter(None, last.parts), *images))]])


def _possible_id(cell: object) -> str | None:
    try:
        return prompt_id(cell)
    except BadCell:
        return None


def other_cells(chunk: Chunk) -> Iterable[Mapping[str, Any]]:
    """The cells of every column that is still unread."""
    names = [name for name in chunk.unread if not columns.BOOKKEEPING.fullmatch(name)]
    for name in filter(_MEDIA.fullmatch, names):
        for row, cell in zip(chunk.rows, chunk.column(name), strict=True):
            if is_filled(cell):
                cause = (
                    f"it has {name}, which no judge would see. If that is a prompt's image, give "
                    "it in `columns` as image. To judge without it, list it there under ignore."
                )
                raise row_error(chunk.source, row, cause)
    if not names:
        return repeat(_NO_OTHERS)
    return [
        {name: cell for name, cell in zip(names, cells, strict=True) if is_filled(cell)}
        for cells in zip(*(chunk.read(name, _plain) for name in names), strict=True)
    ]


def _plain(cell: Any, depth: int = 0) -> Any:
    """With lists for a DataFrame's arrays, which can be neither compared nor printed whole."""
    if type(cell) in _SCALARS:
        return cell
    if depth > limits.MAX_NESTING:
        raise BadCell(f"is nested past the limit of {limits.MAX_NESTING} levels.")
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, Mapping):
        return {key: _plain(one, depth + 1) for key, one in cell.items()}
    return [_plain(one, depth + 1) for one in cell] if isinstance(cell, list | tuple) else cell
