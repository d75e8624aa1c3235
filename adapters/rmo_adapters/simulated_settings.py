"""`type = "simulated"` in rmo.toml: a judge that needs no key and no network."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from rmo_adapters.bernoulli import Bernoulli
from rmo_async import Dataset, Oracle
from rmo_async.plugins import ELO_PER_LOGIT, Floats, OracleSettings, sigmoid


class SimulatedSettings(OracleSettings):
    ratings: dict[str, FiniteFloat] | None = None
    """Each item's true rating, on the Elo scale."""
    items: list[str] | None = None
    matrix: list[list[float]] | None = None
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
        return self

    def build(self, data: Dataset) -> Sequence[Oracle]:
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
