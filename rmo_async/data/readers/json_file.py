"""Streams the records of JSON Lines or of one JSON array, which can be gigabytes long.

It uses the standard parser, because ijson refuses the NaN that Python writes for an empty cell,
and cannot limit the size of one record.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.limits import MAX_LOG_CHARACTERS, MAX_ROW_CHARACTERS

_BLOCK = 2**18
_BETWEEN_RECORDS = re.compile(r"[\s,\ufeff]*")


def read_json(source: str, file: TextIO, *, whole: bool = False) -> Iterator[Chunk]:
    """A record's row is its line, or in an array its position.

    With `whole`, the file may be a single object, such as a tool's log, and far longer than a row.
    """
    decode = json.JSONDecoder(strict=False).raw_decode
    text, line, seen, in_array, ended = "", 1, 0, False, False
    while not ended:
        alone = whole and line == 1 and not (seen or in_array)
        limit = MAX_LOG_CHARACTERS if alone else MAX_ROW_CHARACTERS
        # A record that runs past the text is parsed again, so a long one is read in big steps.
        growth = 7 * len(text) if len(text) >= _BLOCK else 0
        more = file.read(max(_BLOCK, min(growth, limit + 1 - len(text))))
        text, ended = text + more, not more
        if not in_array and (lines := _whole_lines(text)):
            yield Chunk.of_records(source, range(line, line + len(lines)), lines)
            text, line = text.rpartition("\n")[2], line + len(lines)
        if in_array and (items := _whole_items(text)):
            yield Chunk.of_records(source, range(seen + 1, seen + len(items) + 1), items)
            text, seen = text.rpartition("},")[2], seen + len(items)
        rows: list[int] = []
        records: list[Any] = []
        at = counted = 0
        while (at := _skip(text, at)) < len(text):
            line += text.count("\n", counted, at)
            counted = at
            if text[at] == ("]" if in_array else "["):
                at, in_array = at + 1, not in_array
                continue
            row = seen + 1 if in_array else line
            try:
                record, at = decode(text, at)
            except RecursionError:
                raise row_error(source, row, "the JSON is nested past the limit.") from None
            except json.JSONDecodeError as error:
                # A record that only runs past this block fails in a string or at the very end.
                cut = error.msg.startswith("Unterminated") or error.pos > len(text) - 16
                if ended or not cut:
                    raise row_error(source, row, f"not valid JSON: {error.msg}.") from None
                if len(text) - at > limit:
                    cause = f"it is over the limit of {limit:,} characters."
                    raise row_error(source, row, cause) from None
                break
            except ValueError:
                raise row_error(source, row, "a number has too many digits.") from None
            seen += 1
            rows.append(row)
            records.append(record)
        line += text.count("\n", counted, at)
        text = text[at:]
        if records:
            yield Chunk.of_records(source, rows, records)
    if in_array:
        raise row_error(source, seen + 1, "the file is cut off: its JSON array is never closed.")


def _whole_lines(text: str) -> list[Any]:
    """The finished lines, if each is one object. One call for all saves two fifths of a read."""
    lines = text.rpartition("\n")[0]
    records = _parsed_array("[" + lines.replace("\n", ",\n") + "]")
    plain = len(records) == lines.count("\n") + 1 and set(map(type, records)) == {dict}
    return records if plain else []


def _whole_items(text: str) -> list[Any]:
    """The same for an array. It finds none if the last "}," is inside a record."""
    return _parsed_array("[" + text[_skip(text, 0) :].rpartition("},")[0] + "}]")


def _parsed_array(text: str) -> list[Any]:
    """Empty if it does not parse. The caller then goes record by record, to find the row."""
    try:
        return list(json.loads(text))
    except (ValueError, RecursionError):
        return []


def _skip(text: str, at: int) -> int:
    gap = _BETWEEN_RECORDS.match(text, at)
    return gap.end() if gap else at
