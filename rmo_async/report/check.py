"""A check's result as a document, which leads with the answer."""

from collections.abc import Iterator

from rmo_async.report.document import Alert, Block, Footnote, Heading, Linked, Table, Target
from rmo_async.report.position import describe_lean, leans
from rmo_async.report.spending import bill
from rmo_async.report.table import share
from rmo_async.results.check import CheckResult, Disagreement, JudgeAgreement
from rmo_async.results.findings import Interval
from rmo_async.text import counted, dollars, listed, percent, shortened

_MOST_DISAGREEMENTS = 10
_SMALL_GAP = 0.15
"""In kappa. A judge that is surely no further below its reference is said to match it."""
_LABELLERS = "(the labellers)"


def check_document(result: CheckResult) -> list[Block]:
    judges, people = result.judges, result.labellers
    agreements = {**judges, **({_LABELLERS: people} if people.pairs else {})}
    labels, against = f"{counted(round(result.labels), 'label')} on ", "a label"
    if result.references:
        labels, against = "", f"{_reference(result)} does with the two answers swapped"
    scope = "close calls on new prompts" if result.close_calls else "new prompts"
    return [
        *_answer(result),
        *_alerts(result),
        Table(
            ["Judge", "Kappa", "Agreement", "Without ties", "Pairs", "Per 1,000 answers"],
            [
                [
                    Linked(name, Target(judge=name)) if name in judges else name,
                    _kappa(x.kappa),
                    share(x.agreement),
                    share(x.agreement_without_ties),
                    f"{x.pairs:,}",
                    _thousand(judges[name].usd_per_answer if name in judges else None),
                ]
                for name, x in agreements.items()
            ],
        ),
        Table(
            ["Judge", "Same when swapped", "First wins", "Longer wins", "Per 1,000 calls"],
            [_habits(name, judge) for name, judge in judges.items()],
        ),
        *_disagreements(result),
        *result.notes,
        f"The check used {labels}{counted(result.pairs, 'pair')} of answers, from "
        f"{counted(result.prompts, 'prompt')}. This run took {bill(result.spent)}.",
        Footnote(
            f"Agreement is how often a judge says the same as {against}. Kappa corrects that "
            "for lucky guesses: 0 is chance, and 1 is perfect. In brackets are 95% intervals, for "
            f"{scope} like these."
        ),
        Footnote(
            '"Per 1,000 answers" is the cost of showing the judge 1,000 answers once each. A '
            "leaderboard shows each answer to a judge of pairs about four times. That falls to "
            "twice if the judge orders groups, and to once if it grades each answer alone."
        ),
    ]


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
    if result.references:
        yield from _answer_without_labels(result)
        return
    where = " on close calls" if result.close_calls else ""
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
        better = f" It is better than {listed(sorted(beaten))}." if beaten else ""
        yield f"It {agrees}.{better}"
    else:
        yield Heading(f"{name} is the best judge, going by these labels")
        yield f"It {agrees}. Its lead is large enough that you can expect it on new prompts."
    if ceiling := result.labellers.agreement:
        yield (
            f"Two labellers agree {percent(ceiling.value)} of the time{where}. Don't "
            "expect a judge to do much better than that."
        )
    else:
        yield "No pair has two people's labels, so there is no figure for how often people agree."


def _answer_without_labels(result: CheckResult) -> Iterator[Block]:
    """A judge is as good as the reference if it agrees with it as well as that does with itself."""
    references, reference = result.references, _reference(result)
    gaps = list(_gaps_to_references(result))
    worse = sorted({name for name, _, gap in gaps if gap.high < 0})
    unsure = sorted({name for name, _, gap in gaps if gap.low < -_SMALL_GAP})
    kappas = [result.judges[name].kappa for name in references]
    if not gaps or not any(kappa and kappa.low > 0 for kappa in kappas):
        yield Heading(f"This check can't tell: {reference} is not shown to agree with itself")
    elif worse:
        yield Heading(f"Using {listed(worse)} in place of {reference} would change verdicts")
    elif unsure:
        yield Heading(f"This sample can't tell whether {listed(unsure)} can replace {reference}")
        yield "A larger one may: raise --pairs, or add prompts."
    else:
        matched = listed(sorted({name for name, _, _ in gaps}))
        yield Heading(f"Using {matched} in place of {reference} would change little")
    for name, standard, gap in gaps:
        ours, theirs = (result.judges[one].agreement for one in (name, standard))
        if ours and theirs and standard == reference:
            yield (
                f"{name} agrees with {standard} {percent(ours.value)} of the time, and {standard} "
                f"agrees with itself {percent(theirs.value)} of the time."
            )
        yield f"Using {name} in place of {standard} changes kappa by {_kappa(gap)}."
    yield (
        f"With no labels, the verdicts of {reference} stood in for them. So a judge that shares "
        "its mistakes looks good here, and one that avoids them looks bad. Only labels can tell."
    )


