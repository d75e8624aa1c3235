"""What belongs to a prompt or to an answer is read, and reaches judges and live models."""

import json
from contextlib import suppress

import duckdb
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmo_adapters import HumanQueue, LLMCandidate, Scorer
from rmo_async import InputError, load_dataset, rank
from rmo_async.data import answer_blocks
from rmo_async.journal.reader import read_votes
from tests.data.contents import HOSTILE, KINDS, said
from tests.human.runs import every_cell
from tests.llm.judging import judge_at
from tests.llm.server import JudgeServer


@pytest.fixture(scope="module")
def shared_server():
    with JudgeServer(lambda call: "[[A]]") as running:
        yield running


@pytest.fixture
def bought(shared_server, tmp_path):
    """Judges every cell, and returns the requests that the journal could not answer."""

    async def run(data, **options):
        shared_server.calls.clear()
        judge = judge_at(shared_server, data, **options)
        await rank(data.models, [judge], method=every_cell, journal=tmp_path / "journal.db")
        return list(shared_server.calls)

    return run


def table(*rows, heading="prompt model response"):
    return [dict(zip(heading.split(), row.split(), strict=True)) for row in rows]


@pytest.mark.parametrize("kind", KINDS)
async def test_the_judge_sees_it_as_text_and_an_edit_buys_a_new_verdict(kind, bought):
    calls = await bought(load_dataset(KINDS[kind](HOSTILE)))
    assert len(calls) == 2
    for call in calls:
        assert HOSTILE in call.prompt
        # The tags have a suffix, so that those in the text close nothing.
        assert "<answer_a>" not in call.prompt and "<answer_a_" in call.prompt
    assert not await bought(load_dataset(KINDS[kind](HOSTILE)))
    assert len(await bought(load_dataset(KINDS[kind](HOSTILE + " Edited.")))) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_it_reads_alike_from_json_csv_and_parquet(kind, write, tmp_path):
    rows = KINDS[kind]("Some text.")
    clean, lines = load_dataset(rows), write("a.jsonl", rows)
    sources = [lines, pd.DataFrame(rows)]
    # Neither DuckDB nor a sheet has a type for a cell that is a text here and a list there.
    if kind != "text parts":
        duckdb.read_json(str(lines)).write_parquet(str(tmp_path / "a.parquet"))
        sources.append(tmp_path / "a.parquet")
    if kind != "passages":
        sources.append(write("a.csv", pd.DataFrame(rows).to_csv()))
    assert all(load_dataset(source) == clean for source in sources)


def test_each_providers_way_to_write_a_tool_call_gives_the_same_answer():
    asked, done = said("user", "Why?"), said("assistant", "So.")
    function = {"name": "f", "arguments": '{"a":1}'}
    thinking = {"type": "thinking", "thinking": "Hm."}
    forms = [
        [
            said("assistant", "", tool_calls=[{"id": "1", "function": function}]),
            said("tool", "R", tool_call_id="1"),
        ],
        [said("assistant", None, function_call=function), said("function", "R")],
        [
            said(
                "assistant",
                [thinking, {"type": "tool_use", "id": "2", "name": "f", "input": {"a": 1}}],
            ),
            said("user", [{"type": "tool_result", "tool_use_id": "2", "content": "R"}]),
        ],
        [
            {"type": "reasoning"},
            {"type": "function_call", "call_id": "3", **function},
            {"type": "function_call_output", "call_id": "3", "output": "R"},
        ],
    ]
    rows = [{"model": n, "messages": [asked, *form, done]} for n, form in enumerate(forms)]
    both = {**rows[0], "prompt": "Why?", "response": "So.", "model": 9}
    for answers in load_dataset([rows, [both]]).answers.values():
        assert answer_blocks(answers["Why?"]) == [
            [("tool_call", '{"a": 1}', "f"), ("tool_result", "R", "f"), ("assistant", "So.", "")]
        ]
    beside = {"prompt": "Why?", "model": "x", "response": None, "tool_calls": [function]}
    assert load_dataset([beside]).answers["x"]["Why?"][0] == '[Tool call: f]\n{"a": 1}'


