"""Reads the texts to rank from a column of a table."""

from typing import Any

from rmo_async.data import limits
from rmo_async.data.cells import BadCell, label, quoted, words_of
from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.columns import Headings, OwnColumns
from rmo_async.data.dataset import Dataset, Prompt
from rmo_async.data.messages import Turns, with_context
from rmo_async.data.readers.sources import Source, read_chunks
from rmo_async.data.readers.text_cells import filled_turns, read_material, unless_failed
from rmo_async.data.readers.text_rows import other_cells
from rmo_async.data.thoughts import without_opening_thoughts

_PROMPT = ("prompt", "query", "question")
_FIELDS = (("text",), ("id",), _PROMPT, ("context",))


def load_texts(source: Source, *, prompt: str = "", columns: OwnColumns | None = None) -> Dataset:
    """Each row's `text` is an item, named by its `id` and shown with its `context`, if any.

    `prompt` is what the texts respond to; by default, the one in a column `prompt` or `query`.
    `columns` gives your own headings for those four.
    """
    headings = Headings(_FIELDS, columns, usual=["text"], wanted=lambda name: True)
    given = bool(prompt)
    texts: dict[str, tuple[str, str]] = {}
    others: dict[str, dict[tuple[str | None, str], Any]] = {}
    repeats = characters = 0
    for chunk in read_chunks(source, headings):
        if not chunk.has("text"):
            raise chunk.lacks(f"a column {(columns or {}).get('text', 'text')!r}", "text")
        prompt = prompt if given else _only_prompt(chunk, prompt)
        cells, contexts = chunk.read("text", _text), chunk.read("context", read_material)
        names = chunk.read("id", label) if chunk.has("id") else chunk.read("text", _own_name)
        rows = zip(chunk.rows, names, cells, contexts, other_cells(chunk), strict=False)
        for row, name, text, context, unread in rows:
            if name in texts:
                repeats += 1
                if words_of(texts[name]) != words_of((text, context)):
                    cause = f"{quoted(name)} had another text or context before."
                    raise row_error(chunk.source, row, cause)
                continue
            texts[name] = text, context
            for column, cell in unread.items():
                others.setdefault(column, {})[name, "1"] = cell
                characters += len(cell) if isinstance(cell, str) else 0
            characters += len(text) + len(context)
            if len(texts) > limits.MAX_TEXTS or characters > limits.MAX_DATASET_CHARACTERS:
                most = f"{limits.MAX_TEXTS:,} texts, or {limits.MAX_DATASET_CHARACTERS:,}"
                raise row_error(chunk.source, row, f"it passes the limit of {most} characters.")
    headings.check_all_found()
    notes = (f"Repeated rows, each ranked once: {repeats:,}.",) if repeats else ()
    # Sorted, so that the order of the rows plays no part.
    answers: dict[str, dict[str, Turns]] = {
        name: {"1": with_context((text,), context) if context else (text,)}
        for name, (text, context) in sorted(texts.items())
    }
    return Dataset({"1": Prompt("1", (prompt,))}, answers, notes=notes, columns=others)


def _only_prompt(chunk: Chunk, known: str) -> str:
    column = chunk.find(*_PROMPT)
    for row, prompt in zip(chunk.rows, chunk.read_repeating(column, read_material), strict=True):
        if prompt and known and prompt != known and words_of([prompt]) != words_of([known]):
            raise row_error(
                chunk.source,
                row,
                f"{column} is {quoted(prompt)} here and {quoted(known)} before, but texts are "
                "ranked for one prompt. Split the file, or list the column in `columns` under "
                "ignore.",
            )
        known = known or prompt
    return known


def _text(cell: object) -> str:
    turns = tuple(map(without_opening_thoughts, filled_turns(cell) or ()))
    if not turns or not unless_failed(turns, blank_counts=False):
        raise BadCell("is empty, or holds a spreadsheet's error.")
    return "\n\n".join(turns)


def _own_name(cell: object) -> str:
    if len(text := _text(cell)) > limits.MAX_NAME_CHARACTERS:
        raise BadCell("is too long to be its own name. Add a column named id.")
    return label(text)
