"""Ctrl-C and a polite kill, after which the work so far is saved."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def _handled(numbers: list[signal.Signals], handler: Callable[..., Any]) -> Iterator[None]:
    in_main = threading.current_thread() is threading.main_thread()  # no other may handle signals
    before = {number: signal.signal(number, handler) for number in numbers if in_main}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Lets both wait until the step is done and saved."""
    interrupted = threading.Event()
    with _handled([signal.SIGINT, signal.SIGTERM], lambda *_: interrupted.set()):
        yield interrupted


def terminating_as_interrupt() -> contextlib.AbstractContextManager[None]:
    """Makes a kill raise KeyboardInterrupt, unless the program has its own plan for one."""
    is_default = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    return _handled([signal.SIGTERM] if is_default else [], signal.default_int_handler)
