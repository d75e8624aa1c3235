"""Reads promptfoo's results, as `.json` or `.jsonl`. The fields are its `EvaluateResult`'s."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from rmo_async.data import columns
from rmo_async.data.cells import BadCell, as_list
from rmo_async.data.chunk import dig
from rmo_async.data.readers import logs
from rmo_async.data.readers.chat_formats import as_json, is_chat, unpacked
from rmo_async.data.readers.logs import Record, first_of
from rmo_async.errors import InputError

_SIGNED_THINKING = re.compile(r"\A(?:Redacted Thinking:|Thinking: .*?\nSignature:) \S*\s*", re.S)
"""How promptfoo puts a block of Anthropic's thinking before the answer."""
_OUTPUT_HEADING = re.compile(r"\[[^\]]+\] \S")
_ERROR = 2
"""A `failureReason`. With 1, the model answered and only an assertion failed."""


def refuse_csv(source: str, header: Sequence[str]) -> None:
    """It holds neither the prompts as they were sent, nor which answers were cut or filtered."""
    outputs = list(filter(_OUTPUT_HEADING.match, header))
    if outputs and (len(outputs) > 1 or "Status" in header or "{{" in outputs[0]):
        raise InputError(
            f"{source} is promptfoo's CSV export, which leaves out the prompts as they were sent. "
            "Export JSON instead: promptfoo eval -o results.json"
        )


def _results(log: Record, source: str) -> list[Record] | None:
    summary = log["results"] if isinstance(log.get("results"), dict) else log
    if not (summary.get("version") and isinstance(results := summary.get("results"), list)):
        return None
    if not (results and all("testIdx" in result for result in results)):
        raise InputError(
            f"{source} is promptfoo's export of version {summary['version']}, and has no results "
            "that name their test. Export version 3 with a newer promptfoo: "
            "promptfoo eval -o results.json"
        )
    return results


def _provider(result: Record) -> Any:
    return first_of(result, "provider.label", "provider.id")


def _variables(result: Record) -> Record:
    return first_of(result, "testCase.vars", "vars") or {}


def _converter(source: str, results: Callable[[], Iterable[Record]]) -> Callable[[Record], Record]:
    seen = {(_provider(one), one["promptIdx"], bool(_variables(one))) for one in results()}
    templates = Counter(provider for provider, _ in {one[:2] for one in seen})
    return partial(_row, templates if any(one[2] for one in seen) else None)


def _row(templates: Counter[str] | None, result: Record) -> Record:
    """`templates` counts each provider's. With no variables, they are the prompts themselves."""
    model, asked = _provider(result), dig(result, "prompt.raw")
    if asked == "[prompt stripped]" or dig(result, "response.output") == "[output stripped]":
        raise BadCell("its texts were stripped. Export it with no PROMPTFOO_STRIP_ variable set.")
    if templates and templates[model] > 1:
        model = f"{model} #{int(result['promptIdx']) + 1}"
    # An image is a variable that the template puts into a data URL.
    variables = {
        name: value
        for name, value in _variables(result).items()
        if not (isinstance(value, str) and value and f"base64,{value}" in str(asked))
    }
    has_image = "data:image/" in str(asked)
    response, failure = result.get("response") or {}, _failure(result)
    return {
        **logs.other_columns("vars", variables),
        **logs.other_columns("metadata", dig(result, "testCase.metadata")),
        "prompt_id" if templates else "sample": result["testIdx"],
        "task": first_of(result, "testCase.metadata.task", "testCase.metadata.category"),
        "cluster": first_of(result, "testCase.metadata.cluster", "testCase.vars.cluster"),
        "model": model,
        "prompt": unpacked(asked),
        columns.BARE_PROMPT: None if has_image else logs.as_prompt(variables),
        "response": None if failure else _answer(response, str(asked)),
        columns.REMARK: failure or _caution(response),
        # promptfoo writes 0 for a price that it does not know, and for a reply from its cache.
        "cost": response.get("cost") or result.get("cost") or None,
        "latency_ms": (response if response.get("cached") else result).get("latencyMs") or None,
    }


def _failure(result: Record) -> str | None:
    """Why the output is no answer by its provider. A refusal in the model's own words is one."""
    response = result.get("response") or {}
    guardrails = response.get("guardrails") or {}
    blocked = response.get("isRefusal") and first_of(guardrails, "flaggedInput", "flaggedOutput")
    reasons = {response.get("finishReason"), guardrails.get("reason")}
    if blocked or reasons & {"content_filter", "guardrail_intervened"}:
        return logs.FILTERED
    status = int(dig(response, "metadata.http.status") or 200)
    if result.get("failureReason") == _ERROR or response.get("error") or status >= 400:
        return logs.FAILED
    return logs.OTHER_MODEL if dig(result, "testCase.providerOutput") else None


def _caution(response: Record) -> str | None:
    if response.get("finishReason") == "length" or dig(response, "raw.status") == "incomplete":
        return logs.CUT
    flagged = dig(response, "guardrails.flagged") and not response.get("isRefusal")
    return "Answers that a guardrail flagged" if flagged else None


def _answer(response: Record, asked: str) -> Any:
    output = response.get("output")
    if response.get("audio") or response.get("video"):
        raise BadCell("its output is audio or video. Only text and images can be judged.")
    if images := response.get("images"):
        if not all(image.get("data") for image in images):
            raise BadCell("its image is in promptfoo's own store, and not in this file.")
        texts = [] if response.get("isBase64") or "data:image/" in str(output) else [output]
        parts = [{"type": "image", "image": image["data"]} for image in images]
        return [{"role": "assistant", "content": [*filter(None, texts), *parts]}]
    if response.get("isBase64"):
        raise BadCell("its output is binary data. Only text and images can be judged.")
    if isinstance(output, str):
        spoken = _SIGNED_THINKING.sub("", output)
        if spoken.startswith("Thinking: ") and "Thinking:" not in asked:
            raise BadCell(
                "its output opens with the model's thinking, and nothing marks where that ends. "
                "Run promptfoo with showThinking: false in the provider's config."
            )
        return spoken if spoken or not output else None
    calls_tools = is_chat(output) and {"role", "function", "input"} & as_list(output)[0].keys()
    return output if calls_tools or output is None else as_json(output)


LOG = logs.Log(
    "promptfoo",
    _results,
    lambda record: {"testIdx", "promptIdx", "provider"} <= record.keys(),
    _converter,
)
