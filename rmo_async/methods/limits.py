"""Limits that several methods share."""

from rmo_async.errors import InputError
from rmo_async.protocol import MAX_ITEMS_WITH_PAIRS, Problem

ROUNDING = 1e-9
"""Mean scores this close are an exact tie. Rounding must not turn one into a sure win."""


def check_pairs_fit(problem: Problem) -> None:
    if problem.size > MAX_ITEMS_WITH_PAIRS:
        raise InputError(
            f"This method tracks every pair, and takes up to {MAX_ITEMS_WITH_PAIRS:,} items, not "
            f"{problem.size:,}. The default method, win-rate, takes far more."
        )
