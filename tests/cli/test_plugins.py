import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.cli.samples import start

ITEMS = 'items = ["bb", "a", "ccc"]\n'
MODULE = """
from rmo_async import Oracle
from rmo_async.methods.steps import ask
from rmo_async.plugins import OracleSettings
from rmo_async.protocol import Request

def longer(query):
    return float(len(query.left) > len(query.right))

class Length(Oracle):
    def __init__(self, name, shorter=False, **options):
        super().__init__(name, **options)
        self.shorter = shorter

    async def compare(self, query):
        return abs(self.shorter - longer(query))

class Bare(Oracle):
    async def compare(self, query):
        return longer(query)

class LengthSettings(OracleSettings):
    shorter: bool = False

    def build(self, data):
        return [Length(self.name or "length", self.shorter, **self.options())]

ready = Length("ready")

def first_against_last(problem):
    [reply] = yield from ask([Request(0, 0, 2)])
    return [0, 1, 2] if reply.total else [2, 1, 0]
"""


@pytest.mark.parametrize(
    ("keys", "name", "best"),
    [
        ('type = "mine:longer"\ncases = [1, 2]', "longer", "ccc"),
        ('type = "mine:Bare"\nconcurrency = 2', "Bare", "ccc"),
        ('type = "mine:Length"\nname = "short"\nshorter = true', "short", "a"),
        ('type = "mine:LengthSettings"\nshorter = true', "length", "a"),
        ('type = "mine:ready"', "ready", "ccc"),
    ],
)
def test_an_object_beside_the_settings_is_an_oracle(rmo, keys, name, best):
    Path("job").mkdir()
    Path("job/mine.py").write_text(MODULE)
    Path("job/rmo.toml").write_text(f"{ITEMS}[[oracles]]\n{keys}")
    result = rmo("run", "job/rmo.toml", "--json").json
    assert (result["order"][0], list(result["spent"]["oracles"])) == (best, [name])


def test_a_generator_beside_the_settings_is_a_method(rmo):
    Path("mine.py").write_text(MODULE)
    settings = f'{ITEMS}method = "mine:first_against_last"\n[[oracles]]\ntype = "mine:longer"'
    assert rmo("run", "--json", settings=settings).json["order"] == ["ccc", "a", "bb"]


@pytest.mark.parametrize(
    ("module", "keys", "cause"),
    [
        (MODULE, 'type = "mine:Length"\nshortr = true', "Did you mean 'shorter'"),
        (MODULE, 'type = "mine:LengthSettings"\nshortr = true', "Did you mean 'shorter'"),
        (MODULE, 'type = "mine:longer"\nwieght = 2', "Did you mean 'weight'"),
        (MODULE, 'type = "mine:ready"\nbudget = { calls = 1 }', "set 'budget' in its module"),
        (MODULE, 'type = "mine:absent"', "no attribute 'absent'"),
        (MODULE, 'type = "absent:longer"', "No module named 'absent'"),
        ("number = 3", 'type = "mine:number"', "must be a function"),
        ("\n1 / 0", 'type = "mine:longer"', "mine.py, line 2"),
    ],
    ids=range(8),
)
def test_a_wrong_object_or_key_is_named(rmo, module, keys, cause):
    Path("mine.py").write_text(module)
    code, _, err = rmo("run", settings=f"{ITEMS}[[oracles]]\n{keys}")
    assert code == 2 and cause in err


def test_an_installed_package_adds_an_oracle_type(tmp_path):
    wheel, info = tmp_path / "rmo_length-1.0-py3-none-any.whl", "rmo_length-1.0.dist-info"
    files = {
        "rmo_length.py": MODULE,
        f"{info}/METADATA": "Metadata-Version: 2.1\nName: rmo-length\nVersion: 1.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": "[rmo_async.oracles]\nlength = rmo_length:LengthSettings\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    install = [sys.executable, "-m", "uv", "pip", "install", "--python", sys.executable]
    offline = ["--offline", "--no-index", "--no-cache", "--no-config"]
    subprocess.run([*install, *offline, "--target", tmp_path / "site", wheel], check=True)

    (tmp_path / "rmo.toml").write_text(f'{ITEMS}[[oracles]]\ntype = "length"\nshorter = true')
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    out, err = start("run", "--json", cwd=tmp_path, env=environment).communicate()
    assert json.loads(out)["order"] == ["a", "bb", "ccc"], err
