import subprocess
import sys

from rmo_async.cli.parser import COMMANDS

HEAVY = {
    *("openai", "httpx", "httpx2", "aiohttp", "starlette", "uvicorn", "jinja2"),
    *("scipy", "numpy", "duckdb", "matplotlib", "pandas", "pydantic", "rich", "anyio"),
}


def test_importing_the_packages_and_asking_for_help_load_nothing_heavy():
    program = f"""
import contextlib, sys
import rmo_async, rmo_adapters
from rmo_async.cli.main import main
for words in [[], *([name] for name in {list(COMMANDS)})]:
    with contextlib.suppress(SystemExit):
        main([*words, "--help"])
print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    )
    assert done.stdout.count("usage: rmo") == 1 + len(COMMANDS)
    assert not HEAVY & set(done.stderr.split())
