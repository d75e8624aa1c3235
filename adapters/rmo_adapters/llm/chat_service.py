"""What the scheduler needs to know of a judge and of a live candidate alike."""

from functools import partial
from typing import TYPE_CHECKING, Any, cast

from rmo_adapters.llm.chat import Chat, ChatOptions, ChatReply, ChatRequest
from rmo_adapters.llm.token_bounds import CHARACTERS_PER_TOKEN
from rmo_async import InputError, Ordering, Verdict
from rmo_async.plugins import RunContext, Service, check_amount, errors_in

if TYPE_CHECKING:
    from rmo_adapters.llm.batches import ChatBatcher


class ChatService(Service):
    def _set_up_chat(
        self, chat: Chat, options: ChatOptions, typical: tuple[int, int], *, may_shorten: bool
    ) -> None:
        """`typical` is a call's tokens, in and out. For `may_shorten`, see `OutputLimit`."""
        self._chat = chat
        self._watched: RunContext | None = None
        self.endpoint = chat.endpoint.identity()
        self.price_is_a_guess = chat.billing.guessed
        self.refunds_tokens = not (chat.endpoint.serves_openai or chat.by_openai)
        # A reply that a lowered limit cuts off takes up to two more attempts.
        chat.output_limit.may_lower = may_shorten and self.retry.attempts > 2
        tokens = typical[0], min(typical[1], chat.limit or typical[1])
        self.typical_tokens, chat.output_limit.typical_reply = tokens, tokens[1]
        self._price = chat.billing.typical(*tokens)
        direct, batched = chat.direct_billing.typical(*tokens), chat.batch_billing.typical(*tokens)
        if (
            direct
            and batched
            and batched < direct
            and (chat.endpoint.batches or options.get("batch"))
        ):
            self.prices_by_mode = direct, batched
        check_amount("poll_seconds", poll_seconds := options.get("poll_seconds"), positive=True)
        if not isinstance(batch := options.get("batch", False), bool):
            raise InputError(f"batch must be true or false, not {batch!r}.")
        if batch:
            from rmo_adapters.llm.batches import ChatBatcher

            self.batcher = ChatBatcher(chat, self._request, self._outcome, self.timeout)
            self.batcher.poll_seconds = poll_seconds or self.batcher.poll_seconds

    def batch_reservations(self) -> tuple[float, float] | None:
        """For a dry run: what a typical request reserves in the first batch, and in later ones."""
        chat, full = self._chat, self._chat.limit or 0
        text = "x" * CHARACTERS_PER_TOKEN * self.typical_tokens[0]
        most_in = chat.most_input_tokens(ChatRequest([("user", text)]))
        first, later = (
            chat.billing.worst_case(most_in, limit).usd
            for limit in (full, chat.output_limit.guess(full))
        )
        return (first, later) if self.batcher and first and later else None

    def _request(self, asked: Any, /) -> ChatRequest:
        """What to send for a judge's query, or for a candidate's turn."""
        raise NotImplementedError

    def _outcome(self, asked: Any, reply: ChatReply, /) -> Verdict | Ordering | str:
        """The verdict or the answer in a reply, however it was bought."""
        raise NotImplementedError

    def _watch_caps(self, context: RunContext) -> None:
        """Let the chat see what the run's caps allow, and how long earlier replies were."""
        if context is not self._watched:
            self._watched, limit = context, self._chat.output_limit
            self._chat.usd_left = partial(context.usd_left, self)
            limit.longest_reply = max(limit.longest_reply, context.longest_reply(self))

    async def _connect(self, context: RunContext | None = None) -> None:
        with errors_in(self.name):
            self._chat.connect()
            if self.batcher:
                await cast("ChatBatcher", self.batcher).check_server()
        if context:
            self._watch_caps(context)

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
                self._chat.endpoint.check_secrets()
        except InputError as error:
            return [*super().notes, str(error)]
        return list(super().notes)

    def settings(self) -> dict[str, object]:
        return {**super().settings(), **self._chat.settings(), "batch": bool(self.batcher)}
