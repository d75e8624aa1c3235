"""Opens a UTF-8 file, gzipped or not, and stops reading at the limit of size."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from rmo_async.data import limits
from rmo_async.errors import InputError


def check_size(path: Path, size: int) -> None:
    if size > limits.MAX_FILE_BYTES:
        raise InputError(f"{path} is over the limit of {limits.MAX_FILE_BYTES:,} bytes a file.")


class _Metered(io.RawIOBase):
    """A small gzip file or a pipe can hold any amount, so count what comes out."""

    def __init__(self, path: Path, file: io.BufferedIOBase) -> None:
        self._path, self._file, self._size = path, file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = self._file.readinto(buffer)
        self._size += size
        check_size(self._path, self._size)
        return size


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        check_size(path, path.stat().st_size)
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield io.TextIOWrapper(io.BufferedReader(_Metered(path, file)), encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(
            f"{path} is not UTF-8 text. Save it with the encoding UTF-8 (in Excel: CSV UTF-8)."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}.") from None
