"""`type = "simulated"` in rmo.toml: a judge that needs no key and no network."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from rmo_adapters.bernoulli import Bernoulli
from rmo_adapters.simulated_judge import SimulatedJudge
from rmo_async import Dataset, Oracle
from rmo_async.plugins import ELO_PER_LOGIT, Floats, OracleSettings, sigmoid

_ONLY_FOR_PAIRS = {
    "matrix",
    "ties",
    "position_bias",
    "faults",
    "failures",
    "latency",
    "latency_sigma",
}


class SimulatedSettings(OracleSettings):
    ratings: dict[str, FiniteFloat] | None = None
    """Each item's true rating, on the Elo scale."""
    items: list[str] | None = None
    matrix: list[list[float]] | None = None
    answers_per_call: int = 2
    place_bias: list[FiniteFloat] | None = None
    """For groups: the Elo points that each place adds to the answer shown there."""
    ties: float = 0.0
    position_bias: float = 0.0
    faults: float = 0.0
    failures: float = 0.0
    latency: float | tuple[float, float] = 0.0
    latency_sigma: float = 0.0

    @model_validator(mode="after")
    def _has_one_truth(self) -> Self:
        given = {"ratings", "items", "matrix"} & self.model_fields_set
        if given not in ({"ratings"}, {"items", "matrix"}):
            raise ValueError(
                "give either ratings, such as ratings = { a = 1100, b = 1000 }, or items and matrix"
            )
        if self._orders_groups and (unused := sorted(_ONLY_FOR_PAIRS & self.model_fields_set)):
            raise ValueError(f"{unused[0]} does not go with answers_per_call or place_bias")
        return self

    @property
    def _orders_groups(self) -> bool:
        return self.answers_per_call != 2 or self.place_bias is not None

    def build(self, data: Dataset) -> Sequence[Oracle]:
        if self._orders_groups and self.ratings:
            return [
                SimulatedJudge(
                    self.name or "simulated",
                    list(self.ratings),
                    [rating / ELO_PER_LOGIT for rating in self.ratings.values()],
                    answers_per_call=self.answers_per_call,
                    place_bias=[points / ELO_PER_LOGIT for points in self.place_bias or ()],
                    **self.options(),
                )
            ]
        return [
            Bernoulli(
                self.name or "simulated",
                self.items or list(self.ratings or ()),
                self._chances() if self.matrix is None else self.matrix,
                ties=self.ties,
                position_bias=self.position_bias,
                faults=self.faults,
                failures=self.failures,
                latency=self.latency,
                latency_sigma=self.latency_sigma,
                **self.options(),
            )
        ]

    def _chances(self) -> Floats:
        ratings = np.array(list((self.ratings or {}).values()))
        return sigmoid((ratings[:, None] - ratings) / ELO_PER_LOGIT)
