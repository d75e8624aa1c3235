import json

import duckdb
import pandas as pd
import pytest
from pydantic import ValidationError

from rmo_async import InputError, load_dataset
from rmo_async.data.dataset import Candidate, Prompt
from rmo_async.data.settings import DataSettings

TRICKY = '  {{ 7*7 }} {% raw %} [[A]], "q"; =1+1\n\nprompt,model,response\n007'
SHEET = pd.DataFrame(
    [("Hi?", "NA", TRICKY, "chat"), ("Hi?", "007", "007", "chat")],
    columns=["prompt", "model", "response", "task"],
)
QUESTIONS = [{"question_id": id, "category": "c", "turns": [f"q{id}", "more"]} for id in (1, 2, 3)]


def answer(model, id, *turns):
    choices = [{"index": 0, "turns": list(turns or (f"{model}{id}", "again"))}]
    return {"question_id": id, "answer_id": "-", "model_id": model, "choices": choices}


GAPPY = [
    *(answer("x", id) for id in ("1", "2", "3")),
    answer("y", 1),
    answer("y", 2, "fine", "$ERROR$"),
]


@pytest.mark.parametrize(
    "text",
    [
        SHEET.to_csv(index=False),
        SHEET.to_csv(),
        "\ufeff" + SHEET.to_csv(index=False, sep=";").replace("\n", "\r\n"),
        "Our answers\n\n"
        + SHEET.rename(columns=str.title).to_csv(index=False, sep="\t")
        + "\t\t\n",
    ],
)
def test_a_spreadsheet_keeps_its_texts_exactly(write, text):
    data = load_dataset(write("answers.csv", text))
    assert data.prompts == {"Hi?": Prompt("Hi?", ("Hi?",), "chat")}
    assert data.answers == {"NA": {"Hi?": (TRICKY,)}, "007": {"Hi?": ("007",)}}
    assert data == load_dataset(SHEET) == load_dataset(SHEET.to_dict("records"))


def test_nested_answers_read_alike_from_parquet_and_frames(write, tmp_path):
    records = GAPPY[:3]
    lines, packed = write("a.jsonl", records), tmp_path / "a.parquet"
    duckdb.read_json(str(lines)).write_parquet(str(packed))
    for source in (lines, packed, pd.DataFrame(records)):
        assert load_dataset(source, prompts=QUESTIONS).answers["x"]["2"] == ("x2", "again")


def test_alpaca_eval_joins_on_the_text(write):
    long = "Explain this. " * 20
    for model, texts in (("x", [long + "A", long + "B"]), ("y", [long + "B", long + "A"])):
        outputs = [
            {"instruction": t, "output": t[-1], "generator": model, "dataset": "d"} for t in texts
        ]
        folder = write(f"outputs/{model}.json", json.dumps(outputs)).parent
    data = load_dataset(folder)
    assert data.answers["x"] == data.answers["y"]
    assert [(data.answers["y"][p.id], p.task) for p in data.prompts.values()] == [
        (("A",), "d"),
        (("B",), "d"),
    ]


def test_older_arena_hard_files():
    prompts = [{"question_id": "u", "turns": [{"content": "Q"}]}]
    data = load_dataset([answer("x", "u", {"content": "A", "token_len": 1})], prompts=prompts)
    assert (data.prompts["u"].turns, data.answers) == (("Q",), {"x": {"u": ("A",)}})


def test_a_file_with_no_model_column_is_named_after_itself(write):
    prompts = write("p.csv", "Prompt\nWhy?\n")
    data = load_dataset(write("gpt-4.1.csv", "prompt,response\nWhy?,So."), prompts=prompts)
    assert data.answers == {"gpt-4.1": {"Why?": ("So.",)}}


def test_half_an_emoji_cannot_break_a_later_request(write):
    data = load_dataset(write("a.jsonl", [{"prompt": "p", "model": "x", "response": "a\ud83d"}]))
    assert data.answers["x"]["p"] == ("a?",)


