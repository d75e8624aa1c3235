"""An LLM that compares answers to a prompt: a pair, a group, or each answer alone."""

import json
from collections import OrderedDict
from collections.abc import Collection, Hashable, Sequence
from functools import partial
from typing import Any, Self, Unpack, cast

from rmo_adapters.grading import Grade, GradingOracle
from rmo_adapters.llm.chat import ChatOptions, take_options
from rmo_adapters.llm.chat_service import ChatService
from rmo_adapters.llm.messages import ChatReply, ChatRequest, Messages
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


class _AsksByRubric(AnswerOracle):
    """What `LLMJudge` and `LLMGrader` have in common."""

    takes_images = True

    def _set_up(self, payer: ChatService, asked: RubricOptions, chat_options: ChatOptions) -> None:
        prompts = [self.data.prompts[id] for id in self._prompt_ids]
        with errors_in(self.name):
            self._rubric = rubric = Rubric(
                self.name, self.data, prompts, asked, chat_options, payer.usd_per_call
            )
            payer.attach(rubric.chat, rubric.typical_tokens(), may_lower_limit=True)
        self.criterion, self.columns = rubric.criterion, rubric.columns


class LLMJudge(ChatService, _AsksByRubric):
    """A judge behind an OpenAI-compatible endpoint. It sees the answers, never their models.

    With `answers_per_call=1` you get an `LLMGrader`, which takes the same arguments.
    """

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
        rest: dict[str, Any] = dict(options)
        asked, chat_options = take_options(rest, RubricOptions), take_options(rest, ChatOptions)
        super().__init__(name, data, tasks=tasks, **rest)
        self._set_up(self, asked, chat_options)
        if (rubric := self._rubric).size == 1:
            raise InputError(f"{name}: for answers_per_call=1, subclass LLMGrader instead.")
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
        return self.chat.reservation(self._waiting[shown])

    def dearest_call(self, items: Sequence[str]) -> float | None:
        return super().dearest_call(items) if self.chat.billing.by_token else self.price

    async def compare(self, query: Query) -> Verdict | Ordering:
        request = self._waiting.pop((query.case, query.items), None) or self._request(query)
        return self._outcome(query, await self.direct.ask(request, query.reserved))

    def _request(self, query: Query) -> ChatRequest:
        return self._rubric.request(self._shown(query))

    def _shown(self, query: Query) -> Shown:
        return Shown(self.data.prompts[query.case], self.answers(query), query.items)

    def _outcome(self, query: Query, reply: ChatReply) -> Verdict | Ordering:
        found = self._rubric.merits(self._shown(query), reply)
        if self._rubric.of_pairs:
            [(score, _)] = found
            return Verdict(score, *reply.cost, reason=reply.text)
        merits = dict(zip(self._rubric.criteria, found, strict=True))
        return Ordering(merits if self.together else merits[self.name], *reply.cost, reply.text)

    async def open(self, context: RunContext) -> None:
        await super().open(context)
        await self.connect()
        self.watch_caps(context)

    async def close(self) -> None:
        self._waiting.clear()
        await self.chat.close()
        await super().close()

    def settings(self) -> dict[str, object]:
        return super().settings() | self._rubric.settings()


class LLMGrader(GradingOracle, _AsksByRubric):
    """A judge that grades each answer alone, so that a new model costs one call for each prompt."""

    grader: ChatSupplier

    def __init__(
        self,
        name: str,
        data: Dataset,
        *,
        tasks: Collection[str] | None = None,
        **options: Unpack[JudgeOptions],
    ) -> None:
        rest: dict[str, Any] = {**options, "answers_per_call": 1}
        asked, chat_options = take_options(rest, RubricOptions), take_options(rest, ChatOptions)
        weight = rest.pop("weight", 1.0)
        rest.pop("repeatable", None)
        grader = ChatSupplier(f"{name} (grades)", **rest)
        super().__init__(name, data, grader, tasks=tasks, weight=weight)
        self._set_up(grader, asked, chat_options)
        self._place = list(self._rubric.criteria).index(name)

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
        await self.grader.connect()
        self.grader.watch_caps(context)

    async def close(self) -> None:
        await self.grader.close()
        await super().close()

    def settings(self) -> dict[str, object]:
        own = super().settings() | self._rubric.settings()
        return self.grader.settings() | own | {"price": self.grader.price}
