"""The files in logs/ were written by inspect_ai 0.3.299, promptfoo 0.121.20 and lm-eval 0.4.13."""

import copy
import gzip
import json
import shutil
import zipfile
from pathlib import Path

import pytest

from rmo_async import InputError, load_dataset, rank
from rmo_async.data import answer_blocks, limits
from tests.data import eval_tools
from tests.llm.judging import judge_at
from tests.llm.server import JudgeServer, completion

LOGS = Path(__file__).with_name("logs")
PROGRAMS = {"inspect_ai": "inspect", "inspect_ai_json": "inspect"}


async def check_ranking(folder):
    data = load_dataset(folder)
    with JudgeServer() as server:
        judge = judge_at(server, data)
        ranking = await rank(data.models, [judge], until="proven")
    assert [name[-5:] for name in ranking.order] == eval_tools.MODELS
    assert len(set(map(judge.prompt, data.prompts))) == len(eval_tools.CAPITALS)
    for call in server.calls:
        assert eval_tools.SYSTEM in call.prompt and "What is the capital of" in call.prompt
        assert not any(model in call.prompt for model in eval_tools.MODELS)


@pytest.mark.parametrize("tool", eval_tools.TOOLS)
async def test_saved_logs_are_ranked_unedited(tool):
    await check_ranking(LOGS / tool)


@pytest.mark.live
@pytest.mark.timeout(1800)
@pytest.mark.parametrize("tool", eval_tools.TOOLS)
async def test_the_real_tools_logs_are_ranked_unedited(tool, tmp_path):
    if not shutil.which(program := PROGRAMS.get(tool, tool)):
        pytest.skip(f"needs {program} on PATH")
    with JudgeServer(eval_tools.answer) as server:
        folder = eval_tools.TOOLS[tool](tmp_path, server.url)
    await check_ranking(folder)


def test_inspect_ai_reads_alike_from_both_formats_with_epochs_and_tool_calls():
    data = load_dataset(LOGS / "inspect_ai")
    other = load_dataset(LOGS / "inspect_ai_json")
    assert (data.prompts, data.answers) == (other.prompts, other.answers)
    second = data.prompts["capitals/2 #2"]
    assert (second.source_id, second.task, second.reference) == (2, "capitals", ("Lima",))
    [turn] = answer_blocks(data.answers["openai-api/local/wordy"][second.id])
    assert [block.text[:17] for block in turn] == [
        *('{"place": "Peru"}', eval_tools.PASSAGE[:17], "Lima. It is a fin")
    ]
    by_place = load_dataset(LOGS / "inspect_ai", columns={"task": "place"})
    assert by_place.prompts[second.id].task == "Peru"


@pytest.fixture
def inspect_logs():
    files = (LOGS / "inspect_ai_json").iterdir()
    logs = [json.loads(gzip.decompress(path.read_bytes())) for path in files]
    return sorted(logs, key=lambda log: log["eval"]["model"])


def test_inspect_ai_errors_attachments_and_each_solvers_own_template(inspect_logs):
    failed, attached = inspect_logs[0]["samples"][:2]
    failed["error"] = {"message": "RuntimeError"}
    attached["attachments"]["h"] = "Kept apart."
    attached["messages"][-1]["content"] = attached["output"]["completion"] = "attachment://h"
    for sample in inspect_logs[1]["samples"]:
        sample["messages"][1]["content"] += " Think step by step."
    with pytest.raises(InputError, match=r"plain' has no answer to 1 of .* \('capitals/1'\)"):
        load_dataset(inspect_logs)
    data = load_dataset(inspect_logs, missing="drop")
    assert ("Kept apart.",) in data.answers["openai-api/local/plain"].values()
    assert data.prompts["capitals/2"].turns == ("What is the capital of Peru?",)
    assert "template of the model's own" in data.notes[0]


def test_a_log_may_be_far_longer_than_a_row(write, inspect_logs):
    inspect_logs[0]["stats"]["padding"] = "x" * (limits.MAX_ROW_CHARACTERS + 1)
    assert len(load_dataset(write("log.json", json.dumps(inspect_logs[0]))).prompts) == 6


def test_an_archive_is_refused_by_its_unpacked_size_or_its_damage(write, monkeypatch):
    log = next((LOGS / "inspect_ai").iterdir())
    with pytest.raises(InputError, match=r"Cannot read .*cut\.eval as a log of inspect_ai"):
        load_dataset(write("cut.eval", log.read_bytes()[:-99]))
    for limit in ("MAX_LOG_CHARACTERS", "MAX_FILE_BYTES"):
        monkeypatch.setattr(limits, limit, log.stat().st_size + 1 if "FILE" in limit else 5000)
        with pytest.raises(InputError, match="unpacks to over the limit"):
            load_dataset(log)
        monkeypatch.undo()


