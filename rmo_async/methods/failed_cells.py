"""Offers failed cells again in a later run, at a point that every replay agrees on."""

from collections.abc import Iterable

from rmo_async.protocol import Problem, Reply, Request


class FailedCells:
    """Failures replay as failures, so that a resumed run follows the path it has paid for.

    A failed cell falls due at the first reply from a later epoch, which is where the replay of
    its own run ends. Asking sooner would change the path, and with it the cells to buy.
    """

    def __init__(self, problem: Problem) -> None:
        self._current_epoch = problem.epoch
        self._latest_epoch = 0
        self._by_epoch: dict[int, list[Request]] = {}

    def note(self, replies: Iterable[Reply]) -> None:
        """Call this with every reply, in order."""
        for reply in replies:
            if reply.epoch > self._latest_epoch:
                self._latest_epoch = reply.epoch
            if reply.failed > reply.retried and reply.request.case is not None:
                again = reply.request._replace(since=reply.epoch + 1)
                self._by_epoch.setdefault(reply.epoch, []).append(again)

    def due(self, *, finishing: bool = False) -> list[Request]:
        """The cells to ask again now. Pass `finishing` when there is nothing else to ask."""
        before = self._current_epoch if finishing else self._latest_epoch
        epochs = sorted(epoch for epoch in self._by_epoch if epoch < before)
        # One epoch at a time when finishing: that is all that the run being replayed could see.
        return [
            request
            for epoch in (epochs[:1] if finishing else epochs)
            for request in self._by_epoch.pop(epoch)
        ]
