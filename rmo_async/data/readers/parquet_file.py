"""Reads Parquet with DuckDB, which may touch that one file and no network."""

import glob
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

from rmo_async.data import limits
from rmo_async.data.chunk import Chunk
from rmo_async.data.columns import Headings
from rmo_async.data.readers.text_file import check_size
from rmo_async.errors import InputError

_CHUNK_BYTES = 2**24


def connect(path: str) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",
            "memory_limit": "2GB",
            "threads": 1,
        }
    )
    # It would draw on standard output, in the middle of --json.
    database.execute("SET enable_progress_bar = false")
    database.execute("SET allowed_paths = ?", [[path, glob.escape(path)]])
    database.execute("SET enable_external_access = false; SET lock_configuration = true")
    return database


def read_parquet(path: Path, known: Headings) -> Iterator[Chunk]:
    check_size(path, path.stat().st_size)
    place = str(path.resolve())
    try:
        with connect(place) as database:

            def select(what: str) -> Any:
                query = f"SELECT {what} FROM read_parquet(?, hive_partitioning = false)"
                return database.execute(query, [glob.escape(place)])

            headings = [column[0] for column in select("*").description]
            names = [name for name in headings if known.wants(name)] or headings
            quoted = ['"{}"'.format(name.replace('"', '""')) for name in names]
            if select("count(*)").fetchone()[0] > limits.MAX_ROWS:
                raise InputError(f"{path} is over the limit of {limits.MAX_ROWS:,} rows.")
            # Parquet stores a repeated text once, so the file's own size says little.
            size = " + ".join(f"coalesce(strlen({name}::VARCHAR), 0)" for name in quoted)
            total, longest = select(f"sum({size}), max({size})").fetchone()
            check_size(path, total or 0)
            if (longest or 0) > limits.MAX_ROW_CHARACTERS:
                limit = f"{limits.MAX_ROW_CHARACTERS:,} characters"
                raise InputError(f"{path} has a row over the limit of {limit}.")
            table, first = select(", ".join(quoted)), 1
            while block := table.fetchmany(min(2048, _CHUNK_BYTES // (longest or 1))):
                columns = list(zip(*block, strict=True))
                numbers = range(first, first + len(block))
                yield Chunk(str(path), numbers, enumerate(names), columns.__getitem__)
                first += len(block)
    except duckdb.Error as error:
        raise InputError(f"Cannot read {path} as Parquet: {str(error).splitlines()[0]}") from None
