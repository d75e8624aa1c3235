"""Turns paths, globs, DataFrames and lists of dicts into chunks of rows."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from io import IOBase
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

from rmo_async.data import limits
from rmo_async.data.cells import BadCell, quoted
from rmo_async.data.chunk import Chunk, row_error
from rmo_async.data.columns import Headings
from rmo_async.data.readers import inspect_ai, lm_eval, openai_batch, promptfoo
from rmo_async.data.readers.csv_file import read_csv
from rmo_async.data.readers.json_file import read_json
from rmo_async.data.readers.logs import Log
from rmo_async.data.readers.text_file import open_text
from rmo_async.errors import InputError
from rmo_async.journal import JOURNAL

Source: TypeAlias = str | os.PathLike[str] | Iterable[Any]
"""A path, a folder, a glob, a pandas DataFrame, a list of dicts, or a list of those."""

_JSON = {".json", ".jsonl", ".ndjson"}
_READABLE = {".csv", ".tsv", ".parquet", ".eval", *_JSON}
_INSPECT_LISTINGS = {"logs.json", "listing.json", "eval-set.json"}
_SPREADSHEETS = {".xlsx", ".xls", ".ods", ".numbers"}
_LOGS = (inspect_ai.LOG, promptfoo.LOG, lm_eval.LOG, openai_batch.LOG)
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, RecursionError)
_ROWS_AT_ONCE = 256

_OpenTable: TypeAlias = Callable[[], Iterable[Chunk]]
"""Each call reads a table from its start."""


def read_chunks(source: Source, known: Headings) -> Iterator[Chunk]:
    """Its columns have the names that `known` gives them. A table with no rows is an error."""
    for name, table in _tables(source, known, set()):
        rows, memos = 0, dict[object, Any]()
        for chunk in _plain_chunks(name, table):
            rows += len(chunk.rows)
            if rows > limits.MAX_ROWS:
                raise InputError(f"{name} is over the limit of {limits.MAX_ROWS:,} rows.")
            known.apply(chunk)
            chunk.memos = memos
            yield chunk


def _plain_chunks(source: str, table: _OpenTable) -> Iterator[Chunk]:
    """A tool's log becomes a plain table. Its first record says whose it is."""
    chunks = iter(table())
    if (first := next(chunks, None)) is None:
        raise InputError(f"{source} has no rows.")
    chunks, record = chain([first], chunks), first.records[0] if first.records else {}
    for log in _LOGS:
        try:
            if log.recognizes(record):
                return _converted(log, log.converter(source, lambda: _records(table())), chunks)
            if log.unpack(record, source) is not None:
                runs = [log.unpack(whole, source) for whole in _records(chunks)]
                if None in runs:
                    raise InputError(f"{source} mixes logs of {log.tool} with other records.")
                tables = (partial(_read_list, source, x, _ROWS_AT_ONCE) for x in runs if x)
                return chain.from_iterable(_plain_chunks(source, one) for one in tables)
        except InputError:
            raise
        except _MALFORMED as error:
            raise InputError(f"{source} is not in the form of {log.tool}: {error!r}.") from None
    return chunks


def _records(chunks: Iterable[Chunk]) -> Iterator[Any]:
    return (record for chunk in chunks for record in chunk.records)


def _converted(log: Log, convert: Callable[[Any], Any], chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    for chunk in chunks:
        rows = []
        for number, record in zip(chunk.rows, chunk.records, strict=True):
            try:
                rows.append(convert(record))
            except BadCell as error:
                raise row_error(chunk.source, number, str(error)) from None
            except _MALFORMED as error:
                cause = f"it is not in the form of {log.tool}: {error!r}."
                raise row_error(chunk.source, number, cause) from None
        yield Chunk.of_records(chunk.source, chunk.rows, rows)


def is_table_name(name: str) -> bool:
    return _format(Path(name)) in _READABLE


def file_stem(source: str) -> str:
    """A file's name with no folder or format."""
    path = Path(source)
    return (path.with_suffix("") if path.suffix.lower() == ".gz" else path).stem


def _tables(source: Source, known: Headings, seen: set[Path]) -> Iterator[tuple[str, _OpenTable]]:
    if isinstance(source, str | os.PathLike):
        for path in _paths(source):
            # Two patterns can match one file, whose votes must not count twice.
            if (place := path.resolve()) not in seen:
                seen.add(place)
                yield str(path), partial(_read_file, path, known)
    elif hasattr(source, "iloc") and hasattr(source, "columns"):
        yield "The DataFrame", partial(_read_frame, source)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes | IOBase):
        parts = list(source)
        if parts and not isinstance(parts[0], Mapping):
            for part in parts:
                yield from _tables(part, known, seen)
        else:
            yield "The list", partial(_read_list, "The list", parts, len(parts))
    else:
        raise InputError(f"Expected a path, a DataFrame or a list of dicts, not {quoted(source)}.")


