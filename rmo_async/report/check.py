"""A check's result as a document, which leads with the answer."""

from collections.abc import Iterator

from rmo_async.report.document import Alert, Block, Footnote, Heading, Linked, Table, Target
from rmo_async.report.spending import bill
from rmo_async.report.table import share
from rmo_async.results.check import CheckResult, JudgeAgreement
from rmo_async.results.findings import Interval
from rmo_async.text import counted, dollars, listed, percent, shortened

MOST_DISAGREEMENTS = 10
_LABELLERS = "(the labellers)"


def check_document(result: CheckResult) -> list[Block]:
    judges, people = result.judges, result.labellers
    agreements = {**judges, **({_LABELLERS: people} if people.pairs else {})}
    blocks: list[Block] = [
        *_answer(result),
        *_alerts(result),
        Table(
            ["Judge", "Kappa", "Agreement", "Without ties", "Pairs"],
            [
                [
                    Linked(name, Target(judge=name)) if name in judges else name,
                    _kappa(x.kappa),
                    share(x.agreement),
                    share(x.agreement_without_ties),
                    f"{x.pairs:,}",
                ]
                for name, x in agreements.items()
            ],
        ),
        Table(
            ["Judge", "Same when swapped", "First wins", "Longer wins", "1,000 calls"],
            [_habits(name, judge) for name, judge in judges.items()],
        ),
        *_disagreements(result),
        *result.notes,
        f"{counted(round(result.labels), 'label')} on {counted(result.pairs, 'pair')} of answers, "
        f"from {counted(result.prompts, 'prompt')}. This run took {bill(result.spent)}.",
        Footnote(
            "Agreement is between one verdict and one label. Kappa is the same, where chance is 0 "
            "and the best is 1. In brackets are 95% intervals, for "
            f"{'close calls on ' * result.close_calls}new prompts like these."
        ),
    ]
    return blocks


def _answer(result: CheckResult) -> Iterator[Block]:
    (name, best), *others = result.judges.items()
    beaten = {one.other for one in result.comparisons if one.better and one.judge == name}
    rivals = [other for other, _ in others if other not in beaten]
    if result.stopped is None:
        yield Heading("The check so far")
        return
    if not best.agreement:
        yield Heading("No verdicts, so nothing to check")
        return
    where = " on close calls" * result.close_calls
    agrees = f"agrees with a label {percent(best.agreement.value)} of the time{where}"
    if not _any_beats_chance(result):
        who = "No judge is" if others else f"{name} is not"
        yield Heading(f"{who} shown to agree with the labels more than chance would{where}")
        yield f"{name} {agrees}."
    elif not others:
        yield Heading(f"{name} {agrees}")
    elif rivals:
        yield Heading(
            f"{name} leads, but can't be told apart from {listed(rivals)} on these labels"
        )
        yield f"It {agrees}." + f" It is better than {listed(sorted(beaten))}." * bool(beaten)
    else:
        yield Heading(f"{name} is the best judge of these labels")
        yield f"It {agrees}, and its lead in kappa is large enough to expect on new prompts."
    if ceiling := result.labellers.agreement:
        yield (
            f"Two labellers agree {percent(ceiling.value)} of the time{where}. That is a rough "
            "ceiling: a judge passes it only by siding with their majority."
        )
    else:
        yield "No pair has labels by two people, so how far labellers agree is unknown."


def _any_beats_chance(result: CheckResult) -> bool:
    return any(judge.kappa and judge.kappa.low > 0 for judge in result.judges.values())


def _alerts(result: CheckResult) -> Iterator[Alert]:
    if result.stopped not in ("done", None):
        advice = "" if result.stopped == "budget" else " Run it again to go on."
        yield Alert(f"The check stopped early. {result.cause or ''}{advice}")
    if result.close_calls:
        yield Alert(
            "A run chose these pairs for being hard to call, so over all pairs agreement is "
            "higher. To measure that, label pairs picked at random."
        )
    for name, judge in result.judges.items():
        if judge.kappa and judge.kappa.low <= 0 and _any_beats_chance(result):
            yield Alert(f"{name} is not shown to agree with the labels more than chance would.")
        if (first := judge.first_wins) and not first.low <= 0.5 <= first.high:
            side, votes = (
                ("first", first.value) if first.value > 0.5 else ("second", 1 - first.value)
            )
            yield Alert(f"{name} picks the {side} answer in {percent(votes)} of decided votes.")
        if (gap := judge.longer_wins_over_labels) and not gap.low <= 0 <= gap.high:
            yield Alert(
                f"{name} picks the longer answer {100 * abs(gap.value):.0f} points "
                f"{'more' if gap.value > 0 else 'less'} often than the labellers do."
            )
        if judge.failures:
            failed = counted(judge.failures, "call")
            yield Alert(f"{name} gave no verdict in {failed}, which its figures leave out.")


def _habits(name: str, judge: JudgeAgreement) -> list[str]:
    price = "–" if judge.usd_per_call is None else dollars(1000 * judge.usd_per_call)
    steady = Linked(share(judge.consistency), Target(judge=name, outcome="flipped"))
    return [name, steady, share(judge.first_wins), share(judge.longer_wins), price]


def _disagreements(result: CheckResult) -> Iterator[Block]:
    best = next(iter(result.judges))
    if found := [one for one in result.disagreements if one.judge == best]:
        yield Linked(
            f"{best} prefers the other answer than the labels do on {counted(len(found), 'pair')}. "
            "Here are the clearest; check.json has every judge's, with their reasons.",
            Target(judge=best, outcome="disagreed"),
        )
        rows = [
            [
                Linked(
                    shortened(str(x.question_id), 40),
                    Target(x.labels_prefer, x.judge_prefers, prompt=x.prompt_key or ""),
                ),
                x.labels_prefer,
                x.judge_prefers,
                f"{x.labels:,g}",
            ]
            for x in found[:MOST_DISAGREEMENTS]
        ]
        yield Table(["Prompt", "Labels prefer", "Judge prefers", "Labels"], rows, (0, 1, 2))


def _kappa(kappa: Interval | None) -> str:
    return f"{kappa.value:z.2f} ({kappa.low:z.2f} to {kappa.high:z.2f})" if kappa else "–"
