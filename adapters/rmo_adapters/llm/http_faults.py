"""Tells whether a server's refusal is about one prompt, an outage, or the account.

Providers disagree on statuses, so the error's own words come first. A refusal that neither
explains is not guessed at: `DirectCaller` sends a trivial prompt, to see if that is refused too.
"""

import json
import re
import time
from collections.abc import Collection, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, NamedTuple

from rmo_adapters.llm.endpoint import Endpoint
from rmo_async import Cost, NoVerdict, OracleDead, TooLong, TryAgain, Unavailable
from rmo_async.plugins import FREE, Fault

_BUSY = (409, 425, 429, 498, 503, 529)
"""The request was turned away, so it is not billed."""
_TIMED_OUT = (408, 504, 524)
"""Long replies time out more often, so these count as failed attempts and not as an outage."""
# Not the bare words "quota" or "billing", which also describe temporary rate limits.
_NO_CREDIT = re.compile(
    r"insufficient.(?:quota|balance|credit|funds)|billing_(?:not_active|hard_limit)"
    r"|credit.balance|credits are depleted|usage_limit|API usage limits|spend(?:ing)?.(?:limit|cap)"
    r"|budget_exceeded|blocked_api_access",
    re.I,
)
_FILTERED = re.compile(r"content_filter|content_?policy_?violation|invalid_prompt", re.I)
_TOO_LONG = re.compile(r"context.?(?:length|size|window)|maximum model length|too[ _]long", re.I)
_NO_IMAGES = re.compile(
    r"(?:not|n't|that) support (?:images?|vision|multi.?modal)\b(?! (?:format|type|size|url))"
    r"|image input is not supported|image_url is only supported|not a multi.?modal model",
    re.I,
)
_BAD_KEY = re.compile(r"api.key", re.I)
_NO_MODEL = re.compile(r"model.not.(?:found|exist)|(?:invalid|not a valid|unknown) model", re.I)
_UNKNOWN = re.compile(r"unsupported|not supported|unrecognized|unknown|not permitted", re.I)
_SECONDS = re.compile(r"[0-9]+(?:\.[0-9]*)?")
_MAX_MESSAGE = 400


class Refusal(NamedTuple):
    """An HTTP error, the `error` in a reply of status 200, or a batch's failed line."""

    status: int
    error: Mapping[str, Any]
    headers: Mapping[str, str] = {}
    billed: Cost | None = None
    """If the server said what it cost."""

    @classmethod
    def of(cls, status: int, body: object, headers: Mapping[str, str] | None = None) -> "Refusal":
        if isinstance(body, list) and body:  # Gemini wraps its error in a list.
            body = body[0]
        if isinstance(body, dict):
            body = body.get("error", body)
        return cls(status, body if isinstance(body, dict) else {"message": body}, headers or {})

    @property
    def message(self) -> str:
        text = self.error.get("message") or self.error.get("detail") or ""
        return text if isinstance(text, str) else json.dumps(text)

    @property
    def words(self) -> str:
        """The error's code, type and message, to search in."""
        return f"{self.error.get('code')} {self.error.get('type')} {self.message[:_MAX_MESSAGE]}"

    @property
    def cost(self) -> Cost:
        """After a time-out or a server's error, the model may have run."""
        may_have_run = self.status == 408 or (self.status >= 500 and self.status not in _BUSY)
        return self.billed or (Cost() if may_have_run else FREE)

    @property
    def delay(self) -> float | None:
        """The seconds that the server asks to be left alone for."""
        details = self.error.get("details")
        for detail in details if isinstance(details, list) else ():
            stated = str(detail.get("retryDelay")) if isinstance(detail, dict) else ""
            if _SECONDS.fullmatch(seconds := stated.removesuffix("s")):
                return float(seconds)
        for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
            if _SECONDS.fullmatch(value := self.headers.get(header, "").strip()):
                return float(value) / per_second
        try:
            date = parsedate_tz(self.headers.get("retry-after", ""))
            return max(0.0, mktime_tz(date) - time.time()) if date else None
        except (ValueError, OverflowError):
            return None

    @property
    def says_queue_is_full(self) -> bool:
        """Of a whole batch."""
        return "token_limit_exceeded" in self.words or "enqueued token" in self.words.lower()

    def names(self, parameter: str) -> bool:
        return (
            self.error.get("param") == parameter
            or re.search(rf"\b{re.escape(parameter)}\b", self.message) is not None
        )

    def calls_unknown(self, parameter: str) -> bool:
        """Whether it objects to the parameter itself, and not to its value."""
        unknown = self.status in (400, 422) and _UNKNOWN.search(str(self.error)) is not None
        return unknown and self.names(parameter)

    def blames_the_limit(self, limit: int) -> bool:
        """Whether the prompt and this limit on output together pass the model's window."""
        return bool(_TOO_LONG.search(self.words)) and self.names(str(limit))

    def said(self, endpoint: Endpoint) -> str:
        """For the user: on one line, and without secrets."""
        message = " ".join(endpoint.redact(self.message)[:_MAX_MESSAGE].split())
        return f"HTTP {self.status}: {message}".rstrip(": ")