def test_missing_and_failed_answers_stop_the_run_by_default():
    said = r"'y' has no answer to 2 of the 3 prompts \('2' and '3'\).*missing = "
    with pytest.raises(InputError, match=said):
        load_dataset(GAPPY, prompts=QUESTIONS)
    with pytest.raises(InputError, match=r"'y' has no answer to 1 of .* \('3'\)"):
        load_dataset([*GAPPY, answer("y", 2), answer("y", 3, "one turn")], prompts=QUESTIONS)


@pytest.mark.parametrize(
    ("missing", "prompts", "of_x", "of_y"),
    [("drop", 1, 1, 1), ("keep", 3, 3, 1), ("empty", 3, 3, 3)],
)
def test_any_other_choice_for_missing_answers_is_said(missing, prompts, of_x, of_y):
    data = load_dataset(GAPPY, prompts=QUESTIONS, missing=missing)
    assert [len(data.prompts), *map(len, data.answers.values())] == [prompts, of_x, of_y]
    assert "'y' has no answer to 2" in data.notes[0]


def test_a_blank_cell_is_missing_but_an_empty_string_is_an_answer(write):
    table = pd.DataFrame({"prompt": ["p", "q"], "model": "x", "response": ["a", ""]})
    with pytest.raises(InputError, match="'x' has no answer to 1"):
        load_dataset(write("a.csv", table.to_csv()))
    assert load_dataset(table).notes == ("Empty answers, judged as they are: 1 (of 'x').",)


def test_a_rerun_replaces_its_earlier_answer_but_another_file_does_not(write):
    first, second = answer("x", 1), answer("x", 1, "new", "new")
    data = load_dataset([first, second, answer("x", 9)], prompts=QUESTIONS[:1])
    assert data.answers == {"x": {"1": ("new", "new")}}
    assert [note.split()[1] for note in data.notes] == ["to", "replaced"]
    with pytest.raises(InputError, match=r"b.jsonl, row 1: 'x' has another answer.*a.jsonl, row 1"):
        load_dataset([write("a.jsonl", [first]), write("b.jsonl", [second])], prompts=QUESTIONS)


ROW = {"prompt_id": 1, "prompt": "p", "model": "x", "response": "a"}


