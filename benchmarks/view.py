"""How long `rmo view`'s pages take on a large journal, and screenshots on PRD's answers."""

import argparse
import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from urllib.request import urlopen

from benchmarks.shared_data import SHARED_DATA
from rmo_async import Dataset, Verdict, load_dataset, rank_sync
from rmo_async.cli.main import main as rmo
from rmo_async.data import AnswerOracle, Prompt

PRD = SHARED_DATA / "native" / "prd"
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 740}}
VIEWS = [
    "",
    "prompts",
    "prompts?model=m3",
    "prompts?model=m3&opponent=m4&outcome=lost",
    "prompts?outcome=flipped",
    "prompts?outcome=failed",
    "prompts?search=w17",
    "prompts?search=absent&page=2",
    "match?model=m3&opponent=m4&prompt=7",
]


class Scripted(AnswerOracle):
    def __init__(self, name, data, decide):
        super().__init__(name, data, usd_per_call=0.0)
        self._decide = decide

    async def compare(self, query):
        return self._decide(query)


class Recorded(Scripted):
    """One of PRD's judges, on the pairs whose reviews are at hand."""

    def __init__(self, name, data, reviews):
        super().__init__(name, data, lambda query: reviews[query[:3]])
        self._reviews = reviews

    def cases(self, left, right):
        return [id for id in self.data.prompts if (left, right, id) in self._reviews]


def prd_run(folder):
    data = load_dataset(answers=PRD / "generations", prompts=PRD / "prompts")
    rows = (
        json.loads(x) for file in PRD.glob("generations/*") for x in file.read_text().splitlines()
    )
    models, judges = {row["answer_id"]: row["model_id"] for row in rows}, []
    for name in ("gpt4", "claude"):
        reviews = {}
        for file in PRD.glob(f"ratings-{name}/*"):
            for row in map(json.loads, file.read_text().splitlines()):
                cell = models[row["answer1_id"]], models[row["answer2_id"]], str(row["question_id"])
                if (score := {1: 1.0, 2: 0.0, 3: 0.5}.get(row["score"])) is not None:
                    reviews[cell] = Verdict(score, reason=row["text"])
        judges.append(Recorded(name, data, reviews))
    items = sorted({item for cell in reviews for item in cell[:2]})
    return rank_sync(items, judges, until="proven", journal=folder / "journal.db")


def large_run(folder, verdicts):
    """A short real run of 30 models, with its votes replaced by this many, each with a reason."""
    rng, models = random.Random(0), [f"m{n}" for n in range(30)]
    words = [f"w{n}" for n in range(5000)]
    data = Dataset({"0": Prompt("0", ("?",))}, {model: {"0": (model,)} for model in models})
    judge = Scripted("judge", data, lambda query: rng.random())
    rank_sync(models, [judge], journal=folder / "journal.db")

    def text(length):
        return " ".join(rng.choices(words, k=length))

    prompts, reasons = 1000, [text(80) for _ in range(5000)]

    def vote(number):
        prompt, (left, right) = rng.randrange(prompts), rng.sample(range(30), 2)
        score, first = rng.choices([0, 0.5, 1, None], [9, 1, 9, 0.1])[0], 100 + 31 * prompt
        about = str(prompt), f"task {prompt % 8}", score, 1, 10**6 + number, None, prompt
        return (
            1,
            "judge",
            models[left],
            models[right],
            *about,
            first + 30,
            first + left,
            first + right,
        )

    with closing(sqlite3.connect(folder / "journal.db")) as database, database:
        database.execute("DELETE FROM votes")
        database.executemany(
            f"INSERT INTO votes VALUES ({', '.join('?' * 14)})", map(vote, range(verdicts))
        )
        database.executemany(
            "INSERT INTO results (id, key, epoch, service, total, text, checksum) "
            "VALUES (?, '', 0, 'judge', 1, ?, 0)",
            ((10**6 + n, rng.choice(reasons)) for n in range(verdicts)),
        )
        values = (
            {"turns": [text(30)]} if n % 31 == 30 else [text(250)] for n in range(31 * prompts)
        )
        database.executemany(
            "INSERT INTO texts VALUES (?, '', ?)", enumerate(map(json.dumps, values), 100)
        )


@contextmanager
def serving(folder):
    """Runs the command, and yields the address that it prints."""
    start = "import sys; from rmo_async.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", start, "view", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


def browse():
    """Runs the command in this process, on this folder, until each view has been fetched."""

    def fetch(printed):
        try:
            url = printed.readline().strip()
            fetched.extend(urlopen(url + view).read() for view in VIEWS)
        finally:
            os.kill(os.getpid(), signal.SIGINT)

    fetched, (reading, writing) = [], os.pipe()
    threading.Thread(target=fetch, args=(os.fdopen(reading),), daemon=True).start()
    with redirect_stdout(os.fdopen(writing, "w")):
        rmo(["view", ".", "--port", "0"])
    assert len(fetched) == len(VIEWS)


def main():
    from playwright.sync_api import sync_playwright

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verdicts", type=int, default=500_000)
    parser.add_argument("--screenshots", type=Path, metavar="DIR")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        prd_run(folder) if args.screenshots else large_run(folder, args.verdicts)
        start = time.perf_counter()
        with serving(folder) as url, sync_playwright() as driver:
            print(f"{time.perf_counter() - start:.1f} s to start")
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(url + "view.css")
            for view in () if args.screenshots else VIEWS:
                start = time.perf_counter()
                assert page.goto(url + view).ok
                print(f"{time.perf_counter() - start:.2f} s  /{view}")
            for screen, size in SCREENS.items() if args.screenshots else ():
                page.set_viewport_size(size)
                page.goto(url)
                for step, link in enumerate(["#leaderboard a >> nth=-1", ".matches a", None]):
                    page.screenshot(
                        path=args.screenshots / f"{screen}-{step}.png", full_page=step == 2
                    )
                    if link:
                        page.click(link)


if __name__ == "__main__":
    main()
