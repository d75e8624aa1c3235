"""Expands environment variables in the keys of rmo.toml that say what to run, and where.

Prompts, templates and other texts are left alone, since a dollar sign there is the user's own.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from string import Template
from typing import Any

from rmo_async.errors import InputError

# A key is known by its last word, so that `api_version` and a plug-in's `weights_path` count.
_PATHS = {
    *("file", "files", "path", "paths", "folder", "dir"),
    *("answers", "prompts", "references", "reuse"),
}
_EXPANDED = {*_PATHS, "version", "model", "models", "url", "host", "moved_from"}
# TOML takes "data\battles.csv" without complaint, and reads a backspace in it.
_ESCAPES = set("\b\t\n\f\r")


def expanded(table: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _expanded(key, value) if {key, _last_word(key)} & _EXPANDED else value
        for key, value in table.items()
    }


def paths_in(table: Mapping[str, Any]) -> dict[str, Any]:
    """For the report, which may be published: of an absolute path, only its last part."""
    return {key: _shown(value) for key, value in table.items() if _last_word(key) in _PATHS}


def _shown(path: Any) -> Any:
    if isinstance(path, list):
        return list(map(_shown, path))
    if isinstance(path, dict):
        return {name: _shown(one) for name, one in path.items()}
    return f".../{Path(path).name}" if isinstance(path, str) and Path(path).is_absolute() else path


def _last_word(key: str) -> str:
    return key.rpartition("_")[2]


def _expanded(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_expanded(key, one) for one in value]
    if isinstance(value, dict):
        return {name: _expanded(key, one) for name, one in value.items()}
    if not isinstance(value, str):
        return value
    if _last_word(key) in _PATHS and _ESCAPES & set(value):
        raise InputError(f"{key}: a backslash in a path needs single quotes: 'data\\votes.csv'.")
    template = Template(value)
    if not template.is_valid():
        raise InputError(f"{key}: write a variable as ${{NAME}}, and a plain dollar sign as $$.")
    for name in template.get_identifiers():
        # CI systems set a variable to nothing when its source is missing.
        if not os.environ.get(name, "").strip():
            raise InputError(
                f"{key}: the environment variable {name} is not set, or is empty. "
                "For a plain dollar sign, write $$."
            )
    return template.substitute(os.environ)
