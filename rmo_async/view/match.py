"""What a match's page shows: each sample's conversation, and the calls that judged it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rmo_async.data.dataset import Prompt
from rmo_async.journal.reader import read_texts
from rmo_async.journal.records import Vote
from rmo_async.report.stored_texts import stored_answer, stored_prompt
from rmo_async.view.index import SampleVotes, VoteIndex
from rmo_async.web import TurnHtml, conversation_html


class Call(NamedTuple):
    votes: list[Vote]
    """Its verdict on this pair, for each criterion."""
    orders: dict[str, list[list[str]]]
    """If it showed several answers, each oracle's order of them, best first, with ties together."""


class ShownSample(NamedTuple):
    score: float
    text_ids: tuple[int, int]
    """Of the model's answer and the opponent's, or 0 where the journal has none."""
    turns: list[TurnHtml]
    calls: list[Call]


def text_ids(vote: Vote, model: str) -> tuple[int, int]:
    left, right = vote.left_text or 0, vote.right_text or 0
    return (left, right) if vote.left == model else (right, left)


def shown_samples(
    index: VoteIndex, samples: Sequence[SampleVotes], model: str, *, plain: bool
) -> list[ShownSample]:
    examples = [sample.votes[0] for sample in samples]
    ids = (id for vote in examples for id in (vote.prompt_text, vote.left_text, vote.right_text))
    texts = read_texts(index.journal, filter(None, ids))
    return [
        ShownSample(
            sample.score,
            text_ids(vote, model),
            _turns(vote, model, texts, plain),
            _calls(index, sample.votes),
        )
        for sample, vote in zip(samples, examples, strict=True)
    ]


def _turns(vote: Vote, model: str, texts: Mapping[int, Any], plain: bool) -> list[TurnHtml]:
    if not (vote.prompt_text or vote.left_text or vote.right_text):
        return []
    prompt = stored_prompt(texts[vote.prompt_text]) if vote.prompt_text else Prompt("", ())
    answers = [stored_answer(texts[id]) if id else () for id in text_ids(vote, model)]
    return conversation_html(
        prompt, answers, plain=plain, image_url=lambda image: f"images/{image.digest}"
    )


def _calls(index: VoteIndex, votes: Sequence[Vote]) -> list[Call]:
    by_call: dict[object, list[Vote]] = {}
    for place, vote in enumerate(votes):
        alone = vote.call is None or vote.score is None
        by_call.setdefault(place if alone else (vote.call, vote.left), []).append(vote)
    return [Call(own, _orders(index, own)) for own in by_call.values()]


def _orders(index: VoteIndex, votes: Sequence[Vote]) -> dict[str, list[list[str]]]:
    """An order is left out unless the run used every one of the judgments that make it up."""
    shown, call = votes[0].shown, votes[0].call
    if not shown or call is None:
        return {}
    orders, siblings = {}, index.of_call(call)
    for oracle in (vote.oracle for vote in votes):
        scores = {
            (vote.left, vote.right): vote.score
            for vote in siblings
            if vote.oracle == oracle and vote.shown == shown and vote.score is not None
        }
        if len(scores) == len(shown) * (len(shown) - 1) // 2:
            wins = Counter(
                left if x > 0.5 else right for (left, right), x in scores.items() if x != 0.5
            )
            best_first = sorted(shown, key=wins.__getitem__, reverse=True)
            orders[oracle] = [list(tied) for _, tied in groupby(best_first, wins.__getitem__)]
    return orders
