"""Reads the rows of prompt and answer tables: which column is what."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from types import MappingProxyType
from typing import Any

from rmo_async.data import columns
from rmo_async.data.cells import (
    BadCell,
    amount,
    as_list,
    is_absent,
    label,
    optional_label,
    prompt_id,
)
from rmo_async.data.chat_formats import Question, is_chat, parsed, unpacked
from rmo_async.data.chunk import Chunk, column_name, row_error
from rmo_async.data.columns import Headings, OwnColumns
from rmo_async.data.dataset import AnswerCost
from rmo_async.data.limits import MAX_NESTING
from rmo_async.data.messages import Answer, Turns
from rmo_async.data.sources import Source, is_file, read_chunks
from rmo_async.data.text_cells import (
    filled_turns,
    is_missing,
    read_answer,
    read_choices,
    read_material,
    read_question,
    read_samples,
    read_transcript,
)
from rmo_async.errors import InputError

_MEDIA = re.compile(r"(image|img|audio|video)s?(_(url|path|file|bytes|base64|\d+)s?)?")
_BOOKKEEPING = re.compile(r"|unnamed.*|index|_index_level_\d+_|id|" + "|".join(columns.RERUN_MARKS))
_SAYS_ANSWER = re.compile(
    r"^(response|answer|output|completion)[\s_:-]+|[\s_:-]+(response|answer|output|completion)$",
    re.I,
)
_NO_MODEL = re.compile(
    r"(\w+_)?(id|no|notes?|comments?|remarks?|source|difficulty|level|lang(uage)?|topic|tags?|type|date|time"
    r"|split|score|rating|latency|cost|tokens|length|winner|label|target|gold|expected|metadata"
    r"|article|title|url|rubric|hint|reason|status|error|author|reviewer|annotator)"
    r"|(correct|right|gold|expected|ideal|reference)(_\w+)?"
)
"""In a table with a column for each model, headings that are no model's name."""
_SCALARS = {str, int, float, bool, type(None)}
_NO_OTHERS: Mapping[str, Any] = MappingProxyType({})


@dataclass(slots=True)
class TextRow:
    source: str
    row: int
    id: str | None
    given_id: Any
    """The cell that names the prompt in the file, if `id` comes from one."""
    possible_id: str | None
    """A bare `id` beside a prompt's text, which is as likely to number the rows."""
    question: Question | None
    bare: Question | None
    """The question with no model's template around it, where a log has that too."""
    context: str
    task: str | None
    cluster: str | None
    reference: Turns | None
    others: Mapping[str, Any]
    model: str
    """Empty if only its file can name it."""
    sample: str | None = None
    answers: Sequence[Turns | None] = (None,)
    """One for each sample in the row. None is absent or failed."""
    appended: bool = False
    """True if its tool appends to the file on a rerun, so that the last row is the one meant."""
    cost: AnswerCost | None = None
    """Of all the row's samples together."""
    wide: bool = False
    """True if its model is the heading of a column."""

    @property
    def prompt(self) -> Turns | None:
        return self.question and self.question.turns

    @property
    def content(self) -> tuple[str, ...]:
        """All that a model was asked."""
        question = self.question or Question(())
        return question.system, self.context, *question.texts

    def error(self, cause: str) -> InputError:
        return row_error(self.source, self.row, cause)


def text_headings(own: OwnColumns | None = None) -> Headings:
    return Headings(columns.OF_TEXTS, own, wanted=lambda name: True)


def read_prompts(source: Source, headings: Headings | None = None) -> Iterator[TextRow]:
    for chunk in read_chunks(source, headings or text_headings()):
        id = chunk.find(*columns.PROMPT_ID, "id")
        name = chunk.find(*columns.PROMPT_TEXT, "text") or _chat_column(chunk)
        name = name or chunk.find(*columns.OTHER_PROMPT_TEXT)
        # A request awaits one answer, however many messages it has.
        questions = _questions(chunk, name, repeat(int(chunk.has(columns.ASKED_OF))))
        if not (id or any(questions)):
            raise chunk.lacks("a column named prompt or prompt_id")
        models = chunk.read_repeating(columns.ASKED_OF, lambda cell: optional_label(cell) or "")
        yield from map(TextRow, *_common(chunk, id, name, questions), other_cells(chunk), models)


