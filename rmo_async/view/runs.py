"""The runs of a journal that is being added to, and that may be deleted and made again."""

from collections import OrderedDict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from rmo_async.history.sections import history_sections
from rmo_async.journal.reader import list_runs, read_pair_totals, read_run
from rmo_async.journal.records import RunRecord, RunSummary
from rmo_async.ranking import Ranking, RunResult
from rmo_async.report.evidence import Evidence, read_evidence
from rmo_async.report.grids import items_shown
from rmo_async.report.outputs import with_prompt_texts
from rmo_async.report.sections import Section
from rmo_async.view.breakdowns import WinRates
from rmo_async.view.index import Judge, VoteIndex
from rmo_async.view.labels import Labels

_KEPT_IN_MEMORY = 3


@dataclass(frozen=True)
class OpenRun:
    summary: RunSummary
    index: VoteIndex
    record: RunRecord | None
    """None until the run has saved a result."""
    evidence: Evidence
    """Empty until the run has ended."""
    history: list[Section]

    @property
    def result(self) -> RunResult | None:
        return self.record.ranking if self.record else None

    @cached_property
    def win_rates(self) -> WinRates:
        return WinRates(self.result)

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.result)


class Runs:
    """A run goes by its uid. Its number would come back in a new journal, as another run's."""

    def __init__(self, journal: Path) -> None:
        self.journal = journal
        self._open = OrderedDict[str, OpenRun]()

    def listed(self) -> list[RunSummary]:
        """Oldest first."""
        return list_runs(self.journal) if self.journal.exists() else []

    def open(self, summary: RunSummary) -> OpenRun:
        """Reads whatever the run has added since it was last opened."""
        run = self._open.pop(summary.uid, None)
        if not run or summary.state == "live" or summary != run.summary:
            index = run.index if run else self._index(summary)
            index.catch_up()
            record = self._record(index.run) if summary.has_result else None
            history = history_sections(self.journal, summary.run) if record else []
            run = OpenRun(summary, index, record, self._evidence(record), history)
        self._open[summary.uid] = run
        if len(self._open) > _KEPT_IN_MEMORY:
            self._open.popitem(last=False)
        return run

    def _record(self, run: int) -> RunRecord:
        record = read_run(self.journal, run=run)
        return replace(record, ranking=with_prompt_texts(record.ranking, self.journal, run))

    def _evidence(self, record: RunRecord | None) -> Evidence:
        if not (record and (result := record.ranking).stopped):
            return Evidence()
        totals = read_pair_totals(self.journal, record.run)
        items = items_shown(result) if isinstance(result, Ranking) else []
        return read_evidence(self.journal, record.run, totals, items)

    def _index(self, summary: RunSummary) -> VoteIndex:
        judges = {
            name: Judge(settings.get("weight", 1.0), settings.get("criterion") or "")
            for name, settings in summary.settings["oracles"].items()
        }
        return VoteIndex(self.journal, summary.run, judges)
