import json
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from rmo_async.cli.main import main


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def rmo(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, in an empty folder, after writing any `settings`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words, settings=None):
        if settings is not None:
            Path("rmo.toml").write_text(settings, encoding="utf-8")
        code = main([str(word) for word in words])
        return Outcome(code, *capsys.readouterr())

    yield run
    sys.modules.pop("mine", None)
