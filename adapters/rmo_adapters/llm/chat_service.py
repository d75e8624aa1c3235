"""What the scheduler needs to know of a judge and of a live candidate alike."""

from rmo_adapters.llm.chat import Chat, naming
from rmo_async.errors import InputError
from rmo_async.service import Service


class ChatService(Service):
    _chat: Chat
    _price: float | None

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
            with naming(self.name):
                self._chat.endpoint.check_key()
        except InputError as error:
            return [str(error)]
        return []

    def settings(self) -> dict[str, object]:
        return {**super().settings(), **self._chat.settings()}
