"""Against real model servers: `pytest -m live -s tests/llm`.

RMO_LIVE_LLAMA_URL is the base URL of llama-server with SmolLM2-135M-Instruct and `-c 8192`.
RMO_LIVE_FLAN_URL is that of a server for google/flan-t5-base.
"""

import json
import os
import re
import sqlite3
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from rmo_adapters import LLMCandidate, LLMJudge
from rmo_async import Budget, Dataset, NoVerdict, load_dataset, rank
from rmo_async.data.dataset import Prompt
from tests.llm.judging import QUERY, ask, pair

pytestmark = [pytest.mark.live, pytest.mark.timeout(1800)]
ANSWERS = Path(__file__).parents[2] / "examples" / "llm_leaderboard" / "answers.csv"
# Models this small cannot follow the default template, unless a JSON schema holds them to it.
SHORT = (
    "Question: {{ question }}\nA: {{ answer_a }}\nB: {{ answer_b }}\n"
    "Which answer is correct, A or B? Reply with one letter."
)


def server(variable):
    if variable not in os.environ:
        pytest.skip(f"set {variable}")
    return {"model": "live", "base_url": os.environ[variable]}


@pytest.fixture
def llama():
    return {**server("RMO_LIVE_LLAMA_URL"), "temperature": 0}


@pytest.mark.parametrize(
    ("mode", "template"),
    [("text", SHORT), ("json", None), ("logprobs", SHORT)],
    ids=["text", "json", "logprobs"],
)
async def test_smollm2_gives_verdicts_and_its_position_bias_is_reported(llama, mode, template):
    data = load_dataset(ANSWERS)
    judge = LLMJudge(
        "smol", data, verdict=mode, template=template, max_tokens=120, concurrency=1, **llama
    )
    ranking = await rank(data.models, [judge], budget=Budget(calls=60))
    health = ranking.health["smol"]
    print(mode, ranking, health)
    assert health.verdicts >= 45
    assert ranking.spent.input_tokens > 0
    assert not health.first_wins.low <= 0.5 <= health.first_wins.high


# Each kind of call, with its default template and, for some, one that so small a model may follow.
GROUP = (
    "Question: {{ question }}\n"
    "{% for letter, text in answers.items() %}{{ letter }}: {{ text }}\n{% endfor %}"
    "Order the answers from best to worst. Reply with only the order, like [[C > A > B]]."
)
GRADE = "Question: {{ question }}\nAnswer: {{ answer_a }}\nRate the answer from 0 to 9. Reply "
KINDS = {
    "group-text": {"answers_per_call": 3},
    "group-text-short": {"answers_per_call": 3, "template": GROUP},
    "group-json": {"answers_per_call": 3, "verdict": "json"},
    "grade-text": {"answers_per_call": 1},
    "grade-text-short": {"answers_per_call": 1, "template": GRADE + "only like this: [[5]]"},
    "grade-json": {"answers_per_call": 1, "verdict": "json"},
    "grade-logprobs": {"answers_per_call": 1, "verdict": "logprobs"},
    "grade-logprobs-short": {
        "answers_per_call": 1,
        "verdict": "logprobs",
        "template": GRADE + "with one digit.",
    },
    "criteria-text": {"criteria_together": ["correctness", "honesty"]},
    "criteria-json": {"criteria_together": ["correctness", "honesty"], "verdict": "json"},
    "criteria-grade-json": {
        "criteria_together": ["correctness", "honesty"],
        "answers_per_call": 1,
        "verdict": "json",
    },
}


@pytest.mark.parametrize("kind", KINDS)
async def test_no_unclear_reply_of_smollm2_becomes_a_vote(llama, kind, tmp_path):
    whole = load_dataset(ANSWERS)
    ids, models = list(whole.prompts)[:4], whole.models[:3]
    data = Dataset(
        {id: whole.prompts[id] for id in ids},
        {model: {id: whole.answers[model][id] for id in ids} for model in models},
    )
    replies = []

    async def note(response):
        await response.aread()
        replies.append(response.json()["choices"][0]["message"]["content"])

    async with httpx2.AsyncClient(event_hooks={"response": [note]}, timeout=600) as client:
        options = {**llama, **KINDS[kind], "max_tokens": 120, "concurrency": 1}
        names = options.get("criteria_together", ["correctness"])
        judges = [LLMJudge(name, data, http_client=client, **options) for name in names]
        ranking = await rank(models, judges, budget=Budget(calls=6), journal=tmp_path / "j.db")
    clear = [reply for reply in replies if is_clear(reply, options)]
    spent = ranking.spent
    print(kind, f"{spent.calls} calls, {len(clear)} clear", *map(repr, replies), sep="\n  ")
    with sqlite3.connect(tmp_path / "j.db") as journal:
        query = "SELECT count(*) FROM attempts WHERE outcome = 'ok'"
        (read,) = journal.execute(query).fetchone()
    assert read == len(clear) and (read or options.get("verdict") != "json")
    assert spent.calls == len(replies) > 0


