"""Reads inspect_ai's `.eval` log: a zip of JSON files, with a header and one for each sample."""

import json
import sys
import zlib
from collections.abc import Iterator
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

from rmo_async.data import limits
from rmo_async.data.chunk import Chunk
from rmo_async.errors import InputError

if sys.version_info >= (3, 14):
    import zipfile

    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError, zipfile

_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_ZSTANDARD)
_BLOCK = 2**12
"""zipfile unpacks at once all that it reads, and a member's stated size may be wrong."""
_BYTES_AT_ONCE = 2**20


def read_eval(path: Path) -> Iterator[Chunk]:
    """Each row is a sample with the header's `eval` beside it."""
    try:
        with zipfile.ZipFile(path) as archive:
            # A sample that was tried again is written again, and the last one counts.
            members = {one.filename: one for one in archive.infolist()}
            header = members.get("header.json") or members.get("_journal/start.json")
            if not header:
                raise InputError(f"{path} has no header.json, so it is no log of inspect_ai.")
            samples = [one for name, one in members.items() if name.startswith("samples/")]
            _check_sizes(path, [header, *samples])
            run = _load(archive, header).get("eval")
            ends = list(accumulate(one.file_size for one in samples))
            for _, batch in groupby(range(len(ends)), lambda at: ends[at] // _BYTES_AT_ONCE):
                rows = {at + 1: _load(archive, samples[at]) | {"eval": run} for at in batch}
                yield Chunk.of_records(str(path), [*rows], [*rows.values()])
    except InputError:
        raise
    except (
        *(zipfile.BadZipFile, ZstdError, zlib.error),
        *(OSError, EOFError, ValueError, RuntimeError),
    ) as error:
        raise InputError(f"Cannot read {path} as a log of inspect_ai: {error}.") from None


def _check_sizes(path: Path, members: list[zipfile.ZipInfo]) -> None:
    if sum(one.file_size for one in members) > limits.MAX_FILE_BYTES:
        raise InputError(f"{path} unpacks to over the limit of {limits.MAX_FILE_BYTES:,} bytes.")
    for member in members:
        if member.file_size > limits.MAX_LOG_CHARACTERS:
            limit = f"{limits.MAX_LOG_CHARACTERS:,} bytes"
            raise InputError(f"{path}: {member.filename!r} unpacks to over the limit of {limit}.")
        if member.compress_type not in _METHODS:
            raise InputError(f"{path} is compressed in a way that inspect_ai does not use.")


def _load(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> dict[str, Any]:
    with archive.open(member) as file:
        record = json.loads(b"".join(iter(lambda: file.read(_BLOCK), b"")))
    if not isinstance(record, dict):
        raise ValueError(f"{member.filename!r} holds no object")
    return record
