"""`rmo report`, on a run with tasks and with judges of unequal weight."""

import csv
import json
from pathlib import Path

from tests.report.rankings import section

SETTINGS = '[[oracles]]\ntype = "replay"\nfile = "votes.csv"\nweights = { strict = 3 }'


def write_votes():
    """`a` wins at maths and `c` at poems. The kind judge calls every third prompt a tie."""
    rows = ["question_id,category,judge,model_a,model_b,winner"]
    for n in range(48):
        task, order = ("poems", "cba") if n % 3 == 1 else ("maths", "abc")
        for left, right in ("ab", "ba", "ac", "ca", "bc", "cb"):
            winner = "model_a" if order.index(left) < order.index(right) else "model_b"
            rows.append(f"{n},{task},strict,{left},{right},{winner}")
            rows.append(f"{n},{task},kind,{left},{right},{winner if n % 3 else 'tie'}")
    Path("votes.csv").write_text("\n".join(rows))


def test_the_terminal_the_report_and_the_files_give_the_same_figures_and_boards(rmo):
    write_votes()
    out = " ".join(rmo("run", settings=SETTINGS).out.split())
    saved = json.loads(Path("rmo-out/leaderboard.json").read_text())
    html = Path("rmo-out/report.html").read_text("utf-8")
    for row in csv.DictReader(Path("rmo-out/leaderboard.csv").read_text().splitlines()):
        rate = saved["standings"][row["item"]]["new_prompts"]
        assert float(row["win_rate_low"]) == round(rate["low"], 6)
        figures = f"{row['item']} {rate['value']:.1%} {100 * rate['low']:.1f}–{rate['high']:.1%}"
        assert figures in out and figures in section(html, "leaderboard").text
    assert "poems 16 c is best" in out and "a is first on maths but last on poems" in out
    poems = saved["boards"]["poems"]
    assert rmo("report", "--board", "poems", "--json").json == poems
    assert saved["tasks"]["poems"]["c"] == poems["standings"]["c"]["win_rate"]["value"]
    first = f"1 c {saved['tasks']['poems']['c']:.1%}"
    assert first in " ".join(rmo("report", "--board", "poems").out.split())
    assert first in section(html, "tasks").text
    unknown = rmo("report", "--board", "poem")
    assert unknown.code == 2 and "Did you mean 'poems'" in unknown.err
