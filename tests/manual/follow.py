"""Follows a page of the manual as a reader would, against a judge and models on loopback.

    python -m tests.manual.follow [PAGE...]

runs the pages' commands with the `rmo` on the PATH, and writes what they print into the pages.

On a page, a `toml` block with `[data]` is saved as rmo.toml, and a `diff` block edits it. An `sh`
block is run, and the `text` block after it holds the output. A `console` block holds both. An
output that ends in "…" keeps its number of paragraphs.
"""

import csv
import io
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import textwrap
from contextlib import chdir
from pathlib import Path

from markdown_it import MarkdownIt

from rmo_async.cli.demo_data import answers_csv, assess
from tests.llm.server import JudgeServer, completion

ROOT = Path(__file__).parents[2]
ROWS = list(csv.DictReader(io.StringIO(answers_csv())))
PROMPT_IDS = {prompt: id for id, prompt in enumerate(dict.fromkeys(r["prompt"] for r in ROWS), 1)}
ANSWERS = {(row["model"], row["prompt"]): row["response"] for row in ROWS}
REFERENCES = {row["prompt"]: row["reference"] for row in ROWS}
ADDRESS_VARIABLES = ("API_URL", "BUILD_URL", "JUDGE_URL")
PRAISE = r"great|good|delicious|excellent|friendly|best|perfect|love|fresh|wonderful|superb|quick"


def merit(answer, question, criterion):
    if question not in REFERENCES:
        return 2 * len(re.findall(PRAISE, answer.lower())) - answer.count(" but ")
    if criterion == "conciseness":
        return -len(answer) / 20
    return assess(answer, REFERENCES[question])[0]


def judge(call):
    answers = dict(re.findall(r"<answer_(\w)>\n(.*?)\n</answer_\1>", call.prompt, re.S))
    question = "".join(re.findall(r"<question>\n(.*?)\n</question>", call.prompt, re.S))
    chance = random.Random(call.body["model"] + call.prompt)
    noise = 1.2 if call.body["model"] == "gpt-4o-mini" else 0.4

    def best_first(criterion):
        seen = {x: chance.gauss(merit(answers[x], question, criterion), noise) for x in answers}
        return [x.upper() for x in sorted(seen, key=seen.get, reverse=True)]

    if criteria := re.findall(r"^(correctness|conciseness): ", call.prompt, re.M):
        return "\n".join(f"{one}: [[{' > '.join(best_first(one))}]]" for one in criteria)
    order = best_first("overall")
    return f"[[{' > '.join(order) if 'in order' in call.prompt else order[0]}]]"


def reply(call):
    if "<answer_a>" in call.prompt:
        text = "I checked each answer's result and its working.\n" + judge(call)
    else:
        model = "otter" if call.prompt.startswith("You are a support agent.\n") else "heron"
        text = ANSWERS[model, call.body["messages"][-1]["content"]]
    return completion(text, usage=(len(call.prompt) // 4, len(text) // 4 + 60))


def write_table(name, header, rows):
    Path(name).parent.mkdir(exist_ok=True)
    with Path(name).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header.split(), *rows])


def write_inputs():
    """The files that the guides ask a reader to bring."""
    rows = [[PROMPT_IDS[row["prompt"]], *row.values()] for row in ROWS]
    for name in ("answers.csv", "logs/answers.csv"):
        write_table(name, " ".join(["prompt_id", *ROWS[0]]), rows)
    write_table("prompts.csv", "id prompt", [(id, prompt) for prompt, id in PROMPT_IDS.items()])
    release = [(id, "release", ANSWERS["otter", prompt]) for prompt, id in PROMPT_IDS.items()]
    write_table("release.csv", "prompt_id model response", release)
    chance, models, labels = random.Random(0), sorted({row["model"] for row in ROWS}), []
    for prompt, id in PROMPT_IDS.items():
        a, b = chance.sample(models, 2)
        lead = merit(ANSWERS[a, prompt], prompt, "") - merit(ANSWERS[b, prompt], prompt, "")
        labels.append((id, a, b, a if chance.gauss(lead, 0.3) > 0 else b))
    write_table("labels.csv", "prompt_id model_a model_b winner", labels)
    shutil.copy(ROOT / "examples" / "best_texts" / "reviews.csv", ".")


def edit_settings(diff):
    """Lines that are only added, with none around them, go at the end."""
    before, after = (
        "".join(line[1:] for line in diff.splitlines(keepends=True) if line[0] != other)
        for other in "+-"
    )
    settings = Path("rmo.toml").read_text()
    assert before in settings
    Path("rmo.toml").write_text(
        settings.replace(before, after) if before else f"{settings}\n{after}"
    )


def follow(page, rmo, url):
    """Yields each block of output, and what it should hold. `rmo` returns what it prints."""
    write_inputs()
    output = ""
    for block in MarkdownIt().parse(page.read_text()):
        if block.info == "toml" and "[data]" in block.content:
            Path("rmo.toml").write_text(block.content.replace("http://127.0.0.1:8080/v1", url))
        elif block.info == "diff":
            edit_settings(block.content)
        elif block.info == "sh":
            for program, *words in map(shlex.split, block.content.splitlines()):
                if program == "cd":
                    os.chdir(*words)
                elif program != "rmo":
                    subprocess.run([program, *words], check=True)
                elif words != ["view"]:
                    output = rmo(*words)
        elif block.info == "text":
            yield block, as_shown(output, block.content)
        elif block.info == "console":
            command = block.content.splitlines()[0]
            yield block, f"{command}\n{as_shown(rmo(*command.split()[2:]), block.content)}"


def as_shown(output, old):
    paragraphs = output.strip().split("\n\n")
    if old.endswith("…\n"):
        paragraphs = [*paragraphs[: old.count("\n\n")], "…"]
    lines = "\n\n".join(paragraphs).splitlines()
    is_table = re.compile(r"\S  |─|^\|").search
    return "".join(f"{x if is_table(x) else textwrap.fill(x, 100)}\n" for x in lines)


def rewrite(page, url):
    def rmo(*words):
        variables = dict.fromkeys(ADDRESS_VARIABLES, url) | {"GITHUB_SHA": "1"}
        command = ["rmo", *words]
        return subprocess.check_output(command, env=os.environ | variables, text=True)

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        outputs = list(follow(page, rmo, url))
    lines = page.read_text().splitlines(keepends=True)
    for block, text in reversed(outputs):
        lines[block.map[0] + 1 : block.map[1] - 1] = [text]
    page.write_text("".join(lines))


PAGES = [
    ROOT / "docs" / f"{name}.md"
    for name in (
        "tutorial",
        "guides/rank-from-answer-files",
        "guides/choose-a-system-prompt",
        "guides/check-a-judge",
        "guides/gate-a-release",
        "guides/find-the-best-texts",
        "guides/cut-the-bill",
        "guides/judge-several-criteria",
        "guides/keep-a-leaderboard",
    )
]

if __name__ == "__main__":
    with JudgeServer(reply, keep_calls=False) as server:
        for page in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
            print(page.name, flush=True)
            rewrite(page, server.url)
