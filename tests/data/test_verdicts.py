import csv
import gzip
import io
import json

import duckdb
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmo_adapters import Replay
from rmo_async import fit
from rmo_async.cli.main import main
from rmo_async.data.columns import Headings
from rmo_async.data.readers import csv_file, json_file
from rmo_async.data.verdicts import read_verdicts
from rmo_async.errors import InputError

CLEAN = """judge,prompt_id,model_a,model_b,winner
j,007,NA,Léa 7B,model_a
j,1,Léa 7B,x,tie
k,1,x,NA,model_b
"""
VOTES = [("j", "007", "NA", "Léa 7B", 1), ("j", "1", "Léa 7B", "x", 0.5), ("k", "1", "x", "NA", 0)]
RECORDS = list(csv.DictReader(io.StringIO(CLEAN)))


def rows(source):
    votes = read_verdicts(source)
    prompts = [*votes.prompts, None]
    columns = votes.judge, votes.prompt, votes.left, votes.right, votes.score
    return [
        (votes.judges[judge], prompts[prompt], votes.items[left], votes.items[right], score)
        for judge, prompt, left, right, score in zip(*columns, strict=True)
    ]


def duels(source):
    return [row[2:] for row in rows(source)]


AS_SAVED = {
    "clean.csv": CLEAN,
    "bom.csv": "\ufeff" + CLEAN,
    "crlf.csv": CLEAN.replace("\n", "\r\n"),
    "semicolons.csv": CLEAN.replace(",", ";"),
    "excel-hint.csv": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs.TSV": CLEAN.replace(",", "\t"),
    "spaces.csv": CLEAN.replace(",", ", "),
    "case.csv": CLEAN.replace(
        "prompt_id,model_a,model_b,winner", "promptId,Model A,MODEL-B,Winner"
    ),
    "words.csv": CLEAN.replace(",model_a\n", ",Model A\n").replace("tie", "TIE"),
    "title.csv": "Model comparison; March,,,,\nJudge,Ann\n\n" + CLEAN,
    "blank-rows.csv": CLEAN.replace("\n", "\n\n,,,,\n  \n"),
    "extra-columns.csv": "".join(f"n,{line},,\n" for line in CLEAN.splitlines()),
    "joined.csv": CLEAN.replace("k,1", CLEAN.splitlines()[0] + "\nk,1"),
    "no-break-space.csv": CLEAN.replace(" ", "\xa0", 1),
    "decomposed.csv": CLEAN.replace("é", "e\u0301", 1),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "[odd] name*.csv": CLEAN,
    "lines.jsonl": RECORDS,
    "windows.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "array.json": "\ufeff" + json.dumps(RECORDS, indent=2),
    "pretty.jsonl": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_a_file_as_people_save_it_reads_as_the_clean_one(write, name):
    assert rows(write(name, AS_SAVED[name])) == VOTES


def test_frames_lists_and_parquet_read_as_the_csv(tmp_path):
    frame = pd.DataFrame(RECORDS)
    path = tmp_path / "winner=tie" / "it's [1].parquet"
    path.parent.mkdir()
    duckdb.from_df(frame).write_parquet(str(path))
    for source in (frame, frame.set_index("prompt_id"), RECORDS, iter(RECORDS), path):
        assert rows(source) == VOTES


@given(st.lists(st.text(',;"\n\\]{ é😀', max_size=30), min_size=1, max_size=12), st.integers(1, 40))
def test_a_record_may_cross_any_block_boundary(texts, block):
    records = [{"left": text, "right": "x"} for text in texts]
    table = io.StringIO()
    csv.writer(table, lineterminator="\n").writerows(
        [("left", "right"), *map(dict.values, records)]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_file, "_BLOCK", block)
        patch.setattr(csv_file, "_BLOCK", block + 10)
        for batches, first in (
            (json_file.read_json("", io.StringIO("\n".join(map(json.dumps, records)))), 1),
            (json_file.read_json("", io.StringIO(json.dumps(records, indent=1))), 1),
            (
                csv_file.read_csv(
                    "", io.StringIO(table.getvalue()), Headings([["left"], ["right"]])
                ),
                2,
            ),
        ):
            read = [
                pair for one in batches for pair in zip(one.rows, one.column("left"), strict=True)
            ]
            assert read == list(enumerate(texts, first))


BAD = {
    "word.csv": ("Title\n\n" + CLEAN + "\nj,2,x,NA,dunno\n", "row 8: winner is 'dunno'"),
    "word.jsonl": ([*RECORDS, {**RECORDS[0], "winner": "x"}], "row 4: winner is 'x'"),
    "late.csv": (CLEAN + "j,1,x,NA,tie\n" * 9000 + "j,1,x,NA,?\n", "row 9005: winner is '\\?'"),
    "number.csv": (CLEAN + "j,2,x,NA,1\n", "row 5: winner is '1'"),
    "blank.csv": (CLEAN + "j,2,x,NA,\n", "row 5: winner is empty"),
    "short.csv": (CLEAN + "j,2,x\n", "row 5: model_b is empty"),
    "long.csv": (CLEAN + "j,2,x,NA,tie,tie\n", "row 5: it has 6 cells"),
    "quote.csv": (CLEAN + 'j,2,"x,NA,tie\n', "row 5: .*quote is never closed"),
    "twice.csv": ("left,right,winner,Winner\nx,y,x,y\n", "row 2: two columns are named 'winner'"),
    "no-header.csv": ("x,y,z\n", "no header"),
    "columns.csv": ("model_a,model_b,result\nx,y,x\n", "expected a column named winner.*'result'"),
    "only-header.csv": ("left,right,winner\n", "has no rows"),
    "empty.csv": ("", "is empty"),
    "latin.csv": (CLEAN.encode("cp1252"), "not UTF-8"),
    "wide.csv": (CLEAN.encode("utf-16"), "not UTF-8"),
    "cut.csv.gz": (gzip.compress(CLEAN.encode())[:-12], "ended before"),
    "cut.json": (json.dumps(RECORDS)[:-1], "never closed"),
    "cut.jsonl": (json.dumps(RECORDS[0]) + '\n\n{"judge": "j', "row 3: not valid JSON"),
    "scalars.json": ("[1, 2]", "row 1: expected named fields"),
    "nested.jsonl": ([{**RECORDS[0], "model_a": ["x"]}], "row 1: model_a must be text"),
    "book.xlsx": (b"PK", "Save the sheet as book.csv"),
    "text.parquet": (CLEAN, "as Parquet"),
    "thousands.csv": ("left;right;wins_a;wins_b\nx;y;1.200;3\n", "row 2: .*thousands"),
    "negative.csv": ("left,right,wins_a,wins_b\nx,y,-1,3\n", "row 2: wins_a must be a count"),
    "beside-comma.csv": ("prompt_id;model;score\n1;x;1.200\n1;y;910,5", "row 2: .*thousands"),
    "beside-large.csv": ("prompt_id;model;score\n1;y;910\n1;x;1.200", "row 3: .*thousands"),
    "from-zero.csv": ("model_a,model_b,preference\nx,y,1\nx,y,0", "row 3: .*scale is ambiguous"),
    "three-way.csv": ("left,right,preference\nx,y,2\nx,y,0", "row 3: .*scale is ambiguous"),
    "swapped.csv": ("left,right,winner,Swapped\nx,y,left,0\nx,y,left,1", "row 3: .*reverse"),
    "result.csv": ("winner,loser,how\nx,y,win\nx,y,Draw", "row 3: how is 'Draw'.*mark a tie"),
    "votes.csv": ("left,right,winner,n_votes\nx,y,left,40", "row 2: .*count the votes"),
    "valid.csv": ("left,right,winner,is_valid\nx,y,left,False", "row 2: .*cancel"),
    "error.csv": ("prompt_id,model,score,error\n1,x,,lost\n1,y,0,lost", "row 3: .*cancel"),
    "mark.csv": ("prompt_id,model,score\n1,x,8/10\n", "row 2: score must be a number"),
    "no-prompt.csv": ("model,score\nx,8\n", "row 2: a score needs a prompt_id"),
    "vicuna.jsonl": ([{"answer1_id": "a", "answer2_id": "b", "score": 1}], "name answer ids"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_names_its_file_and_cause(write, name):
    content, cause = BAD[name]
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read_verdicts(write(name, content))


def test_ids_join_across_types_and_stay_text(write):
    pair = {"left": "x", "right": "y", "winner": "left"}
    sources = [
        write("a.jsonl", [{**pair, "question_id": 1}, {**pair, "question_id": 7}]),
        write("b.csv", "question_id,left,right,winner\n1,x,y,left\n007,x,y,left\n"),
        pd.DataFrame([{**pair, "question_id": 1.0}, {**pair, "question_id": None}]),
    ]
    assert [row[1] for row in rows(sources)] == ["1", "7", "1", "007", "1", None]


def test_mt_bench_game_two_was_shown_swapped_and_is_already_mapped_back():
    games = [("model_1", "model_1"), ("tie", "model_2"), ("error", "model_1")]
    common = {"question_id": 81, "model_1": "x", "model_2": "y", "judge": ["gpt-4", "pair-v2"]}
    source = [{**common, "g1_winner": one, "g2_winner": two} for one, two in games]
    expected = [("x", "y", 0.5), ("x", "y", 1), ("y", "x", 0), ("y", "x", 0), ("y", "x", 1)]
    assert sorted(rows(source)) == [("gpt-4", "81", *duel) for duel in expected]
    assert read_verdicts(source).notes == ("Verdicts that failed or are empty, left out: 1.",)


def test_mt_bench_single_scores_leave_out_failures_and_average_turns():
    marks = [("x", 8), ("x", 5), ("y", -1), ("y", 7)]
    source = [{"question_id": 1, "model": m, "score": s, "judgment": ""} for m, s in marks]
    assert read_verdicts(source).table().scores.tolist() == [[6.5], [7]]


@pytest.mark.parametrize("failed", [[("weak", 2, -1)], []])
def test_a_failed_or_absent_turn_is_not_set_against_a_mean_of_two(failed):
    marks = [("weak", 1, 8), *failed, ("strong", 1, 9), ("strong", 2, 5)]
    whole = [("weak", 1, 2), ("weak", 2, 4), ("strong", 1, 1), ("strong", 2, 9)]
    source = [
        {"question_id": id, "model": model, "turn": turn, "score": score, "judgment": ""}
        for id, scores in enumerate([marks, whole])
        for model, turn, score in scores
    ]
    table = read_verdicts(source).table()
    assert [id for id, _ in table.columns] == ["0", "0", "1"]
    assert table.scores[:, 2].tolist() == [5, 3]
    assert Replay.from_file(source)[0].win_rates() == {"strong": 1, "weak": 0}


def test_arena_hard_games_are_not_mapped_back():
    def judged(*scores):
        games = [score and {"score": score} for score in scores]
        return [{"uid": "u", "judge": "j", "model": "new", "baseline": "old", "games": games}]

    assert duels(judged("B>>A", "A>B")) == [("old", "new", 0), ("new", "old", 1)]
    assert duels(judged("A<B", "A=B")) == [("old", "new", 0), ("new", "old", 0.5)]
    assert duels(judged(None, "B>A")) == [("new", "old", 0)]
    older = [{"question_id": "u", "model": "new", "games": [{"score": "A>B"}, {"score": None}]}]
    assert duels(older) == [("baseline", "new", 1)]
    for stray in ("A", "A>>>B", 3):
        assert duels(judged(stray, "B>A")) == [("new", "old", 0)]
        assert "left out: 1" in read_verdicts(judged(stray, "B>A")).notes[0]


def test_alpaca_eval_preferences():
    common = {"instruction": "Hi", "generator_1": "x", "generator_2": "y", "annotator": "j"}
    source = [{**common, "preference": value} for value in (1, 2, 1.25, None, 0)]
    assert rows(source) == [("j", "Hi", "x", "y", score) for score in (1, 0, 0.75, 0.5)]
    with pytest.raises(InputError, match="preference is 3"):
        read_verdicts([{**common, "preference": 3}])


@pytest.mark.parametrize(
    ("table", "scores"),
    [
        ("model_a,model_b,winner x,y,both_bad x,y,model_b", [0.5, 0]),
        ("left,right,winner x,y,left x,y,right x,y,tie", [1, 0, 0.5]),
        ("left,right,label left,right,right right,left,right", [0, 1]),
        ("model_a,model_b,winner x,y,y x,y,a", [0, 1]),
        ("model_a,model_b,winner b,a,a a,c,c", [0, 0]),
        ("model_a,model_b,winner b,a,a b,c,a", [1, 1]),
        ("model_a,model_b,score_a,score_b,winner x,y,1,9,y", [0]),
    ],
)
def test_a_winner_is_a_side_or_a_name(write, table, scores):
    assert read_verdicts(write("v.csv", table.replace(" ", "\n"))).score.tolist() == scores


def test_a_winner_that_could_be_a_side_or_a_name_is_refused(write):
    with pytest.raises(InputError, match=r"row 3: winner is 'a'. That could be a side or a model"):
        read_verdicts(write("v.csv", "model_a,model_b,winner\na,b,a\nb,a,a\n"))


def test_counts_soft_scores_and_losers_give_their_wins(write):
    def wins(text):
        return read_verdicts(write("v.csv", text)).compact().games().wins().tolist()

    assert wins("left,right,wins_a,wins_b,ties,ties_both_bad\ny,x,5,2,1,3") == [[0, 4], [7, 0]]
    soft = "model_a,model_b,winner,score_a,count\nx,y,model_a,0.75,1\ny,x,model_b,0.3,10"
    assert wins(soft) == [[0, 7.75], [3.25, 0]]
    assert wins("winner,loser\nx,y\nx,y\ny,x") == [[0, 2], [1, 0]]


def test_scores_take_decimal_commas_and_gaps(write):
    scores = read_verdicts(write("s.csv", "prompt_id;model;score\n1;x;8,5\n1;y;-0,125\n2;x;NA\n"))
    assert scores.table().scores.tolist() == [[8.5], [-0.125]]
    assert "left out: 1" in scores.notes[0]


def test_what_is_left_out_or_doubtful_is_said(write):
    votes = read_verdicts(write("v.csv", "left,right,winner\nx,x,left\nx,X,left\n"))
    assert len(votes.score) == 1
    assert votes.notes == (
        "Votes of a model against itself, left out: 1.",
        "'x' and 'X' are taken as two models.",
    )


@pytest.mark.parametrize("typed", ["x.", "ｘ"])
def test_a_name_typed_in_another_way_is_pointed_out(typed):
    assert "two models" in read_verdicts([{"left": "x", "right": typed, "winner": "x"}]).notes[0]


def test_a_file_that_two_patterns_match_counts_once(write):
    path = write("votes.csv", CLEAN)
    assert rows([path, path.parent / "*.csv", path.parent]) == VOTES


@pytest.mark.parametrize(
    "text",
    [
        "model_a,model_b,wins_a,wins_b,Draws\nx,y,1,0,2",
        "winner,loser,tie\nx,y,FALSE\nx,y,TRUE\ny,x,1",
        "winner,loser,is_tie\nx,y,0\nx,y,1\ny,x,1",
        "winner,loser,isDraw,Both bad\nx,y,no,no\nx,y,yes,no\ny,x,no,yes",
        "model1,model2,winner,tied\nx,y,x,\nx,y,,1\ny,x,model_a,1",
        "model_1_id,model_2_id,winsA,winsB,ties\nx,y,1,0,2",
        "model_a,model_b,winner_model_a,winner_model_b,winner_tie\nx,y,1,0,0\nx,y,0,0,1\ny,x,0,0,1",
    ],
)
def test_a_column_of_ties_is_never_ignored(write, text):
    assert read_verdicts(write("votes.csv", text)).compact().games().wins().tolist() == [
        [0, 2],
        [1, 0],
    ]


def test_an_id_that_pandas_saved_as_a_float_joins_but_a_version_does_not(write):
    text = (
        "prompt_id,left,right,winner\n1.0,3.0,3,left\n1,3.0,3,left\n1.10,3.0,3,left\n01.0,3,3.0,tie"
    )
    votes = read_verdicts(write("votes.csv", text))
    assert (votes.prompts, votes.items) == (["1", "1.10", "01.0"], ["3.0", "3"])


def test_true_and_false_are_scores_in_a_sheet_as_in_a_frame(write):
    text = "prompt_id,model,score\n1,x,TRUE\n1,y,False"
    assert read_verdicts(write("passed.csv", text)).score.tolist() == [1, 0]


def test_a_column_for_each_model_is_told_the_layout_to_use(write):
    with pytest.raises(InputError, match=r"scores \(prompt_id, model, score\).*'gpt'"):
        read_verdicts(write("wide.csv", "prompt_id,gpt,claude\n1,3,4"))


def test_a_judge_may_be_picked_by_the_number_that_a_frame_holds():
    votes = read_verdicts(pd.DataFrame(RECORDS).assign(judge=[1, 1, 2]))
    assert votes.of_judges(2).judges_present == votes.of_judges([2]).judges_present == ["2"]


def test_a_point_that_is_plainly_decimal_is_read(write):
    for other in ("0.5\n1,z,910", "7"):
        scores = read_verdicts(write("s.csv", f"prompt_id,model,score\n1,x,1.200\n1,y,{other}"))
        assert scores.score[0] == 1.2


def test_alpaca_eval_files_with_an_unnumbered_generator_or_only_equal_outputs():
    row = {"generator": "base", "generator_2": "mine", "output_1": "oak", "output_2": "oak"}
    assert duels([{**row, "preference": 1.75}]) == [("base", "mine", 0.25)]
    assert duels([{**row, "preference": 0}]) == [("base", "mine", 0.5)]
    with pytest.raises(InputError, match="ambiguous"):
        duels([{**row, "output_2": "elm", "preference": 0}])


def test_own_headings_in_python_and_on_the_command_line(write, capsys):
    path = write("v.csv", "One,Two,winner,Best one,flipped,n\nx,y,x,y,1,9\nx,y,y,x,0,1")
    own = {"model_a": "one", "model_b": "Two", "winner": "Best one", "count": "n"}
    assert fit(path, columns={**own, "ignore": "flipped"}).order == ["y", "x"]
    option = ",".join(map("=".join, own.items()))
    assert (
        main(["fit", str(path), "--json", "--columns", option, "--columns", "ignore=flipped"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["votes"] == 10
    with pytest.raises(InputError, match="gives 'Bst' for winner, but no file has it"):
        fit(path, columns={**own, "winner": "Bst", "ignore": ["flipped"]})
    with pytest.raises(InputError, match="Did you mean 'winner'"):
        fit(path, columns={"winer": "Best one"})


def test_the_process_keeps_its_own_limit_on_csv_fields(write):
    before = csv.field_size_limit(100)
    try:
        assert duels(write("v.csv", "left,right,winner,why\nx,y,x," + "w" * 200_000))
        with pytest.raises(InputError):
            duels(write("bad.csv", 'left,right,winner\nx,"y'))
        assert csv.field_size_limit() == 100
    finally:
        csv.field_size_limit(before)


def test_copies_of_a_prompt_are_one_observation_and_keep_their_own_ids():
    def votes(copies, text=True):
        return [
            {"question_id": 10 * n + copy, "left": "x", "right": "y", "winner": "xy"[n % 3 == 0]}
            | ({"question": f"Q{n}?" + " " * copy} if text else {})
            for n in range(12)
            for copy in range(copies)
        ]

    listed = [{"question_id": one["question_id"], "prompt": one["question"]} for one in votes(5)]
    for [oracle] in (Replay.from_file(votes(5)), Replay.from_file(votes(5, False), prompts=listed)):
        cases = oracle.cases("x", "y")
        assert len(set(map(oracle.prompt, cases))) == 12
        assert sorted(map(oracle.source_id, cases)) == [one["question_id"] for one in votes(5)]
    once, copied, distinct = (
        fit(table).ratings["x"] for table in (votes(1), votes(5), votes(5, False))
    )
    assert copied.high - copied.low > 0.9 * (once.high - once.low)
    assert copied.high - copied.low > 2 * (distinct.high - distinct.low)


def test_a_prompt_with_no_id_goes_by_its_whole_text():
    text = " A long instruction. " * 9
    [oracle] = Replay.from_file([{"instruction": text, "left": "x", "right": "y", "winner": "x"}])
    assert oracle.source_id(*oracle.cases("x", "y")) == text


@pytest.mark.parametrize(
    "table",
    [
        "left,right,winner\ngpt-4,y,left\ny,GPT 4,left",
        "prompt_id,model,score\n1,gpt-4,1\n1,y,2\n2,GPT 4,3\n2,y,4",
    ],
)
def test_a_name_typed_in_two_ways_is_refused_if_the_two_never_meet(write, table):
    with pytest.raises(InputError, match="'gpt-4' and 'GPT 4' never meet"):
        read_verdicts(write("v.csv", table))
