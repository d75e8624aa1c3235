"""Tests an error rate with no more seeded runs than it takes to be sure."""

import math

_FALSE_ALARM, _MISS = 0.005, 0.02


def errs_too_often(errs, *, allowed, broken):
    """Wald's sequential test of `errs(seed)`, from seed 0.

    A rule that errs in the share `broken` of its runs is caught 98 times in 100. One that errs in
    the share `allowed` is blamed once in 200.
    """
    evidence, seed = 0.0, 0
    while math.log(_MISS) < evidence < -math.log(_FALSE_ALARM):
        evidence += math.log(broken / allowed if errs(seed) else (1 - broken) / (1 - allowed))
        seed += 1
    return evidence > 0
