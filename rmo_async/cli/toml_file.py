"""Reads TOML as people save it."""

import tomllib
from pathlib import Path
from typing import Any

from rmo_async.errors import InputError

MAX_BYTES = 10_000_000

_SYNTAX = (
    "Each line is a [table], a # comment or key = value, with plain spaces. Values look like "
    "\"text\" in straight quotes, 'C:\\a\\path' in single ones, 5000, 0.05 or true."
)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise InputError(f"a settings file is limited to {MAX_BYTES // 10**6} MB.")
        return content.decode("utf-8-sig")
    except FileNotFoundError:
        raise InputError("there is no such file. `rmo init` writes one.") from None
    except OSError as error:
        raise InputError(f"it cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError("it is not UTF-8 text. Save it as UTF-8.") from None


def parse_toml(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError("its values are nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}. {_SYNTAX}") from None
