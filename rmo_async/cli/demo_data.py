"""The made-up prompts, models and judge of `rmo demo`."""

import csv
import io
import random
from collections.abc import Iterator
from typing import NamedTuple

from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.oracles.oracle import Query, Verdict

PROMPTS_PER_TASK = 40
FIRST_PLACE_BONUS = 0.15
"""Like many real judges, this one leans a little towards the answer that it reads first."""


class DemoModel(NamedTuple):
    name: str
    accuracy: float
    shows_working: float
    """The share of its answers that do."""
    usd: float
    seconds: float


MODELS = [
    DemoModel("osprey", 0.96, 0.9, 0.0060, 4.0),
    DemoModel("heron", 0.80, 0.7, 0.0009, 1.6),
    DemoModel("otter", 0.62, 0.4, 0.0004, 1.1),
    DemoModel("marmot", 0.60, 0.4, 0.0012, 2.2),
    DemoModel("wren", 0.35, 0.1, 0.0001, 0.4),
]
WORDINGS = [
    "It's {}.",
    "The answer is {}.",
    "That comes to **{}**.",
    "Good question! I have checked it twice, and I make it {}.",
    "Let me work through this carefully, one step at a time. The answer is **{}**.",
]


def _problems() -> Iterator[tuple[str, str, str, int]]:
    """The task, the prompt, the working and the right answer."""
    for n in range(PROMPTS_PER_TASK):
        a, b = 12 + n, 3 + n % 7
        jars = f"A crate holds {a} jars. How many jars are in {b} crates?"
        coat = f"A coat costs {a * 10} euros. What does it cost at {b * 10}% off?"
        trip = f"A trip takes {b} hours and {a} minutes. How many minutes is that?"
        yield "counting", jars, f"{a} × {b}", a * b
        yield "money", coat, f"{a * 10} − {a * b}", a * (10 - b)
        yield "time", trip, f"{b} × 60 + {a}", b * 60 + a


def answers_csv() -> str:
    chance, text = random.Random(0), io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["task", "prompt", "reference", "model", "response", "cost", "latency_s"])
    for task, prompt, working, right in _problems():
        for model in MODELS:
            slip = 0 if chance.random() < model.accuracy else chance.choice([-10, -1, 2, 10])
            response = chance.choice(WORDINGS).format(right + slip)
            if chance.random() < model.shows_working:
                response += f" I got that from {working}."
            effort = chance.uniform(0.7, 1.3)
            usd, seconds = f"{model.usd * effort:.6f}", f"{model.seconds * effort:.2f}"
            table.writerow([task, prompt, right, model.name, response, usd, seconds])
    return text.getvalue()


def assess(answer: str, reference: str) -> tuple[float, str]:
    """How good the answer is, and why."""
    result, _, working = answer.partition("I got that from")
    is_right = "".join(filter(str.isdigit, result)) == reference
    remark = "is right" if is_right else f"is wrong, since the result is {reference}"
    remark += ". It shows its working." if working else ". It shows no working."
    return 2 * is_right + bool(working), remark


class DemoJudge(AnswerOracle):
    """Prefers a right answer, and then one that shows its working. It sometimes slips."""

    async def compare(self, query: Query) -> Verdict:
        reference = "".join(self.data.prompts[query.case].reference or ())
        (left, why_left), (right, why_right) = (
            assess("".join(answer), reference) for answer in self.answers(query)
        )
        lead = left - right + random.Random(self.key(query)).gauss(FIRST_PLACE_BONUS, 0.6)
        score = 0.5 if abs(lead) < 0.3 else float(lead > 0)
        return Verdict(score, reason=f"Answer A {why_left} Answer B {why_right}")
