"""A gate's result as a document, with the decision first."""

from typing import Any

from rmo_async.ranking import Ranking
from rmo_async.report import wording
from rmo_async.report.document import Alert, Block, Footnote, Heading, Table
from rmo_async.report.spending import this_runs_spend
from rmo_async.report.voters import anonymous
from rmo_async.results.findings import GateResult
from rmo_async.text import counted, roughly, shortened

_MOST_TASKS = 20
_TEXT_LENGTH = 80


def is_incomplete(ranking: Ranking) -> bool:
    """Whether it is undecided for a reason that could be hiding a worse candidate."""
    gate = ranking.gate
    if gate is None or ranking.decision != "undecided":
        return False
    untested = ranking.prompts == 0 or not gate.judged
    hidden = gate.failures_hide_worse or gate.position_hides_worse
    return ranking.stopped != "done" or hidden or untested


def gate_values(ranking: Ranking) -> dict[str, Any]:
    """For JSON, with the answer and the question first."""
    values = anonymous(ranking).to_dict()
    question = {key: values["gate"][key] for key in ("candidate", "baseline", "margin")}
    return {
        "decision": ranking.decision,
        "incomplete": is_incomplete(ranking),
        **question,
        **values,
    }


def gate_document(ranking: Ranking, gate: GateResult) -> list[Block]:
    blocks: list[Block] = [Heading(_headline(ranking, gate)), *map(Alert, wording.alerts(ranking))]
    if gate.failures_hide_worse:
        blocks.append(Alert(f"If the failed verdicts were losses, {gate.candidate} is worse."))
    if gate.position_hides_worse:
        cause = "Position decides most verdicts, so a worse candidate would also score near 50%."
        blocks.append(Alert(f"{cause} Try another judge or template."))
    blocks += [_win_rate(ranking, gate), _prompts_needed(ranking)]
    if len(gate.tasks) > 1:
        rows = [
            [shortened(task, _TEXT_LENGTH), f"{score.win_rate:.0%}", f"{score.prompts:,}"]
            for task, score in list(gate.tasks.items())[:_MOST_TASKS]
        ]
        blocks.append(Table(["Task, worst first", "Win rate", "Prompts judged"], rows))
        blocks.append(Footnote("A task's win rate decides nothing: on few prompts, much is luck."))
    if gate.worst_prompts:
        tasks = any(one.task for one in gate.worst_prompts)
        rows = [
            [shortened(one.prompt, _TEXT_LENGTH), f"{one.score:.0%}", *[one.task or ""] * tasks]
            for one in gate.worst_prompts
        ]
        header = ["Worst prompts", "Score", *["Task"] * tasks]
        blocks.append(Table(header, rows, text_columns=(0, 2) if tasks else (0,)))
    blocks += [*wording.notes(ranking), this_runs_spend(ranking), Footnote(ranking.guarantee)]
    return [block for block in blocks if block]


def _headline(ranking: Ranking, gate: GateResult) -> str:
    candidate, baseline, margin = gate.candidate, gate.baseline, gate.margin
    if is_incomplete(ranking):
        return f"INCOMPLETE: the test of {candidate} against {baseline} could not be finished."
    if ranking.decision == "undecided":
        return f"UNDECIDED: {candidate} against {baseline}."
    if not margin:
        return (
            f"{str(ranking.decision).upper()}: {candidate} is {ranking.decision} than {baseline}."
        )
    if ranking.decision == "better":
        return f"NO WORSE: {candidate} is not behind {baseline} by the margin, {margin:g}."
    return f"WORSE: {candidate} is behind {baseline} by the margin, {margin:g}, or more."


def _win_rate(ranking: Ranking, gate: GateResult) -> str:
    if not (rate := gate.win_rate):
        return ""
    basis = counted(gate.judged, "draw")
    if gate.available:
        basis = f"{gate.judged:,} of {counted(gate.available, 'prompt')}"
    early = ranking.decision != "undecided" and (ranking.prompts or 0) < (gate.available or 1) / 2
    return (
        f"{gate.candidate} scored {rate.value:.1%} against {gate.baseline}, over {basis}. On new "
        f"prompts, expect {100 * rate.low:.1f}–{rate.high:.1%} ({100 * gate.confidence:.4g}% "
        f"interval{'; it is wide because the gate stops as soon as it knows' * early})."
    )


def _prompts_needed(ranking: Ranking) -> str:
    if not ranking.prompts_needed or is_incomplete(ranking):
        return ""
    if needed := next(iter(ranking.prompts_needed.values())):
        return f"If the gap is real, about {roughly(needed):,} prompts in all would decide it."
    return "The gap is too small to say how many prompts would decide it."
