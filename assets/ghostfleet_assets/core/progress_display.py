"""Progress output: transient bars on a terminal, infrequent lines in a log, and listeners."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn

_TERMINAL_DELAY_S = 2.0
_TERMINAL_INTERVAL_S = 0.2
_LOG_INTERVAL_S = 20.0
_LISTENER_INTERVAL_S = 10.0
_listeners: list[Callable[[str], None]] = []


class _TerminalBars:
    """The one live display that all threads and nested loops share, since two would overlap."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._display: Progress | None = None
        self._task_ids: dict[object, TaskID] = {}

    def update_bar(
        self, key: object, label: str, done_count: int, total: int | None, text: str
    ) -> None:
        """Draw the bar identified by `key`, starting the display if necessary."""
        with self._lock:
            if self._display is None:
                self._display = _create_display()
                self._display.start()
            if key not in self._task_ids:
                self._task_ids[key] = self._display.add_task(label, total=total, text=text)
            self._display.update(self._task_ids[key], completed=done_count, text=text, refresh=True)

    def remove_bar(self, key: object) -> None:
        """Erase the bar if it was drawn, and stop the display after the last bar."""
        with self._lock:
            if self._display is None or key not in self._task_ids:
                return
            self._display.remove_task(self._task_ids.pop(key))
            self._display.refresh()
            if not self._task_ids:
                self._display.stop()
                self._display = None


_TERMINAL_BARS = _TerminalBars()


def add_progress_listener(listener: Callable[[str], None]) -> None:
    """Send `listener` a line after each loop's first item, and then at a fixed interval.

    It is called in the loop's thread.
    """
    _listeners.append(listener)


def iter_with_progress[T](items: Iterable[T], label: str, total: int | None) -> Iterator[T]:
    """Yield `items`, reporting how many of `total` are done. Fast loops print nothing."""
    is_terminal, bar_key = sys.stderr.isatty(), object()
    interval_s = _TERMINAL_INTERVAL_S if is_terminal else _LOG_INTERVAL_S
    next_report_s = _TERMINAL_DELAY_S if is_terminal else _LOG_INTERVAL_S
    next_notification_s, start_s = 0.0, monotonic()
    try:
        for done_count, item in enumerate(items, start=1):
            yield item
            elapsed_s = monotonic() - start_s
            if elapsed_s >= next_notification_s:
                next_notification_s = elapsed_s + _LISTENER_INTERVAL_S
                for listener in _listeners:
                    listener(f"{label}: {_format_status(done_count, total, elapsed_s)}")
            if elapsed_s < next_report_s:
                continue
            next_report_s = elapsed_s + interval_s
            status = _format_status(done_count, total, elapsed_s)
            if is_terminal:
                _TERMINAL_BARS.update_bar(bar_key, label, done_count, total, status)
            else:
                # A single write, so that lines from different threads do not interleave.
                sys.stderr.write(f"  {label} {status}\n")
                sys.stderr.flush()
    finally:
        _TERMINAL_BARS.remove_bar(bar_key)


def _create_display() -> Progress:
    return Progress(
        TextColumn("  {task.description}", markup=False),
        BarColumn(bar_width=30),
        TextColumn("{task.fields[text]}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        # Redirection would send a command's stdout to stderr, and is not thread-safe.
        redirect_stdout=False,
        redirect_stderr=False,
    )


def _format_status(done_count: int, total: int | None, elapsed_s: float) -> str:
    elapsed = timedelta(seconds=round(elapsed_s))
    if not total:
        return f"{done_count:,} done, {elapsed} elapsed"
    remaining = timedelta(seconds=round(elapsed_s * max(total - done_count, 0) / done_count))
    return f"{done_count / total:.0%}, {elapsed} elapsed, {remaining} remaining"