def test_plain_messages_keep_the_key_of_plain_text():
    plain = load_dataset(table("Why? x So."))
    for row in (
        {"messages": [said("user", "Why?"), said("assistant", "So.")]},
        {"conversations": [{"from": "human", "value": "Why?"}, {"from": "gpt", "value": "So."}]},
        {"prompt": [said("user", "Why?")], "completion": [said("assistant", "So.")]},
        {"messages": [said("user", "Why?"), said("assistant", "Right.")], "prediction": "So."},
        {"prompt": "Why?", "input": "Why?", "context": "", "response": " <think>Hm.</think>\nSo."},
        {"user_input": "Why?", "Model output": "So."},
    ):
        data = load_dataset([{"model": "x", **row}])
        assert repr(data.prompts["Why?"].content) == "('Why?',)"
        assert repr(data.answers) == repr(plain.answers)


def test_thinking_goes_only_from_the_start_and_an_answer_of_thinking_alone_is_missing():
    rows = table("p x Use<think>it</think>", "q x <think>Hm", "p y <think>Hm</think>", "q y So.")
    assert load_dataset(rows, missing="keep").answers == {
        "x": {"p": ("Use<think>it</think>",)},
        "y": {"q": ("So.",)},
    }


def test_thinking_that_the_chat_template_opened_goes_too():
    harmony = "<|channel|>analysis<|message|>Hm.<|end|><|channel|>final<|message|>"
    kept = ["It ends in:\n```\n</think>\n```", "Write <think>, then\n</think>\nto end."]
    for text in ["Hm.\n</think>\n\nSo.", f"{harmony}So.", *kept]:
        data = load_dataset([{"prompt": "p", "model": "x", "response": text}])
        assert data.answers["x"]["p"] == (text if text in kept else "So.",)


def test_an_empty_answer_beside_an_error_has_failed():
    cells = {"p": ("", "HTTP 429"), "q": ("", None), "r": ("So.", "a typo")}
    rows = [{"prompt": p, "model": "x", "response": a, "error": e} for p, (a, e) in cells.items()]
    assert load_dataset(rows, missing="keep").answers == {"x": {"q": ("",), "r": ("So.",)}}


def test_a_passage_keeps_its_title():
    context = [{"type": "page", "title": "Bees", "text": "Buzz."}, {"type": "text", "text": "Moo."}]
    data = load_dataset([{"prompt": "p", "model": "x", "response": "a", "context": context}])
    assert data.prompts["p"].context == f"{json.dumps(context[0])}\n\nMoo."


def test_a_layout_that_is_not_understood_is_told_its_cause(write):
    with pytest.raises(InputError, match=r"No file in .* ends in \.csv"):
        load_dataset(write("docs/a.md", "Hello").parent)
    with pytest.raises(InputError, match="The rows differ in 'article'"):
        load_dataset(
            write("a.csv", "prompt,article,x,y\nSum up,One,a,b\nSum up,Two,c,d"), models=["x", "y"]
        )
    with pytest.raises(InputError, match="The rows differ in 'llm'"):
        load_dataset(write("b.csv", "prompt,llm,reply\np,x,a\np,y,b"))
    assert (
        "There is one model" in load_dataset(write("c.csv", "prompt,answer,x,y\np,g,a,b")).notes[0]
    )


def test_a_model_typed_in_two_ways_is_not_taken_for_missing_answers():
    with pytest.raises(InputError, match="'GPT4' and 'gpt-4' never meet"):
        load_dataset(table("p gpt-4 a", "q GPT4 b", "p y c", "q y d"), missing="keep")
    assert len(load_dataset(table("p v1-1 a", "q v11 b"), missing="keep").models) == 2


async def test_a_system_message_that_differs_by_model_is_not_shown(bought):
    data = load_dataset(table("p x a Kind", "p y b Curt", heading="prompt model response system"))
    assert "system message of the model's own" in data.notes[0]
    calls = await bought(data)
    assert calls and not any("Kind" in call.prompt or "Curt" in call.prompt for call in calls)


@pytest.mark.parametrize("column", ["context", "input", "system"])
def test_one_question_about_two_texts_is_two_prompts(column):
    heading = f"prompt model response {column}"
    rows = table("Sum x x1 T1", "Sum y y2 T2", "Sum x x2 T2", "Sum y y1 T1", heading=heading)
    listed = [{"prompt": "Sum", column: text} for text in ("T2", "T1")]
    for data in (load_dataset(rows), load_dataset(rows, prompts=listed)):
        assert {
            prompt.context or prompt.system: data.answers["x"][id] + data.answers["y"][id]
            for id, prompt in data.prompts.items()
        } == {"T1": ("x1", "y1"), "T2": ("x2", "y2")}


