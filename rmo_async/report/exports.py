"""A run's verdicts and answers as records, for scripts."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from os import PathLike
from typing import Any

from rmo_async.data.messages import Answer
from rmo_async.errors import JournalError, RmoError
from rmo_async.journal import journal_at
from rmo_async.journal.reader import read_run, read_texts, read_votes
from rmo_async.journal.records import Vote
from rmo_async.oracles.style import count_style
from rmo_async.report.sampling_weights import SamplingWeights
from rmo_async.report.stored_texts import stored_answer, stored_prompt


class Exports:
    """`answers` are those behind the votes that `battles` has been given."""

    def __init__(self, texts: Mapping[int, Any]) -> None:
        self._texts = texts
        self._answered: dict[tuple[str | int | None, str, int], Vote] = {}
        self._style = cache(lambda text: count_style(stored_answer(texts[text])))
        self._about = cache(self._about_answer)

    def battles(self, votes: Iterable[Vote], weights: SamplingWeights) -> Iterator[dict[str, Any]]:
        """A record for each verdict, and where people gave it, for each of their votes."""
        for vote in votes:
            about: dict[str, Any] = {}
            for side, item, text in (
                ("_a", vote.left, vote.left_text),
                ("_b", vote.right, vote.right_text),
            ):
                if text:
                    self._answered.setdefault((vote.source_id, item, text), vote)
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

    def answers(self) -> Iterator[dict[str, Any]]:
        for (source_id, item, text), vote in self._answered.items():
            prompt = (
                stored_prompt(self._texts[vote.prompt_text]).to_json() if vote.prompt_text else {}
            )
            answer = stored_answer(self._texts[text])
            yield {
                "question_id": source_id,
                "model": item,
                "category": vote.task,
                "prompt": _one_or_all(prompt.pop("turns", [None])),
                "answer": _one_or_all(list(answer)),
                **prompt,
                **({"answer_messages": self._texts[text]} if isinstance(answer, Answer) else {}),
                **self._about(text, ""),
            }

    def _about_answer(self, text: int, side: str) -> dict[str, float]:
        counts = {"text_id": text, **self._style(text)._asdict()}
        return {name + side: count for name, count in counts.items()}


def verdicts_frame(folder: str | PathLike[str], *, gate: bool = False) -> Any:
    """A pandas DataFrame with the rows of battles.jsonl, from a journal or its folder.

    With `gate`, they are the last gate's verdicts.
    """
    try:
        import pandas
    except ImportError:
        raise RmoError("verdicts_frame() needs pandas: pip install pandas") from None
    journal = journal_at(folder)
    # The votes are read first, so that during a run each finds its texts.
    votes = list(read_votes(journal, gate=gate))
    try:
        run = read_run(journal, gate=gate)
    except JournalError:  # No run has ended yet.
        run = None
    return pandas.DataFrame(
        Exports(read_texts(journal)).battles(votes, SamplingWeights(run, votes))
    )


def _winner(score: float) -> str:
    return "tie" if score == 0.5 else "model_a" if score > 0.5 else "model_b"


def _one_or_all(turns: list[Any]) -> Any:
    return turns[0] if len(turns) == 1 else turns
