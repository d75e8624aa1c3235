"""Turns the logs of evaluation tools into plain tables. `_LOGS` says where each keeps what."""

import glob
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from rmo_async.data import columns
from rmo_async.data.cells import BadCell, as_list
from rmo_async.data.chat_formats import as_json, is_chat, unpacked
from rmo_async.data.chunk import Chunk, column_name, dig, row_error
from rmo_async.data.json_file import read_json
from rmo_async.data.text_file import open_text
from rmo_async.errors import InputError

Row: TypeAlias = dict[str, Any]
Field: TypeAlias = str | Callable[[Row], Any]
"""Paths into a row, separated by spaces, of which the first with a value counts. Or a function."""

_SIGNED_THINKING = re.compile(r"\A(?:Redacted Thinking:|Thinking: .*?\nSignature:) \S*\s*", re.S)
"""How promptfoo puts a block of Anthropic's thinking before the answer."""


class _Log(NamedTuple):
    marks: frozenset[str]
    """The keys that every row has."""
    fields: Mapping[str, Field]
    others: tuple[str, ...] = ()
    """Objects whose entries become the other columns."""
    of_file: Callable[[Path], Row] = lambda path: {}
    """What its rows do not say themselves."""
    is_own: Callable[[Row], bool] = lambda row: True
    """For marks that a plain table could have too."""


def _value(row: Row, field: Field) -> Any:
    if callable(field):
        return field(row)
    return next((one for path in field.split() if (one := dig(row, path)) not in (None, "")), None)


def _listed(fields: Any, leave_out: object = None) -> str:
    """A task's variables as a prompt."""
    values = [(k, one) for k, one in (fields or {}).items() if str(one) != leave_out]
    return "\n\n".join(f"{k}: {one if isinstance(one, str) else as_json(one)}" for k, one in values)


def _attached(value: Any, sample: Row) -> Any:
    """inspect_ai may keep a long text apart, under a hash."""
    if isinstance(value, str) and value.startswith("attachment://"):
        return sample["attachments"][value.removeprefix("attachment://")]
    if isinstance(value, dict):
        return {key: _attached(one, sample) for key, one in value.items()}
    return [_attached(one, sample) for one in value] if isinstance(value, list) else value


def _inspect_sides(sample: Row) -> tuple[list[Row], list[Row]]:
    """A sample's messages before the model's first, and from there on."""
    messages = sample.get("messages") or []
    given = len(sample["input"]) if isinstance(sample["input"], list) else 0
    own = (at for at, one in enumerate(messages) if one["role"] == "assistant" and at >= given)
    start = next((at for at in own if messages[at].get("source") != "input"), len(messages))
    return messages[:start], messages[start:]


def _inspect_prompt(sample: Row) -> Any:
    return _attached(_inspect_sides(sample)[0] or sample["input"], sample)


def _inspect_input(sample: Row) -> Any:
    options = [f"{chr(65 + at)}) {one}" for at, one in enumerate(sample.get("choices") or ())]
    given = _attached(sample["input"], sample)
    return "\n".join([given, *options]) if isinstance(given, str) else given


def _inspect_answer(sample: Row) -> Any:
    if sample.get("error"):
        return None
    said = [one for one in _inspect_sides(sample)[1] if one["role"] != "system"]
    final = _value(sample, "output.completion output.choices.0.message.content")
    # A solver may put its own result in place of the model's last message.
    last = said[-1].get("content") if said else None
    texts = [one.get("text") for one in last] if isinstance(last, list) else [last]
    if final and final not in (last, "\n".join(filter(None, texts))):
        closing = said and said[-1]["role"] == "assistant" and not said[-1].get("tool_calls")
        said = [*(said[:-1] if closing else said), {"role": "assistant", "content": final}]
    return _attached(said, sample) or None


