"""Reads the rows of prompt and answer files, whichever tool wrote them."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, NamedTuple

from rmo_async.data import columns, limits
from rmo_async.data.batch import Batch, row_error
from rmo_async.data.cells import (
    BadCell,
    encodable,
    is_absent,
    label,
    optional_label,
    prompt_id,
    shown,
)
from rmo_async.data.dataset import Turns
from rmo_async.data.sources import Source, file_stem, read_batches
from rmo_async.errors import InputError

# FastChat's mark of a failed call, and what Excel and Google Sheets leave of a text that they
# took for a formula, such as a list that starts with a dash.
_LOST = {"$ERROR$", "#NAME?", "#ERROR!"}


class TextRow(NamedTuple):
    source: str
    row: int
    id: str | None
    prompt: Turns | None
    task: str | None
    reference: Turns | None
    model: str = ""
    answer: Turns | None = None
    """None if it is absent or failed."""
    appended: bool = False
    """True if its tool appends to the file on a rerun, so that the last row is the one meant."""

    @property
    def content(self) -> tuple[object, ...]:
        return self.prompt or ()

    def error(self, cause: str) -> InputError:
        return row_error(self.source, self.row, cause)


def read_prompts(source: Source) -> Iterator[TextRow]:
    for batch in read_batches(source, columns.Headings(columns.OF_TEXTS)):
        id = batch.find(*columns.PROMPT_ID, "id")
        texts = _prompts(batch, batch.find(*columns.PROMPT_TEXT, "text"))
        if not (id or any(texts)):
            raise batch.lacks("a column named prompt or prompt_id")
        for fields in _common(batch, id, texts):
            yield TextRow(batch.source, *fields)


def read_answers(source: Source, *, references: bool = False) -> Iterator[TextRow]:
    for batch in read_batches(source, columns.Headings(columns.OF_TEXTS)):
        texts = _prompts(batch, batch.find(*columns.PROMPT_TEXT))
        # Beside a prompt's text, a bare `id` is as likely to number the rows.
        id = batch.find(*columns.PROMPT_ID) or (None if any(texts) else batch.find("id"))
        name = batch.find(*(columns.REFERENCE if references else ()), *columns.ANSWER, "messages")
        if not name or not (id or any(texts)):
            raise batch.lacks("the columns prompt (or prompt_id), model and response")
        read = {"choices": _first_choice, "messages": _assistant_turns}.get(name, read_turns)
        answers = [
            None if turns is None or is_missing(turns, batch.typed) else turns
            for turns in batch.read(name, read)
        ]
        models = [""] * len(answers) if references else _models(batch)
        appended = batch.find("answer_id", "ans_id", "tstamp") is not None
        for fields, model, answer in zip(_common(batch, id, texts), models, answers, strict=True):
            yield TextRow(batch.source, *fields, model, answer, appended)


def _common(
    batch: Batch, id: str | None, texts: list[Turns | None]
) -> Iterator[tuple[int, str | None, Turns | None, str | None, Turns | None]]:
    ids = batch.read(id, prompt_id)
    tasks = batch.read(batch.find(*columns.TASK), optional_label)
    references = batch.read(batch.find(*columns.REFERENCE), _filled_turns)
    return zip(batch.rows, ids, texts, tasks, references, strict=True)


def _models(batch: Batch) -> list[str]:
    if name := batch.find(*columns.MODEL):
        return batch.read(name, label)
    if stem := file_stem(batch.source):
        return [stem] * len(batch.rows)
    raise batch.lacks("a column named model")


def _prompts(batch: Batch, name: str | None) -> list[Turns | None]:
    if not name:
        return batch.read(batch.find("messages"), lambda cell: _role_turns(cell, "user"))
    texts = batch.read(name, _filled_turns)
    if name != "instruction":
        return texts
    # Alpaca splits a prompt into an instruction and its input.
    inputs = batch.read("input", _filled_turns)
    return [
        (f"{text[0]}\n\n{more[0]}",) if text and more else text
        for text, more in zip(texts, inputs, strict=True)
    ]


def is_missing(turns: Turns, typed: bool) -> bool:
    return any(turn.strip() in _LOST or not (typed or turn.strip()) for turn in turns)


def _as_list(cell: Any) -> list[Any]:
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    return list(cell) if isinstance(cell, list | tuple) else [cell]


def _turn(cell: object) -> str | None:
    for key in ("content", "answer"):
        if isinstance(cell, Mapping) and key in cell:
            cell = cell[key]
    if isinstance(cell, str):
        return encodable(cell)
    if is_absent(cell):
        return None
    if isinstance(cell, Real):
        return str(cell)
    raise BadCell(f"must be text, not {shown(cell)}.")


def read_turns(cell: object) -> Turns | None:
    if cell is None:
        return None
    if type(cell) is str and len(cell) <= limits.MAX_TEXT_CHARACTERS:
        return (encodable(cell),)
    parts = _as_list(cell)
    turns = tuple(turn for turn in map(_turn, parts) if turn is not None)
    if sum(map(len, turns)) > limits.MAX_TEXT_CHARACTERS:
        raise BadCell(f"is over the limit of {limits.MAX_TEXT_CHARACTERS:,} characters.")
    return turns if turns and len(turns) == len(parts) else None


def _filled_turns(cell: object) -> Turns | None:
    turns = read_turns(cell)
    return turns if turns and any(map(str.strip, turns)) else None


def _first_choice(cell: object) -> Turns | None:
    choice = next(iter(_as_list(cell)), None)
    if is_absent(choice):
        return None
    if not isinstance(choice, Mapping) or "turns" not in choice:
        raise BadCell(f"must be a list of objects with turns, not {shown(cell)}.")
    return read_turns(choice["turns"])


def _role_turns(cell: object, role: str) -> Turns | None:
    messages = [] if is_absent(cell) else _as_list(cell)
    if not all(isinstance(message, Mapping) for message in messages):
        raise BadCell(f"must be a list of objects with role and content, not {shown(cell)}.")
    return read_turns([message for message in messages if message.get("role") == role])


def _assistant_turns(cell: object) -> Turns | None:
    return _role_turns(cell, "assistant")