def _paths(source: str | os.PathLike[str]) -> list[Path]:
    if "://" in str(source):
        raise InputError(f"{quoted(str(source))} is a URL. Download it, and give the file's path.")
    path = Path(source).expanduser()
    try:
        if path.is_dir():
            if not (found := list(_files_under(path))):
                raise InputError(f"No file in {path} ends in {', '.join(sorted(_READABLE))}.")
        elif path.exists():
            return [path]
        else:
            # The folders that exist are no pattern, even if their names hold brackets.
            folder = next(parent for parent in path.parents if parent.exists())
            matches = glob.glob(str(path.relative_to(folder)), root_dir=folder, recursive=True)  # noqa: PTH207
            found = [folder / match for match in matches]
    except OSError as error:
        raise InputError(f"Cannot read {quoted(str(path))}: {error.strerror}.") from None
    if not (files := sorted(one for one in found if one.is_file())):
        raise InputError(f"No file found at {path}.")
    return files


def _files_under(top: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(top):
        # A folder with a journal holds a run's outputs.
        folders[:] = [
            name
            for name in folders
            if not (name.startswith((".", "__MACOSX")) or Path(folder, name, JOURNAL).exists())
        ]
        skipped = _INSPECT_LISTINGS if any(name.endswith(".eval") for name in names) else ()
        # Excel's lock files start with "~$".
        visible = {name for name in names if not name.startswith((".", "~$"))}.difference(skipped)
        tables = list(filter(is_table_name, visible))
        yield from (Path(folder, name) for name in tables)
        # A spreadsheet may hold a model's answers, so it is refused until it has been exported.
        exported = set(map(file_stem, tables))
        for name in visible:
            if _format(Path(name)) in _SPREADSHEETS and file_stem(name) not in exported:
                yield Path(folder, name)


def _format(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_file(path: Path, known: Headings) -> Iterator[Chunk]:
    kind = _format(path)
    if kind in _SPREADSHEETS:
        raise InputError(
            f"{path} is a spreadsheet. Save the sheet as {path.stem}.csv, in UTF-8. "
            "To leave it out of a folder, give a pattern such as *.csv."
        )
    if kind == ".parquet":
        try:
            from rmo_async.data.readers.parquet_file import read_parquet
        except ImportError:
            raise InputError(f"Reading {path} needs DuckDB: pip install duckdb") from None
        yield from read_parquet(path, known)
        return
    if kind == ".eval":
        from rmo_async.data.readers.eval_archive import read_eval

        yield from read_eval(path)
        return
    with open_text(path) as file:
        if kind in _JSON:
            yield from read_json(str(path), file, whole=kind == ".json")
        else:
            yield from read_csv(str(path), file, known)


def _read_list(source: str, records: list[Any], size: int) -> Iterator[Chunk]:
    """In chunks of `size` records."""
    for start in range(0, len(records), size or 1):
        batch = records[start : start + size]
        yield Chunk.of_records(source, range(start + 1, start + len(batch) + 1), batch)


def _read_frame(frame: Any) -> Iterator[Chunk]:
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    filled = frame.notna().any(axis=1).to_numpy()
    frame = frame if filled.all() else frame[filled]

    def fetch(position: int) -> Any:
        return frame.iloc[:, position].to_numpy(dtype=object, na_value=None).tolist()

    if len(frame):
        rows = (filled.nonzero()[0] + 1).tolist()
        yield Chunk("The DataFrame", rows, enumerate(frame.columns), fetch)
