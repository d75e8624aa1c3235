import json
from pathlib import Path


def test_the_demo_ranks_a_project_that_the_other_commands_can_use(rmo):
    code, out, err = rmo("demo")
    assert code == 0 and out.startswith("osprey is best") and "Cost/answer" in out
    assert err.endswith(" view rmo-demo/rmo-out\n")
    assert [path.name for path in Path().iterdir()] == ["rmo-demo"]
    assert "are made up" in Path("rmo-demo/rmo-out/report.html").read_text("utf-8")
    with Path("rmo-demo/rmo-out/battles.jsonl").open(encoding="utf-8") as lines:
        assert json.loads(next(lines))["reason"].startswith("Answer A is")
    again = rmo("run", "rmo-demo", "--json").json
    assert again["spent"]["calls"] == 0
    assert {"counting", "money", "time"} <= again["boards"].keys()


def test_the_demo_neither_runs_nor_replaces_settings_that_were_edited(rmo):
    Path("rmo-demo").mkdir()
    Path("rmo-demo/rmo.toml").write_text("# mine")
    code, _, err = rmo("demo")
    assert code == 2 and "rmo run rmo-demo" in err
    assert {path.name: path.read_text() for path in Path("rmo-demo").iterdir()} == {
        "rmo.toml": "# mine"
    }
