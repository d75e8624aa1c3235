"""Times the output files as runs grow, or redraws the docs' screenshots from simulated models.

python -m benchmarks.report
python -m benchmarks.report --screenshots docs/images
"""

import argparse
import itertools
import shutil
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np

from rmo_async import Budget, Cost, NoVerdict, Oracle, Verdict, rank_sync
from rmo_async.cli.main import main as rmo
from rmo_async.methods.steps import ask
from rmo_async.oracles.style import Style
from rmo_async.protocol import Estimate, Request
from rmo_async.report.outputs import write_outputs

FAMILIES = [
    "aurora",
    "basalt",
    "cinder",
    "dunlin",
    "ember",
    "fjord",
    "garnet",
    "heron",
    "iris",
    "juniper",
    "kestrel",
]
SIZES = ["70b", "34b", "13b", "7b", "3b"]
TASKS = ["coding", "math", "reasoning", "writing", "extraction", "roleplay"]
MERITS = [
    "reaches the right result and shows each step",
    "follows the requested format",
    "covers the edge case that the other misses",
    "is clearer, and makes no unsupported claim",
]


class Field:
    """Made-up models, each with a strength, a flair for each task, and luck on each prompt."""

    def __init__(self, size, prompts):
        random = np.random.default_rng(size)
        if size <= len(FAMILIES):
            self.names = [f"{a}-{b}" for a, b in zip(FAMILIES[:size], itertools.cycle(SIZES))]
            strength = np.linspace(0.9, -0.9, size) + random.normal(0, 0.15, size)
        else:
            self.names = [f"{a}-{b}" for b in SIZES for a in FAMILIES][:size]
            strength = np.linspace(1.7, -1.7, size) + random.normal(0, 0.5, size)
        self.prompts = range(prompts)
        flair = random.normal(0, 0.4, (size, len(TASKS)))[:, np.arange(prompts) % len(TASKS)]
        quality = strength[:, None] + flair + random.normal(0, 0.9, (size, prompts))
        length = 900 + 60 * quality + random.normal(0, 200, quality.shape)
        self.quality = dict(zip(self.names, quality, strict=True))
        self.usd = dict(
            zip(self.names, 0.002 * np.exp(strength + random.normal(0, 0.7, size)), strict=True)
        )
        self.length = dict(zip(self.names, length.astype(int).tolist(), strict=True))


class SimulatedJudge(Oracle):
    def __init__(self, name, field, *, noise, lean, **options):
        super().__init__(name, concurrency=64, **options)
        self.field, self.noise, self.lean, self.criterion = field, noise, lean, name

    def cases(self, left, right):
        return self.field.prompts

    def task(self, case):
        return TASKS[case % len(TASKS)]

    def prompt_json(self, case):
        return {"turns": [f"A made-up question about {self.task(case)}."]}

    def answer_cost(self, item):
        usd = float(self.field.usd[item])
        return usd, 60 * usd**0.5

    def style(self, item, case):
        return Style(self.field.length[item][case], 0, 0, 0)

    async def compare(self, query):
        random = np.random.default_rng(query.seed)
        if random.random() < 0.001:
            raise NoVerdict("The reply names no verdict.", cost=Cost(self.usd_per_call))
        left, right = (self.field.quality[name][query.case] for name in query[:2])
        gap = left - right + self.lean + random.normal(0, self.noise)
        if abs(gap) < 0.12:
            score, reason = 0.5, "Both answers are correct and about equally clear. [[C]]"
        else:
            side, merit = "AB"[int(gap < 0)], MERITS[query.seed % len(MERITS)]
            score, reason = float(gap > 0), f"Answer {side} {merit}. [[{side}]]"
        tokens = 300 + sum(self.field.length[name][query.case] for name in query[:2]) // 4
        return Verdict(score, input_tokens=tokens, output_tokens=90, reason=f"(Simulated) {reason}")


def showcase(folder, size, prompts, calls):
    field = Field(size, prompts)
    judges = [
        SimulatedJudge("helpfulness", field, noise=0.5, lean=0.0, usd_per_call=0.002),
        SimulatedJudge("accuracy", field, noise=0.7, lean=0.25, usd_per_call=0.001),
    ]
    rank_sync(
        field.names,
        judges,
        budget=Budget(calls=calls),
        journal=folder / "journal.db",
        notes=["The models, judges and prices are simulated."],
    )
    write_outputs(folder)


def screenshots(images):
    from PIL import Image
    from playwright.sync_api import sync_playwright

    def save(page, name, **options):
        page.screenshot(path=images / name, full_page=True, **options)
        shot = Image.open(images / name).convert("RGB")
        shot.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2000).save(
            images / name, optimize=True
        )

    with tempfile.TemporaryDirectory() as scratch:
        folders = {size: Path(scratch, str(size)) for size in (5, 55)}
        for size, prompts, calls in ((5, 200, 10_000), (55, 80, 60_000)):
            folders[size].mkdir()
            showcase(folders[size], size, prompts, calls)
        with chdir(scratch):
            rmo(["demo"])
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(
                executable_path=shutil.which("chromium"), args=["--disable-quic"]
            )
            for size, folder in folders.items():
                page = browser.new_page(viewport={"width": 1200, "height": 800})
                page.goto((folder / "report.html").as_uri())
                save(page, f"report-{size}.png")
            tops = (
                ("report.png", folders[5], 1200, "#value", 24),
                ("demo.png", Path(scratch, "rmo-demo/rmo-out"), 1000, "li:has-text('made up')", 4),
            )
            for name, folder, width, last, margin in tops:
                page = browser.new_page(
                    viewport={"width": width, "height": 800}, device_scale_factor=1.5
                )
                page.goto((folder / "report.html").as_uri())
                box = page.locator(last).bounding_box()
                height = box["y"] + box["height"] + margin
                save(page, name, clip={"x": 0, "y": 0, "width": width, "height": height})


def timings():
    print("items  verdicts  CPU seconds  report.html (kB)")
    for size, verdicts in ((5, 1_000), (5, 1_000), (55, 10_000), (55, 100_000), (1_000, 100_000)):

        def proves_everything(problem, verdicts=verdicts):
            pairs = itertools.cycle(itertools.permutations(range(problem.size), 2))
            yield from ask([Request(0, *pair) for pair in itertools.islice(pairs, verdicts)])
            order = range(problem.size)
            return Estimate(order, proven=list(itertools.pairwise(order)))

        async def first_by_name(query):
            return float(query.left < query.right)

        with tempfile.TemporaryDirectory() as scratch:
            folder, items = Path(scratch), [f"model-{n:04}" for n in range(size)]
            rank_sync(items, first_by_name, method=proves_everything, journal=folder / "journal.db")
            start = time.process_time()
            write_outputs(folder)
            seconds, length = time.process_time() - start, (folder / "report.html").stat().st_size
            print(f"{size:5}  {verdicts:8}  {seconds:11.2f}  {length / 1000:16.0f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--screenshots", type=Path, metavar="FOLDER")
    folder = parser.parse_args().screenshots
    screenshots(folder) if folder else timings()
