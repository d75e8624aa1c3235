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
    alerts = [*wording.alerts(result)]
    if gate.failures_hide_worse:
        losses = "If failed verdicts and missing answers were losses"
        alerts.append(f"{losses}, {gate.candidate} would be worse.")
    if gate.position_hides_worse:
        cause = "Position decides most verdicts, so a worse candidate would also score near 50%."
        alerts.append(f"{cause} Try another judge or template.")
    margin = f"Equal models score 50%, and the margin allows {points(gate.margin)} less."
    return [
        Heading(_headline(result, gate)),
        *map(Alert, alerts),
        margin if gate.margin and not result.incomplete else "",
        _win_rate(result, gate),
        _prompts_needed(result, gate),
        *_tasks(gate),
        *_worst_prompts(gate),
        *wording.notes(result),
        this_runs_spend(result),
        Footnote(result.guarantee),
    ]


def _headline(result: GateDecision, gate: GateResult) -> str:
    candidate, baseline = gate.candidate, gate.baseline
    if result.stopped is None:
        return f"The test of {candidate} against {baseline}, so far"
    if result.incomplete:
        return f"INCOMPLETE: the test of {candidate} against {baseline} could not be finished."
    better, worse = (f"{candidate} is {word} than {baseline}" for word in ("better", "worse"))
    if gate.margin:
        rate, line = f"{candidate}'s win rate against {baseline}", 50 - 100 * gate.margin
        better, worse = f"{rate} is above {line:.4g}%", f"{rate} is {line:.4g}% or less"
    return {
        "better": f"{'NO WORSE' if gate.margin else 'BETTER'}: {better}.",
        "worse": f"WORSE: {worse}.",
        "undecided": f"UNDECIDED: the test can't tell whether {better}.",
    }[result.decision]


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
        why = f"it uses only the first {read:,}, which were enough to decide"
        if gate.judged != gate.available:
            why = "the gate stops as soon as it knows"
        text += f" The interval is wide because {why}."
    return text


def _prompts_needed(result: GateDecision, gate: GateResult) -> str:
    if not result.prompts_needed or result.incomplete:
        return ""
    if needed := next(iter(result.prompts_needed.values())):
        # Otherwise the forecast reads as a way to pass.
        behind = gate.win_rate and gate.win_rate.value < 0.5 - gate.margin
        warning = " On this score, expect the decision to be WORSE." if behind else ""
        return (
            f"If the gap is real, about {rounded_up(needed):,} prompts in all would probably "
            f"decide it (an 80% chance).{warning} You can add prompts and run the gate again."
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
    header, rows = ["Worst prompts", "Score", "Task"], []
    for one in gate.worst_prompts:
        text = shortened(one.text or one.prompt, _TEXT_LENGTH)
        target = Target(gate.candidate, gate.baseline, prompt=one.prompt)
        rows.append([Linked(text, target), f"{one.score:.0%}", one.task or ""])
    return [Table(header, rows, text_columns=(0, 2)).without_empty_columns()] if rows else []
