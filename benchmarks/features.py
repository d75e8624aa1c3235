"""The jobs that `make bench` times: how to make each one's inputs, and the code that does it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator

from benchmarks import history, images, readers, view
from rmo_async.methods.registry import METHODS
from tests.llm.judging import answers_in, criteria_in
from tests.llm.server import Call, longer_wins

# The library's side of `rmo run`: the same oracles and settings, with no display and no outputs.
ORACLES = """
import tomllib
from rmo_adapters import LLMCandidate, LLMJudge, Replay
from rmo_adapters.simulated_settings import SimulatedSettings
from rmo_async import Budget, Gate, load_dataset, load_texts, rank_sync
options = tomllib.load(open("rmo.toml", "rb"))
(keys,), data = options.pop("oracles"), options.pop("data", {})
if (kind := keys.pop("type")) == "llm":
    if live := [LLMCandidate(**one) for one in options.pop("candidates", [])]:
        data["candidates"] = live
    texts = load_texts(data["texts"]) if "texts" in data else load_dataset(**data)
    names = keys.pop("criterion", ["judge"])
    if "criteria_together" in keys:
        keys["criteria_together"] = names
    oracles = [LLMJudge(name, texts, **keys) for name in names]
elif kind == "replay":
    oracles = Replay.from_file(keys["file"])
else:
    oracles = SimulatedSettings(**keys).build(None)
