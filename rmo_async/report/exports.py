"""A run's verdicts and answers as records, for scripts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from os import PathLike
from statistics import fmean
from typing import Any, TypeAlias

from rmo_async.data.messages import Answer
from rmo_async.data.parts import images_in
from rmo_async.errors import JournalError
from rmo_async.journal import journal_at
from rmo_async.journal.reader import read_pair_totals, read_run, read_texts, read_votes
from rmo_async.journal.records import Vote
from rmo_async.oracles.style import count_style
from rmo_async.ranking import Kind
from rmo_async.report.sampling_weights import SamplingWeights
from rmo_async.report.stored_texts import stored_answer, stored_prompt
from rmo_async.report.table import data_frame

_AnswerId: TypeAlias = tuple[str | int | None, str, int]
"""The prompt's id, the item, and the id of the answer's text."""


class Exports:
    """`answers` are those behind the votes that `battles` has been given."""

    def __init__(self, texts: Mapping[int, Any]) -> None:
        self._texts = texts
        self._answered: dict[_AnswerId, Vote] = {}
        self._judged_in = defaultdict[_AnswerId, set[tuple[str, str | None]]](set)
        """Each oracle that judged an answer, with its own id for the case."""
        self._style = cache(lambda text: count_style(stored_answer(texts[text])))
        self._about = cache(self._about_answer)

    def battles(self, votes: Iterable[Vote], weights: SamplingWeights) -> Iterator[dict[str, Any]]:
        """A record for each verdict, and where people gave it, for each of their votes."""
        for vote in votes:
            about = _about_the_call(vote)
            for side, item, text in (
                ("_a", vote.left, vote.left_text),
                ("_b", vote.right, vote.right_text),
            ):
                if text:
                    answer = vote.source_id, item, text
                    self._answered.setdefault(answer, vote)
                    self._judged_in[answer].add((vote.oracle, vote.case))
                    about |= self._about(text, side)
            for voter, score, reason in vote.ballots or [(None, vote.score, vote.text)]:
                if score is not None:
                    yield {
                        "question_id": vote.source_id,
                        "model_a": vote.left,
                        "model_b": vote.right,
                        "winner": _winner(score),
                        "judge": vote.oracle,
                        "category": vote.task,
                        "score_a": score,
                        "count": vote.draws,
                        "sampling_weight": weights.of(vote),
                        "reason": reason,
                        "voter": voter,
                        "prompt_key": vote.prompt,
                        **about,
                    }

    def answers(self, scores: Mapping[tuple[str, str, str], float]) -> Iterator[dict[str, Any]]:
        """`scores` are as `read_answer_scores` gives them."""
        for (source_id, item, text), vote in self._answered.items():
            prompt = (
                stored_prompt(self._texts[vote.prompt_text]).to_json() if vote.prompt_text else {}
            )
            answer = stored_answer(self._texts[text])
            places = ((x, item, case or "") for x, case in self._judged_in[source_id, item, text])
            own_scores = [scores[place] for place in places if place in scores]
            more_than_text = isinstance(answer, Answer) or images_in(answer)
            yield {
                "question_id": source_id,
                "model": item,
                "category": vote.task,
                "prompt": _one_or_all(prompt.pop("turns", [None])),
                "answer": _one_or_all(list(answer)),
                "score": round(fmean(own_scores), 6) if own_scores else None,
                **({"cluster": vote.cluster} if vote.cluster else {}),
                **prompt,
                **({"answer_messages": self._texts[text]} if more_than_text else {}),
                **self._about(text, ""),
            }

    def _about_answer(self, text: int, side: str) -> dict[str, float]:
        counts = {"text_id": text, **self._style(text)._asdict()}
        return {name + side: count for name, count in counts.items()}


def verdicts_frame(folder: str | PathLike[str], *, gate: bool = False) -> Any:
    """A pandas DataFrame with the rows of battles.jsonl, from a journal or its folder.

    With `gate`, they are the last gate's verdicts.
    """
    journal = journal_at(folder)
    kind: Kind = "gate" if gate else "leaderboard"
    # The votes are read first, so that during a run each finds its texts.
    votes = list(read_votes(journal, kind=kind))
    try:
        run = read_run(journal, kind=kind)
    except JournalError:  # No run has ended yet.
        run = None
    weights = SamplingWeights(run, read_pair_totals(journal, run.run) if run else ())
    return data_frame(Exports(read_texts(journal)).battles(votes, weights))


def _about_the_call(vote: Vote) -> dict[str, Any]:
    """The fields that only some verdicts have."""
    grade_a, grade_b = vote.grades or (None, None)
    fields = {
        "criterion": vote.criterion,
        "cluster": vote.cluster,
        "call_id": vote.call,
        "shown": list(vote.shown) or None,
        "grade_a": grade_a,
        "grade_b": grade_b,
    }
    return {name: value for name, value in fields.items() if value is not None}


def _winner(score: float) -> str:
    return "tie" if score == 0.5 else "model_a" if score > 0.5 else "model_b"


def _one_or_all(turns: list[Any]) -> Any:
    return turns[0] if len(turns) == 1 else turns
