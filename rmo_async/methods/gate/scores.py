"""The candidate's mean scores, on the prompts asked. They describe, and decide nothing."""

from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from rmo_async.methods.gate.observations import Observation, Observations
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
        self._prompt_of = {
            cell.cell: prompt for prompt, cells in observations.cells.items() for cell in cells
        }
        self._cells: dict[int, dict[CellId, Reply]] = {}
        self._draws: dict[CellId, Reply] = {}
        """Each unlimited oracle's sums, for each order of display."""

    def add(self, replies: Iterable[Reply]) -> None:
        for reply in replies:
            request, cell = reply.request, reply.request.cell
            if not reply.verdicts or (request.left, request.right) not in self._observations.orders:
                continue
            if request.case is not None:
                self._cells.setdefault(self._prompt_of[cell], {})[cell] = reply
            else:
                _, total, verdicts, *_ = self._draws.get(cell, Reply(request, 0.0, 0, 0))
                self._draws[cell] = Reply(
                    request, total + reply.total, verdicts + reply.verdicts, 0
                )

    def add_unread(self, replies: Sequence[Reply], asked: Container[int]) -> None:
        """Other prompts count only if no cell is missing. A leaderboard stores the close calls,
        with the weaker answer in the judge's favourite place, and they pull the mean to a half."""
        known = {cell for cells in self._cells.values() for cell in cells}
        if not self._prompt_of.keys() <= known | {reply.request.cell for reply in replies}:
            others = {cell for cell, prompt in self._prompt_of.items() if prompt not in asked}
            replies = [reply for reply in replies if reply.request.cell not in others]
        self.add(replies)

    def summary(self) -> Summary:
        read, draws = self._observations.read, list(self._draws.values())
        if not self._cells:
            mean = read(draws).score if draws else None
            return Summary(mean, sum(reply.verdicts for reply in draws), {}, [])
        by_task: dict[str, list[Observation]] = {}
        every, losses = [], []
        for prompt, cells in sorted(self._cells.items()):
            replies = list(cells.values())
            oracle, left, right, position = replies[0].request.cell
            view, own = self._problem.oracles[oracle], read(replies)
            case = view.cases(left, right)[position or 0]
            task, name = view.task(case), view.prompt(case)
            every.append(read([*replies, *draws]) if draws else own)
            if task is not None:
                by_task.setdefault(task, []).append(own)
            if own.score < 0.5 and name is not None:
                losses.append((own.score, -len(replies), prompt, str(name), task))
        tasks = {task: TaskScore(_mean(found), len(found)) for task, found in by_task.items()}
        return Summary(
            _mean(every),
            len(every),
            dict(sorted(tasks.items(), key=lambda entry: (entry[1].win_rate, entry[0]))),
            [PromptScore(x[3], x[4], x[0]) for x in sorted(losses)[:_WORST_PROMPTS]],
        )


def _mean(observations: list[Observation]) -> float:
    weight = sum(one.weight for one in observations)
    return min(sum(one.weight * one.score for one in observations) / weight, 1.0)
