"""A check's result, from its labelled pairs and their verdicts."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rmo_async.check.labels import LabelledPair
from rmo_async.check.measures import (
    LabelledScores,
    compare_judges,
    measure_judge,
    measure_labellers,
)
from rmo_async.journal.reader import read_check_votes, read_prices, read_texts
from rmo_async.protocol import Request
from rmo_async.results.check import CheckResult, Disagreement, PairLabels
from rmo_async.scheduler.job import Job
from rmo_async.scheduler.queries import prompt_name
from rmo_async.stats.arrays import Floats
from rmo_async.text import storable


def check_result(
    job: Job,
    pairs: Sequence[LabelledPair],
    scores: Mapping[Request | None, float],
    failed: Collection[Request],
) -> CheckResult:
    names, notes = [oracle.name for oracle in job.oracles], []
    named = pairs[0].labels[0].voter is not None
    evidence = _evidence(job, pairs, scores, named)
    judges = {
        name: replace(measure_judge(evidence, at), failures=sum(x.oracle == at for x in failed))
        for at, name in enumerate(names)
    }
    labellers = measure_labellers(evidence)
    if labellers.pairs and not named:
        notes.append("The labels name no voters, so each of a pair's is taken as another's.")
    ranked = sorted(judges.items(), key=lambda one: -one[1].kappa.value if one[1].kappa else 2)
    labelled = [
        _pair_labels(job, pair, counts)
        for pair, counts in zip(pairs, evidence.labels.tolist(), strict=True)
    ]
    return CheckResult(
        pairs=len(pairs),
        labels=float(evidence.labels.sum()),
        prompts=int(evidence.prompt.max()) + 1,
        close_calls=pairs[0].labels[0].chosen,
        judges=dict(ranked),
        labellers=labellers,
        comparisons=compare_judges(evidence, names, job.delta),
        disagreements=sorted(
            _disagreements(names, labelled, evidence),
            key=lambda one: (one.judge_score - one.label_score, -one.labels),
        ),
        labelled=labelled,
        notes=notes,
    )


def with_reasons_and_prices(
    result: CheckResult, job: Job, pairs: Sequence[LabelledPair], journal: Path
) -> CheckResult:
    """A method is sent only scores, so these come from the journal once the check has ended."""
    texts, prices, votes = read_texts(journal), read_prices(journal), defaultdict(list)
    for vote in read_check_votes(journal):
        if vote.text and vote.score is not None:
            votes[vote.oracle, str(vote.source_id), vote.left, vote.right].append(vote)
    places = {oracle.name: at for at, oracle in enumerate(job.oracles)}

    def reasons(one: Disagreement) -> dict[str, str]:
        pair, oracle = pairs[one.pair], job.oracles[places[one.judge]]
        case = _case(job, next(filter(None, pair.requests[places[one.judge]])))
        # A prompt's samples share its id, and only their texts tell them apart.
        return {
            vote.left: str(vote.text)
            for order in ((pair.a, pair.b), (pair.b, pair.a))
            for vote in votes[oracle.name, str(oracle.source_id(case)), *order]
            if [texts.get(vote.left_text or 0), texts.get(vote.right_text or 0)]
            == [oracle.answer_json(item, case) for item in order]
        }

    return replace(
        result,
        judges={x: replace(one, usd_per_call=prices.get(x)) for x, one in result.judges.items()},
        disagreements=[replace(one, reasons=reasons(one)) for one in result.disagreements],
    )


def _pair_labels(job: Job, pair: LabelledPair, counts: Sequence[float]) -> PairLabels:
    request = pair.asked[0]
    oracle, case = job.oracles[request.oracle], _case(job, request)
    source = oracle.source_id(case)
    question_id = source if isinstance(source, int) else storable(str(source))
    return PairLabels(question_id, prompt_name(oracle, case), pair.a, pair.b, *counts)


def _case(job: Job, request: Request) -> Hashable:
    return job.views[request.oracle].cases(request.left, request.right)[request.case or 0]


def _evidence(
    job: Job, pairs: Sequence[LabelledPair], scores: Mapping[Request | None, float], named: bool
) -> LabelledScores:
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
    verdicts = [
        [[scores.get(request, np.nan) for request in orders] for orders in pair.requests]
        for pair in pairs
    ]
    return LabelledScores(prompt, labels, label_pairs, longer, np.array(verdicts))


def _disagreements(
    names: Sequence[str], pairs: Sequence[PairLabels], evidence: LabelledScores
) -> Iterator[Disagreement]:
    labels = evidence.labels.sum(axis=1)
    labelled = evidence.labels @ [0.5, 0, -0.5] / labels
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