def read_answers(
    source: Source,
    headings: Headings,
    *,
    models: Collection[str] | None = None,
    listed: bool = False,
    references: bool = False,
) -> Iterator[TextRow]:
    """`listed` says that a file of prompts gives their texts. `models` helps with a wide table."""
    for chunk in read_chunks(source, headings):
        if chunk.has(columns.ASKED_OF):
            if listed:
                continue
            raise InputError(f"{chunk.source} holds a batch's requests. Give it as the prompts.")
        chat = _chat_column(chunk)
        name = chunk.find(*columns.PROMPT_TEXT) or chat
        if not (name or (listed and chunk.find(*columns.PROMPT_ID, "id"))):
            name = chunk.find(*columns.OTHER_PROMPT_TEXT)
        id = chunk.find(*columns.PROMPT_ID) or (None if name else chunk.find("id"))
        kinds = (*(columns.REFERENCE if references else ()), *columns.ANSWER, *columns.ANSWERS)
        own = chunk.find(*kinds) or chat
        wide = {} if references else _wide_columns(chunk, headings, own, models)
        if not (own or wide) or not (id or name):
            raise chunk.lacks("the columns prompt (or prompt_id), model and response")
        if wide:
            answers = {model: _answers(chunk, column) for model, column in wide.items()}
            questions = _questions(chunk, name, repeat(1))
            samples = chunk.read_repeating(chunk.find(*columns.SAMPLE), prompt_id)
            common = *_common(chunk, id, name, questions), other_cells(chunk)
            for model, given in answers.items():
                yield from map(
                    TextRow,
                    *common,
                    repeat(model),
                    samples,
                    given,
                    repeat(False),
                    repeat(None),
                    repeat(True),
                )
        else:
            assert own
            yield from _long_rows(chunk, id, name, own, chat, references)


def _long_rows(
    chunk: Chunk, id: str | None, name: str | None, own: str, chat: str | None, references: bool
) -> Iterator[TextRow]:
    transcribed: list[Question | None] = []
    if own == chat:
        transcribed, answers = _transcripts(chunk, own)
    else:
        answers = _answers(chunk, own)
        if chat:
            transcribed, answers = _with_transcripts(chunk, chat, answers)
    for at, error in enumerate(chunk.peek("error") if chunk.has("error") else ()):
        # A script that catches a failed call writes an empty answer beside the error.
        if error and _filled(error):
            answers[at] = [one and _kept(one, typed=False) for one in answers[at]]
    if name == own:
        questions = transcribed
    else:
        counts = (len(one[0] or "1") for one in answers)
        questions = _questions(chunk, name, counts)
        for at, whole in enumerate(transcribed):
            if whole and (question := questions[at]):
                same = name == chat and len(whole.turns) == len(question.turns)
                questions[at] = whole if same else question._replace(system=whole.system)
    if not references and (column := chunk.find(*columns.MODEL)):
        models: Iterable[str] = chunk.read(column, label)
    elif references or is_file(chunk.source):
        models = repeat("")
    else:
        raise chunk.lacks("a column named model")
    samples = chunk.read_repeating(chunk.find(*columns.SAMPLE), prompt_id)
    appended = repeat(chunk.find(*columns.RERUN_MARKS) is not None)
    common = _common(chunk, id, name, questions)
    costs = _costs(chunk)
    return map(TextRow, *common, other_cells(chunk), models, samples, answers, appended, costs)


