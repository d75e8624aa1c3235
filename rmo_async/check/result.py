"""A check's result, from its labelled pairs and their verdicts."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from string import ascii_uppercase

import numpy as np

from rmo_async.check.labels import LabelledPair
from rmo_async.check.measures import (
    LabelledScores,
    compare_judges,
    measure_judge,
    measure_labellers,
    outcomes,
)
from rmo_async.check.prices import calls_behind, case_of, payers
from rmo_async.journal.reader import read_prices, read_votes
from rmo_async.journal.records import Vote
from rmo_async.protocol import Request
from rmo_async.results.check import CheckResult, Disagreement, JudgeAgreement, PairLabels
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.queries import prompt_name
from rmo_async.stats.arrays import Floats
from rmo_async.text import listed, storable


def check_result(
    job: Job,
    pairs: Sequence[LabelledPair],
    scores: Mapping[Request | None, float],
    failed: Collection[Request],
) -> CheckResult:
    names, notes = [oracle.name for oracle in job.oracles], []
    labels = pairs[0].labels
    named = bool(labels) and labels[0].voter is not None
    evidence = _evidence(job, pairs, scores, named)
    judges = {
        name: replace(measure_judge(evidence, at), failures=_failed_calls(job, at, failed))
        for at, name in enumerate(names)
        if labels or any(any(pair.requests[at]) for pair in pairs)
    }
    if left_out := [name for name in names if name not in judges]:
        notes.append(f"No other judge has the criterion and prompts of {listed(left_out)}.")
    labellers = measure_labellers(evidence)
    if labellers.pairs and not named:
        notes.append("The labels name no voters, so two labels on one pair count as two people's.")
    # A judge with no kappa comes last.
    ranked = sorted(judges.items(), key=lambda one: -one[1].kappa.value if one[1].kappa else np.inf)
    labelled = [
        _pair_labels(job, pair, counts)
        for pair, counts in zip(pairs, evidence.labels.tolist(), strict=True)
    ]
    has_labels = evidence.labels.sum(axis=1) > 0
    return CheckResult(
        pairs=int(np.count_nonzero(has_labels)),
        labels=float(evidence.labels.sum()),
        prompts=len(
            {(one.prompt_key or one.question_id) for one in compress(labelled, has_labels)}
        ),
        close_calls=bool(labels) and labels[0].chosen,
        judges=dict(ranked),
        labellers=labellers,
        comparisons=compare_judges(evidence, names, job.delta),
        disagreements=sorted(
            _disagreements(names, labelled, evidence),
            key=lambda one: (one.judge_score - one.label_score, -one.labels),
        ),
        labelled=labelled,
        references=sorted({names[x.reference] for x in pairs if x.reference is not None}),
        notes=notes,
    )


def _failed_calls(job: Job, judge: int, failed: Collection[Request]) -> int:
    """For a judge that grades alone, the comparisons that a missing grade has spoiled."""
    own = [request for request in failed if request.oracle == judge]
    return len(own if job.views[judge].grades else calls_behind(job, own))


def with_reasons_and_prices(
    result: CheckResult, job: Job, pairs: Sequence[LabelledPair], journal: Path, run: int
) -> CheckResult:
    """A method is sent only scores, so the rest comes from the journal as the check ends."""
    votes = defaultdict[tuple[str | None, ...], list[Vote]](list)
    for vote in read_votes(journal, run=run):
        votes[vote.oracle, vote.case, vote.left, vote.right].append(vote)
    places = {oracle.name: at for at, oracle in enumerate(job.oracles)}

    def votes_on(requests: Iterable[Request | None]) -> Iterator[Vote]:
        for one in filter(None, requests):
            name, case = job.oracles[one.oracle].name, storable(str(case_of(job, one)))
            yield from votes[name, case, job.items[one.left], job.items[one.right]]

    def text_ids(pair: LabelledPair) -> tuple[int, int] | None:
        for vote in votes_on(pair.asked):
            if (left := vote.left_text) and (right := vote.right_text):
                return (left, right) if vote.left == pair.a else (right, left)
        return None

    def reasons(one: Disagreement) -> dict[str, str]:
        own = votes_on(pairs[one.pair].requests[places[one.judge]])
        return {x.left: _letters(x) + x.text for x in own if x.text and x.score is not None}

    return replace(
        result,
        judges=dict(_with_prices(result.judges, job, read_prices(journal))),
        disagreements=[replace(one, reasons=reasons(one)) for one in result.disagreements],
        labelled=[
            replace(one, text_ids=text_ids(pair))
            for one, pair in zip(result.labelled, pairs, strict=True)
        ],
    )


def _letters(vote: Vote) -> str:
    """The reasons for an order of several answers name them by letter."""
    names = (
        f"{letter} is {item}" for letter, item in zip(ascii_uppercase, vote.shown, strict=False)
    )
    return f"({', '.join(names)}.)\n" if vote.shown else ""


def _with_prices(
    judges: Mapping[str, JudgeAgreement], job: Job, prices: Mapping[str, float]
) -> Iterator[tuple[str, JudgeAgreement]]:
    oracles = {oracle.name: oracle for oracle in job.oracles}
    billed_as = {name: payer.name for name, payer in zip(oracles, payers(job), strict=True)}
    criteria = Counter(billed_as.values())
    for name, judge in judges.items():
        oracle, payer = oracles[name], billed_as[name]
        answers = 1 if oracle.grades else min(oracle.answers_per_call, len(job.items))
        usd = prices.get(payer)
        each = usd and usd / answers / criteria[payer]
        yield name, replace(judge, usd_per_call=usd, usd_per_answer=each, billed_as=payer)


def _pair_labels(job: Job, pair: LabelledPair, counts: Sequence[float]) -> PairLabels:
    request = pair.asked[0]
    oracle, case = job.oracles[request.oracle], case_of(job, request)
    source = oracle.source_id(case)
    question_id = source if isinstance(source, int) else storable(str(source))
    a_wins, ties, b_wins = counts
    return PairLabels(question_id, prompt_name(oracle, case), pair.a, pair.b, a_wins, ties, b_wins)


def _evidence(
    job: Job, pairs: Sequence[LabelledPair], scores: Mapping[Request | None, float], named: bool
) -> LabelledScores:
    prompts: dict[Hashable, int] = {}
    prompt = np.array([prompts.setdefault(_observation(job, x), len(prompts)) for x in pairs])
    longer = np.sign([_extra_characters(job, pair) for pair in pairs])
    labels, label_pairs = _count_labels(pairs, named)
    verdicts = np.array(
        [
            [[scores.get(request, np.nan) for request in orders] for orders in pair.requests]
            for pair in pairs
        ]
    )
    if pairs[0].reference is None:
        return LabelledScores(prompt, labels, label_pairs, longer, verdicts)
    # With no labels, the reference judge's verdicts in both orders stand in for them.
    said = outcomes(np.array([verdicts[at, pair.reference] for at, pair in enumerate(pairs)]))
    swapped = said[:, ::-1, ::-1]
    return LabelledScores(
        prompt, said[:, 0] + swapped[:, 0], label_pairs, longer, verdicts, swapped
    )


def _observation(job: Job, pair: LabelledPair) -> Hashable:
    """Its cluster, or else its prompt, or else its case."""
    request = pair.asked[0]
    oracle, case = job.oracles[request.oracle], case_of(job, request)
    if (cluster := oracle.cluster(case)) is not None:
        return cluster
    return (case if (prompt := oracle.prompt(case)) is None else prompt,)


def _extra_characters(job: Job, pair: LabelledPair) -> float:
    """How much longer a's answer is than b's, or 0 if no judge knows."""
    for request in pair.asked:
        oracle, case = job.oracles[request.oracle], case_of(job, request)
        if (a := oracle.style(pair.a, case)) and (b := oracle.style(pair.b, case)):
            return 0 if math.isnan(extra := a.characters - b.characters) else extra
    return 0


def _count_labels(pairs: Sequence[LabelledPair], named: bool) -> tuple[Floats, Floats]:
    """`LabelledScores.labels` and `label_pairs`."""
    by_voter = defaultdict[tuple[int, Hashable], list[float]](lambda: [0, 0, 0])
    for at, pair in enumerate(pairs):
        for label in pair.labels:
            outcome = 0 if label.score > 0.5 else 1 if label.score == 0.5 else 2
            by_voter[at, label.voter][outcome] += label.votes
    pair_of = np.array([at for at, _ in by_voter], np.intp)
    counts = np.reshape(list(by_voter.values()), (-1, 3))
    labels, own = np.zeros((len(pairs), 3)), np.zeros((len(pairs), 3, 3))
    np.add.at(labels, pair_of, counts)
    # A voter agrees with themselves, so their own labels are not paired. Nor is one with itself.
    if named:
        np.add.at(own, pair_of, counts[:, :, None] * counts[:, None])
    else:
        own = np.minimum(labels, labels**2)[:, None] * np.eye(3)
    return labels, labels[:, :, None] * labels[:, None] - own


def _disagreements(
    names: Sequence[str], pairs: Sequence[PairLabels], evidence: LabelledScores
) -> Iterator[Disagreement]:
    # How far a is ahead of b, from -0.5 to 0.5: first by the labels, and then by each judge.
    labels = evidence.labels.sum(axis=1)
    labelled = evidence.labels @ [0.5, 0, -0.5] / np.where(labels > 0, labels, np.inf)
    leads = (evidence.scores - 0.5) * [1, -1]
    judged = np.nansum(leads, axis=2) / np.maximum(np.isfinite(leads).sum(axis=2), 1)
    for at, judge in np.argwhere(labelled[:, None] * judged < -1e-12).tolist():
        pair = pairs[at]
        a, b = pair.model_a, pair.model_b
        yield Disagreement(
            names[judge],
            pair.question_id,
            pair.prompt_key,
            *((a, b) if labelled[at] > 0 else (b, a)),
            float(labels[at]),
            0.5 + abs(float(labelled[at])),
            0.5 - abs(float(judged[at, judge])),
            pair=at,
        )