options |= {"budget": Budget(**options["budget"]), "journal": "library/journal.db"}
"""
RANK = ORACLES + "rank_sync(oracles[0].items, oracles, **options)"
GATE = ORACLES + "rank_sync(['m0', 'm1'], oracles, **options, method=Gate('m0', 'm1'))"
REPORT = "import pathlib, rmo_async.report.outputs as o\no.write_outputs(pathlib.Path('library'))"
SCORER = """
from rmo_adapters import Scorer
from rmo_async import load_dataset, rank_sync
data = load_dataset("answers.csv")
scorer = Scorer("length", data, lambda batch: [len(answer) for _, answer in batch])
rank_sync(data.models, scorer, journal="library/journal.db")
"""
SIMULATE = """
import pathlib
from rmo_adapters import SimulatedJudge
from rmo_async import Instance, simulate
import numpy as np
size, names = int(pathlib.Path("size").read_text()), list("abcdefgh")
qualities = np.random.default_rng(size).normal(np.arange(8)[:, None] / 8, size=(8, size))
judge = SimulatedJudge("judge", names, qualities)
simulate("win-rate", Instance(names, [judge], win_rates=dict.fromkeys(names, 0)), seeds=range(3))
"""
EDIT = "import pathlib\nfile = pathlib.Path('rmo.toml')\nfile.write_text({})"
REUSE = EDIT.format("'reuse = [\"other\"]\\n' + file.read_text()")
# These cut the budget of `scored` to a thousandth, so that a run stops early, and put it back.
CUT = EDIT.format("file.read_text().replace('000\\n[[', ' # cut\\n[[')")
RESTORE = EDIT.format("file.read_text().replace(' # cut', '000')")
COMPARE = """
from pathlib import Path
from rmo_async.history.comparison import compare
compare((Path("rmo-out/journal.db"), 1), (Path("rmo-out/journal.db"), 2))
"""
_MODELS = 12


@dataclass(frozen=True)
class Feature:
    name: str
    size: int
    unit: str
    prepare: Callable[[Path, int, Generator], object]
    library: str | None
    command: str | None
    first: tuple[str, ...] = ()
    """Code to run beforehand, untimed."""


def rmo(arguments: str) -> str:
    return f"from rmo_async.cli.main import main\nassert main({arguments.split()!r}) in (0, 11, 12)"


def settings(folder: Path, calls: int, oracle: str, *options: str) -> None:
    lines = *options, f"budget.calls = {calls}", "[[oracles]]", oracle
    (folder / "rmo.toml").write_text("\n".join(lines))


def llm(url: str, *keys: str) -> str:
    return "\n".join(
        (f'type = "llm"\nmodel = "judge"\nbase_url = "{url}"\nconcurrency = 64', *keys)
    )


def server_reply(call: Call) -> object:
    """The longer answer wins, in a pair or a group and by every criterion. A grade is a length."""
    lengths = {letter: len(text) for letter, text in answers_in(call).items()}
    names = criteria_in(call)
    if len(lengths) == 1:
        mark = str(lengths["A"] // 20)
    elif len(lengths) > 2 or names:
        mark = " > ".join(sorted(lengths, key=lengths.get, reverse=True))
    else:
        return longer_wins(call)
    return "\n".join(f"{name}: [[{mark}]]" for name in names) or f"[[{mark}]]"


def simulated(folder: Path, calls: int, random: Generator, method: str) -> None:
    """Close ratings, so the budget ends the run. A trace of faults makes each draw a call."""
    ratings = random.normal(1000, 15, 24)
    table = ", ".join(f"m{number} = {rating:.1f}" for number, rating in enumerate(ratings))
    oracle = f'type = "simulated"\nfaults = 1e-12\nratings = {{ {table} }}'
    top = "top = 4" if method == "top" else ""
    settings(folder, calls, oracle, f'method = "{method}"', "tolerance = 0", top)


def equal_pair(folder: Path, calls: int, random: Generator) -> None:
    settings(folder, calls, 'type = "simulated"\nratings = { m0 = 0, m1 = 0 }', "tolerance = 0")


def scored(folder: Path, answers: int, random: Generator, option: str = "") -> None:
    """Scores that partly follow length. The run ends by itself."""
    prompt, model = np.divmod(np.arange(answers - answers % _MODELS), _MODELS)
    length = random.normal(size=len(model))
    pd.DataFrame(
        {
            "prompt_id": prompt,
            "model": [f"m{number}" for number in model],
            "score": np.round(model / _MODELS + length / 3 + random.normal(size=len(model)), 1),
            "characters": (1000 * np.exp(length / 3)).astype(int),
        }
    ).to_csv(folder / "scores.csv", index=False)
    settings(folder, 100 * answers, 'type = "replay"\nfile = "scores.csv"', option)


def many_scored(folder: Path, calls: int, random: Generator) -> None:
    readers.scores(200 * (2 + calls // 100), random).to_csv(folder / "scores.csv", index=False)
    settings(folder, calls, 'type = "replay"\nfile = "scores.csv"')


def judged(folder: Path, calls: int, random: Generator, oracle: str) -> None:
    """The server prefers the longer answer."""
    answers = readers.answers(20 * (1 + calls // 20))
    lengths = random.integers(50, size=len(answers))
    answers["response"] += ["!" * length for length in lengths]
    answers.to_csv(folder / "answers.csv", index=False)
    settings(folder, calls, oracle, 'data.answers = "answers.csv"')


def live(folder: Path, calls: int, random: Generator, url: str) -> None:
    """Five candidates, whose answers are all as long, so the budget ends the run."""
    prompts = [
        f"Question {number}: " + "why? " * random.integers(50) for number in range(calls // 10)
    ]
    pd.DataFrame({"prompt": prompts}).to_csv(folder / "prompts.csv", index=False)
    table = '\n[[candidates]]\nname = "m{0}"\nmodel = "m{0}"\nbase_url = "{1}"'
    candidates = "".join(table.format(number, url) for number in range(5))
    settings(folder, calls, llm(url) + candidates, 'data.prompts = "prompts.csv"', "tolerance = 0")


def pictured(folder: Path, count: int, random: Generator, oracle: str) -> None:
    images.write_answers(folder, count, inline=False)
    settings(folder, count, oracle, 'data.answers = "answers.jsonl"', "tolerance = 0")


def two_runs(folder: Path, prompts: int, random: Generator) -> None:
    """Eight models, of which one gives new answers for the second run."""
    (folder / "rmo-out").mkdir()
    strengths, world = dict(enumerate(random.normal(0, 0.5, 8))), int(random.integers(10**9))
    for sample in range(2):
        data = history.answers(strengths, prompts, world, {7: sample})
        history.ranked(data, journal=folder / "rmo-out/journal.db")


def many_runs(folder: Path, runs: int, random: Generator) -> None:
    (folder / "rmo-out").mkdir()
    data = history.answers(dict(enumerate(random.normal(0, 0.5, 4))), 20, 0)
    for run in range(runs):
        history.ranked(data, seed=run, journal=folder / "rmo-out/journal.db")


def viewed(folder: Path, verdicts: int, random: Generator) -> None:
    view.large_run(folder, verdicts)


def texts(folder: Path, count: int, random: Generator, oracle: str) -> None:
    lengths = random.integers(1000, size=count)
    rows = {"text": [f"{number:06} " + "a" * length for number, length in enumerate(lengths)]}
    pd.DataFrame(rows).to_csv(folder / "texts.csv", index=False)
    settings(folder, 3 * count, oracle, "top = 10", 'data.texts = "texts.csv"')


def labelled(folder: Path, labels: int, random: Generator) -> None:
    scored(folder, _MODELS * labels // 2, random)
    prompt, pair = np.divmod(np.arange(labels), 2)
    winners = random.choice(["model_a", "model_b", "tie"], labels)
    sides = {"model_a": "m0", "model_b": np.array(["m1", "m2"])[pair]}
    table = pd.DataFrame({"prompt_id": prompt, **sides, "winner": winners})
    table.to_csv(folder / "labels.csv", index=False)


def note_size(folder: Path, size: int, random: Generator) -> None:
    (folder / "size").write_text(str(size))


def sized(module: str, call: str) -> str:
    size = "import pathlib\nsize = int(pathlib.Path('size').read_text())"
    return f"{size}\nfrom benchmarks.{module} import *\n{call}"


def reader(name: str, rows: int, make: Callable, suffix: str) -> Feature:
    file, fits = f"table{suffix}", name.startswith("fit")

    def prepare(folder: Path, rows: int, random: Generator) -> None:
        readers.save(make(rows, random) if fits else make(rows), folder / file)

    call = f"import rmo_async\nrmo_async.{'fit' if fits else 'load_dataset'}('{file}')"
    return Feature(f"{name}, {suffix}", rows, "rows", prepare, call, rmo(f"fit {file}") * fits)


def features(url: str) -> list[Feature]:
    def run(name: str, size: int, unit: str, prepare: Callable, **given: str) -> Feature:
        return Feature(name, size, unit, partial(prepare, **given), RANK, rmo("run"))

    both = RANK, rmo("run")
    styled = (
        "import rmo_async\nrmo_async.fit('scores.csv', style=True)",
        rmo("fit scores.csv --style"),
    )
    batches = llm(url, "batch = true", "poll_seconds = 0.01")
    asked = partial(judged, oracle=llm(url))
    gate = rmo("gate --candidate m0 --baseline m1")
    browse = "from benchmarks.view import browse\nbrowse()"
    criteria = 'criterion = ["correctness", "helpfulness", "conciseness"]'
    ways = {
        "in groups of 5": ["answers_per_call = 5"],
        "grading alone": ["answers_per_call = 1"],
        "three criteria apart": [criteria],
        "three criteria in one call": [criteria, "criteria_together = true"],
        "with logprobs": ['verdict = "logprobs"'],
    }
    # Each run leaves its journal under a new name, which `reuse` then gives.
    moved = RANK + "\nimport os\nos.rename('library', 'other')", REUSE
    stopped = CUT, *both, RESTORE
    return [
        run("default run, 12 models", 3_000, "answers", scored),
        Feature("running it again", 3_000, "answers", scored, *both, first=both),
        Feature("resuming it", 3_000, "answers", scored, *both, first=stopped),
        Feature("reusing its verdicts", 3_000, "answers", scored, *both, first=moved),
        Feature("its report", 3_000, "answers", scored, REPORT, rmo("report rmo-out"), first=both),
        run("with style control", 3_000, "answers", scored, option="style_control = true"),
        run("until proven", 3_000, "answers", scored, option='until = "proven"'),
        run("its best 3", 3_000, "answers", scored, option="top = 3"),
        run("default run, 200 models", 10_000, "calls", many_scored),
        *(run(f"{name}, simulated", 5_000, "calls", simulated, method=name) for name in METHODS),
        run("LLM judge, on loopback", 1_000, "calls", asked),
        *(run(way, 1_000, "calls", judged, oracle=llm(url, *keys)) for way, keys in ways.items()),
        run("live candidates", 500, "calls", live, url=url),
        run("images of 1 MB", 50, "images", pictured, oracle=llm(url)),
        Feature("a reward model", 2_000, "answers", asked, SCORER, None),
        run("in batches", 1_000, "calls", judged, oracle=batches),
        run("best 10 texts", 1_000, "texts", texts, oracle=llm(url)),
        Feature("dry run", 5_000, "answers", asked, None, rmo("run --dry-run")),
        Feature("gate", 1_000, "calls", equal_pair, GATE, gate),
        Feature("rmo check", 500, "labels", labelled, None, rmo("check --labels labels.csv")),
        Feature("rmo history", 20, "runs", many_runs, None, rmo("history")),
        Feature("rmo compare", 40, "prompts", two_runs, COMPARE, rmo("compare")),
        Feature("rmo view, start-up and 11 pages", 20_000, "verdicts", viewed, None, browse),
        Feature("simulate, 3 seeds", 100, "prompts", note_size, SIMULATE, None),
        Feature(
            "people's votes", 500, "votes", note_size, sized("voting", "cast_votes(size)"), None
        ),
        Feature(
            "scheduler", 20_000, "calls", note_size, sized("scheduler", "ours('j', size, 64)"), None
        ),
        Feature("fit with style", 30_000, "rows", scored, *styled),
        *(
            reader("fit votes", 100_000, readers.votes, kind)
            for kind in (".csv", ".jsonl", ".parquet")
        ),
        reader("read answers", 5_000, readers.answers, ".csv"),
        reader("read transcripts", 2_000, readers.transcripts, ".jsonl"),
        reader("read inspect_ai's log", 500, readers.inspect_log, ".eval"),
        reader("read promptfoo's log", 2_000, readers.promptfoo_log, ".json"),
    ]
