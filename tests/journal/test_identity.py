"""An oracle that has changed under one name and version reuses nothing and spends nothing."""

import io
import linecache
import os
import random
import re
import runpy
import subprocess
import sys
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import pytest

from rmo_adapters import Scorer
from rmo_async import Budget, Dataset, FunctionOracle, InputError, Oracle
from rmo_async import rank as rank_with
from rmo_async.data.answer_oracle import AnswerOracle
from rmo_async.protocol import Request, Step
from rmo_async.testing import FaultyOracle
from tests.scheduler.parts import PAIR, draws

DATA = Dataset.from_texts({"a": "one", "b": "three"})


def both_ways(problem):
    case = 0 if problem.finite else None
    first, second = yield Step([Request(0, 0, 1, case), Request(0, 1, 0, case)], 2)
    return [0, 1] if first.total > second.total else [1, 0]


rank = partial(rank_with, method=both_ways)


def favours(item, query):
    return float(query.left == item)


def closure(item):
    return lambda query: favours(item, query)


def in_a_table(item):
    table = {"scores": np.array([item == "a", item == "b"]), "calls": 0}

    def judge(query):
        table["calls"] += 1
        return float(table["scores"][PAIR.index(query.left)])

    return judge


def defined(source, name="judge"):
    def make(item):
        exec(source.replace("ITEM", repr(item)), scope := {"Oracle": Oracle, "cache": cache})
        return scope[name]

    return make


class Favours(Oracle):
    def __init__(self, item, api_key=None, headers=None, **options):
        super().__init__("favours", **options)
        self.item = item

    async def compare(self, query):
        return favours(self.item, query)


@dataclass
class Callable:
    item: str

    def __call__(self, query):
        return favours(self.item, query)


