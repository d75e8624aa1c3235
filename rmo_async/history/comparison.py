"""Two leaderboards side by side: what they were given that differs, and how the models moved."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rmo_async.errors import InputError
from rmo_async.history.inputs import InputChanges, input_changes
from rmo_async.history.moves import Move, moves, steady_rivals
from rmo_async.journal.reader import read_run
from rmo_async.journal.timeline import read_judged
from rmo_async.ranking import Ranking


class Side(NamedTuple):
    run: int
    started: str
    ranking: Ranking
    name: str


@dataclass(frozen=True)
class RunComparison:
    old: Side
    new: Side
    inputs: InputChanges
    moves: list[Move]
    rivals: list[str]
    """The models against which the moves are measured."""
    delta: float


def compare(old: tuple[Path, int], new: tuple[Path, int]) -> RunComparison:
    """Each is a journal, and the number of a run in it."""
    sides, settings = [], []
    for journal, run in (old, new):
        record = read_run(journal, run=run)
        if not isinstance(record.ranking, Ranking):
            raise InputError(
                f"Run {run} is a {record.ranking.kind}. Only leaderboards can be compared."
            )
        name = f"run {run}" if old[0] == new[0] else f"run {run} of {journal.resolve().parent.name}"
        sides.append(Side(run, record.started, record.ranking, name))
        settings.append(record.settings)
    before, after = sides
    inputs = input_changes(settings[0], settings[1], read_judged(*old), read_judged(*new))
    return RunComparison(
        before,
        after,
        inputs,
        moves(before.ranking, after.ranking, inputs.answers_changed),
        steady_rivals(before.ranking, after.ranking, inputs.new_answers),
        min(before.ranking.delta, after.ranking.delta),
    )