def test_an_older_or_unfinished_archive(tmp_path, inspect_logs):
    log = inspect_logs[0]
    with zipfile.ZipFile(tmp_path / "a.eval", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("_journal/start.json", json.dumps({"eval": log["eval"]}))
        archive.writestr("samples/1_epoch_1.json", json.dumps(log["samples"][0]))
    (tmp_path / "logs.json").write_text('{"a.eval": {}}')
    assert load_dataset(tmp_path).answers == {
        log["eval"]["model"]: {"capitals/1": ("Paris. It is a fine city.",)}
    }


def test_promptfoo_templates_failures_and_outputs_that_are_no_text():
    log = json.loads((LOGS / "promptfoo/results.json").read_text())
    rows = log["results"]["results"]
    rows[:] = [row for row in rows if row["provider"]["id"] == "openai:wordy"]
    rows += [{**copy.deepcopy(row), "promptIdx": 1} for row in rows]
    for row in rows[3:]:
        row["prompt"]["raw"] = f"Capital of {row['vars']['place']}?"
    call = {"type": "function", "function": {"name": "atlas", "arguments": "{}"}}
    rows[3]["response"]["output"], rows[4]["response"]["output"] = [call], {"city": "Lima"}
    rows[5]["failureReason"] = 2
    data = load_dataset([log], missing="drop")
    assert data.models == ["openai:wordy #1", "openai:wordy #2"]
    assert data.prompts[str(rows[3]["testIdx"])].turns == (f"place: {rows[3]['vars']['place']}",)
    assert [*map(tuple, data.answers["openai:wordy #2"].values())] == [
        *(("[Tool call: atlas]\n{}",), ('{"city": "Lima"}',))
    ]


def test_lm_eval_chat_templates_repeats_likelihoods_and_totals(write):
    def samples(model, template, settings, task="gsm8k"):
        row = {
            "doc_id": 0,
            "doc": {"question": f"{task}?", "answer": "4"},
            "target": "4",
            "arguments": {"gen_args_0": {"arg_0": template.format(task), "arg_1": settings}},
            "resps": [[f"{model} one", f"{model} two"]],
        }
        return write(f"out/{model}/samples_{task}_2025-01-02T03-04-05.678.jsonl", [row, row])

    for task in ("gsm8k", "drop"):
        samples("x", "<|user|>{}", {"until": []}, task)
        folder = samples("y", "[INST]{}", {"until": []}, task).parents[1]
    data = load_dataset(folder)
    assert data.prompts["gsm8k/0"].turns == ("question: gsm8k?",)
    assert (len(data.prompts), data.answers["y"]["drop/0 #2"]) == (4, ("y two",))
    with pytest.raises(InputError, match="row 1: its task scores the likelihood"):
        load_dataset(samples("x", "{}", " A", "mmlu"))
    [totals] = (LOGS / "lm_eval/wordy").glob("results_*")
    with pytest.raises(InputError, match="--log_samples"):
        load_dataset(write(totals.name, totals.read_bytes()))


@pytest.mark.parametrize("own_ids", [False, True])
def test_openai_batches_join_on_their_ids(write, own_ids):
    for model in "xy":
        ids = [f"{model * own_ids}{n}" for n in range(3)]
        system = {"role": "system", "content": f"You are {model}."}
        requests = [
            {
                "custom_id": id,
                "url": "/v1/chat/completions",
                "body": {"model": model, "messages": [system, {"role": "user", "content": id[-1]}]},
            }
            for id in ids
        ]
        results = [
            {
                "custom_id": id,
                "response": {"status_code": 200, "body": completion(model + id[-1], model=model)},
                "error": None,
            }
            for id in reversed(ids)
        ]
        if model == "y":
            results[0] |= {"response": None, "error": {"code": "batch_expired"}}
        asked, got = write(f"in/{model}.jsonl", requests), write(f"out/{model}.jsonl", results)
    data = load_dataset(got.parent, prompts=asked.parent, missing="drop")
    assert [(p.turns, p.system) for p in data.prompts.values()] == [(("0",), ""), (("1",), "")]
    assert [*data.answers["y"].values()] == [("y0",), ("y1",)]
    with pytest.raises(InputError, match="give a file of prompts"):
        load_dataset(got.parent)


def test_a_log_with_no_samples_does_not_just_lose_its_model(inspect_logs):
    del inspect_logs[0]["samples"]
    with pytest.raises(InputError, match="has no samples"):
        load_dataset(inspect_logs)


def test_thinking_that_promptfoo_shows_is_removed_or_refused():
    row = json.loads((LOGS / "promptfoo/results.json").read_text())["results"]["results"][0]

    def answer(output, prompt="Why?"):
        data = load_dataset([row | {"response": {"output": output}, "prompt": {"raw": prompt}}])
        return data.answers[data.models[0]]["0"][0]

    assert answer("Thinking: Hm.\n\nWell.\nSignature: Eq+/=\n\nSo.") == "So."
    with pytest.raises(InputError, match=r"row 1: .*showThinking: false"):
        answer("Thinking: Hm.\n\nSo.")
    assert answer("Thinking: Hm.", "Begin with 'Thinking:'.") == "Thinking: Hm."


def test_a_reply_that_was_cut_off_before_it_began_is_missing():
    rows = [
        {"prompt": prompt, "model": "x", **completion(text, finish="length")}
        for prompt, text in [("p", ""), ("q", "So")]
    ]
    assert load_dataset(rows, missing="keep").answers == {"x": {"q": ("So",)}}


def test_the_index_that_pandas_saves_in_parquet_is_no_model():
    data = load_dataset([{"prompt": "p", "x": "a", "y": "b", "__index_level_0__": 7}])
    assert (data.models, data.unshown_columns) == (["x", "y"], [])
