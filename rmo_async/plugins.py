"""With `rmo_async` and `rmo_async.data`, all that an adapter needs to import.

The settings models stand behind `[[oracles]]` and `[[candidates]]` in rmo.toml. A package adds a
type by naming a subclass in the entry-point group `rmo_async.oracles` or `rmo_async.candidates`.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast, get_type_hints

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationInfo, create_model

from rmo_async.budget import FREE, check_amount
from rmo_async.data.dataset import Candidate, Dataset
from rmo_async.errors import BadVerdict, JournalError, errors_in, suggest
from rmo_async.oracles.batcher import Batcher, BatchLine, BatchLost, BatchStatus
from rmo_async.oracles.faults import Fault, Unreachable
from rmo_async.oracles.oracle import MAX_ORACLES, Ballot, Oracle, OracleOptions, Outcome, RunContext
from rmo_async.oracles.service import MAX_CONCURRENCY, Quote, Service, ServiceOptions
from rmo_async.oracles.style import Style
from rmo_async.protocol import Grades
from rmo_async.results.findings import Voter
from rmo_async.stats.arrays import Codes, Floats
from rmo_async.stats.bradley_terry import ELO_PER_LOGIT, sigmoid
from rmo_async.stats.seeds import digest, hash_seed, nth_uniform

__all__ = [
    "ELO_PER_LOGIT",
    "FREE",
    "MAX_CONCURRENCY",
    "MAX_ORACLES",
    "BadVerdict",
    "Ballot",
    "BatchLine",
    "BatchLost",
    "BatchStatus",
    "Batcher",
    "Codes",
    "ConfigPath",
    "Fault",
    "Floats",
    "Grades",
    "JournalError",
    "LiveSettings",
    "OracleOptions",
    "OracleSettings",
    "Outcome",
    "Quote",
    "RunContext",
    "Service",
    "ServiceOptions",
    "Style",
    "Unreachable",
    "Voter",
    "check_amount",
    "digest",
    "errors_in",
    "hash_seed",
    "nth_uniform",
    "sigmoid",
    "suggest",
]


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", ""), path.expanduser())


ConfigPath = Annotated[Path, AfterValidator(_beside_the_file)]
"""A path relative to rmo.toml, whose folder is `folder` in the validation context."""


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    type: str = ""
    name: str | None = None

    def _given(self, keys: frozenset[str]) -> dict[str, object]:
        return {key: value for key in keys if (value := getattr(self, key)) is not None}


def _with_keys(options: type) -> Any:
    """A model with a key for each option. One that is not set keeps the class's own default."""
    keys: Any = {key: (kind | None, None) for key, kind in get_type_hints(options).items()}
    keys["depends_on"] = list[ConfigPath] | ConfigPath | None, None
    return create_model(options.__name__, __base__=_Settings, **keys)


if TYPE_CHECKING:
    _OracleKeys = _Settings
    _ServiceKeys = _Settings
else:
    _OracleKeys, _ServiceKeys = _with_keys(OracleOptions), _with_keys(ServiceOptions)


class OracleSettings(_OracleKeys):
    def options(self) -> OracleOptions:
        """The keywords to pass on to `Oracle.__init__`."""
        return cast(OracleOptions, self._given(OracleOptions.__optional_keys__))

    def build(self, data: Dataset) -> Sequence[Oracle]:
        """Make the oracles, calling nothing. `data` is empty if the file has no [data]."""
        raise NotImplementedError


class LiveSettings(_ServiceKeys):
    def options(self) -> ServiceOptions:
        """The keywords to pass on to `Service.__init__`."""
        return cast(ServiceOptions, self._given(ServiceOptions.__optional_keys__))

    def build(self) -> Candidate:
        raise NotImplementedError
