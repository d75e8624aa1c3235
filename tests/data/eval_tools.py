"""Runs the real inspect_ai, promptfoo and lm-eval-harness against a loopback server.

With the three on PATH, `python -m tests.data.eval_tools FOLDER` writes logs like the fixtures.
"""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.llm.server import JudgeServer, completion

MODELS = ["wordy", "plain", "terse"]
"""Best first, for a judge that likes long answers."""
SYSTEM = "Answer as a geographer."
PASSAGE = "The atlas lists every capital and the river that it stands on. " * 3
CAPITALS = {"France": "Paris", "Peru": "Lima", "Chad": "N'Djamena"}

INSPECT_TASKS = '''
from inspect_ai import Task, task
from inspect_ai.dataset import json_dataset
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, system_message, use_tools
from inspect_ai.tool import tool

@tool
def atlas():
    async def execute(place: str):
        """Look up a place.

        Args:
            place: Its name.
        """
        return {passage!r}
    return execute

@task
def capitals():
    solver = [system_message({system!r}), use_tools(atlas()), generate()]
    return Task(dataset=json_dataset("questions.jsonl"), solver=solver, scorer=includes())
'''


def answer(call):
    """The wordy model looks the place up first, if it is offered a tool."""
    model, asked = call.body["model"], json.dumps(call.body["messages"])
    place = next(place for place in CAPITALS if place in asked)
    if model == "wordy" and call.body.get("tools") and call.body["messages"][-1]["role"] != "tool":
        reply = completion(None, finish="tool_calls", model=model)
        function = {"name": "atlas", "arguments": json.dumps({"place": place})}
        calls = [{"id": f"call_{call.number}", "type": "function", "function": function}]
        reply["choices"][0]["message"]["tool_calls"] = calls
        return reply
    padding = " It is a fine city." * (2 - MODELS.index(model))
    return completion(f"{CAPITALS[place]}.{padding}", model=model)


def _run(folder, url, *command):
    lines = [
        {"input": f"What is the capital of {place}?", "target": city, "metadata": {"place": place}}
        for place, city in CAPITALS.items()
    ]
    (folder / "questions.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    # promptfoo reports even that its telemetry is off, so all else goes to a closed port of ours.
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    proxy = f"http://127.0.0.1:{closed.getsockname()[1]}"
    environment = {
        "PATH": os.environ["PATH"],
        "HOME": str(folder),
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), proxy),
        **dict.fromkeys(("NO_PROXY", "no_proxy"), "127.0.0.1"),
        **dict.fromkeys(("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"), "1"),
        **{f"PROMPTFOO_DISABLE_{one}": "1" for one in ("TELEMETRY", "UPDATE", "SHARING")},
        **dict.fromkeys(("OPENAI_API_KEY", "LOCAL_API_KEY"), "none"),
        **dict.fromkeys(("OPENAI_BASE_URL", "LOCAL_BASE_URL"), url),
    }
    with closed:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    # promptfoo exits with 100 when an assertion fails.
    assert done.returncode in (0, 100), done.stdout + done.stderr


def inspect_ai(folder, url, log_format="eval"):
    (folder / "tasks.py").write_text(INSPECT_TASKS.format(passage=PASSAGE, system=SYSTEM))
    models = ",".join(f"openai-api/local/{model}" for model in MODELS)
    options = ["--epochs", "2", "--log-dir", "logs", "--log-format", log_format]
    _run(folder, url, "inspect", "eval", "tasks.py", "--model", models, "--display=none", *options)
    return folder / "logs"


def inspect_ai_json(folder, url):
    return inspect_ai(folder, url, "json")


def promptfoo(folder, url):
    chat = [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": "What is the capital of {{place}}?"},
    ]
    config = {
        "prompts": [{"raw": json.dumps(chat), "label": "chat"}],
        "providers": [f"openai:chat:{model}" for model in MODELS],
        "tests": [
            {"vars": {"place": place}, "assert": [{"type": "contains", "value": "fine"}]}
            for place in CAPITALS
        ],
    }
    (folder / "config.json").write_text(json.dumps(config))
    _run(folder, url, "promptfoo", "eval", "-c", "config.json", "-o", "logs/results.json")
    return folder / "logs"


def lm_eval(folder, url):
    task = {
        "task": "world_capitals",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "questions.jsonl"}},
        "test_split": "test",
        "output_type": "generate_until",
        "description": SYSTEM,
        "doc_to_text": "{{input}}",
        "doc_to_target": "{{target}}",
        "generation_kwargs": {"until": ["\n"]},
        "filter_list": [
            {"name": "whole", "filter": [{"function": "take_first"}]},
            {"name": "lower", "filter": [{"function": "lowercase"}, {"function": "take_first"}]},
        ],
        "metric_list": [{"metric": "exact_match", "aggregation": "mean", "higher_is_better": True}],
    }
    (folder / "tasks").mkdir()
    (folder / "tasks/capitals.yaml").write_text(json.dumps(task))
    for model in MODELS:
        _run(
            *(folder, url, "lm_eval", "--model", "local-chat-completions", "--apply_chat_template"),
            *("--model_args", f"model={model},base_url={url}/chat/completions"),
            *("--tasks", "tasks/capitals.yaml", "--log_samples", "--output_path", "logs"),
        )
    return folder / "logs"


TOOLS = {run.__name__: run for run in (inspect_ai, inspect_ai_json, promptfoo, lm_eval)}

if __name__ == "__main__":
    with JudgeServer(answer) as server:
        for name in sys.argv[2:] or TOOLS:
            (place := Path(sys.argv[1], name).resolve()).mkdir(parents=True)
            print(TOOLS[name](place, server.url))
