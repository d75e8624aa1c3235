"""Times every feature, through the library and the command line, at a usual size and at 10x.

Each figure comes from a process of its own. The library's leave out imports, by a warm-up on a
tiny input; the command line's include them. Name parts of features to time only those.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.features import Feature, features, rmo
from tests.llm.batch_server import BatchServer

MEASURE = """
import json, os, resource, shutil, sys, time
sys.path.insert(0, {checkout!r})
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


def measure(code: str, folder: Path, warm_up: Path | None = None) -> list[float]:
    """CPU seconds, wall seconds and peak kilobytes."""
    script = MEASURE.format(
        checkout=str(Path(__file__).parents[1]),
        code=code,
        folder=str(folder),
        warm_up=str(warm_up or ""),
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads((folder / "figures.json").read_text())


def shown(figures: list[float]) -> str:
    cpu, wall, kilobytes = figures
    return f"{cpu:.2f} / {wall:.2f} / {kilobytes / 1024:.0f}"


def row(feature: Feature, scratch: Path) -> str:
    sizes = 400, feature.size, 10 * feature.size
    tiny, usual, large = folders = [scratch / str(size) for size in sizes]
    for folder, size in zip(folders, sizes, strict=True):
        folder.mkdir()
        feature.prepare(folder, size)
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
    only = parser.parse_args().only
    print("CPU seconds / wall seconds / MB\n")
    print("| Feature | Usual size | Library | At 10x | Command line | At 10x |")
    print("|---|---|---|---|---|---|")
    with BatchServer(keep_calls=False) as server:
        for feature in features(server.url):
            if any(part in feature.name for part in only):
                with tempfile.TemporaryDirectory() as scratch:
                    print(row(feature, Path(scratch)), flush=True)
    print("\n| Start-up | |\n|---|---|")
    for name, code in (
        ("import rmo_async", "import rmo_async"),
        ("from rmo_async import rank", "from rmo_async import rank"),
        ("rmo --help", f"try: exec({rmo('--help')!r})\nexcept SystemExit: pass"),
        ("rmo demo", rmo("demo")),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            print(f"| `{name}` | {shown(measure(code, Path(scratch)))} |", flush=True)


if __name__ == "__main__":
    main()