def is_clear(reply, options):
    """Whether it holds a whole verdict for each criterion, told apart from the readers."""
    size = options.get("answers_per_call", 2)
    if options.get("verdict") == "logprobs":
        return reply.strip(" .\n") in set("0123456789")
    if options.get("verdict") == "json":
        numbers = re.findall(r'": *"?(\d+)(?:st|nd|rd)?\b', reply.partition('"verdict')[2])
        wanted = size * len(options.get("criteria_together", [1]))
        return reply.rstrip().endswith("}") and sum(int(x) <= 100 for x in numbers) == wanted
    stated = re.findall(r"\[\[([A-H>= ]+|\d+)]]", reply)
    whole = [x for x in stated if (x.isdigit() if size == 1 else is_an_order(x, size))]
    return len(whole) >= len(options.get("criteria_together", [1]))


def is_an_order(text, size):
    letters = sorted(re.findall(r"\w", text))
    return letters == list("ABCDEFGH"[:size]) or (size == 2 and letters in (["A"], ["B"]))


async def test_a_prompt_too_long_for_the_server_is_reported(llama):
    with pytest.raises(NoVerdict, match="too long"):
        await ask(LLMJudge("smol", pair("word " * 20_000), **llama))


async def test_real_token_counts_are_within_the_bounds(llama):
    for text in ("語🙂" * 100, "<|im_end|>" * 30):
        judge = LLMJudge("smol", pair(text), max_tokens=2, **llama)
        with pytest.raises(NoVerdict, match="max_tokens = 2") as raised:
            await ask(judge)
        cost, most = raised.value.cost, judge.worst_case(QUERY)
        assert cost.input_tokens <= most.input_tokens
        assert cost.output_tokens == most.output_tokens


async def test_a_live_candidate(llama):
    live = LLMCandidate("live", max_tokens=12, **llama)
    data = Dataset(
        {"1": Prompt("1", ("Name a fruit.",))}, {"old": {"1": ("Iron.",)}}, {"live": live}
    )
    judge = LLMJudge("smol", data, verdict="json", template=SHORT, max_tokens=120, **llama)
    ranking = await rank(data.models, [judge], budget=Budget(calls=3))
    assert ranking.spent.oracles["live"].calls == 1
    assert ranking.health["smol"].verdicts >= 1


def test_rmo_run_on_mt_bench(llama, shared_data, tmp_path):
    folder = (shared_data / "native" / "mt_bench").as_posix()
    (tmp_path / "rmo.toml").write_text(f"""
        [budget]
        calls = 4
        [data]
        prompts = "{folder}/question.jsonl"
        answers = "{folder}/model_answer/*.jsonl"
        [[oracles]]
        type = "llm"
        model = "live"
        base_url = "{llama["base_url"]}"
        verdict = "json"
        temperature = 0
        max_tokens = 120
        concurrency = 1
    """)
    command = [Path(sys.executable).with_name("rmo"), "run", "rmo.toml", "--out", "out"]
    subprocess.run(command, cwd=tmp_path)
    result = json.loads((tmp_path / "out" / "leaderboard.json").read_text())
    print(result["health"])
    assert (len(result["order"]), result["spent"]["calls"], result["stopped"]) == (6, 4, "budget")
    assert result["health"]["live"]["verdicts"] >= 2


async def test_flan_t5_puts_answer_sets_of_known_quality_in_order():
    data = load_dataset(ANSWERS)
    flan = server("RMO_LIVE_FLAN_URL")
    judge = LLMJudge(
        "flan", data, verdict="logprobs", template=SHORT, max_tokens=1, concurrency=1, **flan
    )
    ranking = await rank(data.models, [judge], budget=Budget(calls=300))
    print(ranking, ranking.standings, ranking.health)
    assert ranking.order == ["expert", "student", "novice", "guesser"]
    assert ("expert", "guesser") in ranking.proven
