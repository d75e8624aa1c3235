"""Rank items from noisy pairwise verdicts, with few calls, and say what is proven."""

from typing import TYPE_CHECKING

from rmo_async.lazy import lazy_attributes

if TYPE_CHECKING:
    from rmo_async.api import rank, rank_sync
    from rmo_async.budget import Budget, Cost
    from rmo_async.data.dataset import Dataset
    from rmo_async.data.fitting import fit
    from rmo_async.data.load import load_dataset
    from rmo_async.data.plain_texts import load_texts
    from rmo_async.errors import InputError, RmoError
    from rmo_async.methods.gate import Gate
    from rmo_async.oracles.faults import NoVerdict, OracleDead, TooLong, TryAgain, Unavailable
    from rmo_async.oracles.function import FunctionOracle
    from rmo_async.oracles.oracle import Oracle, Ordering, Query, Verdict
    from rmo_async.oracles.service import Retry
    from rmo_async.ranking import Ranking
    from rmo_async.testing.simulation import Instance, simulate
else:
    __getattr__ = lazy_attributes(
        __name__,
        {
            "Budget": "budget",
            "Cost": "budget",
            "Dataset": "data.dataset",
            "FunctionOracle": "oracles.function",
            "Gate": "methods.gate",
            "InputError": "errors",
            "Instance": "testing.simulation",
            "NoVerdict": "oracles.faults",
            "Oracle": "oracles.oracle",
            "OracleDead": "oracles.faults",
            "Ordering": "oracles.oracle",
            "Query": "oracles.oracle",
            "Ranking": "ranking",
            "Retry": "oracles.service",
            "RmoError": "errors",
            "TooLong": "oracles.faults",
            "TryAgain": "oracles.faults",
            "Unavailable": "oracles.faults",
            "Verdict": "oracles.oracle",
            "fit": "data.fitting",
            "load_dataset": "data.load",
            "load_texts": "data.plain_texts",
            "rank": "api",
            "rank_sync": "api",
            "simulate": "testing.simulation",
        },
    )

__all__ = [
    "Budget",
    "Cost",
    "Dataset",
    "FunctionOracle",
    "Gate",
    "InputError",
    "Instance",
    "NoVerdict",
    "Oracle",
    "OracleDead",
    "Ordering",
    "Query",
    "Ranking",
    "Retry",
    "RmoError",
    "TooLong",
    "TryAgain",
    "Unavailable",
    "Verdict",
    "fit",
    "load_dataset",
    "load_texts",
    "rank",
    "rank_sync",
    "simulate",
]
