"""A check's result, from its labelled pairs and their verdicts."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rmo_async.budget import Spend
from rmo_async.check.labels import LabelledPair
from rmo_async.check.measures import (
    Agreement,
    Comparison,
    JudgeAgreement,
    LabelledScores,
    compare_judges,
    measure_judge,
    measure_labellers,
)
from rmo_async.check.method import Check
from rmo_async.journal.reader import read_check_votes, read_prices, read_texts
from rmo_async.protocol import Request
from rmo_async.ranking import Ranking, Stopped
from rmo_async.scheduler.job import Job
from rmo_async.stats.arrays import Floats
from rmo_async.text import publishable


@dataclass(frozen=True)
class JudgeResult(JudgeAgreement):
    failures: int
    calls: int
    usd: float
    """By this run, as `calls` is."""
    calls_unknown: int
    usd_unknown: float
    """The part of those that is only reserved."""
    usd_per_call: float | None
    """Of the calls that gave a verdict, over the journal's whole life."""


@dataclass(frozen=True)
class Disagreement:
    """The judge, over both orders, prefers one answer, and the labels the other."""

    judge: str
    question_id: Hashable
    labels_prefer: str
    judge_prefers: str
    labels: float
    label_score: float
    judge_score: float
    """Both scores are those of `labels_prefer`."""
    reasons: dict[str, str]
    """By the model that was shown first, as "A"."""


@dataclass(frozen=True)
class CheckResult:
    pairs: int
    labels: float
    prompts: int
    close_calls: bool
    """True if a run chose the pairs. The figures are then of pairs like those, not of all."""
    judges: dict[str, JudgeResult]
    """The highest kappa first."""
    labellers: Agreement
    comparisons: list[Comparison]
    disagreements: list[Disagreement]
    """The clearest first."""
    delta: float
    stopped: Stopped | None
    cause: str | None
    notes: list[str]


def check_result(
    job: Job, pairs: Sequence[LabelledPair], check: Check, ranking: Ranking, journal: Path
) -> CheckResult:
    names, notes = [oracle.name for oracle in job.oracles], list(ranking.notes)
    named = pairs[0].labels[0].voter is not None
    evidence = _evidence(job, pairs, check, named)
    judges, prices = {}, read_prices(journal)
    for judge, name in enumerate(names):
        now = ranking.spent.oracles.get(name, Spend())
        judges[name] = JudgeResult(
            **vars(measure_judge(evidence, judge)),
            failures=sum(request.oracle == judge for request in check.failed),
            calls=now.calls,
            usd=now.usd,
            calls_unknown=now.calls_unknown,
            usd_unknown=now.usd_unknown,
            usd_per_call=prices.get(name),
        )
    labellers = measure_labellers(evidence)
    if labellers.pairs and not named:
        notes.append("The labels name no voters, so each of a pair's is taken as another's.")
    ranked = sorted(judges.items(), key=lambda one: -one[1].kappa.value if one[1].kappa else 2)
    return CheckResult(
        len(pairs),
        float(evidence.labels.sum()),
        int(evidence.prompt.max()) + 1,
        pairs[0].labels[0].chosen,
        dict(ranked),
        labellers,
        compare_judges(evidence, names, job.delta),
        sorted(
            _disagreements(job, pairs, evidence, journal),
            key=lambda one: (one.judge_score - one.label_score, -one.labels),
        ),
        job.delta,
        ranking.stopped,
        ranking.cause and publishable(ranking.cause),
        notes,
    )


def _case(job: Job, request: Request) -> Hashable:
    return job.views[request.oracle].cases(request.left, request.right)[request.case or 0]


def _evidence(job: Job, pairs: Sequence[LabelledPair], check: Check, named: bool) -> LabelledScores:
    prompts: dict[Hashable, int] = {}
    prompt, longer = np.zeros(len(pairs), np.intp), np.zeros(len(pairs))
    labels, label_pairs = np.zeros((len(pairs), 3)), np.zeros((len(pairs), 3, 3))
    for at, pair in enumerate(pairs):
        by_voter = defaultdict[Hashable, Floats](lambda: np.zeros(3))
        for label in pair.labels:
            by_voter[label.voter][int(np.sign(0.5 - label.score)) + 1] += label.votes
        counts = np.array(list(by_voter.values()))
        labels[at] = total = counts.sum(axis=0)
        own = counts.T @ counts if named else np.diag(np.minimum(total, total**2))
        label_pairs[at] = np.outer(total, total) - own

        cases = [(job.oracles[one.oracle], _case(job, one)) for one in pair.asked]
        oracle, case = cases[0]
        shared = oracle.prompt(case)
        prompt[at] = prompts.setdefault(case if shared is None else shared, len(prompts))
        for oracle, case in cases:
            if (a := oracle.style(pair.a, case)) and (b := oracle.style(pair.b, case)):
                longer[at] = np.nan_to_num(np.sign(a.characters - b.characters))
                break
    scores = [
        [[check.scores.get(request, np.nan) for request in orders] for orders in pair.requests]
        for pair in pairs
    ]
    return LabelledScores(prompt, labels, label_pairs, longer, np.array(scores))


def _disagreements(
    job: Job, pairs: Sequence[LabelledPair], evidence: LabelledScores, journal: Path
) -> Iterator[Disagreement]:
    texts, votes = read_texts(journal), defaultdict(list)
    for vote in read_check_votes(journal):
        if vote.text and vote.score is not None:
            votes[vote.oracle, str(vote.source_id), vote.left, vote.right].append(vote)
    labels = evidence.labels.sum(axis=1)
    labelled = evidence.labels @ [0.5, 0, -0.5] / labels
    leads = (evidence.scores - 0.5) * [1, -1]
    judged = np.nansum(leads, axis=2) / np.maximum(np.isfinite(leads).sum(axis=2), 1)
    for at, judge in np.argwhere(labelled[:, None] * judged < -1e-12).tolist():
        pair, oracle = pairs[at], job.oracles[judge]
        case = _case(job, next(filter(None, pair.requests[judge])))
        source, orders = oracle.source_id(case), [(pair.a, pair.b), (pair.b, pair.a)]
        # A prompt's samples share its id, and only their texts tell them apart.
        reasons = {
            vote.left: str(vote.text)
            for order in orders
            for vote in votes[oracle.name, str(source), *order]
            if [texts.get(vote.left_text or 0), texts.get(vote.right_text or 0)]
            == [oracle.answer_json(item, case) for item in order]
        }
        yield Disagreement(
            oracle.name,
            source if isinstance(source, int) else str(source),
            *orders[int(labelled[at] < 0)],
            float(labels[at]),
            0.5 + abs(float(labelled[at])),
            0.5 - abs(float(judged[at, judge])),
            reasons,
        )
