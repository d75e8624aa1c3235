"""Texts from a file, through to the example and its guide."""

import json
import shutil
from pathlib import Path

import pytest

from rmo_adapters import LLMJudge
from rmo_async import InputError, Query, load_texts
from rmo_async.cli.main import main
from rmo_async.data.settings import DataSettings
from tests.llm.server import JudgeServer
from tests.test_docs import ROOT, blocks


def loaded(tmp_path, content, name="texts.csv", **options):
    (tmp_path / name).write_text(content, encoding="utf-8")
    data = load_texts(tmp_path / name, **options)
    return {item: answers["1"][0] for item, answers in data.answers.items()}


def test_a_column_of_any_table_gives_the_texts(tmp_path):
    named, columns = {"1": "a, b", "2": "c"}, {"text": "Review", "id": "No"}
    assert loaded(tmp_path, 'id,text\n2,c\n1,"a, b"\n') == named
    assert loaded(tmp_path, "Reviews of May\nno;review\n1;a, b\n2;c\n", columns=columns) == named
    assert loaded(tmp_path, '{"id": 1, "text": "a, b"}\n{"id": 2, "text": "c"}', "x.jsonl") == named
    assert loaded(tmp_path, "review\nx\ny\nx\n", columns={"text": "review"}) == {"x": "x", "y": "y"}
    assert "Repeated rows" in load_texts([{"text": "x"}] * 2).notes[0]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("id,review\n1,x\n", {}, "such as text. It starts with 'id,review'"),
        ("id,text\n1,x\n2,\n", {}, "row 3: text is empty"),
        ("id,text\n1,#NAME?\n", {}, "row 2: .*spreadsheet's error"),
        ("id,text\n1,x\n1,y\n", {}, "row 3: '1' had another text"),
        ("id,text\n,x\n", {}, "row 2: id is empty"),
        ("id,text\n1,x\n", {"id": "key"}, "gives 'key' for id, but no file has it"),
        ("query,text\nq,x\n,y\nr,z\n", {}, "row 4: query is 'r' here and 'q' before"),
        pytest.param(f"text\n{'x' * 100_001}", {}, "row 2: .*Add a column named id", id="long"),
        ("id,text\n1,x\n", {"txt": "text"}, "Did you mean 'text'"),
    ],
)
def test_a_bad_file_names_its_row_and_cause(tmp_path, content, columns, message):
    with pytest.raises(InputError, match=message):
        loaded(tmp_path, content, columns=columns)


def test_a_judge_sees_the_query_and_the_context_and_names_the_columns_that_it_does_not():
    rows = [
        {"id": id, "query": "Who makes honey?", "title": title, "doc": {"body": body}}
        for id, title, body in [("a", "Bees", "<think>Hm.</think>We do."), ("b", "Cows", "Not us.")]
    ]

    def shown(columns=(), prompt="", **options):
        data = load_texts(rows, prompt=prompt, columns={"text": "doc.body", **dict(columns)})
        judge = LLMJudge("j", data, model="m", base_url="http://127.0.0.1:1/v1", **options)
        return str(judge.messages(Query("a", "b", "1"))), " ".join(judge.notes)

    request, notes = shown()
    assert "Who makes honey?" in request
    assert "We do." in request
    assert "Hm." not in request
    assert "will not see: 'title'." in notes
    template = "{{ title_a }} {{ answer_a }} {{ title_b }} {{ answer_b }}"
    for request, notes in (shown({"context": "title"}), shown(template=template)):
        assert request.index("Bees") < request.index("We do.") < request.index("Cows")
        assert not notes
    request, notes = shown({"ignore": "title"}, prompt="Which is shorter?")
    assert "honey" not in request
    assert "will not see: 'query'." in notes


def test_a_list_of_files_is_not_ranked_by_their_names():
    with pytest.raises(InputError, match="texts lists files"):
        DataSettings(texts=["may.csv", "june.jsonl.gz"]).load()


def test_the_guide_runs_the_example(tmp_path, monkeypatch, capsys):
    guide, example = ROOT / "docs/guides/find-the-best-texts.md", Path("examples/best_texts")
    shutil.copytree(ROOT / example, tmp_path / example)
    monkeypatch.chdir(tmp_path / example)
    settings = Path("rmo.toml").read_text()
    assert blocks(guide, "toml")[0].content in settings
    texts = load_texts("reviews.csv", columns={"text": "review"}).answers
    with JudgeServer() as longer_wins:
        Path("rmo.toml").write_text(settings.replace("http://127.0.0.1:8080/v1", longer_wins.url))
        for command in blocks(guide, "sh"):
            assert main(command.content.split()[1:]) == 0
    shown = capsys.readouterr().out
    assert "will probably take about" in shown
    assert "In top 5 (est.)" in shown
    [result] = tmp_path.rglob("leaderboard.json")
    lengths = {item: len(answers["1"][0]) for item, answers in texts.items()}
    best = [lengths[item] for item in json.loads(result.read_text())["order"]]
    assert sorted(best) == sorted(lengths.values())[-5:]
