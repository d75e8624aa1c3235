"""Reads the samples that lm-eval-harness writes with `--log_samples`.

A sample names neither its model nor its task. Since version 0.4.3, its file is called
`samples_TASK_DATE.jsonl`, beside `results_DATE.json`. Before that it was `MODEL_TASK.jsonl`,
beside `results.json`.
"""

import glob
import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rmo_async.data import columns
from rmo_async.data.cells import BadCell, as_list
from rmo_async.data.chunk import dig
from rmo_async.data.readers import logs
from rmo_async.data.readers.chat_formats import unpacked
from rmo_async.data.readers.json_file import read_json
from rmo_async.data.readers.logs import Record, first_of
from rmo_async.data.readers.text_file import open_text
from rmo_async.errors import InputError
from rmo_async.stats.seeds import digest

_DATED = re.compile(r"samples_(.+)_(\d{4}-[\d-]+T[\d.-]+\d)\.jsonl(\.gz)?", re.I)
_API = re.compile(r"completions|anthropic|litellm")
"""In the names of the backends that write an empty answer for a reply with no text."""


class _Run(NamedTuple):
    model: str
    task: str | None
    through_api: bool


def _totals(log: Record, source: str) -> list[Record] | None:
    """The results file holds no answers."""
    if not {"results", "configs", "n-shot"} <= log.keys():
        return None
    if not any(Path(source).parent.glob("*.jsonl*")):
        raise InputError(f"{source} holds only totals. Run lm-eval-harness with --log_samples.")
    return []


def _converter(source: str, samples: object) -> Callable[[Record], Record]:
    path = Path(source)
    dated = _DATED.fullmatch(path.name)
    pattern = f"*_{glob.escape(dated[2])}.json" if dated else "results.json"
    totals: Record = {}
    if results := next(path.parent.glob(pattern), None):
        with open_text(results) as file:
            totals = next((x.records[0] for x in read_json(str(results), file, whole=True)), {})
    if dated:
        model, task = totals.get("model_name"), dated[1]
    else:
        # Both names can hold underscores, so only the list of tasks shows where they part.
        stem = path.name.partition(".jsonl")[0]
        tasks = [one for one in totals.get("configs", ()) if stem.endswith(f"_{one}")]
        task = max(tasks, key=len, default=None)
        model = task and stem.removesuffix(f"_{task}").removeprefix("pretrained__")
    through_api = bool(_API.search(str(first_of(totals, "model_source", "config.model"))))
    return partial(_row, _Run(model or path.resolve().parent.name, task, through_api))


def _row(run: _Run, sample: Record) -> Record:
    named = dig(sample, "arguments.gen_args_0")
    asked, settings, *media = map(named.get, sorted(named)) if named else sample["arguments"][0]
    if not isinstance(settings, Mapping):
        raise BadCell(
            "its task scores the likelihood of given options, so the model wrote no answer to "
            "judge. Give only the samples of tasks that generate text."
        )
    if any(media):
        raise BadCell("its prompt had an image or audio, which the log does not keep.")
    answers = [one or None if run.through_api else one for one in as_list(sample["resps"][0])]
    target, doc = sample.get("target"), sample["doc"]
    return {
        **logs.other_columns("doc", doc),
        # Where the task is unknown, the document itself keeps two tasks' numbers apart.
        "prompt_id": f"{run.task or digest(doc, 4).hex()}/{sample['doc_id']}",
        columns.GIVEN_ID: sample["doc_id"],
        "task": run.task,
        "cluster": doc.get("cluster"),
        "model": run.model,
        "prompt": unpacked(as_list(asked)[0]),
        columns.BARE_PROMPT: logs.as_prompt({k: x for k, x in doc.items() if str(x) != target}),
        "responses": answers,
        "reference": target,
        columns.REMARK: logs.FAILED if None in answers else None,
    }


LOG = logs.Log(
    "lm-eval-harness",
    _totals,
    lambda record: {"doc_id", "doc", "arguments", "resps"} <= record.keys(),
    _converter,
)
