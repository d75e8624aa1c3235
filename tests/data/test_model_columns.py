"""A table with a column for each model is read whole, or refused with the setting to paste."""

import tomllib
from pathlib import Path

import pytest

from rmo_async import InputError, load_dataset

CASES = Path(__file__).with_name("cases")


def sheet(write, heading, extra=None):
    """Each cell is its column's heading and the row's number. `extra` replaces the last column."""
    rows = [[f"{name} {n}" for name in heading.split(",")] for n in range(4)]
    for row, cell in zip(rows, extra or (), strict=False):
        row[-1] = cell
    return write("a.csv", "\n".join([heading, *map(",".join, rows)]))


@pytest.mark.parametrize(
    ("heading", "models"),
    [
        ("id,Prompt,GPT-4o,my model", ["GPT-4o", "my model"]),
        ("input,base_output,tuned_output", ["base", "tuned"]),
        ("prompt,category,A1 (Output),b (output),C (Output),b (Status)", ["A1", "C", "b"]),
        ("prompt,response,response_time,response_length", ["a"]),
        ("prompt,gpt4,llama_output", ["gpt4", "llama"]),
        ("prompt,Baseline,fine-tuned", ["Baseline", "fine-tuned"]),
    ],
)
def test_a_table_with_one_reading_is_read(write, heading, models):
    assert load_dataset(sheet(write, heading)).models == models


@pytest.mark.parametrize(
    ("heading", "extra", "models"),
    [
        ("prompt,baseline,open_source,low_cost", None, ["baseline", "low_cost", "open_source"]),
        ("prompt,gpt4,llama_output,mistral_output", None, ["gpt4", "llama", "mistral"]),
        ("prompt,x_response,y_response,response_time", None, ["x", "y"]),
        ("prompt,response_x,response_y,response_z", ["1.5", "2", "3", "4"], ["x", "y"]),
        ("prompt,x_output,y_output,output_style", None, ["style", "x", "y"]),
        ("prompt,summary,critique", None, ["critique", "summary"]),
        ("prompt,gpt4,remarks", None, ["gpt4", "remarks"]),
        ("prompt,x,y,notes", None, ["x", "y"]),
        ("prompt,x_answer,y_answer,expected_answer", None, ["x", "y"]),
        ("prompt,answer,x_response,y_response", None, ["x", "y"]),
        ("prompt,x,y,z", ["1.5", "2", "30%", "4"], ["x", "y"]),
        ("prompt,x,y,z", ["Ann", "Bo"] * 2, ["x", "y"]),
        ("prompt,x,y,z", [""] * 4, ["x", "y"]),
        ("prompt,out,llm", ["gpt"] * 4, ["a"]),
    ],
)
def test_any_other_is_refused_and_the_printed_setting_reads_it(write, heading, extra, models):
    path = sheet(write, heading, extra)
    with pytest.raises(InputError, match="not clear which") as refusal:
        load_dataset(path)
    setting = tomllib.loads(str(refusal.value).partition("and set: ")[2])
    assert load_dataset(path, **setting).models == models


def test_models_picks_columns_and_the_rest_are_other_columns(write):
    data = load_dataset(sheet(write, "prompt,x,y_output,answer,z"), models=["x", "y"])
    assert [data.answers[model]["prompt 1"] for model in "xy"] == [("x 1",), ("y_output 1",)]
    assert data.unshown_columns == ["answer", "z"]


def test_a_listed_column_that_no_file_has_is_an_error(write):
    with pytest.raises(InputError, match="gives 'z' for response, but no file has it"):
        load_dataset(sheet(write, "prompt,x,y"), columns={"response": ["x", "y", "z"]})


def test_each_models_latency_and_cost_go_with_its_answers(write):
    data = load_dataset(CASES / "wide-latency.csv")
    assert data.answers == {
        "Alpha": {"Name a fruit.": ("Pear.",)},
        "Beta": {"Name a fruit.": ("Plum.",)},
    }
    seconds = [data.costs[model]["Name a fruit."].seconds for model in data.models]
    assert seconds == pytest.approx([0.8125, 1.2901])
    heading = "prompt,gpt,gpt-mini,cost_gpt,gpt-mini cost,cost"
    data = load_dataset(write("a.csv", f"{heading}\np,a,b,$2,0.5,9"))
    assert data.costs == {"gpt": {"p": (2, None)}, "gpt-mini": {"p": (0.5, None)}}
