"""Reads delimited text. The header, found by its names, decides the separator."""

import csv
import threading
from collections.abc import Iterator, Sequence
from io import StringIO
from itertools import chain, pairwise
from typing import TextIO

from rmo_async.data.cells import quoted
from rmo_async.data.chunk import Chunk, columns_advice, row_error
from rmo_async.data.columns import OTHER_PROMPT_TEXT, PROMPT_ID, PROMPT_TEXT, Headings
from rmo_async.data.limits import MAX_COLUMNS, MAX_ROW_CHARACTERS, MAX_ROWS, MAX_TITLE_ROWS
from rmo_async.data.readers.promptfoo import refuse_csv
from rmo_async.errors import InputError
from rmo_async.text import listed

_SEPARATORS = ",;\t|"
# A line with one of these is a header. Any other name, such as "Model", could be a title.
_ENOUGH_ALONE = {*PROMPT_ID, *PROMPT_TEXT, *OTHER_PROMPT_TEXT, "text", "image"}
_BLOCK = 2**18
_MOST_UNPARSED = MAX_ROW_CHARACTERS + 2 * _BLOCK
_FIELD_LIMIT_IN_USE = threading.Lock()


class _Lines:
    """A file's lines, read in blocks so that an endless row is refused before it is held."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.unparsed = 0
        """Characters read since the caller last set this to 0, at the end of a chunk."""

    def blocks(self) -> Iterator[StringIO]:
        while block := self._file.read(_BLOCK):
            end = block.rfind("\n") + 1
            # The unfinished line comes apart, so that the rows above it are counted first.
            yield self._counted(block[:end])
            yield self._counted(block[end:] + self._file.readline(_MOST_UNPARSED + 1))

    def _counted(self, text: str) -> StringIO:
        self.unparsed += len(text)
        if self.unparsed > _MOST_UNPARSED:
            raise csv.Error(f"it is over the limit of {MAX_ROW_CHARACTERS:,} characters")
        return StringIO(text)


def read_csv(source: str, file: TextIO, known: Headings) -> Iterator[Chunk]:
    """Rows are numbered as a spreadsheet shows them."""
    chunks = _parse(source, file, known)
    while True:
        # The limit is the whole process's, so it is raised only while a chunk is parsed.
        with _FIELD_LIMIT_IN_USE:
            found = csv.field_size_limit(MAX_ROW_CHARACTERS)
            try:
                chunk = next(chunks, None)
            finally:
                csv.field_size_limit(found)
        if chunk is None:
            return
        yield chunk


def _parse(source: str, file: TextIO, known: Headings) -> Iterator[Chunk]:
    lines = _Lines(file)
    stream = chain.from_iterable(lines.blocks())
    first = 1
    # One flat list, since a list for each row would keep the garbage collector busy.
    cells: list[str] = []
    ends: list[int] = []
    try:
        above, line, separator = _find_header(source, stream, known)
        first += above
        # Spaces after a separator belong to the text, unless the header has them too.
        padded = f"{separator} " in line
        reader = csv.reader(
            chain([line], stream), delimiter=separator, skipinitialspace=padded, strict=True
        )
        header = next(reader)
        first += 1
        if len(header) > MAX_COLUMNS:
            raise csv.Error(f"the header is over the limit of {MAX_COLUMNS:,} columns")
        for row in reader:
            cells += row
            ends.append(len(cells))
            if lines.unparsed >= _BLOCK:
                lines.unparsed = 0
                yield from _chunk(source, header, cells, ends, first)
                first, cells, ends = first + len(ends), [], []
                if first > MAX_ROWS + MAX_TITLE_ROWS:
                    raise csv.Error(f"the file is over the limit of {MAX_ROWS:,} rows")
    except csv.Error as error:
        cause = str(error).replace("unexpected end of data", "a quote is never closed")
        raise row_error(source, first + len(ends), f"cannot be read as CSV: {cause}.") from None
    yield from _chunk(source, header, cells, ends, first)


def _find_header(source: str, lines: Iterator[str], known: Headings) -> tuple[int, str, str]:
    """The number of lines above the header, the header, and its separator."""
    top = ""
    for number, line in zip(range(MAX_TITLE_ROWS + 1), lines, strict=False):
        if "\0" in line:
            raise csv.Error("it holds NUL bytes. Save it as UTF-8 text")
        top = top or line.strip()
        splits = {one: next(csv.reader([line[:_BLOCK]], delimiter=one)) for one in _SEPARATORS}
        if number == 0:
            refuse_csv(source, max(splits.values(), key=len))
        found = {
            separator: [name for cell in cells if (name := known.name(cell.strip(' "')))]
            for separator, cells in splits.items()
        }
        separator, names = max(found.items(), key=lambda one: len(one[1]))
        if len(names) > 1 or _ENOUGH_ALONE.intersection(names):
            return number, line, separator
    if not top:
        raise InputError(f"{source} is empty.")
    raise InputError(
        f"{source} has no header with a column such as {listed(known.usual, conjunction='or')}. "
        f"It starts with {quoted(top)}. {columns_advice(known.usual)}"
    )


def _chunk(
    source: str, header: list[str], cells: list[str], ends: list[int], first: int
) -> Iterator[Chunk]:
    """`ends` says where each row ends in `cells`."""
    width = len(header)
    numbers: Sequence[int] = range(first, first + len(ends))
    starts = set(map(str.strip, cells[::width]))
    even = ends == list(range(width, width * len(ends) + 1, width))
    if not even or not starts.isdisjoint(("", header[0].strip())):
        rows = dict(zip(numbers, (cells[a:b] for a, b in pairwise([0, *ends])), strict=True))
        # Files joined end to end repeat their header.
        numbers = [at for at, row in rows.items() if row != header and "".join(row).strip()]
        cells = []
        for number in numbers:
            row = rows[number]
            if "".join(row[width:]).strip():
                raise row_error(
                    source,
                    number,
                    f"it has {len(row)} cells, and the header has {width}. "
                    "Put quotes around a text that holds the separator.",
                )
            cells += row[:width] + [""] * (width - len(row))
    if numbers:
        yield Chunk(source, numbers, enumerate(header), lambda at: cells[at::width], typed=False)
