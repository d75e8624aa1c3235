"""`type = "replay"` in rmo.toml."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Annotated

from pydantic import Field

from rmo_adapters.replay import Replay
from rmo_async import Dataset, InputError
from rmo_async.data import ConfigPaths, OneOrMore, read_verdicts
from rmo_async.plugins import OracleSettings, suggest

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ReplaySettings(OracleSettings):
    """A `name` that is one of the file's judges picks it, unless `judge` or `pooled` is set.

    Any other name renames a single oracle, and is put before the names of several.
    """

    file: ConfigPaths
    judge: Annotated[list[str], OneOrMore] | None = None
    pooled: bool = False
    prompts: ConfigPaths | None = None
    """Gives each prompt's text, task and cluster."""
    columns: dict[str, str | list[str]] = Field(default_factory=dict)
    """The file's own headings."""
    weights: dict[str, Amount] = Field(default_factory=dict)
    """By judge, in place of `weight`."""
    prices: dict[str, Amount] = Field(default_factory=dict)
    """By judge, in place of `usd_per_call`."""

    def build(self, data: Dataset) -> Sequence[Replay]:
        recorded = read_verdicts(self.file, self.columns, texts=True, prompts=self.prompts)
        judges = self.judge
        if self.name and judges is None and not self.pooled:
            present = recorded.judges_present
            # Read as a mere label, a misspelt judge would silently bring in all the others.
            if len(present) > 1 and get_close_matches(self.name, present):
                judges = [self.name]
        oracles = Replay.from_recorded(
            recorded.of_judges(judges), pooled=self.pooled, **self.options()
        )
        names = [oracle.name for oracle in oracles]
        for name in (*self.weights, *self.prices):
            if name not in names:
                hint = "Pooled judges are one oracle." if self.pooled else suggest(name, names)
                raise InputError(
                    f"A weight or price is set for {name!r}, which is not used. {hint}"
                )
        for oracle in oracles:
            oracle.texts = data
            oracle.weight = self.weights.get(oracle.name, oracle.weight)
            oracle.usd_per_call = self.prices.get(oracle.name, oracle.usd_per_call)
            if self.name:
                oracle.name = self.name if len(oracles) == 1 else f"{self.name}/{oracle.name}"
        return oracles
