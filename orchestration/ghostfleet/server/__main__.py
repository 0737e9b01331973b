"""The entry point of a service's process, which `services.py` starts in a new process group.

Its argument is "daemon", or "webserver" and the descriptor of a listening socket. Its stdin is a
socket to the parent. The webserver reads the token from it, because process lists show arguments,
and then writes a line when it is ready.
"""

import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from ghostfleet.constants import WORKSPACE_VARIABLE
from ghostfleet.pipeline.dagster_home import get_packaged_file
from ghostfleet.pipeline.service_settings import ServiceWorkspace

_LOCK_POLL_INTERVAL_S = 1
_MAX_TOKEN_BYTES = 256


def main() -> None:
    """Run the service until SIGINT, or until the parent exits."""
    # A shell's `&` makes its children ignore SIGINT. Installing a handler undoes that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    workspace = ServiceWorkspace(Path(os.environ[WORKSPACE_VARIABLE]))
    parent = socket.socket(fileno=os.dup(sys.stdin.fileno()))
    with Path(os.devnull).open("rb") as null_stream:  # Children must not hold the socket open.
        os.dup2(null_stream.fileno(), sys.stdin.fileno())
    token = parent.recv(_MAX_TOKEN_BYTES).decode() if sys.argv[1] == "webserver" else None
    threading.Thread(target=_interrupt_on_parent_exit, args=(parent,), daemon=True).start()
    if token:
        from ghostfleet.server.webserver import run_webserver

        listener = socket.socket(fileno=int(sys.argv[2]))
        listener.set_inheritable(False)
        run_webserver(workspace, listener, token, on_ready=lambda: parent.sendall(b"\n"))
    elif token is None:
        _run_daemon(workspace)


def _run_daemon(workspace: ServiceWorkspace) -> None:
    """Run Dagster's daemon once no other one serves the workspace. Two would duplicate alerts."""
    lock = FileLock(workspace.dagster_home / "daemon.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        print("Another daemon serves this workspace. This one starts when it stops.", flush=True)
        lock.acquire(poll_interval=_LOCK_POLL_INTERVAL_S)
    from ghostfleet.dagster_internals import run_dagster_daemon

    run_dagster_daemon(get_packaged_file("workspace.yaml"))


def _interrupt_on_parent_exit(parent: socket.socket) -> None:
    with suppress(OSError):
        parent.recv(1)
    os.killpg(0, signal.SIGINT)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
