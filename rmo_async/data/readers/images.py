"""Checks the images that a data file names or holds, and keeps none of them in memory."""

import base64
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import sha256
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from rmo_async.data import limits
from rmo_async.data.cells import BadCell, as_list, is_filled, quoted
from rmo_async.data.parts import Image
from rmo_async.data.readers.chat_formats import parsed
from rmo_async.errors import InputError

_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")


class ImageReader:
    def __init__(self, folders: Iterable[str | os.PathLike[str]] = ()) -> None:
        """Any data file may name an image in or below `folders`."""
        self._allowed = [Path(folder).expanduser().resolve() for folder in folders]
        self._files: dict[Path, Image] = {}
        self._inline: dict[str, Image] = {}

    def read(self, source: str, cell: object) -> Image:
        """A path, a data URL, bytes, or a cell of Hugging Face's `Image` type.

        A path starts beside the file `source`, or for a list or a DataFrame, in the working folder.
        """
        if isinstance(cell, Mapping):
            cell = cell.get("bytes") or cell.get("path") or cell
        if isinstance(cell, bytes):
            return self._from_bytes(cell)
        if not isinstance(cell, str | os.PathLike):
            raise BadCell(f"must give an image's path or a data URL, not {quoted(cell)}.")
        place = os.fspath(cell).strip()
        if place.startswith("data:"):
            return self._from_bytes(_decoded(place))
        if "://" in place:
            raise BadCell(
                "gives an image's URL, and none is fetched. Download it, and give a path."
            )
        try:
            return self._from_file(Path(source).parent.resolve(), place)
        except (OSError, ValueError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or error
            raise BadCell(f"names {quoted(place)}, which cannot be read: {cause}.") from None

    def read_all(self, source: str, cell: object) -> list[Image]:
        """A cell with none, one, or a list, which a CSV file holds as text."""
        cell = parsed(cell) if isinstance(cell, str) and cell.startswith("[") else cell
        return [self.read(source, one) for one in as_list(cell) if is_filled(one)]

    def _from_file(self, folder: Path, place: str) -> Image:
        path = (folder / place).resolve()
        if not any(map(path.is_relative_to, (folder, *self._allowed))):
            raise BadCell(
                f"names {quoted(place)}, which is outside {folder}. "
                "To allow another folder, list it in `image_folders`."
            )
        if path not in self._files:
            content = _file_bytes(path)
            digest = sha256(content).hexdigest()
            described = _checked(content, f"names {quoted(place)}, which")
            self._files[path] = Image(digest, *described, partial(_read_again, path, digest))
        return self._files[path]

    def _from_bytes(self, content: bytes) -> Image:
        if (digest := sha256(content).hexdigest()) not in self._inline:
            described = _checked(content, "holds an image that")
            self._inline[digest] = Image(digest, *described, self._spool.keep(content))
        return self._inline[digest]

    @cached_property
    def _spool(self) -> "_Spool":
        return _Spool()


def _decoded(url: str) -> bytes:
    try:
        return base64.b64decode(url.partition(";base64,")[2])
    except ValueError:
        raise BadCell("holds a data URL that is not valid base64.") from None


def _file_bytes(path: Path) -> bytes:
    """At most one byte past the limit."""
    # Opening a pipe would wait for ever.
    if not path.is_file():
        raise OSError("there is no such file")
    with path.open("rb") as file:
        return file.read(min(path.stat().st_size, limits.MAX_IMAGE_BYTES) + 1)


def _read_again(path: Path, digest: str) -> bytes:
    """Only the bytes that were checked are ever sent, whatever has become of the path."""
    try:
        content = _file_bytes(path)
    except OSError as error:
        raise InputError(f"Cannot read the image {path}: {error.strerror or error}.") from None
    if sha256(content).hexdigest() != digest:
        raise InputError(f"The image {path} has changed since it was loaded. Run again.")
    return content


def _checked(content: bytes, subject: str) -> tuple[str, int, int, int]:
    """Its media type, width, height and size."""
    import PIL.Image

    if len(content) > limits.MAX_IMAGE_BYTES:
        raise BadCell(f"{subject} is over the limit of {limits.MAX_IMAGE_BYTES:,} bytes.")
    try:
        with PIL.Image.open(BytesIO(content), formats=_FORMATS) as image:
            width, height = image.size
            if width * height > limits.MAX_IMAGE_PIXELS:
                raise PIL.Image.DecompressionBombError
            # A PNG has checksums. The others must be decoded, which a JPEG allows at a small size.
            if image.format == "PNG":
                image.verify()
            else:
                image.draft(None, (1, 1))
                image.load()
    except PIL.Image.DecompressionBombError:
        limit = f"{limits.MAX_IMAGE_PIXELS:,} pixels"
        raise BadCell(f"{subject} is over the limit of {limit}.") from None
    except Exception:  # Each of Pillow's decoders has errors of its own.
        raise BadCell(f"{subject} is damaged, or is not a PNG, JPEG, WebP or GIF.") from None
    # Pillow has another name for a camera's JPEG that holds a second picture.
    kind = "jpeg" if image.format == "MPO" else str(image.format).lower()
    return f"image/{kind}", width, height, len(content)


class _Spool:
    """A temporary file for the images that have no file of their own."""

    def __init__(self) -> None:
        self._file, self._lock = TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def keep(self, content: bytes) -> Callable[[], bytes]:
        with self._lock:
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(content)
        return _Spooled(self, start, len(content))

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)


@dataclass(frozen=True, slots=True)
class _Spooled:
    spool: _Spool
    start: int
    size: int

    def __call__(self) -> bytes:
        return self.spool.read(self.start, self.size)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot open the temporary file, so it is sent the bytes."""
        return partial, (bytes, self())
