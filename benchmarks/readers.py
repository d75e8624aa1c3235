"""The readers' CPU time and peak memory at two sizes, beside pandas only parsing the same file."""

import gzip
import json
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

LOGS = Path(__file__).parents[1] / "tests" / "data" / "logs"
MEASURE = """
import sys, time
{imports}
def peak(): return int(next(l for l in open("/proc/self/status") if "VmHWM" in l).split()[1])
path, before, start = sys.argv[1], peak(), time.process_time()
{work}
print(time.process_time() - start, (peak() - before) / 1024)
"""
REPLAY = "from rmo_adapters import Replay", "Replay.from_file(path)"
FIT = "import scipy.sparse, scipy.special; from rmo_async import fit", "fit(path)"
VERDICTS = "import duckdb; from rmo_async.data.verdicts import read_verdicts", "read_verdicts(path)"
ANSWERS = "from rmo_async import load_dataset", "load_dataset(path)"
PANDAS = {
    ".csv": "pd.read_csv(path, dtype=str, keep_default_na=False)",
    ".jsonl": "pd.read_json(path, lines=True)",
    ".json": "pd.read_json(path)",
}


def votes(rows, seed=0):
    random = np.random.default_rng(seed)
    names = np.array([f"some-model-{number}" for number in range(100)])
    left = random.integers(100, size=rows)
    return pd.DataFrame(
        {
            "question_id": random.integers(5000, size=rows),
            "model_a": names[left],
            "model_b": names[(left + random.integers(1, 100, rows)) % 100],
            "winner": random.choice(["model_a", "model_b", "tie"], rows),
        }
    )


def scores(rows, seed=0):
    prompt, model = np.divmod(np.arange(rows), 200)
    marks = np.random.default_rng(seed).integers(1, 11, rows)
    return pd.DataFrame({"prompt_id": prompt, "model": model, "score": marks})


def answers(rows):
    return pd.DataFrame(
        {
            "prompt": f"Question {row // 20}: " + "please explain, " * 12,
            "model": f"model-{row % 20}",
            "response": f"Answer {row}. " + 'Some "words", and more.\n' * 60,
        }
        for row in range(rows)
    )


def transcripts(rows):
    table = answers(rows)
    call = {"id": "1", "function": {"name": "search", "arguments": '{"query": "words"}'}}
    table["messages"] = [
        [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": prompt},
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": "A passage. " * 40},
            {"role": "assistant", "content": response},
        ]
        for prompt, response in zip(table.pop("prompt"), table.pop("response"), strict=True)
    ]
    return table


def inspect_log(rows):
    """A real log, with one of its samples repeated."""
    path = max((LOGS / "inspect_ai_json").iterdir(), key=lambda one: one.stat().st_size)
    log = json.loads(gzip.decompress(path.read_bytes()))
    return log | {"samples": [log["samples"][0] | {"id": row} for row in range(rows)]}


def promptfoo_log(rows):
    log = json.loads((LOGS / "promptfoo" / "results.json").read_text())
    first = log["results"]["results"][0]
    log["results"]["results"] = [first | {"testIdx": row} for row in range(rows)]
    return log


CASES = [
    ("read votes", votes, ".csv", 1_000_000, VERDICTS),
    ("read votes", votes, ".jsonl", 1_000_000, VERDICTS),
    ("read votes", votes, ".json", 1_000_000, VERDICTS),
    ("read votes", votes, ".parquet", 1_000_000, VERDICTS),
    ("Replay of votes", votes, ".csv", 1_000_000, REPLAY),
    ("Replay of scores", scores, ".csv", 1_000_000, REPLAY),
    ("fit votes", votes, ".csv", 1_000_000, FIT),
    ("fit scores", scores, ".csv", 1_000_000, FIT),
    ("load answers", answers, ".csv", 100_000, ANSWERS),
    ("load answers", answers, ".jsonl", 100_000, ANSWERS),
    ("load transcripts with a tool call", transcripts, ".jsonl", 20_000, ANSWERS),
    ("load inspect_ai's log", inspect_log, ".eval", 5_000, ANSWERS),
    ("load promptfoo's log", promptfoo_log, ".json", 20_000, ANSWERS),
]


def save(table, path):
    if path.suffix == ".eval":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            archive.writestr("header.json", json.dumps({"eval": table["eval"]}))
            for sample in table["samples"]:
                archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
    elif isinstance(table, dict):
        path.write_text(json.dumps(table))
    elif path.suffix == ".csv":
        table.to_csv(path, index=False)
    elif path.suffix == ".parquet":
        database = duckdb.connect().execute("SET enable_progress_bar = false")
        database.from_df(table).write_parquet(str(path))
    else:
        table.to_json(path, orient="records", lines=path.suffix == ".jsonl")


def measure(path, imports, work):
    """In a process of its own, so that the peak is this job's."""
    script = MEASURE.format(imports=imports, work=work)
    output = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    return "{:.2f} s, {:.0f} MB".format(*map(float, output.split()))


def main():
    print("| Job | Rows | A tenth of them | All | pandas, parsing only |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        for name, make, suffix, rows, job in CASES:
            path, figures = Path(folder, "table" + suffix), []
            for size in (rows // 10, rows):
                save(make(size), path)
                figures.append(measure(path, *job))
            compared = suffix in PANDAS and job in (VERDICTS, ANSWERS) and make in (votes, answers)
            figures.append(measure(path, "import pandas as pd", PANDAS[suffix]) if compared else "")
            print(f"| {name}, {suffix} | {rows:,} | {' | '.join(figures)} |", flush=True)


if __name__ == "__main__":
    main()