def _costs(chunk: Chunk) -> Iterable[AnswerCost | None]:
    cost, latency = chunk.find(*columns.COST), chunk.find(*columns.LATENCY)
    if not (cost or latency):
        return repeat(None)
    seconds = [one and one * columns.LATENCY[latency or ""] for one in chunk.read(latency, amount)]
    return map(AnswerCost, chunk.read(cost, amount), seconds)


def _chat_column(chunk: Chunk) -> str | None:
    """Under its other names, a column may as well hold an id, or a text to work on."""
    for name in filter(chunk.has, columns.MESSAGES):
        if name == "messages" or any(is_chat(unpacked(cell)) for cell in chunk.peek(name)):
            return name
    return None


def _unpack(chunk: Chunk, name: str | None) -> None:
    """A format with no lists can hold messages only as text."""
    may = name in columns.MESSAGES or not chunk.typed
    if name and may and any(cell[:1] == "[" for cell in chunk.peek(name) if isinstance(cell, str)):
        chunk.derive(name, name, unpacked)


def _questions(chunk: Chunk, name: str | None, answered: Iterator[int]) -> list[Question | None]:
    _unpack(chunk, name)
    if set(map(type, chunk.peek(name))) == {str}:
        questions = chunk.read_repeating(name, read_question)
    else:
        questions = chunk.read(name, lambda cell: read_question(cell, next(answered)))
    if name == "instruction":
        # Alpaca splits a prompt into an instruction and its input.
        for at, more in enumerate(chunk.read(chunk.find("input"), filled_turns)):
            if more and (question := questions[at]):
                questions[at] = question._replace(turns=(f"{question.turns[0]}\n\n{more[0]}",))
    return questions


def _kept(answer: Turns | None, typed: bool) -> Turns | None:
    return None if answer is None or is_missing(answer, typed) else answer


def _answers(chunk: Chunk, name: str) -> list[Sequence[Turns | None]]:
    _unpack(chunk, name)
    typed = chunk.typed
    if name == "choices" or name in columns.ANSWERS:
        lists = chunk.read(name, read_choices if name == "choices" else read_samples)
        return [[_kept(answer, typed) for answer in samples] for samples in lists]
    if chunk.has("tool_calls"):
        calls = iter(chunk.column("tool_calls"))
        chunk.derive(name, name, lambda cell: _with_calls(cell, next(calls)))
    return [(_kept(answer, typed),) for answer in chunk.read(name, read_answer)]


def _with_calls(answer: Any, calls: Any) -> Any:
    calls = parsed(calls) if isinstance(calls, str) else calls
    if not any(map(_filled, as_list(calls))):
        return answer
    return [{"role": "assistant", "content": answer, "tool_calls": calls}]


def _transcripts(
    chunk: Chunk, name: str
) -> tuple[list[Question | None], list[Sequence[Turns | None]]]:
    _unpack(chunk, name)
    read = chunk.read(name, read_transcript)
    return [one[0] for one in read], [(_kept(one[1], chunk.typed),) for one in read]


def _with_transcripts(
    chunk: Chunk, name: str, answers: list[Sequence[Turns | None]]
) -> tuple[list[Question | None], list[Sequence[Turns | None]]]:
    """A transcript that ends with the answer shows how the model came to it."""
    transcribed, wholes = _transcripts(chunk, name)
    for at, ([whole], [answer, *more]) in enumerate(zip(wholes, answers, strict=True)):
        last = answer[-1] if answer and not more else ""
        if isinstance(whole, Answer) and last and whole[-1].endswith(last):
            answers[at] = (whole,)
    return transcribed, answers


