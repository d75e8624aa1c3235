import gzip
import json
import os
import socket
import subprocess
import sys

import duckdb
import pytest

from rmo_adapters import Replay
from rmo_async import InputError, fit, load_dataset
from rmo_async.data import limits
from rmo_async.data.readers import parquet_file

UNDER_A_CAP = """
import json, resource, sys
from rmo_async import InputError, fit, load_dataset
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 200 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        print((load_dataset if "answers" in path else fit)(path))
    except InputError as error:
        print(error)
"""
HEADER = "left,right,winner\n"


def bomb(start, filler, megabytes=1000):
    block = gzip.compress((filler * (2**20 // len(filler))).encode())
    return gzip.compress(start.encode()) + block * megabytes


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and RLIMIT_AS")
def test_each_limit_is_refused_within_200_megabytes(write):
    answer = json.dumps({"prompt": "p" * 1_000_001, "model": "x", "response": "a"}) + "\n"
    sparse = "".join(f"{n},{n % 4000},1\n" for n in range(20_000))
    files = {
        "huge.csv": (HEADER, "bytes a file"),
        "line.csv.gz": (bomb(HEADER, "x"), "row 2: cannot be read as CSV: it is over the limit"),
        "cells.csv.gz": (
            bomb(HEADER, '"\n",'),
            "row 2: cannot be read as CSV: it is over the limit",
        ),
        "wide.csv": (HEADER[:-1] + "," * 20_000, "16,384 columns"),
        "string.jsonl.gz": (bomb('{"left": "', "x"), "row 1: it is over the limit"),
        "list.json.gz": (bomb('[{"left": [', "1,"), "row 1: it is over the limit"),
        "deep.json.gz": (bomb("", "["), "nested past the limit"),
        "digits.jsonl": ('{"left": ' + "9" * 100_000 + "}", "too many digits"),
        "name.csv": (HEADER + "x" * 100_001 + ",y,y", "100,000 characters"),
        "models.csv": (HEADER + "".join(f"{n},y,y\n" for n in range(5000)), "4,096 models"),
        "sparse.csv": ("prompt_id,model,score\n" + sparse, "50,000,000 scores"),
        "answers.jsonl.gz": (bomb("", answer), "row 1: prompt is over the limit"),
    }
    paths = [write(name, content) for name, (content, _) in files.items()]
    os.truncate(paths[0], limits.MAX_FILE_BYTES + 1)
    done = subprocess.run(
        [sys.executable, "-c", UNDER_A_CAP, *paths], capture_output=True, text=True
    )
    assert not done.stderr
    for message, (_, cause) in zip(done.stdout.splitlines(), files.values(), strict=True):
        assert cause in message and len(message) < 400


@pytest.mark.parametrize("limit", ["MAX_FILE_BYTES", "MAX_ROWS"])
def test_size_is_counted_after_decompression(write, tmp_path, monkeypatch, limit):
    packed = write("v.csv.gz", bomb(HEADER, "x,y,left\n", megabytes=1))
    parquet = tmp_path / "v.parquet"
    duckdb.read_csv(str(packed)).write_parquet(str(parquet))
    monkeypatch.setattr(limits, limit, 50_000)
    for path in (packed, parquet):
        assert path.stat().st_size < 50_000
        with pytest.raises(InputError, match="limit of 50,000"):
            fit(path)


def test_the_texts_of_a_data_set_are_limited_together(monkeypatch):
    monkeypatch.setattr(limits, "MAX_DATASET_CHARACTERS", 25)
    with pytest.raises(InputError, match="row 3: the texts pass the limit"):
        load_dataset([{"prompt": "p", "model": n, "response": "a" * 10} for n in range(9)])


@pytest.mark.parametrize(("limit", "column"), [("MAX_PROMPTS", "prompt"), ("MAX_MODELS", "model")])
def test_prompts_and_models_are_limited(monkeypatch, limit, column):
    monkeypatch.setattr(limits, limit, 5)
    rows = [{"prompt": "p", "model": "x", "response": "a", column: n} for n in range(6)]
    with pytest.raises(InputError, match=f"limit of 5 {column}s"):
        load_dataset(rows)


def test_a_count_is_not_expanded_past_the_limit():
    table = [{"left": "x", "right": "y", "wins_a": 10**12, "wins_b": 1}]
    assert fit(table).order == ["x", "y"]
    with pytest.raises(InputError, match="at most 10,000,000"):
        Replay.from_file(table)


def test_no_url_is_fetched_and_duckdb_sees_one_file(write):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}/v.parquet"
        with pytest.raises(InputError, match="is a URL"):
            fit(url)
        with parquet_file.connect(str(write("v.parquet", ""))) as database:
            for path in (url, write("other.csv", HEADER)):
                with pytest.raises(duckdb.PermissionException):
                    database.execute("FROM read_csv(?)", [str(path)])
            for setting in (
                "autoinstall_known_extensions",
                "autoload_known_extensions",
                "enable_progress_bar",
            ):
                assert database.execute("SELECT current_setting(?)", [setting]).fetchone() == (
                    False,
                )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_parquet_without_duckdb_gives_the_command_to_install_it(write, monkeypatch):
    monkeypatch.setitem(sys.modules, "duckdb", None)
    monkeypatch.delitem(sys.modules, parquet_file.__name__)
    with pytest.raises(InputError, match="pip install duckdb"):
        fit(write("v.parquet", ""))
