"""Converts between stop signals and exceptions, and installs temporary signal handlers."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

from lit_rl.errors import STOP_SIGNALS

DEBOUNCE_SECONDS = 1.0  # a launcher may forward a Ctrl-C that the terminal has already delivered


def create_stop_exception(number: signal.Signals) -> BaseException:
    return KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number)


def raise_stop_exception(number: signal.Signals) -> NoReturn:
    raise create_stop_exception(number)


def get_stop_signal(error: BaseException) -> signal.Signals | None:
    """The inverse of `create_stop_exception`."""
    if isinstance(error, KeyboardInterrupt):
        return signal.SIGINT
    exit_code = error.code if isinstance(error, SystemExit) else None
    return next((number for number in STOP_SIGNALS if exit_code == 128 + number), None)


@contextmanager
def handle_stop_signals(handler: Callable[[signal.Signals], None]) -> Iterator[None]:
    """Installs `handler` within the context. A no-op outside the main thread, where Python forbids it."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else []
    previous = {
        number: signal.signal(number, lambda received, _: handler(signal.Signals(received)))
        for number in numbers
    }
    try:
        yield
    finally:
        for number, previous_handler in previous.items():
            signal.signal(number, previous_handler or signal.SIG_DFL)


@contextmanager
def defer_stop_signal() -> Iterator[Callable[[], signal.Signals | None]]:
    """Records the first stop signal, and yields a function that returns it. A second signal raises."""
    received: list[signal.Signals] = []

    def record_signal(number: signal.Signals) -> None:
        if received:
            raise_stop_exception(number)
        received.append(number)

    with handle_stop_signals(record_signal):
        yield lambda: received[0] if received else None
