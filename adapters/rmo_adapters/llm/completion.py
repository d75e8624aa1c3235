"""The parts of a chat completion that are used. A reply of status 200 can hold anything."""

import re
from collections.abc import Mapping
from itertools import zip_longest
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, GetPydanticSchema, TypeAdapter, ValidationError
from pydantic_core.core_schema import with_default_schema

from rmo_async import Cost, NoVerdict, TryAgain

# Finish reasons. With any other, such as Mistral's model_length, the reply is not whole.
_WHOLE = re.compile(r"|stop\w*|eos\w*|end\w*|complete\w*|finished|tool_\w+|function_call", re.I)
_AT_THE_LIMIT = re.compile(r"length|max_(?:output_)?tokens", re.I)
_BROKEN = re.compile(r"\w*error|abort|insufficient_system_resource", re.I)
_FILTERED = re.compile(r"content_filter.*|safety|prohibited_content|guardrail\w*", re.I)
_COST_HEADER = "x-litellm-response-cost"

_NONE_IF_BROKEN = GetPydanticSchema(
    lambda kind, schema_of: with_default_schema(schema_of(kind), default=None, on_error="default")
)
T = TypeVar("T")
OrNone = Annotated[T | None, _NONE_IF_BROKEN]
"""One broken part must not hide the others: a reply with no choices is still billed."""

Count = Annotated[int, Field(ge=0, le=10**9)]
Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_DOLLARS = TypeAdapter[float | None](OrNone[Dollars])


class PromptDetails(BaseModel):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None


class CostDetails(BaseModel):
    upstream_inference_cost: Dollars | None = None


class Usage(BaseModel):
    prompt_tokens: Annotated[Count, Field(gt=0)]
    """Servers that don't count report 0, which is no more use than nothing."""
    completion_tokens: Count
    total_tokens: Count | None = None
    prompt_tokens_details: OrNone[PromptDetails] = None
    cost: OrNone[Dollars] = None
    cost_details: OrNone[CostDetails] = None
    is_byok: OrNone[bool] = None

    @property
    def output_tokens(self) -> int:
        """Some servers count reasoning tokens in the total alone."""
        return max(self.completion_tokens, (self.total_tokens or 0) - self.prompt_tokens)


class Alternative(BaseModel):
    token: str
    logprob: float | None = None


class Token(Alternative):
    top_logprobs: list[Alternative] | None = None


class Logprobs(BaseModel):
    content: list[Token] | None = None
    tokens: OrNone[list[str]] = None
    """This and the next two are Together's form of the same."""
    token_logprobs: OrNone[list[float | None]] = None
    top_logprobs: OrNone[list[dict[str, float | None] | None] | dict[str, float | None]] = None

    def as_tokens(self) -> list[Token]:
        if self.content or not self.tokens:
            return self.content or []
        tops = [self.top_logprobs] if isinstance(self.top_logprobs, dict) else self.top_logprobs
        return [
            Token(
                token=token,
                logprob=logprob,
                top_logprobs=[Alternative(token=t, logprob=p) for t, p in (top or {}).items()],
            )
            for token, logprob, top in zip_longest(
                self.tokens, self.token_logprobs or (), tops or ()
            )
            if token is not None
        ]


class Part(BaseModel):
    type: str = "text"
    text: str = ""


class ReplyMessage(BaseModel):
    content: str | list[Part] | None = None
    refusal: str | None = None


class Choice(BaseModel):
    message: ReplyMessage = ReplyMessage()
    finish_reason: str | None = None
    logprobs: OrNone[Logprobs] = None

    @property
    def text(self) -> str:
        content = self.message.content or ""
        if isinstance(content, str):
            return content
        return "".join(part.text for part in content if part.type == "text")

    @property
    def tokens(self) -> list[Token]:
        return self.logprobs.as_tokens() if self.logprobs else []

    @property
    def cut_off(self) -> bool:
        return bool(_AT_THE_LIMIT.fullmatch(self.finish_reason or ""))


class Completion(BaseModel):
    choices: OrNone[list[Choice]] = None
    usage: OrNone[Usage] = None
    model: OrNone[str] = None
    service_tier: OrNone[str] = None
    system_fingerprint: OrNone[str] = None
    error: Any = None
    reported_usd: OrNone[Dollars] = None
    """What the server says that it charged. `parse` sets it."""

    @classmethod
    def parse(cls, raw: str | bytes, headers: Mapping[str, str]) -> "Completion":
        try:
            completion = cls.model_validate_json(raw)
        except ValidationError:
            raise TryAgain("The reply is not a JSON object. Is base_url right?") from None
        usage, header = completion.usage, headers.get(_COST_HEADER)
        completion.reported_usd = _DOLLARS.validate_python(header) if header else None
        if usage and usage.cost is not None and not completion.reported_usd:
            upstream = usage.cost_details if usage.is_byok else None
            completion.reported_usd = usage.cost + (
                (upstream and upstream.upstream_inference_cost) or 0.0
            )
        return completion

    def finished_choice(self, cost: Cost) -> Choice:
        """One that the model ended, or that reached the limit that was sent."""
        choice = self.choices[0] if self.choices else None
        if choice is None or not (choice.finish_reason or choice.text or choice.message.refusal):
            raise TryAgain("The reply holds no message.", cost=cost)
        reason = choice.finish_reason or ""
        if _WHOLE.fullmatch(reason) or choice.cut_off:
            return choice
        if _BROKEN.fullmatch(reason):
            raise TryAgain("The server failed in the middle of its reply.", cost=cost)
        if _FILTERED.fullmatch(reason):
            raise NoVerdict(
                "The provider's content filter stopped the reply.", cost=cost, final=True
            )
        raise NoVerdict(f"The reply is not whole: it ended with {reason[:60]!r}.", cost=cost)
