"""Wilson's (1927) interval for a share of votes."""

import math

from rmo_async.results.findings import Interval


def wilson(share: float, votes: float, quantile: float) -> Interval:
    """`quantile` is in standard errors, such as 1.96 for 95%."""
    pull = quantile**2 / votes
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(max(share * (1 - share), 0) * pull + pull**2 / 4) / (1 + pull)
    low, high = max(centre - reach, 0.0), min(centre + reach, 1.0)
    return Interval(share, min(low, share), max(high, share))
