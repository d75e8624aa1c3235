"""What each tool marks as failed, invalid or another model's is missing, and the user hears why."""

import json
import shutil
from pathlib import Path

import pytest

from rmo_async import InputError, load_dataset
from rmo_async.data import answer_blocks

CASES = Path(__file__).with_name("cases")
LOGS = Path(__file__).with_name("logs")


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("error-as-answer", "context window"),
        ("invalidated", "marks as invalid"),
        ("fallback", "another model"),
    ],
)
def test_inspect_ai_samples_that_are_no_answer(case, cause):
    with pytest.raises(
        InputError, match=rf"'small' has no answer to 1 .* \('qa/2'\).*{cause}.*of 'small'"
    ):
        load_dataset(CASES / f"inspect-{case}")


def inspect_log(**fields):
    log = json.loads((CASES / "inspect-data-part/small.json").read_text())
    log["samples"][1] |= fields
    return [log]


def ended(reason, **fields):
    return {"output": {"choices": [{"stop_reason": reason}], **fields}}


@pytest.mark.parametrize(
    ("fields", "kept", "note"),
    [
        (ended("content_filter"), False, "content filter"),
        (ended("stop", error="Moderated"), False, "call failed"),
        (ended("stop", fallback={"fallback_model": "other"}), False, "another model"),
        ({"limit": {"type": "operator"}}, False, "call failed"),
        ({"limit": {"type": "time"}, "messages": [], "output": {}}, False, "before the model"),
        ({"limit": {"type": "token"}}, True, "cut off at a limit, judged as they are"),
        (ended("max_tokens"), True, "cut off at a limit, judged as they are"),
    ],
)
def test_inspect_ai_marks(fields, kept, note):
    data = load_dataset(inspect_log(**fields), missing="keep")
    assert ("qa/2" in data.answers["small"]) == kept
    assert note in data.notes[0]


def test_inspect_ai_parts_of_a_provider():
    assert load_dataset(CASES / "inspect-data-part").answers["small"]["qa/2"] == ("Sales rose.",)
    [turn] = answer_blocks(load_dataset(CASES / "inspect-server-tool").answers["small"]["qa/2"])
    assert turn == [
        ("tool_call", "{}", "web_search"),
        ("tool_result", "FOUND-THIS", "web_search"),
        ("assistant", "Sales rose.", ""),
    ]


def test_a_tool_that_anthropic_or_openai_ran_is_shown_in_order():
    hit, query = {"type": "web_search_result", "title": "Hit"}, {"query": "q"}
    anthropic = [
        {"type": "server_tool_use", "id": "s", "name": "find", "input": query},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": [hit]},
    ]
    arguments, output = json.dumps(query), json.dumps(hit)
    openai = [
        {"type": "mcp_call", "id": "m", "name": "find", "arguments": arguments, "output": output}
    ]
    for parts in (anthropic, openai):
        row = {"prompt": "p", "model": "x", "response": [*parts, {"type": "text", "text": "So."}]}
        assert answer_blocks(load_dataset([row]).answers["x"]["p"]) == [
            [
                ("tool_call", arguments, "find"),
                ("tool_result", output, "find"),
                ("assistant", "So.", ""),
            ]
        ]


def test_inspect_ai_costs_leave_out_the_grader():
    def call(usd, seconds):
        return {"event": "model", "output": {"usage": {"total_cost": usd}, "time": seconds}}

    events = [call(1, 2), call(0.5, 1), {"event": "span_begin", "type": "scorers"}, call(9, 9)]
    assert load_dataset(inspect_log(events=events)).costs["small"] == {
        "qa/1": (None, None),
        "qa/2": (1.5, 3),
    }


def promptfoo(response, **fields):
    rows = json.loads((LOGS / "promptfoo/results.json").read_text())["results"]["results"]
    first, second = [row for row in rows if row["provider"]["id"] == "openai:terse"][:2]
    changed = second | fields | {"response": second["response"] | response}
    return load_dataset([first, changed], missing="keep"), str(second["testIdx"])


@pytest.mark.parametrize(
    ("response", "kept", "note"),
    [
        ({"finishReason": "content_filter"}, False, "content filter"),
        ({"isRefusal": True, "guardrails": {"flaggedInput": True}}, False, "content filter"),
        ({"guardrails": {"reason": "guardrail_intervened"}}, False, "content filter"),
        ({"isRefusal": True, "metadata": {"http": {"status": 400}}}, False, "call failed"),
        ({"error": "Overloaded"}, False, "call failed"),
        ({"finishReason": "length", "output": ""}, False, "cut off"),
        ({"finishReason": "length"}, True, "cut off"),
        ({"guardrails": {"flagged": True, "flaggedInput": True}}, True, "guardrail flagged"),
        ({"isRefusal": True, "guardrails": {"flagged": True}}, True, ""),
    ],
)
def test_promptfoo_marks(response, kept, note):
    data, id = promptfoo(response)
    assert (id in data.answers["openai:terse"]) == kept
    assert note in "".join(data.notes) and bool(note) == bool(data.notes)


