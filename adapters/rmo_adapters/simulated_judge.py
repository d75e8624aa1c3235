"""A simulated judge that puts several answers in order, for tests that need no network."""

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from rmo_async import InputError, Oracle, Query
from rmo_async.plugins import OracleOptions, check_amount, hash_seed

GUMBEL_DEVIATION = math.pi / math.sqrt(6)
"""With this much `noise`, a gap in quality is the log odds of winning."""


class SimulatedJudge(Oracle):
    def __init__(
        self,
        name: str,
        items: Sequence[str],
        qualities: ArrayLike,
        *,
        answers_per_call: int = 2,
        noise: float = GUMBEL_DEVIATION,
        place_bias: Sequence[float] = (),
        resolution: float = 0.0,
        **options: Unpack[OracleOptions],
    ) -> None:
        """`qualities[i][p]` is how good item i's answer to prompt p is. With just one number for
        each item there are no prompts, and every call is a fresh draw.

        The judge sees each answer's quality, plus the `place_bias` of the place where it is shown,
        plus Gumbel noise whose standard deviation is `noise`. It rounds that to a multiple of
        `resolution`, which makes ties. The same answers in the same places get the same reply.
        """
        options.setdefault("usd_per_call", 0.0)
        options.setdefault("repeatable", True)
        options.setdefault("concurrency", 64)
        super().__init__(name, **options)
        self.items, self.qualities = list(items), np.asarray(qualities, dtype=float)
        is_a_table = self.qualities.ndim in (1, 2) and len(self.qualities) == len(self.items)
        if not (is_a_table and np.isfinite(self.qualities).all()):
            raise InputError(f"{name}: qualities needs a number, or a row of them, for each item.")
        if answers_per_call < 2 or len(place_bias) > answers_per_call:
            raise InputError(
                f"{name}: answers_per_call must be at least 2, and at least the length of "
                "place_bias. To grade each answer alone, use a Scorer."
            )
        check_amount(f"{name}: noise", noise)
        check_amount(f"{name}: resolution", resolution)
        self.answers_per_call, self.noise, self.resolution = answers_per_call, noise, resolution
        self.place_bias = np.pad(
            np.array(place_bias, float), (0, answers_per_call - len(place_bias))
        )
        self._rows = dict(zip(self.items, self.qualities, strict=True))
        self._cases = range(self.qualities.shape[1]) if self.qualities.ndim == 2 else None

    def cases(self, left: str, right: str) -> range | None:
        return self._cases

    def fingerprint(self) -> str:
        return repr((self.name, self.noise, self.resolution, self.place_bias.tolist()))

    def key(self, query: Query) -> str:
        return repr((super().key(query), self._qualities(query)))

    def _qualities(self, query: Query) -> list[float]:
        rows = (self._rows[item] for item in query.items)
        return [float(row if query.case is None else row[query.case]) for row in rows]

    async def compare(self, query: Query) -> list[float]:
        qualities, fresh = self._qualities(query), query.case is None
        seed = query.seed if fresh else hash_seed(self.name, query.case, query.items, qualities)
        scale, size = self.noise / GUMBEL_DEVIATION, len(qualities)
        seen = np.random.default_rng(seed).gumbel(qualities + self.place_bias[:size], scale)
        merits: list[float] = (
            np.round(seen / self.resolution) if self.resolution else seen
        ).tolist()
        return merits
