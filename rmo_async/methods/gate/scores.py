"""The candidate's mean scores, on the prompts asked. They describe, and decide nothing."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from rmo_async.methods.gate.observations import Observation, Observations, Prompt, pooled
from rmo_async.protocol import CellId, Problem, Reply
from rmo_async.results.findings import PromptScore, TaskScore

_WORST_PROMPTS = 5


class Summary(NamedTuple):
    mean: float | None
    judged: int
    tasks: dict[str, TaskScore]
    worst_prompts: list[PromptScore]


class MeanScores:
    def __init__(self, problem: Problem, observations: Observations) -> None:
        self._problem, self._observations = problem, observations
        self._cells: dict[CellId, Reply] = {}
        self._draws: dict[CellId, Reply] = {}
        """Each unlimited oracle's sums, for each order of display."""

    def add(self, replies: Iterable[Reply]) -> None:
        for reply in replies:
            request, cell = reply.request, reply.request.cell
            if not reply.verdicts or request.pair not in self._observations.orders:
                continue
            if request.case is None:
                _, total, verdicts, *_ = self._draws.get(cell, Reply(request, 0.0, 0, 0))
                self._draws[cell] = Reply(
                    request, total + reply.total, verdicts + reply.verdicts, 0
                )
            elif not request.shown:
                self._cells[cell] = reply

    def add_unread(self, replies: Sequence[Reply], asked: Container[CellId]) -> None:
        """Other prompts count only if the whole table is stored. A leaderboard stores the close
        calls, with the weaker answer in the judge's favourite place, which pull the mean to ½."""
        known = self._cells.keys() | {x.request.cell for x in replies if not x.request.shown}
        if not all(
            cell.cell in known for one in self._observations.prompts for cell in one.requests
        ):
            replies = [x for x in replies if x.request.case is None or x.request.cell in asked]
        self.add(replies)

    def summary(self) -> Summary:
        observations, draws = self._observations, list(self._draws.values())
        by_task: dict[str, list[Observation]] = {}
        every, losses = [], []
        for prompt in (one for cluster in observations.clusters.values() for one in cluster):
            if not (replies := self._replies(prompt)):
                continue
            oracle, left, right, position = replies[0].request.cell
            view, own = self._problem.oracles[oracle], observations.mean_score(replies)
            case = view.cases(left, right)[position or 0]
            task, name = view.task(case), view.prompt(case)
            every.append(own)
            if task is not None:
                by_task.setdefault(task, []).append(own)
            if own.score < 0.5 and name is not None:
                losses.append((own.score, -len(replies), PromptScore(str(name), task, own.score)))
        tasks = {task: TaskScore(pooled(some).score, len(some)) for task, some in by_task.items()}
        return Summary(
            observations.with_draws(every, draws).score if every or draws else None,
            len(every) or sum(reply.verdicts for reply in draws),
            dict(sorted(tasks.items(), key=lambda entry: (entry[1].win_rate, entry[0]))),
            [loss[2] for loss in sorted(losses, key=lambda loss: loss[:2])[:_WORST_PROMPTS]],
        )

    def _replies(self, prompt: Prompt) -> list[Reply]:
        return [self._cells[cell.cell] for cell in prompt.requests if cell.cell in self._cells]
