"""Reads the samples of inspect_ai's logs. The fields are those of its `EvalSample`."""

from itertools import takewhile
from typing import Any

from rmo_async.data import columns
from rmo_async.data.cells import BadCell, as_list
from rmo_async.data.chunk import dig
from rmo_async.data.readers import logs
from rmo_async.data.readers.logs import Record, first_of
from rmo_async.errors import InputError


def _samples(log: Record, source: str) -> list[Record] | None:
    if not (log.get("status") and dig(log, "eval.task")):
        return None
    if not log.get("samples"):
        raise InputError(f"{source} has no samples: its run failed, or did not log them.")
    return [{**sample, "eval": log["eval"]} for sample in log["samples"]]


def _row(sample: Record) -> Record:
    given, messages, output = (
        _attached(sample.get(field), sample) for field in ("input", "messages", "output")
    )
    asked, said = _sides(given, messages or [])
    options = [f"{chr(65 + at)}) {one}" for at, one in enumerate(sample.get("choices") or ())]
    failure = _failure(sample, said)
    cut = sample.get("limit") or dig(output, "choices.0.stop_reason") == "max_tokens"
    return {
        **logs.other_columns("metadata", sample.get("metadata")),
        "prompt_id": f"{sample['eval']['task']}/{sample['id']}",
        columns.GIVEN_ID: sample["id"],
        "task": sample["eval"]["task"],
        "cluster": dig(sample, "metadata.cluster"),
        "model": sample["eval"]["model"],
        "sample": sample["epoch"],
        "prompt": asked or given,
        columns.BARE_PROMPT: "\n".join([given, *options]) if isinstance(given, str) else given,
        "response": None if failure else _answer(said, output),
        "reference": "\n".join(as_list(sample.get("target") or "")),
        columns.REMARK: failure or (logs.CUT if cut else None),
        **_cost(sample),
    }


def _attached(value: Any, sample: Record) -> Any:
    """A long text or an image may be kept apart, under a hash."""
    if value == "<base64-data-removed>":
        raise BadCell("its image was left out of the log. Run inspect_ai with --log-images.")
    if isinstance(value, str) and value.startswith("attachment://"):
        return sample["attachments"][value.removeprefix("attachment://")]
    if isinstance(value, dict):
        return {key: _attached(one, sample) for key, one in value.items()}
    return [_attached(one, sample) for one in value] if isinstance(value, list) else value


def _sides(given: Any, messages: list[Record]) -> tuple[list[Record], list[Record]]:
    """The messages before the model's first, and those from there on."""
    skipped = len(given) if isinstance(given, list) else 0
    own = (at for at, one in enumerate(messages) if one["role"] == "assistant" and at >= skipped)
    start = next((at for at in own if messages[at].get("source") != "input"), len(messages))
    return messages[:start], [one for one in messages[start:] if one["role"] != "system"]


def _ends_in_a_reply(said: list[Record]) -> bool:
    return bool(said) and said[-1]["role"] == "assistant" and not said[-1].get("tool_calls")


def _failure(sample: Record, said: list[Record]) -> str | None:
    """Why the sample holds no answer by its model."""
    # With these two reasons, the text of the message is often the provider's error.
    stopped = dig(sample, "output.choices.0.stop_reason")
    if sample.get("invalidation"):
        return "Answers that the log marks as invalid"
    if stopped == "model_length":
        return "Answers to a prompt that did not fit the model's context window"
    if stopped == "content_filter":
        return logs.FILTERED
    if first_of(sample, "error", "output.error") or dig(sample, "limit.type") == "operator":
        return logs.FAILED
    replaced = any(one["role"] == "assistant" and one.get("source") == "operator" for one in said)
    if replaced or sample.get("model_fallbacks") or dig(sample, "output.fallback"):
        return logs.OTHER_MODEL
    if sample.get("limit") and not _ends_in_a_reply(said):
        return "Answers that reached a limit before the model replied"
    return None


def _answer(said: list[Record], output: Any) -> list[Record] | None:
    final = first_of(output, "completion", "choices.0.message.content")
    last = said[-1].get("content") if said else None
    parts = last if isinstance(last, list) else []
    text = "\n".join(part["text"] for part in parts if "text" in part)
    # A solver may put its own result in place of the model's last message.
    if final and final not in (last, text):
        before = said[:-1] if _ends_in_a_reply(said) else said
        return [*before, {"role": "assistant", "content": final}]
    return said or None


def _cost(sample: Record) -> Record:
    """Of the solver's calls. The sample's own totals take in those of a grader."""
    events = sample.get("events") or ()
    solving = takewhile(lambda event: event.get("type") not in ("scorer", "scorers"), events)
    calls = [event for event in solving if event["event"] == "model" and not event.get("error")]
    if not calls:
        usage = (sample.get("model_usage") or {}).get(sample["eval"]["model"], {})
        return {
            "cost": usage.get("total_cost", dig(sample, "output.usage.total_cost")),
            "latency_s": first_of(sample, "output.time", "working_time", "total_time"),
        }
    costs, times = (
        [dig(x, f"output.{one}") for x in calls] for one in ("usage.total_cost", "time")
    )
    return {
        "cost": None if None in costs else sum(costs),
        "latency_s": None if None in times else sum(times),
    }


LOG = logs.Log(
    "inspect_ai",
    _samples,
    lambda record: {"eval", "id", "epoch", "input"} <= record.keys(),
    lambda source, records: _row,
)
