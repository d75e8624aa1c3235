import math

import pytest

from benchmarks.view import Scripted, every_cell
from rmo_async import Dataset, rank_sync
from rmo_async.cli.main import main
from rmo_async.data import Answer, Message, Prompt, ToolCall
from rmo_async.errors import InputError
from rmo_async.report.document import Target
from tests.view.runs import MODELS, newest, small_run, weighted_judges

ALL = slice(0, 999)


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    small_run(folder := tmp_path_factory.mktemp("run"))
    return newest(folder).index


@pytest.fixture(scope="module")
def weighted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    rank_sync(MODELS, weighted_judges(), method=every_cell, journal=folder / "journal.db")
    return newest(folder).index


def listed(index, **filters):
    matches, total = index.matches(Target(**filters), ALL)
    assert total == len(matches)
    return [(one.vote.source_id, one.model, one.opponent) for one in matches]


def test_worst_losses_come_first_and_pages_follow_on(index):
    matches, total = index.matches(Target("good"), slice(0, 5))
    found = [(one.vote.source_id, one.score, one.verdicts) for one in matches[:4]]
    assert found == [(0, 0, 2), (0, 0, 2), (1, 0.5, 2), (1, 0.5, 2)]
    assert total == 20 and index.matches(Target("good"), slice(2, 5))[0] == matches[2:]
    assert math.isnan(index.matches(Target("good"), ALL)[0][-1].score)


def test_each_filter(index):
    assert listed(index, model="good", opponent="poor", outcome="lost") == [(0, "good", "poor")]
    assert listed(index, model="poor", opponent="good", outcome="won") == [(0, "poor", "good")]
    beaten_by_poor = [(0, "fair", "poor"), (0, "good", "poor")]
    assert sorted(listed(index, opponent="poor", outcome="lost")) == beaten_by_poor
    assert {id % 2 for id, *_ in listed(index, task="math", judge="judge")} == {1}
    for outcome, prompts in ("flipped", [1] * 3), ("tied", [1] * 3), ("failed", [2] * 2):
        assert [id for id, *_ in listed(index, outcome=outcome)] == prompts
    unknown = [{name: "x"} for name in ("model", "judge", "task", "criterion", "prompt")]
    for nothing in (*unknown, {"model": "good", "opponent": "good"}):
        assert not listed(index, **nothing) and not listed(index, **nothing, outcome="flipped")
        assert not index.outcomes(Target(**nothing), "task")


def test_with_no_model_the_loser_is_named_first(index):
    pairs = [(0, "fair", "poor"), (0, "good", "fair"), (0, "good", "poor")]
    assert sorted(listed(index, prompt="0")) == pairs


@pytest.mark.parametrize(
    ("search", "prompts"),
    [
        ("étrange", [3] * 3),
        ("7 QUESTION", [7] * 3),
        ("étrange  poor**", [3] * 2),
        ('"poor** on 4"', [4] * 2),
        ('"7 question"', []),
        ("%", []),
    ],
)
def test_search_wants_each_word_somewhere_in_any_case(index, search, prompts):
    assert [id for id, *_ in listed(index, search=search)] == prompts


def test_search_finds_a_tools_name_and_puts_a_prompts_id_first(tmp_path):
    prompts = {id: Prompt(id, (text,)) for id, text in (("a", "See q 17."), ("q 17", "Hello"))}
    used_tool = Answer([[Message("assistant", (ToolCall("get_weather", "{}"),))]])
    answers = {"x": {"a": used_tool, "q 17": ("Hi",)}, "y": dict.fromkeys(prompts, ("No",))}
    judge = Scripted("judge", Dataset(prompts, answers), lambda query: float(query.left == "y"))
    rank_sync(["x", "y"], [judge], method=every_cell, journal=tmp_path / "journal.db")
    index = newest(tmp_path).index
    assert [id for id, *_ in listed(index, search="weather")] == ["a"]
    assert [id for id, *_ in listed(index, search="q 17")] == ["q 17", "a"]
    with pytest.raises(InputError, match="12 words"):
        listed(index, search=" ".join("abcdefghijklm"))


def test_outcomes_follow_the_judges_weights(weighted):
    pair = Target("good", "poor")
    assert [one.score for one in weighted.matches(pair, ALL)[0]] == [0.25] * 4 + [0.75] * 8
    assert weighted.outcomes(pair, "criterion") == {"accuracy": (4, 0, 8), "tone": (12, 0, 0)}


@pytest.mark.parametrize("by", ["model", "opponent", "task", "judge", "criterion"])
def test_each_count_is_the_length_of_the_list_behind_it(weighted, by):
    filters = Target(task="math") if by == "model" else Target("fair")
    outcomes = weighted.outcomes(filters, by)
    assert len(outcomes) > 1
    for name, counts in outcomes.items():
        for outcome, count in counts._asdict().items():
            assert (
                weighted.matches(filters._replace(outcome=outcome, **{by: name}), ALL)[1] == count
            )


def test_a_loss_opens_on_a_lost_sample_and_a_win_on_a_won_one(weighted):
    def scores(model, opponent, first=()):
        samples, whole, _ = weighted.samples(Target(model, opponent, prompt="q3"), first, ALL)
        return samples, whole.score, [sample.score for sample in samples]

    samples, *lost = scores("good", "poor")
    assert lost == [0.25, [0, 0, 0.75]] and scores("poor", "good")[1:] == (0.75, [1, 1, 0.25])
    vote = next(vote for vote in samples[-1].votes if vote.left == "good")
    assert scores("good", "poor", (vote.left_text, vote.right_text))[2] == [0.75, 0, 0]


def test_a_missing_or_foreign_journal_is_named(tmp_path, capsys):
    assert main(["view", str(tmp_path)]) == 2
    (tmp_path / "journal.db").write_text("not a database, though long enough to be read as one")
    assert main(["view", str(tmp_path), "--port", "0"]) == 3
    assert "is not a journal" in capsys.readouterr().err
