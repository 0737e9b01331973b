import io
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Barrier

import pytest

from ghostfleet_assets.core import progress_display
from ghostfleet_assets.core.parallel import track_progress

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


class FakeTerminal(io.StringIO):
    def isatty(self):
        return True


def capture_stderr(monkeypatch, stream, *, item_duration_s):
    """Redirect stderr, and advance the display's clock by `item_duration_s` at each reading."""
    monkeypatch.setattr(progress_display, "monotonic", count(0, item_duration_s).__next__)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    return stream


@pytest.mark.parametrize("stream_class", [io.StringIO, FakeTerminal])
@pytest.mark.parametrize(("label", "item_duration_s"), [("Matching", 0.19), (None, 60)])
def test_track_progress_prints_nothing_when_fast_or_unlabeled(
    stream_class, label, item_duration_s, monkeypatch
):
    stderr = capture_stderr(monkeypatch, stream_class(), item_duration_s=item_duration_s)
    assert list(track_progress(range(10), label)) == list(range(10))
    assert not stderr.getvalue()


def test_track_progress_logs_every_20_seconds_when_stderr_is_not_a_terminal(monkeypatch):
    stderr = capture_stderr(monkeypatch, io.StringIO(), item_duration_s=1)
    list(track_progress(iter(range(50)), "Matching", total=50))
    assert stderr.getvalue().splitlines() == [
        "  Matching 40%, 0:00:20 elapsed, 0:00:30 remaining",
        "  Matching 80%, 0:00:40 elapsed, 0:00:10 remaining",
    ]


def test_track_progress_shares_one_display_when_nested_across_threads(monkeypatch):
    stderr = capture_stderr(monkeypatch, FakeTerminal(), item_duration_s=3)
    barrier, stdout = Barrier(2, timeout=60), sys.stdout

    def run_inner_loop(label):
        for _ in track_progress(range(3), label):
            barrier.wait()
            assert sys.stdout is stdout

    with ThreadPoolExecutor(2) as pool:
        for index in track_progress(range(2), "outer"):
            if index == 1:
                list(pool.map(run_inner_loop, ["first", "second"]))
    output = stderr.getvalue()
    assert all(label in output for label in ("outer", "first", "second"))
    assert output.count(HIDE_CURSOR) == output.count(SHOW_CURSOR) == 1


def test_track_progress_restores_cursor_when_loop_raises(monkeypatch):
    stderr = capture_stderr(monkeypatch, FakeTerminal(), item_duration_s=3)

    def run_failing_loop():
        for divisor in track_progress([1, 0], "Matching"):
            divmod(1, divisor)

    with pytest.raises(ZeroDivisionError):
        run_failing_loop()
    assert stderr.getvalue().count(HIDE_CURSOR) == stderr.getvalue().count(SHOW_CURSOR) == 1