def _promptfoo_answer(row: Row) -> Any:
    output = dig(row, "response.output")
    if row.get("failureReason") == 2 or output is None:
        return None
    if isinstance(output, str):
        spoken = _SIGNED_THINKING.sub("", output)
        if spoken.startswith("Thinking: ") and "Thinking:" not in str(dig(row, "prompt.raw")):
            raise BadCell(
                "its output opens with the model's thinking, and nothing marks where that ends. "
                "Run promptfoo with showThinking: false in the provider's config."
            )
        return spoken if spoken or not output else None
    calls_tools = is_chat(output) and not {"role", "function", "input"}.isdisjoint(
        as_list(output)[0]
    )
    return output if calls_tools else as_json(output)


def _lm_eval_prompt(row: Row) -> Any:
    arguments = dig(row, "arguments.gen_args_0") or dict(
        zip(("arg_0", "arg_1"), row["arguments"][0], strict=False)
    )
    if not isinstance(arguments.get("arg_1"), Mapping):
        raise BadCell(
            "its task scores the likelihood of given options, so the model wrote no answer to "
            "judge. Give only the samples of tasks that generate text."
        )
    return unpacked(as_list(arguments["arg_0"])[0])


def _lm_eval_run(path: Path) -> Row:
    named = re.fullmatch(r"samples_(.+)_(\d{4}-[\d-]+T[\d.-]+\d)\.jsonl(\.gz)?", path.name, re.I)
    results = named and next(path.parent.glob(f"*_{glob.escape(named[2])}.json"), None)
    model = results and _model_name(results, results.stat().st_mtime_ns)
    return {"task": named[1] if named else path.stem, "model": model or path.resolve().parent.name}


@lru_cache(maxsize=8)
def _model_name(results: Path, changed: int) -> Any:
    with open_text(results) as file:
        chunks = read_json(str(results), file, whole=True)
        return next((chunk.column("model_name")[0] for chunk in chunks), None)


_LOGS = {
    "inspect_ai": _Log(
        frozenset({"eval", "id", "epoch", "input"}),
        {
            "prompt_id": lambda row: f"{row['eval']['task']}/{row['id']}",
            columns.GIVEN_ID: "id",
            "task": "eval.task",
            "model": "eval.model",
            "sample": "epoch",
            "prompt": _inspect_prompt,
            columns.BARE_PROMPT: _inspect_input,
            "response": _inspect_answer,
            "reference": lambda row: "\n".join(as_list(row.get("target") or "")),
        },
        others=("metadata",),
    ),
    "promptfoo": _Log(
        frozenset({"testIdx", "promptIdx", "provider"}),
        {
            "prompt_id": "testIdx",
            "task": "testCase.metadata.task testCase.metadata.category",
            "model": "contestant provider.label provider.id",
            "prompt": lambda row: unpacked(dig(row, "prompt.raw")),
            columns.BARE_PROMPT: lambda row: _listed(_value(row, "testCase.vars vars")),
            "response": _promptfoo_answer,
        },
        others=("testCase.vars", "testCase.metadata"),
    ),
    "lm-eval-harness": _Log(
        frozenset({"doc_id", "doc", "arguments", "resps"}),
        {
            "prompt_id": lambda row: f"{row['task']}/{row['doc_id']}",
            columns.GIVEN_ID: "doc_id",
            "task": "task",
            "model": "model",
            "prompt": _lm_eval_prompt,
            columns.BARE_PROMPT: lambda row: _listed(row["doc"], row.get("target")),
            "responses": "resps.0",
            "reference": "target",
        },
        others=("doc",),
        of_file=_lm_eval_run,
    ),
    "OpenAI's batch output": _Log(
        frozenset({"custom_id", "response"}),
        {
            "prompt_id": "custom_id",
            "model": "response.body.model",
            "responses": lambda row: (
                dig(row, "response.body.choices") or [dig(row, "response.body.output")]
            ),
        },
        is_own=lambda row: not row["response"] or dig(row, "response.status_code") is not None,
    ),
    "OpenAI's batch input": _Log(
        frozenset({"custom_id", "body"}),
        {
            "prompt_id": "custom_id",
            columns.ASKED_OF: "body.model",
            "prompt": "body.messages body.input body.prompt",
            "system": "body.instructions",
        },
        is_own=lambda row: isinstance(row["body"], Mapping),
    ),
}
_OURS = columns.Headings(columns.OF_TEXTS)


