"""Reads the requests and the results of OpenAI's Batch API, for chat completions or responses."""

from collections.abc import Mapping

from rmo_async.data import columns
from rmo_async.data.chunk import dig
from rmo_async.data.readers import logs
from rmo_async.data.readers.logs import Record, first_of


def _is_request(line: Record) -> bool:
    return isinstance(line.get("body"), Mapping)


def _is_line(line: Record) -> bool:
    """A plain table could have a `custom_id` and a `response` too."""
    has_result = "response" in line and dig(line, "response.status_code") is not None
    has_failed = line.get("response", "") is None and isinstance(line.get("error"), Mapping)
    return "custom_id" in line and (_is_request(line) or has_result or has_failed)


def _row(line: Record) -> Record:
    if _is_request(line):
        return {
            "prompt_id": line["custom_id"],
            columns.ASKED_OF: dig(line, "body.model"),
            "prompt": first_of(line, "body.messages", "body.input", "body.prompt"),
            "system": dig(line, "body.instructions"),
        }
    body = dig(line, "response.body") or {}
    endings = {choice.get("finish_reason") for choice in body.get("choices") or ()}
    endings |= {dig(body, "incomplete_details.reason"), body.get("status")}
    answers, remark = body.get("choices") or [body.get("output")], None
    status = int(dig(line, "response.status_code") or 0)
    error = status != 200 or line.get("error") or body.get("error")
    if error or endings & {"failed", "cancelled", "in_progress", "queued"}:
        answers, remark = None, logs.FAILED
    elif "content_filter" in endings:
        # Each choice says for itself whether it was stopped.
        answers, remark = body.get("choices"), logs.FILTERED
    elif endings & {"length", "incomplete"}:
        remark = logs.CUT
    return {
        "prompt_id": line["custom_id"],
        "model": body.get("model"),
        "responses": answers,
        columns.REMARK: remark,
    }


LOG = logs.Log("OpenAI's Batch API", lambda log, source: None, _is_line, lambda *_: _row)
