"""Stops a run in good order on Ctrl-C, SIGTERM or SIGHUP."""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rmo_async.scheduler.run_state import RunState

_SIGNALS = [one for one in signal.Signals if one.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Interrupt:
    """The first signal lets the calls in flight finish, and the second abandons them."""

    def __init__(self) -> None:
        self._signals = 0
        self._notify_run: Callable[[], object] | None = None

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Only the main thread may handle signals. Elsewhere this does nothing."""
        before = {}
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                under_nohup = number.name == "SIGHUP" and signal.getsignal(number) == signal.SIG_IGN
                if not under_nohup:
                    before[number] = signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    @contextmanager
    def stopping(self, run: RunState) -> Iterator[None]:
        def stop() -> None:
            if self._signals:
                run.stop("interrupted", "Interrupted.", abandon=self._signals > 1)

        loop = asyncio.get_running_loop()
        self._notify_run = lambda: loop.call_soon_threadsafe(stop)
        stop()  # A signal may have come before the run began.
        try:
            yield
        finally:
            self._notify_run = None

    def _handle(self, number: int, _: object) -> None:
        # A terminal that closes sends SIGHUP twice, and nobody is there to be impatient.
        if self._signals and signal.Signals(number).name == "SIGHUP":
            return
        self._signals += 1
        if self._signals > 2:
            # Something blocks the event loop, and nothing gentler can reach it.
            raise KeyboardInterrupt
        if notify := self._notify_run:
            notify()
