import pytest
from pydantic import ValidationError

from rmo_adapters.llm.settings import CandidateSettings, JudgeSettings
from rmo_async import Budget, InputError, Query
from tests.llm.judging import graded, pair


def build(server, data=None, context=None, **table):
    table = {"type": "llm", "model": "j", "base_url": server.url, **table}
    return JudgeSettings.model_validate(table, context=context).build(data or graded())


def test_one_table_is_one_judge(server):
    (judge,) = build(server, name="helpfulness", verdict="json", tasks=["math"], concurrency=3)
    assert (judge.name, judge.criterion, judge.weight) == ("helpfulness", "helpfulness", 1)
    assert (judge.cases("m0", "m1"), judge.concurrency) == (["0", "2", "4"], 3)
    assert [judge.name for judge in build(server)] == ["j"]


def test_a_panel_shares_the_tables_weight_and_budget(server):
    judges = build(
        server,
        model=["x", "y"],
        criterion=["honesty", "Is it funny?"],
        weight=2,
        budget={"usd": 1, "calls": 10},
    )
    names = ["x/honesty", "x/Is it funny?", "y/honesty", "y/Is it funny?"]
    assert [judge.name for judge in judges] == names
    assert len({judge.fingerprint() for judge in judges}) == 4
    assert {(j.weight, j.budget) for j in judges} == {(0.5, Budget(usd=0.25, calls=2))}
    assert sum(judge.part for judge in judges) == 1


def test_a_judge_for_each_task_keeps_the_criterion_of_its_name(server):
    math, writing = build(server, name="honesty", per_task=True)
    assert (math.name, math.criterion) == ("honesty/math", "honesty")
    assert writing.cases("m0", "m1") == ["1", "3", "5"]
    with pytest.raises(InputError, match="prompt '1', which has no task"):
        build(server, pair(), per_task=True)


def test_a_small_task_counts_as_much_as_a_large_one(server):
    data = graded(prompts=8, tasks=("math", "writing", "writing", "writing"))
    math, writing = build(server, data, per_task=True, weight=3)
    assert (2 * math.weight, 6 * writing.weight) == pytest.approx((12, 12))


@pytest.mark.parametrize("size", [1, 2, 4])
def test_criteria_together_share_one_payer_with_the_whole_budget(server, size):
    table = {"criteria_together": True, "answers_per_call": size, "budget": {"calls": 10}}
    judges = build(server, model=["x", "y"], criterion=["honesty", "Is it funny?"], **table)
    assert [judge.criterion for judge in judges] == ["honesty", "Is it funny?"] * 2
    assert len({judge.fingerprint() for judge in judges}) == 4
    payers = [judge.grader if size == 1 else judge.together for judge in judges]
    assert payers[0] == payers[1] != payers[2] == payers[3]
    assert getattr(judges[0], "grader", judges[0]).budget == Budget(calls=5)
    with pytest.raises(InputError, match="needs a list"):
        build(server, criterion="honesty", **table)


def test_the_template_file_lies_beside_the_settings(server, tmp_path):
    (tmp_path / "own.jinja").write_text("{{ answer_a }}|{{ answer_b }}")
    (judge,) = build(
        server, context={"folder": tmp_path}, template_file="own.jinja", name="honesty"
    )
    assert judge.messages(Query("m0", "m1", "0")) == [
        ("user", "Answer 0. word|Answer 0. word word")
    ]
    with pytest.raises(InputError, match=r"absent\.jinja"):
        build(server, context={"folder": tmp_path}, template_file="absent.jinja")


@pytest.mark.parametrize("table", [{"template": "own.jinja"}, {"model": []}, {"api_key": "s3cret"}])
def test_bad_tables_are_refused(server, table):
    with pytest.raises(ValidationError) as raised:
        build(server, **table)
    assert "s3cret" not in str(raised.value)


def test_a_candidate_is_named_after_its_model(server):
    candidate = CandidateSettings(model="new", base_url=server.url, version="7").build()
    assert (candidate.name, candidate.version, candidate.paid) == ("new", "7", False)
