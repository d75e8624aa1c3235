"""Prints results as Markdown."""

from collections.abc import Iterable

import numpy as np


def header(*names: object) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def mean_and_error(values: Iterable[float], digits: int = 2, scale: float = 1) -> str:
    runs = scale * np.array(list(values), float)
    runs = runs[~np.isnan(runs)]
    return f"{runs.mean():.{digits}f} ± {runs.std() / np.sqrt(max(len(runs) - 1, 1)):.{digits}f}"
