"""How long `rmo view`'s pages take on a large journal, and screenshots on PRD's answers."""

import argparse
import json
import math
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, redirect_stdout
from itertools import permutations
from pathlib import Path
from urllib.request import urlopen

from anyio.from_thread import start_blocking_portal

from benchmarks.shared_data import SHARED_DATA
from rmo_async import Dataset, NoVerdict, Verdict, load_dataset, rank_sync
from rmo_async.cli.main import main as rmo
from rmo_async.data import AnswerOracle, Prompt
from rmo_async.methods.steps import ask
from rmo_async.protocol import Estimate, Request
from rmo_async.view.site import Viewer
from rmo_async.web import WebServer, listen

PRD = SHARED_DATA / "native" / "prd"
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 375, "height": 740}}
VIEWS = [
    "",
    "prompts",
    "prompts?model=m3",
    "prompts?task=task+1",
    "prompts?judge=judge",
    "prompts?model=m3&opponent=m4&outcome=lost",
    "prompts?outcome=flipped",
    "prompts?outcome=failed",
    "prompts?search=w17+w250",
    "prompts?search=absent&page=2",
    "match?model=m3&opponent=m4&prompt=7",
]


class Scripted(AnswerOracle):
    takes_images = True

    def __init__(self, name, data, decide, **options):
        super().__init__(name, data, **{"usd_per_call": 0.0} | options)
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


def every_cell(problem):
    """A method that buys the whole table."""
    requests = [
        Request(place, *pair, case)
        for pair in permutations(range(problem.size), 2)
        for place, oracle in enumerate(problem.oracles)
        for case in range(len(oracle.cases(*pair)))
    ]
    yield from ask(requests)
    return Estimate(range(problem.size))


def large_run(folder, verdicts):
    """30 models, on as many prompts as make this many verdicts. Each has a reason of 80 words."""
    rng, models = random.Random(0), [f"m{n}" for n in range(30)]
    words = [f"w{n}" for n in range(5000)]

    def text(length):
        return " ".join(rng.choices(words, k=length))

    def decide(query):
        if rng.random() < 0.005:
            raise NoVerdict("the reply was cut off")
        return Verdict(rng.choices([0, 0.5, 1], [9, 1, 9])[0], reason=rng.choice(reasons))

    reasons, ids = [text(80) for _ in range(5000)], range(math.ceil(verdicts / (30 * 29)))
    prompts = {str(n): Prompt(str(n), (text(30),), f"task {n % 8}") for n in ids}
    data = Dataset(prompts, {model: {id: (text(250),) for id in prompts} for model in models})
    judge = Scripted("judge", data, decide)
    rank_sync(models, [judge], method=every_cell, journal=folder / "journal.db")
    # This buys nothing, and gives the pages a whole leaderboard to draw.
    rank_sync(models, [judge], journal=folder / "journal.db")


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


@contextmanager
def viewing(folder):
    """Yields the address of a viewer, which is quicker to start than the command."""
    viewer, listener = Viewer(folder / "journal.db"), listen("127.0.0.1", 0, who="", advice="")

    async def serve():
        await WebServer(viewer.routes(), listener).serve()

    with start_blocking_portal() as portal:
        serving = portal.start_task_soon(serve)
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/{viewer.secret}/"
        finally:
            serving.cancel()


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


def time_pages(browser, url):
    """The first line is the time to read the run, which `rmo view` does before it is ready."""
    page, session = browser.new_page(), browser.new_browser_cdp_session()

    def clocks():
        processes = session.send("SystemInfo.getProcessInfo")["processInfo"]
        return time.perf_counter(), time.process_time(), sum(x["cpuTime"] for x in processes)

    print("Seconds  Viewer's CPU  Chromium's CPU")
    for view in ["runs", *VIEWS]:
        before = clocks()
        assert page.goto(url + view, timeout=0).ok
        wall, viewer, chromium = (now - then for now, then in zip(clocks(), before, strict=True))
        print(f"{wall:7.2f}  {viewer:12.2f}  {chromium:14.2f}  /{view}")
        page.wait_for_timeout(500)


def take_screenshots(page, url, folder):
    for screen, size in SCREENS.items():
        page.set_viewport_size(size)
        page.goto(url)
        for step, link in enumerate(["#leaderboard a >> nth=-1", ".matches a", None]):
            page.screenshot(path=folder / f"{screen}-{step}.png", full_page=step == 2)
            if link:
                page.click(link)


def main():
    from playwright.sync_api import sync_playwright

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verdicts", type=int, default=500_000)
    parser.add_argument("--screenshots", type=Path, metavar="DIR")
    parser.add_argument(
        "--folder", type=Path, metavar="DIR", help="keeps the journal for next time"
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = args.folder or Path(name)
        if not (folder / "journal.db").exists():
            folder.mkdir(parents=True, exist_ok=True)
            prd_run(folder) if args.screenshots else large_run(folder, args.verdicts)
        with viewing(folder) as url, sync_playwright() as driver:
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
            if args.screenshots:
                take_screenshots(browser.new_page(), url, args.screenshots)
            else:
                time_pages(browser, url)


if __name__ == "__main__":
    main()