def _inspect_rows(log: Row, source: str) -> list[Row]:
    if not log.get("samples"):
        raise InputError(f"{source} has no samples: its run failed, or did not log them.")
    return [{**sample, "eval": log["eval"]} for sample in log["samples"]]


def _promptfoo_rows(log: Row, source: str) -> list[Row]:
    """A provider that was given several templates is a contestant with each."""
    rows = log["results"]["results"]
    names = [_value(row, "provider.label provider.id") for row in rows]
    entries = Counter(
        name for name, _ in {*zip(names, (r["promptIdx"] for r in rows), strict=True)}
    )
    return [
        {**row, "contestant": f"{name} #{row['promptIdx'] + 1}" if entries[name] > 1 else name}
        for name, row in zip(names, rows, strict=True)
    ]


def _lm_eval_rows(log: Row, source: str) -> list[Row]:
    """Its totals, which lie beside the samples."""
    if not any(Path(source).parent.glob("samples_*")):
        raise InputError(f"{source} holds only totals. Run lm-eval-harness with --log_samples.")
    return []


_WHOLE_LOGS: dict[str, Callable[[Row, str], list[Row]]] = {
    "status eval.task": _inspect_rows,
    "results.version results.results": _promptfoo_rows,
    "results configs n-shot": _lm_eval_rows,
}
"""Files that are one object: by the paths that they have, what gives their rows."""
_MALFORMED = (AttributeError, LookupError, TypeError, RecursionError)


def as_tables(chunk: Chunk) -> Iterator[Chunk]:
    """A chunk that is no tool's log comes back as it is."""
    first = chunk.records[0] if chunk.records else {}
    for tool, log in _LOGS.items():
        if log.marks <= first.keys() and log.is_own(first):
            return _table(chunk, tool, log)
    for paths, unpack in _WHOLE_LOGS.items():
        if all(dig(first, path) is not None for path in paths.split()):
            return _unpacked(chunk, unpack)
    return iter([chunk])


def _unpacked(chunk: Chunk, unpack: Callable[[Row, str], list[Row]]) -> Iterator[Chunk]:
    for whole in chunk.records:
        try:
            rows = unpack(whole, chunk.source)
        except _MALFORMED as error:
            raise InputError(f"{chunk.source} is a log of an unknown form: {error!r}.") from None
        if rows:
            yield from as_tables(Chunk.of_records(chunk.source, range(1, len(rows) + 1), rows))


def _table(chunk: Chunk, tool: str, log: _Log) -> Iterator[Chunk]:
    of_file = log.of_file(Path(chunk.source))
    records = {}
    for number, row in zip(chunk.rows, chunk.records, strict=True):
        try:
            whole = of_file | row
            record = {name: _value(whole, field) for name, field in log.fields.items()}
            for path in log.others:
                for key, value in (dig(row, path) or {}).items():
                    taken = _OURS.name(key) or column_name(key) in log.fields
                    record[f"{path.rpartition('.')[2]}_{key}" if taken else key] = value
        except BadCell as error:
            raise row_error(chunk.source, number, str(error)) from None
        except _MALFORMED as error:
            cause = f"it is not in the form of {tool}: {error!r}."
            raise row_error(chunk.source, number, cause) from None
        # A request that failed in a batch names no model. Its answer is simply absent.
        if record.get("model", True) is not None:
            records[number] = record
    if records:
        yield Chunk.of_records(chunk.source, list(records), list(records.values()))
