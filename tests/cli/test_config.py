from pathlib import Path

import pytest

from rmo_async import InputError
from rmo_async.cli.config import parse_config
from rmo_async.cli.toml_file import MAX_BYTES, read_text
from tests.cli.samples import SIMULATED

CLEAN = 'seed = 3\n[budget]\ncalls = 500\n[data]\nanswers = "a/*.jsonl"\n' + SIMULATED


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        "\ufeff# A title\r\n\r\n" + CLEAN.replace("\n", " \t\r\n\r\n").rstrip(),
        CLEAN.replace("\n", "\n    "),
    ],
    ids=["bom", "crlf", "title-and-blank-lines", "indented"],
)
def test_a_file_as_editors_save_it_reads_as_the_clean_one(tmp_path, saved):
    path = tmp_path / "rmo.toml"
    path.write_bytes(saved.encode())
    assert parse_config(read_text(path), tmp_path) == parse_config(CLEAN, tmp_path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("My leaderboard\n" + CLEAN, "line 1.*# comment"),
        ("method = “win-rate”\n", "line 1, column 10.*straight quotes"),
        ("seed\u00a0= 3\n", "line 1, column 5.*plain spaces"),
        ("[budget]\nusd = $20\n", "line 2, column 7.*5000, 0.05"),
        ('[data]\nanswers = "C:\\Users\\me\\a.csv"\n', "line 2.*in single"),
        ('[data]\nanswers = ["data\\new.csv"]\n', "answers: .*single quotes"),
        (SIMULATED + 'version = "${UNSET_BUILD}"', "number 1: version: .*UNSET_BUILD is not set"),
        (SIMULATED + 'version = "$UNSET_BUILD"', "UNSET_BUILD is not set"),
        (SIMULATED + 'version = "${{ github.sha }}"', "write a variable as"),
        (SIMULATED + 'version = "${BUILD:-dev}"', "write a variable as"),
        ('[oracles]\ntype = "llm"\n', "double brackets"),
        ("[[budget]]\ncalls = 5\n", r"one table.*\[budget\]"),
        ("[Budget]\ncalls = 5\n", "unknown key 'Budget'. Did you mean 'budget'"),
        ("[budget]\nUSD = 5\n", "'budget.USD'. Did you mean 'usd'"),
        ("tolerence = 0\n", "Did you mean 'tolerance'"),
        ('[data]\nanswer = "a"\n', "'data.answer'. Did you mean 'answers'"),
        (SIMULATED + "retry = { attemps = 2 }", "number 1: .*'retry.attemps'.*'attempts'"),
        (SIMULATED * 2 + "budget.cals = 2", "number 2: .*'budget.cals'.*'calls'"),
        (SIMULATED + "top = 2", "belongs at the top of the file"),
        (SIMULATED + "latency = 'slow'", r"^\S+ number 1: latency: it should be a valid number"),
        ('[[oracles]]\ntype = "replay"\nfiel = "a"', "^[^\n]*Did you mean 'file'.$"),
        ('[[oracles]]\ntype = "replay"\n', "'file' is missing"),
        ('[[oracles]]\ntype = "LLM"\n', "Did you mean 'llm'"),
        ('[[oracles]]\nType = "llm"\n', "Did you mean 'type'"),
        ('[[oracles]]\nname = "x"\n', "needs a type"),
        ('[[oracles]]\ntype = "simulated"\n', "either ratings"),
        ('method = "winrate"', "Did you mean 'win-rate'"),
        ("[method_options]\nnonsense = 1", "method_options.*unknown key 'nonsense'"),
        ("delta = 5", "delta: it should be less than 1"),
        ("top = true", "top: it should be a valid integer"),
        ("[budget]\nusd = -1", "usd must be a number of 0 or more"),
        ("[budget]\nusd = nan", "usd must be a number of 0 or more"),
        pytest.param("items = " + "[" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_slip_is_named(text, cause):
    with pytest.raises(InputError, match=cause):
        parse_config(text, Path())


@pytest.mark.parametrize(
    "line", ["api_key = sk-secret", 'api_key = "sk-secret"', 'weight = "sk-secret"']
)
def test_a_pasted_key_is_not_repeated(line):
    with pytest.raises(InputError) as raised:
        parse_config(SIMULATED + line, Path())
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [(CLEAN.encode("utf-16"), "not UTF-8"), (b"#" * (MAX_BYTES + 1), "limited to")],
    ids=["utf-16", "huge"],
)
def test_an_unreadable_file_is_named(rmo, content, cause):
    Path("rmo.toml").write_bytes(content)
    code, out, err = rmo("run")
    assert (code, out) == (2, "")
    assert "rmo.toml" in err and cause in err


def test_parsing_reads_no_data_and_imports_no_user_code(tmp_path):
    text = 'method = "absent:sort"\n[data]\nanswers = "absent.csv"\n[[oracles]]\ntype = "absent:f"'
    assert parse_config(text, tmp_path).keys.data.answers == [tmp_path / "absent.csv"]


def test_variables_are_expanded_in_versions_models_addresses_and_paths_only(tmp_path, monkeypatch):
    text = """
    items = ["echo $BUILD", "b"]
    [data]
    answers = ["${BUILD}/a.csv", "$$5.csv"]
    [[oracles]]
    type = "llm"
    model = ["judge-${BUILD}"]
    version = "$BUILD"
    base_url = "http://127.0.0.1/${BUILD}"
    template_file = "${BUILD}.jinja"
    system = "Is ${BUILD} worth $5?"
    """
    monkeypatch.setenv("BUILD", "b7")
    config = parse_config(text, tmp_path)
    (judge,) = config.oracles
    assert config.keys.data.answers == [tmp_path / "b7/a.csv", tmp_path / "$5.csv"]
    assert (judge.model, judge.version, judge.base_url[-3:]) == (["judge-b7"], "b7", "/b7")
    assert (judge.system, config.keys.items[0]) == ("Is ${BUILD} worth $5?", "echo $BUILD")
    assert config.sources == {
        "[data]": {"answers": ["b7/a.csv", "$5.csv"]},
        "[[oracles]] number 1": {"template_file": "b7.jinja"},
    }
    monkeypatch.setenv("BUILD", "/home/ana/b7")
    assert parse_config(text, tmp_path).sources == {
        "[data]": {"answers": [".../a.csv", "$5.csv"]},
        "[[oracles]] number 1": {"template_file": ".../b7.jinja"},
    }
    monkeypatch.setenv("BUILD", "")
    with pytest.raises(InputError, match="BUILD is not set, or is empty"):
        parse_config(text, tmp_path)


def test_a_new_build_is_judged_again(rmo, monkeypatch):
    def reused(build):
        monkeypatch.setenv("GITHUB_SHA", build)
        settings = "budget = { calls = 9, per = 'run' }" + SIMULATED + 'version = "${GITHUB_SHA}"'
        return rmo("run", "--json", settings=settings).json["spent"]["reused"]

    assert [reused(build) for build in ("one", "one", "two")] == [0, 9, 0]
