"""Settings and processes that the command line's tests share."""

import subprocess
import sys

SIMULATED = """
[[oracles]]
type = "simulated"
name = "judge"
ratings = { bad = 600, good = 1400, fair = 1000 }
"""
ORDER = ["good", "fair", "bad"]
_LAUNCH = "import sys; from rmo_async.cli.main import main; sys.exit(main())"


def start(*words, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    return subprocess.Popen([sys.executable, "-P", "-c", _LAUNCH, *map(str, words)], **options)
