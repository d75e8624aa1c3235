"""`type = "simulated"` in rmo.toml: a judge that needs no key and no network."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import FiniteFloat, model_validator

from rmo_adapters.bernoulli import Bernoulli
from rmo_adapters.simulated_judge import SimulatedJudge
from rmo_async import Dataset, Oracle
from rmo_async.plugins import ELO_PER_LOGIT, OracleSettings, sigmoid

_FLAWS = {"ties", "position_bias", "faults", "failures", "latency", "latency_sigma"}
"""`Bernoulli` takes these. A judge that orders groups has none of them."""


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
        unused = sorted({"matrix", *_FLAWS} & self.model_fields_set)
        if self._orders_groups and unused:
            raise ValueError(f"{unused[0]} does not go with answers_per_call or place_bias")
        return self

    @property
    def _orders_groups(self) -> bool:
        return self.answers_per_call != 2 or self.place_bias is not None

    def build(self, data: Dataset) -> Sequence[Oracle]:
        name, items = self.name or "simulated", self.items or list(self.ratings or ())
        ratings = np.array(list((self.ratings or {}).values()))
        if self._orders_groups:
            logits = ratings / ELO_PER_LOGIT
            size, bias = self.answers_per_call, [x / ELO_PER_LOGIT for x in self.place_bias or ()]
            judge = SimulatedJudge(
                name, items, logits, answers_per_call=size, place_bias=bias, **self.options()
            )
            return [judge]
        chances = sigmoid((ratings[:, None] - ratings) / ELO_PER_LOGIT)
        matrix = chances if self.matrix is None else self.matrix
        return [Bernoulli(name, items, matrix, **self.model_dump(include=_FLAWS), **self.options())]
