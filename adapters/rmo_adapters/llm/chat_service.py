"""A chat model as the scheduler sees it. Judges, graders and live candidates all pay for one."""

from functools import partial
from typing import TYPE_CHECKING, Any, cast

from rmo_adapters.llm.chat import Chat
from rmo_adapters.llm.direct import DirectCaller
from rmo_adapters.llm.messages import ChatReply, ChatRequest
from rmo_adapters.llm.token_bounds import CHARACTERS_PER_TOKEN
from rmo_async import InputError, Ordering, Verdict
from rmo_async.plugins import RunContext, Service, errors_in

if TYPE_CHECKING:
    from rmo_adapters.llm.batches import ChatBatcher


class ChatService(Service):
    def attach(self, chat: Chat, typical: tuple[int, int], *, may_lower_limit: bool) -> None:
        """Call it once. `typical` is a call's tokens, in and out.

        It is not part of `__init__`, since a judge must check its data before it can make these.
        """
        self.chat, self.direct = chat, DirectCaller(chat)
        self._watched: RunContext | None = None
        self.endpoint = chat.endpoint.identity()
        self.price_is_a_guess = chat.billing.guessed
        self.refunds_tokens = not (chat.endpoint.serves_openai or chat.by_openai)
        # A reply that a lowered limit cuts off takes up to two more attempts.
        chat.output_limit.may_lower = may_lower_limit and self.retry.attempts > 2
        tokens = typical[0], min(typical[1], chat.limit or typical[1])
        self.typical_tokens, chat.output_limit.typical_reply = tokens, tokens[1]
        self._price = chat.billing.typical(*tokens)
        self.prices_by_mode = chat.billing.typical_by_mode(*tokens)
        if chat.batch:
            from rmo_adapters.llm.batches import ChatBatcher

            self.batcher = ChatBatcher(chat, self._request, self._outcome, self.timeout)

    def batch_reservations(self) -> tuple[float, float] | None:
        """For a dry run: what a typical request reserves in the first batch, and in later ones."""
        chat, full = self.chat, self.chat.limit or 0
        text = "x" * CHARACTERS_PER_TOKEN * self.typical_tokens[0]
        most_in = chat.most_input_tokens(ChatRequest([("user", text)]))
        first, later = (
            chat.billing.worst_case(most_in, limit).usd
            for limit in (full, chat.output_limit.guess(full))
        )
        return (first, later) if self.batcher and first and later else None

    def _request(self, asked: Any, /) -> ChatRequest:
        """What to send for a judge's query, or for a text that is bought."""
        raise NotImplementedError

    def _outcome(self, asked: Any, reply: ChatReply, /) -> Verdict | Ordering | str:
        """The verdict or the text in a reply, whether it came directly or in a batch."""
        raise NotImplementedError

    def watch_caps(self, context: RunContext) -> None:
        """Let the chat see what the run's caps allow, and how long earlier replies were."""
        if context is not self._watched:
            self._watched, limit = context, self.chat.output_limit
            self.chat.billing.usd_left = partial(context.usd_left, self)
            self.direct.extra_call = partial(context.extra_call, self)
            limit.longest_reply = max(limit.longest_reply, context.longest_reply(self))

    async def connect(self) -> None:
        with errors_in(self.name):
            self.chat.connect()
            if self.batcher:
                await cast("ChatBatcher", self.batcher).check_server()

    @property
    def price(self) -> float | None:
        return self._price

    @property
    def paid(self) -> bool:
        """Also when the price is unknown."""
        return self._price != 0

    @property
    def notes(self) -> list[str]:  # type: ignore[override]
        """For a dry run, which opens nothing: the error that a real run would meet."""
        try:
            with errors_in(self.name):
                self.chat.endpoint.check_secrets()
        except InputError as error:
            return [*super().notes, str(error)]
        return list(super().notes)

    def settings(self) -> dict[str, object]:
        return super().settings() | self.chat.settings()
