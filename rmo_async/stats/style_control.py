"""Chatbot Arena's style control: length and Markdown as covariates of a Bradley-Terry fit."""

import numpy as np

from rmo_async.stats.arrays import Floats


def style_covariates(left: Floats, right: Floats, weight: Floats) -> Floats:
    """(a − b) / (a + b) for each of two answers' counts, scaled to unit variance.

    The variance is over both orders, where the mean is 0. Centring on a file's own mean would
    make the ratings depend on which model of each pair it happens to name first.
    """
    both = left + right
    contrasts = np.divide(left - right, both, out=np.zeros_like(both), where=both > 0)
    spread = np.sqrt(weight @ contrasts**2 / weight.sum())
    return np.asarray(contrasts / np.where(spread > 0, spread, 1))