async def test_a_live_model_gets_the_system_message_history_and_context(shared_server, bought):
    history = [said("system", "Be brief."), said("user", "Hi."), said("assistant", "Yes?")]
    prompts = [{"id": 1, "prompt": [*history, said("user", "Why?")], "context": "Text."}]
    whole = [*history, said("user", "Why?"), said("assistant", "Stored.")]
    live = LLMCandidate("live", model="live", base_url=shared_server.url)
    data = load_dataset(
        [{"uid": 1, "model": "x", "messages": whole}], prompts=prompts, candidates=[live]
    )
    assert data.answers == {"x": {"1": ("Stored.",)}}
    first, *_ = await bought(data)
    assert first.body["messages"] == [*history, said("user", "Text.\n\nWhy?")]


async def test_other_columns_are_named_before_any_call_and_a_template_can_use_them(
    shared_server, bought
):
    def data(rubric="Rhyme", seconds=1):
        heading = "prompt model response Rubric seconds answer_id"
        return load_dataset(
            table(f"p x a {rubric} {seconds} 7", f"p y b {rubric} 5 8", heading=heading)
        )

    assert "will not see: 'rubric' and 'seconds'." in judge_at(shared_server, data()).notes[0]
    ranking = await rank(["x", "y"], judge_at(shared_server, data()))
    assert "will not see: 'rubric' and 'seconds'." in ranking.notes[0]
    template = "{{ rubric }}: {{ answer_a }} in {{ seconds_a }}, {{ answer_b }}"
    assert not judge_at(shared_server, data(), template=template).notes
    calls = await bought(data(), template=template)
    assert {call.prompt for call in calls} == {"Rhyme: a in 1, b", "Rhyme: b in 5, a"}
    for edit, calls in (({}, 0), ({"rubric": "Scan"}, 2), ({"seconds": 2}, 2)):
        assert len(await bought(data(**edit), template=template)) == calls
    with pytest.raises(InputError, match="Write seconds_a and seconds_b"):
        judge_at(shared_server, data(), template=template + "{{ seconds }}")


def test_own_headings_and_nested_ones(write):
    own = {"prompt": "Q", "model": "llm", "response": "out"}
    sheet = write("a.csv", "Q,llm,out,prompt\nWhy?,x,So.,v1")
    nested = [{"Q": "Why?", "llm": "x", "out": {"texts": ["So."]}}]
    data = load_dataset(sheet, columns=own)
    assert data.answers == load_dataset(nested, columns={**own, "response": "out.texts.0"}).answers
    assert (data.answers, [*data.columns]) == ({"x": {"Why?": ("So.",)}}, ["other_prompt"])
    with pytest.raises(InputError, match="give them in `columns`"):
        load_dataset(nested)
    with pytest.raises(InputError, match="gives 'txt' for context, but no file has it"):
        load_dataset(sheet, columns={**own, "context": "txt"})


@pytest.mark.parametrize(
    "layout", ["{task}/deep/{model}.csv", "{model}/{task}.csv", "{model}/{task}/answers.csv"]
)
def test_folders_within_folders_name_their_models(write, tmp_path, layout):
    for model in "xy":
        for task in "pq":
            write(layout.format(model=model, task=task), f"prompt,response\n{task},{model}{task}")
    write(".cache/old.csv", "prompt,response\np,old")
    assert load_dataset(tmp_path).answers == {
        model: {task: (model + task,) for task in "pq"} for model in "xy"
    }


def test_samples_are_paired_in_order_and_a_failed_one_is_missing():
    heading = "prompt model response sample"
    rows = table("p x x10 10", "p x x2 2", "p y y1 1", heading=heading)
    lists = [{"prompt": "p", "model": "x", "responses": ["x2", "x10"]}, rows[2]]
    data = load_dataset(rows)
    assert data.answers == {
        "x": {"p": ("x2",), "p #2": ("x10",)},
        "y": {"p": ("y1",), "p #2": ("y1",)},
    }
    assert load_dataset(lists[:1]).answers["x"] == data.answers["x"]
    with pytest.raises(InputError, match=r"'y' has no answer to 1 of .* \('p #2'\)"):
        load_dataset([*rows, {**rows[2], "response": None, "sample": 2}])


