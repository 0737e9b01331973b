"""A latch for SIGINT and SIGTERM, so that an interrupted run does not go on to spend budget.

A signal handler is not enough. Dagster replaces the handlers during a run, and Python discards the
`KeyboardInterrupt` that a handler raises inside a finalizer or a C callback. The wakeup file
descriptor receives the number of every handled signal, whatever the handler then does.
"""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

_INTERRUPT_SIGNALS = frozenset({signal.SIGINT, signal.SIGTERM})
_RECEIVE_BUFFER_BYTES = 4096


class _InterruptLatch:
    """Remembers whether an interrupt signal was ever written to the wakeup socket."""

    def __init__(self, receiver: socket.socket) -> None:
        self._receiver = receiver
        self._interrupted = False

    def is_set(self) -> bool:
        """Return whether SIGINT or SIGTERM has arrived since the latch was installed."""
        with suppress(BlockingIOError):
            while signal_numbers := self._receiver.recv(_RECEIVE_BUFFER_BYTES):
                self._interrupted |= not _INTERRUPT_SIGNALS.isdisjoint(signal_numbers)
        return self._interrupted


_installed_latches: list[_InterruptLatch] = []


@contextmanager
def latch_interrupts() -> Iterator[None]:
    """Record SIGINT and SIGTERM for `raise_if_interrupted` while the context is active.

    Signal handlers are left as they are. A nested call shares the outer latch. Outside the main
    thread, where Python delivers no signals, this does nothing.
    """
    if _installed_latches or threading.current_thread() is not threading.main_thread():
        yield
        return
    with ExitStack() as cleanup:
        receiver, sender = map(cleanup.enter_context, socket.socketpair())
        receiver.setblocking(False)
        sender.setblocking(False)
        previous_descriptor = signal.set_wakeup_fd(sender.fileno(), warn_on_full_buffer=False)
        cleanup.callback(signal.set_wakeup_fd, previous_descriptor)
        _installed_latches.append(_InterruptLatch(receiver))
        cleanup.callback(_installed_latches.clear)
        yield


def raise_if_interrupted() -> None:
    """Raise `KeyboardInterrupt` if a signal is latched. Without an installed latch, do nothing.

    Call it immediately before an irreversible action, such as reserving a spend.
    """
    if any(latch.is_set() for latch in _installed_latches):
        raise KeyboardInterrupt