MAKERS = {
    "argument": Favours,
    "keyword": lambda item: Favours(item=item),
    "wrapped": lambda item: FaultyOracle(Favours(item)),
    "closure": closure,
    "named closure": lambda item: FunctionOracle(closure(item), name="judge"),
    "partial": lambda item: partial(favours, item),
    "table beside a counter": in_a_table,
    "callable object": Callable,
    "bound method": lambda item: Callable(item).__call__,
    "code": defined("def judge(q): return q.left == ITEM"),
    "default": defined("def judge(q, best=ITEM): return q.left == best"),
    "global": defined("BEST = [ITEM]\ndef judge(q): return any(q.left == x for x in BEST[:1])"),
    "parsed argument": defined(
        "import argparse, random\nargs = argparse.Namespace(best=ITEM, budget=random.random())\n"
        "def judge(q): return q.left == args.best"
    ),
    "helper": defined("@cache\ndef best(): return ITEM\ndef judge(q): return q.left == best()"),
    "method": defined(
        "class J(Oracle):\n __module__ = 'mine'\n async def compare(self, q): return q.left == ITEM"
        "\njudge = J('j')"
    ),
    "scorer": lambda item: Scorer(
        "reward", DATA, lambda batch: [text == DATA.answers[item]["1"][0] for _, text in batch]
    ),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
async def test_a_change_stops_the_run_and_the_same_oracle_resumes(tmp_path, make):
    first = await rank(PAIR, make("a"), journal=tmp_path / "j")
    with pytest.raises(InputError, match=r"has changed.*\n.*new version.*same_as"):
        await rank(PAIR, make("b"), journal=tmp_path / "j")
    again = await rank(PAIR, make("a"), journal=tmp_path / "j")
    assert (again.order, again.spent.calls) == (["a", "b"], 0)
    assert again.spent_in_journal.calls == first.spent.calls


class ByRubric(Favours):
    def __init__(self, file):
        super().__init__(Path(file).read_text())


@pytest.mark.parametrize(
    "make",
    [
        lambda: ByRubric("rubric.txt"),
        lambda: ByRubric(Path("rubric.txt").absolute()),
        lambda: lambda query: favours(Path("rubric.txt").read_text(), query),
        lambda: lambda query: os.getenv("JUDGE_KEY") and favours(os.environ["BEST"], query),
    ],
)
async def test_an_edited_file_or_variable_stops_the_run(tmp_path, monkeypatch, make):
    def run(item, key):
        Path("rubric.txt").write_text(item)
        monkeypatch.setenv("BEST", item)
        monkeypatch.setenv("JUDGE_KEY", key)
        return rank(PAIR, make(), journal="j")

    monkeypatch.chdir(tmp_path)
    await run("a", "old")
    assert (await run("a", "new")).spent.calls == 0
    with pytest.raises(InputError, match=r"differs: .*(the file's text|variable BEST)"):
        await run("b", "old")


async def test_a_log_that_the_oracle_writes_stops_nothing_even_after_crashes(tmp_path, monkeypatch):
    log = tmp_path / "calls.txt"

    async def judge(query):
        with log.open("a") as file:
            file.write("called\n")
        return favours("a", query)

    monkeypatch.setattr("rmo_async.scheduler.identity.Identities.learn_state", lambda self: None)
    for calls in 2, 4, 6:
        budget = Budget(calls=calls)
        ranking = await rank(PAIR, judge, method=draws(9), budget=budget, journal=tmp_path / "j")
    assert ranking.spent_in_journal.calls == 6


async def test_the_user_chooses_to_judge_again_or_to_keep_the_verdicts(tmp_path):
    def run(item, **options):
        return rank(PAIR, Favours(item, **options), journal=tmp_path / "j")

    await run("a")
    with pytest.raises(InputError, match="differs: argument item") as error:
        await run("b")
    assert (await run("b", version="2")).order == ["b", "a"]
    token = re.search(r'same_as = "(\w+)"', str(error.value))[1]
    for options in ({"same_as": token}, {}):
        kept = await run("b", **options)
        assert (kept.order, kept.spent.calls) == (["a", "b"], 0)
    with pytest.raises(InputError, match="has changed"):
        await run("c", same_as=token)


async def test_what_can_change_no_verdict_stops_nothing(tmp_path):
    seen, count = [], 0

    def counting(query):
        nonlocal count
        count += 1
        seen.append(query)
        return favours("a", query)

    class Longer(AnswerOracle):
        def __init__(self, texts):
            super().__init__("longer", texts)

        async def compare(self, query):
            return float(max(self.answers(query)) == self.answers(query)[0])

    edited = Dataset.from_texts({"a": "one", "b": "three", "c": "more"})
    commented = defined("# Who wins?\n\ndef judge(q):\n    # This one.\n    return q.left == ITEM")
    for number, (old, new) in enumerate(
        [
            (counting, counting),
            (Favours("a", api_key="old"), Favours(item="a", api_key="new", concurrency=2)),
            (Favours("a", headers={"x-api-key": "1"}), Favours("a", headers={"x-api-key": "2"})),
            (MAKERS["code"]("a"), commented("a")),
            (Longer(DATA), Longer(edited)),
        ]
    ):
        await rank(PAIR, old, journal=tmp_path / f"{number}.db")
        assert (await rank(PAIR, new, journal=tmp_path / f"{number}.db")).spent.calls == 0


async def test_an_oracle_that_never_gave_a_verdict_may_be_mended(tmp_path):
    broken = defined("def judge(q): return {}[ITEM]")("a")
    assert (await rank(PAIR, broken, journal=tmp_path / "j")).stopped == "oracle-failed"
    assert (await rank(PAIR, MAKERS["code"]("a"), journal=tmp_path / "j")).stopped == "done"


def test_it_holds_across_processes_for_a_key_of_rmo_toml(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from rmo_async import Oracle\n"
        "class Judge(Oracle):\n"
        "    def __init__(self, best, **options):\n"
        "        super().__init__('judge', **options)\n"
        "        self.best = best\n"
        "    async def compare(self, query):\n"
        "        return query.left in {'x', 'y', 'z', self.best} and query.left not in {'p', 'q'}\n"
    )

    def run(best):
        settings = f'items = ["a", "b"]\n[[oracles]]\ntype = "mine:Judge"\nbest = "{best}"\n'
        (tmp_path / "rmo.toml").write_text(settings)
        command = "from rmo_async.cli.main import main; raise SystemExit(main(['run']))"
        return subprocess.run(
            [sys.executable, "-c", command], cwd=tmp_path, capture_output=True, text=True
        )

    first, changed = run("a"), run("b")
    assert (first.returncode, changed.returncode) == (0, 2)
    assert "What differs: argument best. " in " ".join(changed.stderr.split())


def module(tmp_path, source):
    """Its `judge`, as a new process would load it."""
    (file := tmp_path / "mine.py").write_text(source)
    linecache.clearcache()
    return runpy.run_path(str(file))["judge"]


def paid(function, **options):
    """It is never asked again, so only its ingredients can show a change."""
    return FunctionOracle(function, usd_per_call=0.01, budget=Budget(usd=1), **options)


@pytest.mark.parametrize(
    "reads",
    ["open('best.csv').read()", "(Path('tables') / 'best.csv').read_text()", "FILE.read_text()"],
)
async def test_an_edited_table_stops_a_paid_oracle(tmp_path, monkeypatch, reads):
    def run(best):
        Path("tables/best.csv" if "tables" in reads else "best.csv").write_text(best)
        source = "from pathlib import Path\nFILE = Path('best.csv')\ndef judge(query):\n"
        judge = module(tmp_path, f"{source}    return query.left == {reads}")
        return rank(PAIR, paid(judge), method=draws(4), journal="j")

    monkeypatch.chdir(tmp_path)
    Path("tables").mkdir()
    await run("a")
    assert (await run("a")).spent.calls == 0
    with pytest.raises(InputError, match="the file's text"):
        await run("b")


@pytest.mark.parametrize(
    "clock",
    ["time.time()", "time.time_ns()", "time.monotonic()", "datetime.now()", "str(datetime.now())"],
)
async def test_an_oracle_that_mentions_its_start_time_resumes(tmp_path, clock):
    source = f"import time\nfrom datetime import datetime\nSTART = {clock}\n"
    for calls in 4, 0:
        judge = module(tmp_path, f"{source}def judge(query):\n    return START and 1")
        ranking = await rank(PAIR, paid(judge), method=draws(4), journal=tmp_path / "j")
        assert ranking.spent.calls == calls


async def test_source_counts_but_not_its_comments_or_the_rest_of_its_line(tmp_path):
    def run(source):
        oracle = paid(module(tmp_path, source))
        return rank(PAIR, oracle, method=draws(4), journal=tmp_path / "j")

    await run("judge, calls = lambda query: query.left < query.right, 10")
    same = "# Who wins?\njudge, calls = lambda query: (query.left<query.right), 99"
    assert (await run(same)).spent.calls == 0
    with pytest.raises(InputError, match="differs: code > its source"):
        await run("judge, calls = lambda query: query.left > query.right, 10")


async def test_depends_on_covers_a_folder_and_must_exist(tmp_path):
    def run(folder):
        oracle = paid(lambda query: 1, depends_on=folder)
        return rank(PAIR, oracle, method=draws(4), journal=tmp_path / "j")

    (weights := tmp_path / "weights").mkdir()
    (weights / "one").write_text("1")
    await run(weights)
    assert (await run([str(weights)])).spent.calls == 0
    (weights / "one").write_text("2")
    with pytest.raises(InputError, match="differs: depends_on weights"):
        await run(weights)
    with pytest.raises(InputError, match="does not exist"):
        await run(tmp_path / "typo")


async def test_a_free_oracle_is_asked_again_and_so_shows_a_hidden_change(tmp_path):
    hidden = io.StringIO("a")  # No ingredient looks inside it.

    async def judge(query):
        return favours(hidden.getvalue(), query)

    def run(**options):
        oracle = FunctionOracle(judge, **options)
        return rank(PAIR, oracle, method=draws(20), journal=tmp_path / "j")

    await run()
    assert (await run()).spent.calls == 0
    hidden.write("b")
    assert (await run(budget=Budget(calls=20))).spent.reused == 20  # A cap allows no such call.
    with pytest.raises(InputError, match="its verdict on 'a' against 'b'") as error:
        await run()
    for options in ({"same_as": re.search(r'same_as = "(\w+)"', str(error.value))[1]}, {}):
        assert (await run(**options)).spent.reused == 20


async def test_a_noisy_oracle_is_not_taken_to_have_changed(tmp_path):
    chance = random.Random(0)

    async def judge(query):
        return chance.random() < 0.9

    for number in range(10):
        for _ in range(2):
            ranking = await rank(PAIR, judge, method=draws(8), journal=tmp_path / f"{number}")
        assert ranking.spent.reused == 8
