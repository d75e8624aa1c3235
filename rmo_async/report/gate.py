"""A gate's result as a document, with the decision first."""

from rmo_async.ranking import GateDecision
from rmo_async.report import wording
from rmo_async.report.document import Alert, Block, Footnote, Heading, Linked, Table, Target
from rmo_async.report.spending import this_runs_spend
from rmo_async.results.findings import GateResult
from rmo_async.text import counted, points, rounded_up, shortened

_MOST_TASKS = 20
_TEXT_LENGTH = 80


def gate_document(result: GateDecision) -> list[Block]:
    if not (gate := result.gate):
        return [Heading(result.decision.upper()), *result.notes, Footnote(result.guarantee)]
    blocks: list[Block] = [
        Heading(_headline(result, gate)),
        *map(Alert, wording.run_alerts(result)),
    ]
    if gate.failures_hide_worse:
        losses = "If failed verdicts and missing answers were losses"
        blocks.append(Alert(f"{losses}, {gate.candidate} would be worse."))
    if gate.position_hides_worse:
        cause = "Position decides most verdicts, so a worse candidate would also score near 50%."
        blocks.append(Alert(f"{cause} Try another judge or template."))
    blocks += [_win_rate(result, gate), _prompts_needed(result), *_tasks(gate)]
    blocks += [*_worst_prompts(gate), *wording.run_notes(result)]
    return [*blocks, this_runs_spend(result), Footnote(result.guarantee)]


def _headline(result: GateDecision, gate: GateResult) -> str:
    candidate, baseline, margin = gate.candidate, gate.baseline, gate.margin
    if result.stopped is None:
        return f"The test of {candidate} against {baseline}, so far"
    if result.incomplete:
        return f"INCOMPLETE: the test of {candidate} against {baseline} could not be finished."
    if result.decision == "undecided":
        allowed = f", with a margin of {points(margin)}" * bool(margin)
        return f"UNDECIDED: {candidate} against {baseline}{allowed}."
    if not margin:
        return f"{result.decision.upper()}: {candidate} is {result.decision} than {baseline}."
    line = f"{50 - 100 * margin:.4g}% against {baseline} (an even score, less a margin of "
    line += f"{points(margin)})."
    if result.decision == "better":
        return f"NO WORSE: {candidate} scores above {line}"
    return f"WORSE: {candidate} scores at most {line}"


def _win_rate(result: GateDecision, gate: GateResult) -> str:
    if not (rate := gate.win_rate):
        return ""
    basis = counted(gate.judged, "prompt" if gate.available else "draw")
    if gate.judged < (gate.available or 0):
        basis = f"{gate.judged:,} of the {gate.available:,} prompts"
    text = (
        f"{gate.candidate} scored {rate.value:.1%} against {gate.baseline}, on {basis}. On new "
        f"prompts, expect {100 * rate.low:.1f}–{rate.high:.1%} ({100 * gate.confidence:.4g}% "
        "interval)."
    )
    read = result.prompts or 0
    if result.decision != "undecided" and read < (gate.available or 1) / 2:
        # With a stored table, the score rests on more prompts than the test had to read.
        why = f"the first {read:,} were enough to decide"
        if gate.judged != gate.available:
            why = "the gate stops as soon as it knows"
        text += f" The interval is wide because {why}."
    return text


def _prompts_needed(result: GateDecision) -> str:
    if not result.prompts_needed or result.incomplete:
        return ""
    if needed := next(iter(result.prompts_needed.values())):
        return (
            f"If the gap is real, about {rounded_up(needed):,} prompts in all would decide it, "
            "with a four-in-five chance. You can add them and run the gate again."
        )
    return "The gap is too small to say how many prompts would decide it."


def _tasks(gate: GateResult) -> list[Block]:
    if len(gate.tasks) < 2:
        return []
    rows = [
        [
            Linked(shortened(task, _TEXT_LENGTH), Target(gate.candidate, gate.baseline, task)),
            f"{score.win_rate:.0%}",
            f"{score.prompts:,}",
        ]
        for task, score in list(gate.tasks.items())[:_MOST_TASKS]
    ]
    return [
        Table(["Task, worst first", "Win rate", "Prompts judged"], rows),
        Footnote("A task's win rate decides nothing, since on few prompts much of it is luck."),
    ]


def _worst_prompts(gate: GateResult) -> list[Block]:
    tasks = any(one.task for one in gate.worst_prompts)
    rows = [
        [
            Linked(
                shortened(one.text or one.prompt, _TEXT_LENGTH),
                Target(gate.candidate, gate.baseline, prompt=one.prompt),
            ),
            f"{one.score:.0%}",
            *[one.task or ""] * tasks,
        ]
        for one in gate.worst_prompts
    ]
    header = ["Worst prompts", "Score", *["Task"] * tasks]
    return [Table(header, rows, text_columns=(0, 2) if tasks else (0,))] if rows else []