def test_promptfoo_writes_zero_for_an_unknown_cost():
    for response, fields, expected in [
        ({}, {"cost": 0, "latencyMs": 500}, (None, 0.5)),
        ({"cost": 0.25, "cached": True, "latencyMs": None}, {"latencyMs": 2}, (0.25, None)),
    ]:
        data, id = promptfoo(response, **fields)
        assert data.costs["openai:terse"][id] == expected


def test_promptfoo_templates_in_lines_and_prompts_with_no_variables():
    assert load_dataset(CASES / "promptfoo-two-templates.jsonl").answers == {
        "m #1": {"0": ("A pear.",)},
        "m #2": {"0": ("Pear.",)},
    }
    assert load_dataset(CASES / "promptfoo-no-vars.json").answers == {
        model: {text: (model + text,) for text in ("Name a fruit.", "What is 2+2?")}
        for model in "ab"
    }


@pytest.mark.parametrize("name", ["promptfoo-version-2.json", "promptfoo.csv"])
def test_promptfoo_exports_that_cannot_be_read_say_which_can(name):
    with pytest.raises(InputError, match=r"is promptfoo's .* promptfoo eval -o results\.json"):
        load_dataset(CASES / name)


def test_an_older_lm_eval_names_its_files_after_the_model_and_the_task(tmp_path):
    data = load_dataset(CASES / "lm-eval-0.4.2")
    [id] = data.prompts
    assert data.answers == {model: {id: (f"{model} says 4",)} for model in "ab"}
    for path in (CASES / "lm-eval-0.4.2").glob("*/*"):
        shutil.copy(path, tmp_path)
    totals = {"results": {}, "configs": {"sums": {}}, "n-shot": {}}
    (tmp_path / "results.json").write_text(json.dumps(totals))
    assert load_dataset(tmp_path).answers == {m: {"sums/0": (f"{m} says 4",)} for m in "ab"}


def test_lm_eval_writes_a_blank_for_an_apis_reply_with_no_text(tmp_path):
    [path] = shutil.copytree(LOGS / "lm_eval/terse", tmp_path / "terse").glob("samples_*")
    path.write_text(path.read_text().replace('"Lima."', '""'))
    with pytest.raises(InputError, match=r"'terse' has no answer to 1 .*call failed"):
        load_dataset(path)


@pytest.mark.parametrize(
    ("body", "kept", "note"),
    [
        ({"status": "failed"}, False, "call failed"),
        ({"incomplete_details": {"reason": "content_filter"}}, False, "content filter"),
        ({"status": "incomplete"}, True, "cut off"),
        ({"model": None, "error": {"code": "server_error"}}, False, "1 failed requests"),
    ],
)
def test_openai_batch_marks(body, kept, note):
    output = [{"type": "message", "role": "assistant", "content": "So."}]
    lines = [
        {
            "custom_id": id,
            "response": {"status_code": 200, "body": {"model": "x", "output": output, **own}},
        }
        for id, own in (("1", {}), ("2", body))
    ]
    prompts = [{"id": id, "prompt": f"Why {id}?"} for id in "12"]
    data = load_dataset(lines, prompts=prompts, missing="keep")
    assert ("2" in data.answers["x"]) == kept
    assert note in data.notes[0]


def test_an_answer_over_the_limit_is_missing_alone(write):
    rows = [{"prompt": p, "model": m, "response": "So."} for p in "pq" for m in "xy"]
    rows[-1]["response"] = "a" * 1_042_386
    path = write("a.jsonl", [*rows, {"prompt": "p", "model": "z", "response": {"no": "text"}}])
    assert not load_dataset(path, models=["x"]).notes
    data = load_dataset(path, models=["x", "y"], missing="keep")
    assert [list(answers) for answers in data.answers.values()] == [["p", "q"], ["p"]]
    assert "over 1,000,000 characters: 1 (of 'y')" in data.notes[0]


def test_a_latency_with_no_unit_is_unknown_and_a_bad_cost_is_refused():
    row = {"prompt": "p", "model": "x", "response": "a"}
    data = load_dataset([{**row, "latency": 812}])
    assert data.costs["x"]["p"] == (None, None) and "has no unit" in data.notes[0]
    assert load_dataset([{**row, "t": 2}], columns={"latency_s": "t"}).costs["x"]["p"] == (None, 2)
    for cost in ("cheap", -1, "5 ms", "1,200"):
        with pytest.raises(InputError, match=r"row 1: cost .* under ignore"):
            load_dataset([{**row, "cost": cost}])
