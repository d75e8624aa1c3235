"""Small data sets and shortcuts for the judge's tests."""

import json
import re
from itertools import groupby

from rmo_adapters.llm.criteria import CRITERIA
from rmo_adapters.llm.judge import LLMJudge
from rmo_async import Dataset, Query, Retry
from rmo_async.data.dataset import Prompt
from tests.llm.server import completion, longer_wins

QUERY = Query("zeta-model", "omega-model", "1")
QUICK = Retry(attempts=4, first_delay=0.001, max_delay=0.002)
RATES = {"input": 2.0, "output": 10.0}


def pair(first="A short one.", second="A much longer answer.", question="Why?", **prompt):
    prompts = {"1": Prompt("1", (question,), **prompt)}
    return Dataset(prompts, {"zeta-model": {"1": (first,)}, "omega-model": {"1": (second,)}})


def graded(models=3, prompts=6, tasks=("math", "writing"), words=1):
    """Each model's answers are longer than those of the one before."""
    questions = {
        str(n): Prompt(str(n), (f"Question {n}?",), tasks[n % len(tasks)]) for n in range(prompts)
    }
    answers = {
        f"m{m}": {id: (f"Answer {id}." + " word" * (words + m),) for id in questions}
        for m in range(models)
    }
    return Dataset(questions, answers)


def judge_at(server, data=None, name="judge", **options):
    defaults = {"model": "some-judge", "base_url": server.url, "retry": QUICK}
    return LLMJudge(name, data or pair(), **{**defaults, **options})


async def ask(judge, query=QUERY):
    try:
        return await judge.compare(query)
    finally:
        await judge.close()


def signature(call):
    """The code with which the judge is told to sign its verdicts, if any."""
    return "".join(re.findall(r"Write (#\w+) straight after", call.prompt))


def answers_in(call):
    """By letter, in a default template."""
    found = re.findall(r"<(answer_([a-h])\w*)>\n(.*?)\n</\1>", call.prompt, re.S)
    return {letter.upper(): text for _, letter, text in found}


def criteria_in(call):
    """Those that are judged together, in the order listed."""
    return re.findall(rf"^({'|'.join(CRITERIA)}): ", call.prompt, re.M)


def verdict_schema(call):
    return call.body["response_format"]["json_schema"]["schema"]["properties"]["verdict"]


def by_length(call):
    """Replies to any kind of call. Longer is better, except for conciseness."""
    answers, criteria = answers_in(call), criteria_in(call)
    if "reply as you were told" not in call.prompt:
        return longer_wins(call)

    def merits_by(criterion):
        sign = -1 if criterion == "conciseness" else 1
        return {letter: 50 + sign * len(text.split()) for letter, text in answers.items()}

    def verdict(criterion):
        if len(merits := merits_by(criterion)) == 1:
            return merits["A"]
        tiers = groupby(sorted(merits, key=merits.get, reverse=True), merits.get)
        return " > ".join(" = ".join(tier) for _, tier in tiers)

    def filled_in(schema, criterion=None):
        if schema["type"] == "integer":
            return verdict(criterion)
        fields, merits = schema["properties"], merits_by(criterion)
        if "A" not in fields:
            return {name: filled_in(field, name) for name, field in fields.items()}
        best_first = sorted(set(merits.values()), reverse=True)
        return {x: field["enum"][best_first.index(merits[x])] for x, field in fields.items()}

    if call.body.get("logprobs"):
        digit = str(verdict(None) - 50)
        return completion(digit, tokens=[{digit: 0.9, "0": 0.1}])
    if "response_format" in call.body:
        text = json.dumps({"reason": "By length.", "verdict": filled_in(verdict_schema(call))})
    else:
        lines = [f"{name}: [[{verdict(name)}]]" for name in criteria] or [f"[[{verdict(None)}]]"]
        text = "By length.\n" + "\n".join(f"{line} {signature(call)}" for line in lines)
    return completion(text, usage=(len(call.prompt) // 4, 10))
