"""An LLM that compares answers to a prompt: a pair, a group, or each answer alone."""

import json
from collections import OrderedDict
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from typing import Any, Self, Unpack, cast

from rmo_adapters.grading import Grade, GradingOracle
from rmo_adapters.llm.chat import ChatOptions, ChatReply, ChatRequest, Messages, split_options
from rmo_adapters.llm.chat_service import ChatService
from rmo_adapters.llm.prompting import Shown
from rmo_adapters.llm.rubric import Rubric, RubricOptions
from rmo_adapters.llm.supplier import ChatSupplier
from rmo_async import Cost, Dataset, InputError, Ordering, Query, Verdict
from rmo_async.data import AnswerOracle
from rmo_async.plugins import OracleOptions, RunContext, digest, errors_in

# The scheduler prices about this many calls ahead of those that it sends, and a few for each slot.
_MOST_WAITING = 1024


class JudgeOptions(RubricOptions, ChatOptions, OracleOptions, total=False):
    """The keywords for what is asked, for the model and for the scheduler."""


def _split(options: JudgeOptions) -> tuple[RubricOptions, ChatOptions, dict[str, Any]]:
    chat_options, rest = split_options(options)
    asked = {key: rest.pop(key) for key in RubricOptions.__annotations__ if key in rest}
    return cast(RubricOptions, asked), chat_options, rest


class LLMJudge(ChatService, AnswerOracle):
    """A judge behind an OpenAI-compatible endpoint. It sees the answers, never their models.

    With `answers_per_call=1` you get an `LLMGrader`, which takes the same arguments.
    """

    takes_images = True

    def __new__(cls, *args: Any, **options: Any) -> Self:
        if cls is LLMJudge and options.get("answers_per_call") == 1:
            return cast(Self, LLMGrader(*args, **options))
        return super().__new__(cls, *args, **options)

    def __init__(
        self,
        name: str,
        data: Dataset,
        *,
        tasks: Collection[str] | None = None,
        **options: Unpack[JudgeOptions],
    ) -> None:
        asked, chat_options, oracle_options = _split(options)
        super().__init__(name, data, tasks=tasks, **oracle_options)
        with errors_in(name):
            prompts = [data.prompts[id] for id in self._prompt_ids]
            self._rubric = rubric = Rubric(
                name, data, prompts, asked, chat_options, self.usd_per_call
            )
            if rubric.size == 1:
                raise InputError("for answers_per_call=1, subclass LLMGrader instead.")
            self._set_up_chat(rubric.chat, chat_options, rubric.typical_tokens(), may_shorten=True)
        self.criterion, self.columns = rubric.criterion, rubric.columns
        self.answers_per_call = rubric.size
        self._waiting = OrderedDict[Hashable, ChatRequest]()
        """The requests that were rendered to price a call, kept until that call is sent."""
        if len(rubric.criteria) > 1:
            self.together = rubric.fingerprint, self.version, *rubric.criteria

    def price_with(self, answers_per_call: int) -> float | None:
        """Dollars for a typical call, if it showed so many answers."""
        return self._rubric.price_with(answers_per_call)

    def fingerprint(self) -> str:
        shared = self._rubric.fingerprint
        return f"{shared} {self.criterion}" if self.together else shared

    def key(self, query: Query) -> str:
        key = super().key(query)
        return f"{key} {self.task(query.case)!r}" if "task" in self._rubric.variables else key

    def messages(self, query: Query) -> Messages:
        """The roles and texts that are sent for a query."""
        return self._request(query).messages

    def worst_case(self, query: Query) -> Cost:
        if (shown := (query.case, query.items)) not in self._waiting:
            self._waiting[shown] = self._request(query)
            if len(self._waiting) > _MOST_WAITING + 5 * self.concurrency:
                self._waiting.popitem(last=False)
        return self._chat.reservation(self._waiting[shown])

    def dearest_call(self, items: Sequence[str]) -> float | None:
        return super().dearest_call(items) if self._chat.billing.by_token else self.price

    async def compare(self, query: Query) -> Verdict | Ordering:
        request = self._waiting.pop((query.case, query.items), None) or self._request(query)
        reply = await self._chat.ask(request, self._extra_call, query.reserved)
        return self._outcome(query, reply)

    def _extra_call(self) -> bool:
        # Outside a run it has no context, and no cap.
        return not hasattr(self, "context") or self.context.extra_call(self)

    def _shown(self, query: Query) -> Shown:
        return Shown(self.data.prompts[query.case], self.answers(query), query.items)

    def _request(self, query: Query) -> ChatRequest:
        return self._rubric.request(self._shown(query))

    def _outcome(self, query: Query, reply: ChatReply) -> Verdict | Ordering:
        rubric, shown = self._rubric, self._shown(query)
        if rubric.of_pairs:
            return Verdict(rubric.score(shown, reply), *reply.cost, reason=reply.text)
        merits = dict(zip(rubric.criteria, rubric.merits(shown, reply), strict=True))
        return Ordering(merits if self.together else merits[self.name], *reply.cost, reply.text)

    async def open(self, context: RunContext) -> None:
        await super().open(context)
        await self._connect(context)

    async def close(self) -> None:
        self._waiting.clear()
        await self._chat.close()
        await super().close()

    def settings(self) -> dict[str, object]:
        return super().settings() | self._rubric.settings()


