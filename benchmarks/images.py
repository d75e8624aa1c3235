"""The peak memory of a whole run whose prompts each have an image of 1 MB.

Give the numbers of images to try, as in `python -m benchmarks.images 200 2000`.
"""

import base64
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import PIL.Image

from tests.llm.server import JudgeServer

SETTINGS = """
tolerance = 0

[data]
answers = "answers.jsonl"

[[oracles]]
type = "llm"
model = "some-judge"
base_url = "{url}"

[budget]
calls = {calls}
"""
RUN = """
import sys, time
from rmo_async.cli.main import main
code = main(["run", "--json"])
peak = next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]
print(code, time.process_time(), int(peak) / 1024)
"""


def noise(seed):
    pixels = np.random.default_rng(seed).integers(256, size=(578, 578, 3), dtype=np.uint8)
    PIL.Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=0)
    return file.getvalue()


def write_answers(folder, count, inline):
    """The first model is better on half of the prompts, so that a run has to judge many."""
    with (folder / "answers.jsonl").open("w") as file:
        for id in range(count):
            if inline:
                image = "data:image/png;base64," + base64.b64encode(noise(id)).decode()
            else:
                (folder / (image := f"{id}.png")).write_bytes(noise(id))
            for number, model in enumerate("xy"):
                response = "A cat." + " It sits." * ((id + number) % 2)
                row = {"prompt_id": id, "prompt": "What?", "model": model, "response": response}
                print(json.dumps(row if number else {**row, "image": image}), file=file)


def measure(count, inline):
    with tempfile.TemporaryDirectory() as name, JudgeServer(keep_calls=False) as server:
        folder = Path(name)
        write_answers(folder, count, inline)
        (folder / "rmo.toml").write_text(SETTINGS.format(url=server.url, calls=count))
        output = subprocess.check_output([sys.executable, "-c", RUN], cwd=folder, text=True)
        _, seconds, peak = map(float, output.splitlines()[-1].split())
        stored = sum(path.stat().st_size for path in folder.glob("rmo-out/journal.db*")) / 1e6
    return f"{server.count:,} | {stored:,.0f} MB | {seconds:.0f} s | {peak:.0f} MB"


def main():
    print("| Images | Given as | Calls | Journal | CPU | Peak memory |\n|---|---|---|---|---|---|")
    for count in map(int, sys.argv[1:] or (200, 2000)):
        for inline in (False, True):
            given = "data URLs" if inline else "files"
            print(f"| {count:,} | {given} | {measure(count, inline)} |", flush=True)


if __name__ == "__main__":
    main()