def _common(
    chunk: Chunk, id: str | None, name: str | None, questions: list[Question | None]
) -> tuple[Iterable[Any], ...]:
    """The fields of `TextRow` from `source` to `reference`."""
    nothing = repeat(None)
    if column := chunk.find(*columns.SYSTEM):
        for at, system in enumerate(chunk.read_repeating(column, read_material)):
            question = questions[at] or Question(())
            if system and system not in question.system:
                both = "\n\n".join(filter(None, (system, question.system)))
                questions[at] = question._replace(system=both)
    materials = [
        chunk.find(*columns.CONTEXT),
        None if name in ("instruction", "input") else "input",
    ]
    contexts = [
        chunk.read_repeating(one, read_material) for one in materials if one and chunk.has(one)
    ]
    bare = chunk.find(columns.BARE_PROMPT)
    reference = chunk.find(*columns.REFERENCE)
    return (
        *(repeat(chunk.source), chunk.rows, chunk.read_repeating(id, prompt_id) if id else nothing),
        chunk.column(chunk.find(columns.GIVEN_ID) or id),
        chunk.read("id", _possible_id) if not id and chunk.has("id") else nothing,
        questions,
        _questions(chunk, bare, repeat(1)) if bare else nothing,
        ["\n\n".join(filter(None, one)) for one in zip(*contexts, strict=True)] or repeat(""),
        chunk.read_repeating(chunk.find(*columns.TASK), optional_label),
        chunk.read_repeating(chunk.find(*columns.CLUSTER), prompt_id),
        chunk.read(reference, filled_turns) if reference else nothing,
    )


def _possible_id(cell: object) -> str | None:
    try:
        return prompt_id(cell)
    except BadCell:
        return None


def _filled(cell: Any) -> bool:
    return not is_absent(cell) and not (isinstance(cell, str | list) and not cell)


def other_cells(chunk: Chunk) -> Iterable[Mapping[str, Any]]:
    """The cells of every column that is still unread."""
    names = [name for name in chunk.unread if not _BOOKKEEPING.fullmatch(name)]
    for name in filter(_MEDIA.fullmatch, names):
        for row, cell in zip(chunk.rows, chunk.column(name), strict=True):
            if _filled(cell):
                advice = "To judge without it, list it in `columns` under ignore."
                raise row_error(
                    chunk.source, row, f"it has {name}, and only text can be judged. {advice}"
                )
    if not names:
        return repeat(_NO_OTHERS)
    return [
        {name: cell for name, cell in zip(names, cells, strict=True) if _filled(cell)}
        for cells in zip(*(chunk.read(name, _plain) for name in names), strict=True)
    ]


def _plain(cell: Any, depth: int = 0) -> Any:
    """With lists for a DataFrame's arrays, which can be neither compared nor printed whole."""
    if type(cell) in _SCALARS:
        return cell
    if depth > MAX_NESTING:
        raise BadCell(f"is nested past the limit of {MAX_NESTING} levels.")
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if isinstance(cell, Mapping):
        return {key: _plain(one, depth + 1) for key, one in cell.items()}
    return [_plain(one, depth + 1) for one in cell] if isinstance(cell, list | tuple) else cell


def _wide_columns(
    chunk: Chunk, headings: Headings, own: str | None, models: Collection[str] | None
) -> dict[str, str]:
    """By model, its column, if the table has one for each."""
    if chunk.find(*columns.MODEL):
        return {}
    free = {
        str(chunk.heading(name)).strip(): name
        for name in chunk.names
        if not (headings.name(name) or _BOOKKEEPING.fullmatch(name) or _MEDIA.fullmatch(name))
    }
    if picked := {model: free[model] for model in models or () if model in free}:
        return picked
    if own:
        return {}
    if any(set(pair) <= set(free.values()) for pair in columns.PAIRS):
        raise InputError(
            f"{chunk.source} holds votes on pairs. Read it with a replay or `rmo fit`. If the "
            "pair's columns hold answers, list their headings in `models`."
        )
    marked = {
        _SAYS_ANSWER.sub("", one): name for one, name in free.items() if _SAYS_ANSWER.search(one)
    }
    for found in (marked, free):
        found = {
            one: name for one, name in found.items() if not _NO_MODEL.fullmatch(column_name(one))
        }
        if len(found) > 1:
            return {label(model): name for model, name in found.items()}
    return {}