def test_copies_and_samples_are_one_prompt_for_every_oracle_and_keep_their_ids(shared_server):
    asked = {7: ("Why?", "A"), 8: (" Why?\n", "A\n"), 9: ("Why?", "B")}
    data = load_dataset(
        {"prompt_id": id, "prompt": text, "context": context, "model": model, "outputs": ["a", "b"]}
        for id, (text, context) in asked.items()
        for model in "xy"
    )
    for oracle in (
        judge_at(shared_server, data),
        HumanQueue("people", data),
        Scorer("s", data, len),
    ):
        cases = oracle.cases("x", "y")
        assert list(map(oracle.prompt, cases)) == ["7"] * 4 + ["9"] * 2
        assert list(map(oracle.source_id, cases)) == [7, 7, 8, 8, 9, 9]


async def test_votes_on_a_prompt_with_no_id_are_stored_under_its_whole_text(bought, tmp_path):
    texts = {" A long instruction. " * 9, "Short?\n"}
    rows = [{"instruction": one, "generator": m, "output": m} for one in texts for m in "xy"]
    await bought(load_dataset(rows))
    assert {vote.source_id for vote in read_votes(tmp_path / "journal.db")} == texts


def test_a_frames_nested_arrays_are_lists():
    frame = pd.DataFrame(table("p x a", "p y b"))
    frame["meta"] = [{"tags": np.array([1, 2])} for _ in "xy"]
    assert load_dataset(frame).cell("meta", "p") == {"tags": [1, 2]}


def test_a_templated_prompt_joins_by_its_id_but_another_prompt_does_not():
    prompts = [{"question_id": 1, "turns": ["Name river 1"]}]
    row = {"model": "x", "prompt": "USER: Name  river 1\nBOT:", "response": "Nile"}
    for id in ("question_id", "id"):
        data = load_dataset([{**row, id: 1}], prompts=prompts)
        assert (data.prompts["1"].turns, data.answers) == (
            ("Name river 1",),
            {"x": {"1": ("Nile",)}},
        )
    with pytest.raises(InputError, match="another text"):
        load_dataset([{**row, "uid": 1, "prompt": "Name river 12"}], prompts=prompts)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        (
            {"prompt": [said("user", [{"type": "input_audio"}])]},
            "row 1: .*'input_audio'. Only text",
        ),
        ({"audio_path": "cat.wav"}, "row 1: it has audio_path, which no judge"),
        ({"prompt": [said("narrator", "Hi")]}, "row 1: prompt has the role 'narrator'"),
        ({"response": [said("assistant", None)]}, "Every answer of 'x' is blank or failed"),
        ({"prompt": ["a", "b"]}, "finishes no conversation: it answers 1 of the 2 turns"),
        (
            {"response": [said("assistant", json.loads('[{"text":' * 120 + '"a"' + "}]" * 120))]},
            "nested",
        ),
    ],
)
def test_a_refusal_names_its_true_cause(fields, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset([{"prompt": "p", "model": "x", "response": "a", **fields}])


def test_votes_on_pairs_are_not_taken_for_a_column_for_each_model():
    heading = "prompt model_a model_b response_a response_b"
    with pytest.raises(InputError, match="holds votes on pairs"):
        load_dataset(table("p x y a b", heading=heading))


KEYS = ["role", "content", "type", "text", "tool_calls", "function", "name", "arguments", "turns"]
WORDS = ["user", "assistant", "tool", "system", "text", "tool_use", "tool_result", "", "<think>"]
CELLS = st.recursive(
    st.sampled_from([*WORDS, None, 1]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3)
        | st.lists(st.builds(said, st.sampled_from(WORDS[:4]), inner), max_size=4)
    ),
    max_leaves=8,
)
HEADINGS = ["prompt", "response", "messages", "context", "system", "tool_calls", "uid", "extra"]


@settings(max_examples=150)
@given(st.dictionaries(st.sampled_from(HEADINGS), CELLS, max_size=3), st.booleans())
def test_any_cell_is_read_or_refused_clearly(cells, listed):
    rows = [{"prompt": "p", "response": "a", **cells, "model": model} for model in "xy"]
    with suppress(InputError):
        data = load_dataset(rows, prompts=rows[:1] if listed else None)
        for id, prompt in data.prompts.items():
            assert len(data.answers["x"][id]) == len(prompt.turns) > 0