def _gaps_to_references(result: CheckResult) -> Iterator[tuple[str, str, Interval]]:
    """Each other judge, its reference, and how far its kappa is above that one's."""
    for one in result.comparisons:
        if one.other in result.references and one.judge not in result.references:
            yield one.judge, one.other, one.kappa_gap
        elif one.judge in result.references and one.other not in result.references:
            yield one.other, one.judge, -one.kappa_gap


def _reference(result: CheckResult) -> str:
    return result.references[0] if len(result.references) == 1 else "the judge of pairs"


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
    labels = _reference(result) if result.references else "the labels"
    for name, judge in result.judges.items():
        if judge.kappa and judge.kappa.low <= 0 and _any_beats_chance(result):
            yield Alert(f"{name} is not shown to agree with {labels} more than chance would.")
        if judge.first_wins and leans(judge.first_wins, beyond=0):
            yield Alert(describe_lean(name, judge.first_wins))
        if (gap := judge.longer_wins_over_labels) and not gap.low <= 0 <= gap.high:
            yield Alert(
                f"{name} picks the longer answer {100 * abs(gap.value):.0f} points "
                f"{'more' if gap.value > 0 else 'less'} often than {labels}."
            )
        if judge.failures:
            failed = counted(judge.failures, "call")
            yield Alert(f"{name} gave no verdict in {failed}, which its figures leave out.")


def _habits(name: str, judge: JudgeAgreement) -> list[str]:
    price = _thousand(judge.usd_per_call)
    steady = Linked(share(judge.consistency), Target(judge=name, outcome="flipped"))
    return [name, steady, share(judge.first_wins), share(judge.longer_wins), price]


def _thousand(usd: float | None) -> str:
    return "–" if usd is None else dollars(1000 * usd)


def _disagreements(result: CheckResult) -> Iterator[Block]:
    best = next((name for name in result.judges if name not in result.references), None)
    if best and (found := [one for one in result.disagreements if one.judge == best]):
        other = _reference(result) if result.references else "the labels"
        yield Linked(
            f"{best} disagrees with {other} on {counted(len(found), 'pair')}. "
            "Here are the clearest. check.json lists every judge's disagreements and reasons.",
            Target(judge=best, outcome="disagreed"),
        )
        rows = [
            [
                Linked(shortened(str(x.question_id), 40), behind(x, result)),
                x.labels_prefer,
                x.judge_prefers,
                f"{x.labels:,g}",
            ]
            for x in found[:_MOST_DISAGREEMENTS]
        ]
        headings = ["Prompt", "Labels prefer", "Judge prefers", "Number of labels"]
        if result.references:
            headings[1:] = f"{other} prefers", f"{best} prefers", "Number of verdicts"
        yield Table(headings, rows, (0, 1, 2))


def behind(one: Disagreement, result: CheckResult) -> Target:
    pair = result.labelled[one.pair]
    texts = pair.text_ids or ()
    sample = "-".join(map(str, texts if pair.model_a == one.labels_prefer else texts[::-1]))
    return Target(one.labels_prefer, one.judge_prefers, prompt=one.prompt_key or "", sample=sample)


def _kappa(kappa: Interval | None) -> str:
    return f"{kappa.value:z.2f} ({kappa.low:z.2f} to {kappa.high:z.2f})" if kappa else "–"
