"""A comparison of two runs in words, and as JSON values."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from rmo_async.history.comparison import RunComparison
from rmo_async.history.moves import Move
from rmo_async.report.document import Alert, Block, Footnote, Heading, Table
from rmo_async.text import counted, listed, points, shortened

_MOST_ROWS = 100


def comparison_document(comparison: RunComparison) -> list[Block]:
    """The first block is the headline."""
    old, new = (f"{side.name} ({side.started[:10]})" for side in (comparison.old, comparison.new))
    changes = " ".join(_input_sentences(comparison)) or "No change to the inputs is on record."
    return [
        Heading(_headline(comparison)),
        f"From {old} to {new}. {changes}",
        *map(Alert, _cautions(comparison)),
        _table(comparison),
        *map(Footnote, [*_how_to_read(comparison), *_limits(comparison)]),
    ]


def comparison_json(comparison: RunComparison) -> dict[str, Any]:
    return {
        "headline": _headline(comparison),
        "before": {"run": comparison.old.run, "started": comparison.old.started},
        "after": {"run": comparison.new.run, "started": comparison.new.started},
        "delta": comparison.delta,
        "inputs": asdict(comparison.inputs),
        "rivals": comparison.rivals,
        "moves": list(map(asdict, comparison.moves)),
        "notes": [*_cautions(comparison), *_limits(comparison)],
    }


def _names(items: list[str]) -> str:
    return listed([shortened(item, 60) for item in items], 6)


def _headline(comparison: RunComparison) -> str:
    if real := [move for move in comparison.moves if move.real]:
        changes = sorted(((x.own_change or 0, x.item) for x in real), key=lambda x: -abs(x[0]))
        told = [
            f"{shortened(item, 60)} {'rose' if change > 0 else 'fell'} {points(abs(change))}"
            for change, item in changes
        ]
        return f"{listed(told)} against the same rivals, which is more than noise."
    if all(move.real is None for move in comparison.moves):
        return "These two runs cannot tell a real move from noise."
    return "No model moved by more than noise against the same rivals."


def _input_sentences(comparison: RunComparison) -> Iterator[str]:
    inputs = comparison.inputs
    for label, names in (
        ("Joined", inputs.models_added),
        ("Left", inputs.models_removed),
        ("Judges added", inputs.judges_added),
        ("Judges removed", inputs.judges_removed),
    ):
        if names:
            yield f"{label}: {_names(names)}."
    if answers := [f"{x} ({counted(n, 'prompt')})" for x, n in inputs.new_answers.items()]:
        yield f"New answers: {_names(answers)}."
    counts = comparison.old.ranking.prompts, comparison.new.ranking.prompts
    if inputs.prompts_added is None and all(counts) and counts[0] != counts[1]:
        yield f"The number of prompts went from {counts[0]:,} to {counts[1]:,}."
    for count, side in (
        (inputs.prompts_added, comparison.new),
        (inputs.prompts_removed, comparison.old),
    ):
        if count:
            yield f"Prompts judged only in {side.name}: {count:,}."
    if judges := [f"{name} ({', '.join(keys)})" for name, keys in inputs.judges_changed.items()]:
        yield f"Judges with other settings: {listed(judges)}."
    for key, (old, new) in inputs.settings_changed.items():
        before, after = ("unset" if value is None else value for value in (old, new))
        yield f"The setting {key} went from {before} to {after}."


def _cautions(comparison: RunComparison) -> Iterator[str]:
    inputs, real = comparison.inputs, any(move.real for move in comparison.moves)
    if inputs.judging_changed:
        yield "The judging changed, so a move may come from the judge and not from the model."
    if real and (inputs.prompts_added or inputs.prompts_removed):
        yield "The runs judged different prompts, so a move may come from those."
    if real and any(inputs.answers_changed.get(rival) != 0 for rival in comparison.rivals):
        yield (
            "The rivals' answers may have changed too. A model may then fall just because a rival "
            "improved, or rise because one got worse."
        )
    for side in (comparison.old, comparison.new):
        if side.ranking.stopped != "done":
            yield f"The figures of {side.name} are rougher, because it did not finish."


def _limits(comparison: RunComparison) -> Iterator[str]:
    """What these runs cannot tell."""
    stayed = [move for move in comparison.moves if move.before and move.after]
    if comparison.inputs.prompts_added is None:
        if comparison.old.ranking.cells or comparison.new.ranking.cells:
            yield (
                "It is not known whether answers or prompts changed, because one of these runs "
                "has no list of the prompts that it judged. Journals of formats 1 and 2 kept that "
                "only for their last run."
            )
    elif unknown := comparison.inputs.answers_unknown:
        yield (
            f"It is not known whether the answers of {_names(unknown)} changed, because the runs "
            "store no texts for them on the same prompts."
        )
    if len(stayed) < 2:
        yield "A move needs at least two models that both runs ranked."
    elif untested := [move.item for move in stayed if move.real is None]:
        yield (
            f"The moves of {_names(untested)} are not tested. That needs win rates with intervals "
            "on new prompts in both runs, which the method win-rate gives from several prompts."
        )
    if comparison.old.ranking.style_control or comparison.new.ranking.style_control:
        yield "These ranks and win rates leave length and Markdown in, unlike style control's."


def _how_to_read(comparison: RunComparison) -> Iterator[str]:
    if any(move.own_change is not None for move in comparison.moves):
        yield (
            "Changes are in points of win rate. “Same rivals” is the change against "
            f"{_names(comparison.rivals)}. “Field” is the rest, which comes from rivals that "
            "joined, left or changed."
        )
    if any(move.real is not None for move in comparison.moves):
        yield (
            "A move is real if its range leaves out 0. If nothing truly changed, the chance that "
            f"any is called real is at most about {100 * comparison.delta:g}%. “Within noise” "
            "does not mean unchanged: the true move could be anywhere in the range."
        )
    if len(comparison.moves) > _MOST_ROWS:
        yield f"This shows the first {_MOST_ROWS} of {len(comparison.moves):,} items."


def _table(comparison: RunComparison) -> Table:
    baseline = comparison.new.ranking.baseline
    # Without one baseline, two runs' ratings are on different scales.
    rated = baseline and baseline == comparison.old.ranking.baseline
    shown = comparison.moves[:_MOST_ROWS]
    columns = {
        "Item": [move.item for move in shown],
        "Move": list(map(_verdict, shown)),
        "Same rivals": [_signed(move.own_change) for move in shown],
        "Range": [" to ".join(map(_signed, move.own_change_range or ())) for move in shown],
        "Field": [_signed(move.field_change) for move in shown],
        "Rank": [_both(move, "rank", "d") for move in shown],
        "Win rate": [_both(move, "win_rate", ".1%") for move in shown],
        "Rating": [_both(move, "rating", ".0f") for move in shown if rated],
    }
    kept = {title: [x or "–" for x in cells] for title, cells in columns.items() if any(cells)}
    return Table([*kept], list(map(list, zip(*kept.values(), strict=True))), (0, 1))


def _verdict(move: Move) -> str:
    if not (move.before and move.after):
        return "newly ranked" if move.after else "no longer ranked"
    if move.real:
        return Alert("real rise" if (move.own_change or 0) > 0 else "real fall")
    return "not tested" if move.real is None else "within noise"


def _signed(change: float | None) -> str:
    return "" if change is None else f"{100 * change:+z.1f}"


def _both(move: Move, figure: str, style: str) -> str:
    values = [place and getattr(place, figure) for place in (move.before, move.after)]
    if values == [None, None]:
        return ""
    return " → ".join("–" if value is None else format(value, style) for value in values)