def evident_fault(
    refusal: Refusal, endpoint: Endpoint, parameters: Collection[str] = (), prompt: Cost = FREE
) -> Fault | None:
    """None if the refusal's cause is unclear. `prompt` is the most that the input alone costs."""
    status, words, delay, cost = refusal.status, refusal.words, refusal.delay, refusal.cost
    said = refusal.said(endpoint)
    if _NO_IMAGES.search(words):  # llama.cpp says so with status 500, which is no outage.
        return takes_no_images(refusal, endpoint)
    filtered = f"The provider's content filter refused the prompt ({said})"
    if _FILTERED.search(words):
        # Azure bills a prompt that it filters, so asking again would pay for it again.
        return NoVerdict(filtered, cost=refusal.billed or prompt, final=True)
    if status == 403 and "flagged_input" in str(refusal.error.get("metadata")):
        return NoVerdict(filtered, cost=cost)
    # OpenAI's 429 for a request larger than a whole minute's tokens would come every time.
    if status == 413 or (status == 429 and "Request too large" in words):
        return TooLong(f"The prompt is too long for this account ({said})", cost=cost)
    if delay is None and (status == 402 or _NO_CREDIT.search(words)):
        return OracleDead(f"The account has no credit left ({said})", cost=cost)
    if delay is not None or status in _BUSY or (status >= 500 and status not in _TIMED_OUT):
        cause = "Rate limited" if status == 429 else "The server is busy or down"
        return Unavailable(f"{cause} ({said})", cost=cost, after=delay)
    if status in _TIMED_OUT or refusal.headers.get("x-should-retry") == "true":
        return TryAgain(f"The server failed ({said})", cost=cost)
    if _TOO_LONG.search(words):
        return TooLong(f"The prompt is too long for the model ({said})", cost=cost)
    if (
        status < 400
        or status in (401, 404, 405, 410)
        or refusal.error.get("param") in [*parameters]
    ):
        return settings_fault(refusal, endpoint, parameters)
    return None


def prompt_fault(refusal: Refusal, endpoint: Endpoint, cost: Cost) -> NoVerdict:
    """For a refusal that other prompts do not meet."""
    return NoVerdict(f"The server refused this prompt ({refusal.said(endpoint)})", cost=cost)


def takes_no_images(refusal: Refusal, endpoint: Endpoint) -> OracleDead:
    return OracleDead(
        "The data has images, and this model takes none. Choose a model that does "
        f"({refusal.said(endpoint)})",
        cost=refusal.billed or FREE,
    )


def settings_fault(
    refusal: Refusal, endpoint: Endpoint, parameters: Collection[str] = ()
) -> OracleDead:
    """For a refusal that every prompt would meet. The words only choose the advice."""
    status, words = refusal.status, refusal.words
    if status < 400:
        cause = "The server redirects: put its new address in base_url"
    elif status == 404 and re.search(r"max.price", words, re.I):
        cause = "No provider is as cheap as assumed: raise usd_per_million_tokens"
    elif status == 404 and "requested parameters" in words:
        cause = "No provider of this model takes all the parameters, such as logprobs"
    elif status != 401 and (rejected := next(filter(refusal.names, parameters), None)):
        cause = f"The model rejects the parameter {rejected}"
    elif status in (404, 405, 410) or _NO_MODEL.search(words):
        cause = "No such model or address: check model and base_url"
    elif status not in (401, 403) and not _BAD_KEY.search(words):
        cause = "The server refuses every request"
    elif endpoint.given_headers:
        cause = "The server refused access. Check the key and the headers."
    elif endpoint.key:
        cause = f"The server refused access. Check the key in {endpoint.key_variable}."
    else:
        cause = (
            "The server refused access. "
            "No key was sent: name its environment variable in api_key_env."
        )
    return OracleDead(f"{cause} ({refusal.said(endpoint)})", cost=refusal.cost)
