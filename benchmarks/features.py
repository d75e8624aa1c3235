"""The jobs that `make bench` times: how to make each one's inputs, and the code that does it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import readers, view
from rmo_async.methods.registry import METHODS

# The library's side of `rmo run`: the same oracles and settings, with no display and no outputs.
ORACLES = """
import tomllib
from rmo_adapters import LLMJudge, Replay
from rmo_adapters.simulated_settings import SimulatedSettings
from rmo_async import Budget, Gate, load_dataset, load_texts, rank_sync
options = tomllib.load(open("rmo.toml", "rb"))
(keys,), data = options.pop("oracles"), options.pop("data", {})
if (kind := keys.pop("type")) == "llm":
    texts = load_texts(data["texts"]) if "texts" in data else load_dataset(data["answers"])
    oracles = [LLMJudge("judge", texts, **keys)]
elif kind == "replay":
    oracles = Replay.from_file(keys["file"])
else:
    oracles = SimulatedSettings(**keys).build(None)
options |= {"budget": Budget(**options["budget"]), "journal": "library/journal.db"}
"""
RANK = ORACLES + "rank_sync(oracles[0].items, oracles, **options)"
GATE = ORACLES + "rank_sync(['m0', 'm1'], oracles, **options, method=Gate('m0', 'm1'))"
REPORT = "import pathlib, rmo_async.report.outputs as o\no.write_outputs(pathlib.Path('library'))"
_MODELS = 12


@dataclass(frozen=True)
class Feature:
    name: str
    size: int
    unit: str
    prepare: Callable[[Path, int], object]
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


def simulated(folder: Path, calls: int, method: str) -> None:
    """Close ratings, so the budget ends the run. A trace of faults makes each draw a call."""
    ratings = np.random.default_rng(calls).normal(1000, 15, 24)
    table = ", ".join(f"m{number} = {rating:.1f}" for number, rating in enumerate(ratings))
    oracle = f'type = "simulated"\nfaults = 1e-12\nratings = {{ {table} }}'
    top = "top = 4" if method == "top" else ""
    settings(folder, calls, oracle, f'method = "{method}"', "tolerance = 0", top)


def equal_pair(folder: Path, calls: int) -> None:
    settings(folder, calls, 'type = "simulated"\nratings = { m0 = 0, m1 = 0 }', "tolerance = 0")


def scored(folder: Path, answers: int, option: str = "") -> None:
    """Scores that partly follow length. The run ends by itself."""
    random = np.random.default_rng(answers)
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


def many_scored(folder: Path, calls: int) -> None:
    readers.scores(200 * (2 + calls // 100)).to_csv(folder / "scores.csv", index=False)
    settings(folder, calls, 'type = "replay"\nfile = "scores.csv"')


def judged(folder: Path, calls: int, oracle: str) -> None:
    """The server prefers the longer answer."""
    answers = readers.answers(20 * (1 + calls // 20))
    lengths = np.random.default_rng(calls).integers(50, size=len(answers))
    answers["response"] += ["!" * length for length in lengths]
    answers.to_csv(folder / "answers.csv", index=False)
    settings(folder, calls, oracle, 'data.answers = "answers.csv"')


def texts(folder: Path, count: int, oracle: str) -> None:
    lengths = np.random.default_rng(count).integers(1000, size=count)
    rows = {"text": [f"{number:06} " + "a" * length for number, length in enumerate(lengths)]}
    pd.DataFrame(rows).to_csv(folder / "texts.csv", index=False)
    settings(folder, 3 * count, oracle, "top = 10", 'data.texts = "texts.csv"')


def labelled(folder: Path, labels: int) -> None:
    scored(folder, _MODELS * labels // 2)
    prompt, pair = np.divmod(np.arange(labels), 2)
    winners = np.random.default_rng(labels).choice(["model_a", "model_b", "tie"], labels)
    sides = {"model_a": "m0", "model_b": np.array(["m1", "m2"])[pair]}
    table = pd.DataFrame({"prompt_id": prompt, **sides, "winner": winners})
    table.to_csv(folder / "labels.csv", index=False)


def note_size(folder: Path, size: int) -> None:
    (folder / "size").write_text(str(size))


def sized(module: str, call: str) -> str:
    size = "import pathlib\nsize = int(pathlib.Path('size').read_text())"
    return f"{size}\nfrom benchmarks.{module} import *\n{call}"


def reader(name: str, rows: int, make: Callable, suffix: str) -> Feature:
    file, fits = f"table{suffix}", name.startswith("fit")

    def prepare(folder: Path, rows: int) -> None:
        readers.save(make(rows), folder / file)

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
    return [
        run("default run, 12 models", 3_000, "answers", scored),
        Feature("resuming it", 3_000, "answers", scored, *both, first=both),
        Feature("its report", 3_000, "answers", scored, REPORT, rmo("report rmo-out"), first=both),
        run("with style control", 3_000, "answers", scored, option="style_control = true"),
        run("default run, 200 models", 10_000, "calls", many_scored),
        *(run(f"{name}, simulated", 5_000, "calls", simulated, method=name) for name in METHODS),
        run("LLM judge, on loopback", 1_000, "calls", asked),
        run("in batches", 1_000, "calls", judged, oracle=batches),
        run("best 10 texts", 1_000, "texts", texts, oracle=llm(url)),
        Feature("dry run", 5_000, "answers", asked, None, rmo("run --dry-run")),
        Feature("gate", 1_000, "calls", equal_pair, GATE, gate),
        Feature("rmo check", 500, "labels", labelled, None, rmo("check --labels labels.csv")),
        Feature("rmo view, 9 pages", 20_000, "verdicts", view.large_run, None, browse),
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