@pytest.mark.parametrize(
    ("answers", "options", "cause"),
    [
        ([ROW, {**ROW, "response": "b"}], {}, "row 2: 'x' has another answer"),
        ([ROW, {**ROW, "prompt": "q", "model": "y"}], {}, "row 2: prompt '1' has another text"),
        ([ROW], {"prompts": QUESTIONS}, "row 1: prompt '1' has another text"),
        ([{**ROW, "response": ["a", "b"]}], {}, "it has 2 turns"),
        ([{**ROW, "response": {"x": 1}}], {}, "row 1: response must be text"),
        ([answer("x", 1)], {}, "give a file of prompts"),
        (
            [answer("x", "q1")],
            {"prompts": QUESTIONS},
            "row 1: 'x' answers none of the listed.*'q1'",
        ),
        ([ROW], {"models": ["xx"]}, "Did you mean 'x'"),
        ([ROW], {"missing": "dorp"}, "Did you mean 'drop'"),
        ([ROW], {"candidates": [Candidate("x")]}, "both a live candidate and a model"),
        ([ROW], {"references": [{"prompt_id": 2, "reference": "r"}]}, "None of the references"),
        ("no/such/*.jsonl", {}, "No file found"),
    ],
)
def test_what_cannot_be_joined_is_refused(answers, options, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(answers, **options)


def test_a_file_of_references_replaces_the_prompts_own():
    prompts = [{**question, "reference": ["own"]} for question in QUESTIONS]
    data = load_dataset(
        prompts=prompts, references=[answer("r", 2)], candidates=[Candidate("live")]
    )
    assert [p.reference for p in data.prompts.values()] == [
        ("own", ""),
        ("r2", "again"),
        ("own", ""),
    ]
    assert data.models == ["live"]


def test_settings_find_files_beside_the_toml_and_pick_models(write):
    folder = write("eval [v2]/q.jsonl", QUESTIONS).parent
    write("eval [v2]/answers/all.jsonl", GAPPY)
    table = {"prompts": "q.jsonl", "answers": "answers/*.jsonl", "models": ["x"]}
    data = DataSettings.model_validate(table, context={"folder": folder}).load()
    assert (data.models, len(data.prompts)) == (["x"], 3)
    with pytest.raises(ValidationError):
        DataSettings.model_validate({"answer": "a.csv"})


def test_settings_rank_plain_texts():
    assert DataSettings(texts=["b", "a"], prompt="A name?").load().models == ["b", "a"]
    assert DataSettings(texts={"n": "text"}).load().answers == {"n": {"1": ("text",)}}
    assert not DataSettings().load().prompts
    for bad in (DataSettings(texts=["a", "a"]), DataSettings(texts=["a"], answers="a.csv")):
        with pytest.raises(InputError, match="texts"):
            bad.load()


@pytest.mark.parametrize(
    ("tool", "prompts", "answers", "sizes"),
    [
        ("mt_bench", "question.jsonl", "model_answer", (80, 6, 2)),
        ("arena_hard", "question.jsonl", "model_answer", (50, 3, 1)),
        ("prd", "prompts/vicuna_questions.jsonl", "generations", (80, 5, 1)),
    ],
)
def test_files_load_as_their_tools_wrote_them(shared_data, tool, prompts, answers, sizes):
    folder = shared_data / "native" / tool
    data = load_dataset(folder / answers / "*.jsonl", prompts=folder / prompts)
    texts = [turns for answers in data.answers.values() for turns in answers.values()]
    assert (len(data.prompts), len(data.models), *set(map(len, texts))) == sizes
    assert len(texts) == sizes[0] * sizes[1]
    assert all(prompt.task for prompt in data.prompts.values())
    assert [note for note in data.notes if "25, with 50 prompts" not in note] == []


@pytest.mark.parametrize("own", ["response", "completion", "prediction"])
def test_a_benchmarks_right_answer_is_not_taken_for_the_models(own):
    row = {"question": "2 + 2?", "choices": ["4", "5"], "answer": "4", "output": "4"}
    data = load_dataset([{**row, "model": model, own: f"{model} says"} for model in "xy"])
    assert data.answers["y"] == {"2 + 2?": ("y says",)} and not data.notes


def test_the_same_answers_from_every_model_are_refused_if_another_column_differs():
    rows = [{"prompt": "?", "model": m, "answer": "4", "said": m} for m in "xy"]
    with pytest.raises(InputError, match=r'columns = \{ response = "said" \}'):
        load_dataset(rows)
    for columns in ({"ignore": "said"}, {"response": "answer"}):
        assert "same answers" in load_dataset(rows, columns=columns).notes[0]


@pytest.mark.parametrize("remains", ["#NAME?", "#ERROR!"])
def test_an_answer_that_a_spreadsheet_destroyed_is_missing(write, remains):
    path = write("sheet.csv", f"prompt,model,response\np,x,1\np,y,2\nq,x,3\nq,y,{remains}")
    with pytest.raises(InputError, match="'y' has no answer to 1"):
        load_dataset(path)


def test_numbers_from_pandas_join_as_ids_and_pick_models(write):
    path = write("answers.csv", "prompt_id,model,response\n1.0,7,a\n1.0,13,b\n1.0,70,c")
    data = load_dataset(path, prompts=[{"id": 1, "prompt": "?"}], models=[7, 13])
    assert data.answers == {"13": {"1": ("b",)}, "7": {"1": ("a",)}}


def test_a_spreadsheet_in_a_folder_is_refused_until_it_is_exported(write):
    folder = write("x.csv", "prompt,response\np,a").parent
    for name in ("y.xlsx", "~$y.xlsx"):
        write(name, b"PK")
    with pytest.raises(InputError, match=r"y\.xlsx is a spreadsheet\. Save the sheet as y\.csv"):
        load_dataset(folder)
    assert load_dataset(folder / "*.csv").models == ["x"]
    write("y.csv", "prompt,response\np,b")
    assert load_dataset(folder).models == ["x", "y"]