class LLMGrader(GradingOracle):
    """A judge that grades each answer alone, so that a new model costs one call for each prompt."""

    takes_images = True
    grader: ChatSupplier

    def __init__(
        self,
        name: str,
        data: Dataset,
        *,
        tasks: Collection[str] | None = None,
        **options: Unpack[JudgeOptions],
    ) -> None:
        asked, chat_options, paid_for = _split({**options, "answers_per_call": 1})
        weight = paid_for.pop("weight", 1.0)
        paid_for.pop("repeatable", None)
        grader = ChatSupplier(f"{name} (grades)", **paid_for)
        super().__init__(name, data, grader, tasks=tasks, weight=weight)
        with errors_in(name):
            prompts = [data.prompts[id] for id in self._prompt_ids]
            self._rubric = rubric = Rubric(
                name, data, prompts, asked, chat_options, grader.usd_per_call
            )
            grader._set_up_chat(
                rubric.chat, chat_options, rubric.typical_tokens(), may_shorten=True
            )
        self.criterion, self.columns = rubric.criterion, rubric.columns
        self._place = list(rubric.criteria).index(name)

    def fingerprint(self) -> str:
        return f"grades {self._rubric.fingerprint} {self._place}"

    def key(self, query: Query) -> str:
        return " ".join(self._grade_key(model, query.case) for model in query.items)

    def _grade_key(self, model: str, prompt_id: str) -> str:
        key = f"{self._rubric.fingerprint} {super()._grade_key(model, prompt_id)}"
        task = self.task(prompt_id) if "task" in self._rubric.variables else None
        if self.columns or task:
            key += " " + digest((self._column_values(prompt_id, model), task), 16).hex()
        return key

    def messages(self, model: str, prompt_id: str) -> Messages:
        """The roles and texts that are sent for one answer."""
        return self._rubric.request(self._shown(model, prompt_id)).messages

    def _shown(self, model: str, prompt_id: str) -> Shown:
        return Shown(self.data.prompts[prompt_id], [self.answer(model, prompt_id)], [model])

    async def _buy_grade(self, key: str, model: str, prompt_id: str, context: RunContext) -> Grade:
        shown = self._shown(model, prompt_id)
        read = partial(self._to_store, shown)
        stored = json.loads(await self.grader.buy(context, key, self._rubric.request(shown), read))
        return Grade(stored["grades"][self._place], stored["reason"])

    def _to_store(self, shown: Shown, reply: ChatReply) -> str:
        """A grade for each criterion. The other criteria's judges find it under the same key."""
        grades = [grade for (grade,) in self._rubric.merits(shown, reply)]
        reason = "" if self._rubric.verdict == "logprobs" else reply.text
        return json.dumps({"grades": grades, "reason": reason})

    def _dearest_grade(self, items: Sequence[str]) -> float | None:
        chat = self._rubric.chat
        if not chat.billing.by_token:
            return self.grader.price
        if self.data.candidates.keys() & set(items):
            return None
        longest = (self._shown(query.left, query.case) for query in self._longest_queries(items))
        return max((chat.worst_case(self._rubric.request(x)).usd or 0 for x in longest), default=0)

    async def open(self, context: RunContext) -> None:
        await super().open(context)
        await self.grader._connect(context)

    async def close(self) -> None:
        await self.grader.close()
        await super().close()

    def settings(self) -> dict[str, object]:
        own = super().settings() | self._rubric.settings()
        return self.grader.settings() | own | {"price": self.grader.price}
