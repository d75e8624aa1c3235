"""Times every feature, through the library and the command line, at a usual size and at 10x.

Each figure comes from a process of its own. The library's leave out imports, by a warm-up on a
tiny input; the command line's include them. Name parts of features to time only those.
A process is given up after three minutes of CPU.
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.features import Feature, features, rmo, server_reply
from tests.llm.batch_server import BatchServer

MEASURE = """
import json, os, resource, shutil, sys, time
sys.path.insert(0, {checkout!r})
resource.setrlimit(resource.RLIMIT_CPU, (180, 180))
def peak(): return int(next(l for l in open("/proc/self/status") if "VmHWM" in l).split()[1])
def cpu(): return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])
start = 0, time.perf_counter(), 0
if {warm_up!r}:
    os.chdir(shutil.copytree({warm_up!r}, os.path.join({folder!r}, "warm-up")))
    exec({code!r}, {{}})
    start = cpu(), time.perf_counter(), peak()
os.chdir({folder!r})
exec({code!r}, {{}})
now = cpu(), time.perf_counter(), peak()
json.dump([after - before for before, after in zip(start, now)], open("figures.json", "w"))
"""


def measure(code: str, folder: Path, warm_up: Path | None = None) -> list[float] | None:
    """CPU seconds, wall seconds and peak kilobytes, or None if it was given up."""
    script = MEASURE.format(
        checkout=str(Path(__file__).parents[1]),
        code=code,
        folder=str(folder),
        warm_up=str(warm_up or ""),
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if done.returncode == -signal.SIGKILL:
        return None
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads((folder / "figures.json").read_text())


def shown(figures: list[float] | None) -> str:
    if figures is None:
        return "given up"
    cpu, wall, kilobytes = figures
    return f"{cpu:.2f} / {wall:.2f} / {kilobytes / 1024:.0f}"


def row(feature: Feature, scratch: Path, seed: int) -> str:
    sizes = min(400, feature.size // 2), feature.size, 10 * feature.size
    tiny, usual, large = folders = [scratch / str(size) for size in sizes]
    for folder, size in zip(folders, sizes, strict=True):
        folder.mkdir(parents=True)
        feature.prepare(folder, size, np.random.default_rng([seed, size]))
        for code in feature.first:
            measure(code, folder)
    cells = []
    for code, warm_up in ((feature.library, tiny), (feature.command, None)):
        cells += [
            shown(measure(code, folder, warm_up)) if code else "" for folder in (usual, large)
        ]
    return f"| {feature.name} | {feature.size:,} {feature.unit} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", default=[""], metavar="FEATURE")
    parser.add_argument("--seed", type=int, default=0, help="for the made-up inputs")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keeps each job, to profile it")
    args = parser.parse_args()
    print("CPU seconds / wall seconds / MB\n")
    print("| Feature | Usual size | Library | At 10x | Command line | At 10x |")
    print("|---|---|---|---|---|---|")
    with BatchServer(server_reply, keep_calls=False) as server:
        for feature in features(server.url):
            if any(part in feature.name for part in args.only):
                with tempfile.TemporaryDirectory() as scratch:
                    folder = Path(args.keep or scratch, feature.name).absolute()
                    print(row(feature, folder, args.seed), flush=True)
    print("\n| Start-up | |\n|---|---|")
    for name, code in (
        ("import rmo_async", "import rmo_async"),
        ("from rmo_async import rank", "from rmo_async import rank"),
        ("rmo --help", f"try: exec({rmo('--help')!r})\nexcept SystemExit: pass"),
        ("rmo init", rmo("init")),
        ("rmo demo", rmo("demo")),
    ):
        if any(part in name for part in args.only):
            with tempfile.TemporaryDirectory() as scratch:
                print(f"| `{name}` | {shown(measure(code, Path(scratch)))} |", flush=True)


if __name__ == "__main__":
    main()
