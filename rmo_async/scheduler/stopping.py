"""Why and how a run stops: the first reason given stands. Signals are one of them."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from rmo_async.ranking import Stopped

_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Ending:
    def __init__(self) -> None:
        self.wakeup = asyncio.Event()
        """Set whenever the loop that steps the method has something to look at."""
        self.stopped: Stopped | None = None
        """Once this is set, nothing more is sent."""
        self.cause: str | None = None
        self.error: Exception | None = None
        """Raised to the caller, once the calls in flight are stored."""
        self.abandoned = False
        """Don't wait for the calls in flight."""
        self.opening = anyio.CancelScope()
        """Around the opening of the oracles, which a stop cuts short."""

    async def changed(self) -> None:
        await self.wakeup.wait()
        self.wakeup.clear()

    def stop(self, stopped: Stopped, cause: str | None = None, *, abandon: bool = False) -> None:
        if not self.stopped:
            self.stopped, self.cause = stopped, cause
        self.abandoned |= abandon
        self.opening.cancel()
        self.wakeup.set()

    def fail(self, error: Exception) -> None:
        self.error = self.error or error
        self.stop("oracle-failed", str(error))


class Interrupt:
    """The first signal lets the calls in flight finish, and the second abandons them."""

    def __init__(self) -> None:
        self._signals = 0
        self._tell: Callable[[], object] | None = None

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Only the main thread may handle signals. Elsewhere this does nothing."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        before = {
            number: signal.signal(number, self._handle)
            for number in (_SIGNALS if on_main_thread else ())
            # As under nohup.
            if not (number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN)
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def stopping(self, ending: Ending) -> Iterator[None]:
        def stop() -> None:
            if self._signals:
                ending.stop("interrupted", "Interrupted.", abandon=self._signals > 1)

        loop = asyncio.get_running_loop()
        self._tell = lambda: loop.call_soon_threadsafe(stop)
        stop()
        try:
            yield
        finally:
            self._tell = None

    def _handle(self, number: int, _: object) -> None:
        # A terminal that closes sends SIGHUP twice, and nobody is there to be impatient.
        if self._signals and signal.Signals(number).name == "SIGHUP":
            return
        self._signals += 1
        if self._signals > 2:
            # Something blocks the event loop, and nothing gentler can reach it.
            raise KeyboardInterrupt
        if tell := self._tell:
            tell()
