"""The SQLite file that holds everything a run paid for."""

from os import PathLike
from pathlib import Path

JOURNAL = "journal.db"
"""Its name in an output folder."""


def journal_at(place: str | PathLike[str]) -> Path:
    """The journal in a folder, or else `place` itself."""
    return Path(place, JOURNAL) if Path(place).is_dir() else Path(place)
