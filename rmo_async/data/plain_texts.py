"""Reads the texts to rank from a column of a table."""

from dataclasses import replace

from rmo_async.data import limits
from rmo_async.data.cells import BadCell, label, shown
from rmo_async.data.chunk import column_name, row_error
from rmo_async.data.columns import Headings, OwnColumns
from rmo_async.data.dataset import Dataset
from rmo_async.data.sources import Source, read_chunks
from rmo_async.data.text_cells import is_missing, read_turns
from rmo_async.errors import InputError, suggest

_COLUMNS = ("text", "id")


def load_texts(source: Source, *, prompt: str = "", columns: OwnColumns | None = None) -> Dataset:
    """Each row's `text` is an item, named by its `id` if there is such a column.

    `columns` gives your own headings for those two. `prompt` is what the texts respond to.
    """
    columns = columns or {}
    for key in columns:
        if key not in _COLUMNS:
            raise InputError(f"columns has no key {key!r} for texts. {suggest(key, _COLUMNS)}")
    text_column, id_column = (column_name(columns.get(key, key)) for key in _COLUMNS)
    texts: dict[str, str] = {}
    repeats = characters = 0
    for chunk in read_chunks(source, Headings([[text_column], [id_column]])):
        if not chunk.has(text_column):
            raise chunk.lacks(f'a column {text_column!r}, or columns = {{ text = "..." }}')
        if "id" in columns and not chunk.has(id_column):
            raise chunk.lacks(f"a column {id_column!r}")
        cells = chunk.read(text_column, _text)
        names = chunk.read(chunk.find(id_column, text_column), label)
        for row, name, text in zip(chunk.rows, names, cells, strict=True):
            repeats += name in texts
            if texts.setdefault(name, text).strip() != text.strip():
                raise row_error(chunk.source, row, f"{shown(name)} had another text before.")
            characters += len(text)
            if len(texts) > limits.MAX_TEXTS or characters > limits.MAX_DATASET_CHARACTERS:
                most = (
                    f"{limits.MAX_TEXTS:,} texts, or {limits.MAX_DATASET_CHARACTERS:,} characters"
                )
                raise row_error(chunk.source, row, f"it passes the limit of {most}.")
    notes = (f"Repeated rows, each ranked once: {repeats:,}.",) if repeats else ()
    # Sorted, so that the order of the rows plays no part.
    return replace(Dataset.from_texts(dict(sorted(texts.items())), prompt), notes=notes)


def _text(cell: object) -> str:
    if not (turns := read_turns(cell)) or is_missing(turns, typed=False):
        raise BadCell("is empty, or holds a spreadsheet's error.")
    return "\n\n".join(turns)
