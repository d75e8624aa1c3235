"""What to ask when labels don't say: which pairs to sample, and which groups to show them in."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import islice, pairwise

from rmo_async.check.labels import ExactCase, LabelledPair, RequestFinder
from rmo_async.check.prices import case_of
from rmo_async.errors import InputError
from rmo_async.protocol import OracleView, Pair, Request
from rmo_async.scheduler.job import Job

_PAIRS_ON_A_PROMPT = 3
"""More than one, since a call that shows a group then answers for several of them."""


def sampled_pairs(job: Job, count: int) -> list[LabelledPair]:
    """Random pairs, whose labels will be the verdicts of a judge that sees only two answers.

    Each other judge is compared with the first such judge that has its criterion and its prompts.
    """
    finder, pairs = RequestFinder(job), []
    covered = defaultdict[str | None, set[Hashable]](set)
    for reference, view in enumerate(job.views):
        cases = _all_cases(view, len(job.items))
        if not _judges_pairs(view) or covered[view.criterion].intersection(cases):
            continue
        covered[view.criterion].update(cases)
        criteria = (view.criterion, None)
        for case, (left, right) in _sample(cases, len(job.items), count, job.seed):
            a, b = job.items[left], job.items[right]
            requests = [
                finder.both_orders(judge, ExactCase(case), a, b)
                if view.criterion is None or other.criterion in criteria
                else (None, None)
                for judge, other in enumerate(job.views)
            ]
            if any(requests[reference]) and sum(map(any, requests)) > 1:
                pairs.append(LabelledPair(a, b, [], requests, reference))
    if not pairs:
        raise InputError(
            "Give the votes that you trust with --labels. Without labels, a check compares judges "
            "with one that judges pairs by the same criterion, so [[oracles]] needs both: for "
            "example the same model twice, once with answers_per_call and once without."
        )
    random.Random(job.seed).shuffle(pairs)
    return pairs


def _judges_pairs(view: OracleView) -> bool:
    return view.answers_per_call == 2 and not view.grades and view.together is None


def _all_cases(view: OracleView, items: int) -> list[Hashable]:
    # Most pairs share one sequence, which is read once.
    lists = {id(one): one for one in (view.cases(*pair) for pair in pairwise(range(items)))}
    return list(dict.fromkeys(case for cases in lists.values() for case in cases))


def _sample(
    cases: Sequence[Hashable], items: int, count: int, seed: int
) -> list[tuple[Hashable, Pair]]:
    draw, every = random.Random(seed), math.comb(items, 2)
    each = min(every, max(_PAIRS_ON_A_PROMPT, math.ceil(count / max(len(cases), 1))))
    shuffled = draw.sample(cases, len(cases))[: math.ceil(count / each)]
    found = [(case, _nth_pair(n)) for case in shuffled for n in draw.sample(range(every), each)]
    return found[:count]


def _nth_pair(number: int) -> Pair:
    """Counting (0, 1), (0, 2), (1, 2), (0, 3) and so on."""
    right = (1 + math.isqrt(1 + 8 * number)) // 2
    return number - math.comb(right, 2), right


def put_in_groups(job: Job, pairs: Sequence[LabelledPair]) -> None:
    """Where a judge orders groups, show it each pair in a full group, and then in its reverse."""
    finder = RequestFinder(job)
    for judge, view in enumerate(job.views):
        if view.answers_per_call <= 2:
            continue
        by_case = defaultdict[Hashable, list[tuple[LabelledPair, Request, Request]]](list)
        for pair in pairs:
            ahead, behind = pair.requests[judge]
            if ahead and behind:
                by_case[case_of(job, ahead)].append((pair, ahead, behind))
        for case, asked in by_case.items():
            # Not seeded by the judge, so that criteria that share their calls get the same groups.
            draw = random.Random(f"{job.seed} {case!r}")
            groups = _covering(sorted({x.pair for _, x, _ in asked}), view.answers_per_call)
            for group in groups:
                others = _others(job, finder, judge, case, group, draw)
                group += list(islice(others, view.answers_per_call - len(group)))
                draw.shuffle(group)
            for pair, ahead, behind in asked:
                shown = tuple(next(x for x in groups if ahead.left in x and ahead.right in x))
                if shown.index(ahead.left) > shown.index(ahead.right):
                    shown = shown[::-1]
                if len(shown) > 2:
                    both = ahead._replace(shown=shown), behind._replace(shown=shown[::-1])
                    pair.requests[judge] = both


def _covering(pairs: Sequence[Pair], size: int) -> list[list[int]]:
    """Few groups of at most `size`, such that each pair is within one."""
    groups: list[list[int]] = []
    for pair in pairs:
        new = [(set(pair) - set(group), group) for group in groups]
        fitting = [(extra, group) for extra, group in new if len(group) + len(extra) <= size]
        if fitting:
            extra, group = min(fitting, key=lambda one: len(one[0]))
            group += sorted(extra)
        else:
            groups.append(list(pair))
    return groups


def _others(
    job: Job,
    finder: RequestFinder,
    judge: int,
    case: Hashable,
    group: list[int],
    draw: random.Random,
) -> Iterator[int]:
    """The items that could fill a group up, in random order."""
    member = job.items[group[0]]
    for item in draw.sample(range(len(job.items)), len(job.items)):
        if item not in group and finder.find(judge, ExactCase(case), member, job.items[item]):
            yield item
