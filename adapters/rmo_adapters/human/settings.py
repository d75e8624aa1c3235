"""`type = "human"` in rmo.toml."""

from collections.abc import Sequence

from pydantic import StrictInt

from rmo_adapters.human.queue import HumanQueue
from rmo_async import Dataset, InputError, Oracle
from rmo_async.plugins import OracleSettings


class HumanSettings(OracleSettings):
    annotators: list[str] | StrictInt = 1
    question: str | None = None
    host: str | None = None
    port: int | None = None
    public_url: str | None = None
    lease_seconds: float | None = None
    undo_seconds: float | None = None
    votes_per_task: StrictInt | None = None
    exclude: list[str] | None = None
    max_skips: int | None = None
    tasks: list[str] | None = None

    def build(self, data: Dataset) -> Sequence[Oracle]:
        name = self.name or "people"
        if not self.annotators:
            raise InputError(f"{name}: annotators must name someone, or nobody could vote.")
        given = self.model_dump(exclude={*OracleSettings.model_fields}, exclude_none=True)
        shown = data if data.prompts else None
        return [HumanQueue(name, shown, **given, **self.options())]
