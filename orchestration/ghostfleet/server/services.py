"""Starts, watches and stops the processes of a workspace's webserver and daemon."""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import psutil

from ghostfleet.constants import TOKEN_PARAMETER, WORKSPACE_VARIABLE
from ghostfleet.instance import open_instance
from ghostfleet.pipeline.dagster_home import restore_required_config
from ghostfleet.pipeline.history import translate_history_errors
from ghostfleet.pipeline.lock import WorkspaceLock
from ghostfleet.pipeline.service_settings import ServiceWorkspace
from ghostfleet.pipeline.withdrawals import report_withdrawals
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.workspace import Workspace

_HOST = "127.0.0.1"
_POLL_INTERVAL_S = 0.2
_INTERRUPT_TIMEOUT_S = 45
_MAX_LOG_BYTES = 10_000_000
_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    """A service's process. It leads a process group, which has its code servers and their runs.

    Attributes:
        name: "webserver" or "daemon".
        log_file: The file that receives the group's output.
        channel: The socket that is the process's stdin.
    """

    name: str
    log_file: Path
    process: subprocess.Popen[bytes]
    channel: socket.socket

    def wait(self) -> NoReturn:
        """Block until interrupted. Raise `InputError` if the service exits first."""
        _wait_for_exit([self])

    def drain(self) -> None:
        """Stop launching runs, and block until those in progress have ended."""
        self.process.send_signal(signal.SIGINT)
        while self._is_group_alive():
            time.sleep(_POLL_INTERVAL_S)

    def stop(self) -> None:
        """Interrupt the service and its runs. Kill what outlasts the timeout or another Ctrl+C."""
        deadline_s = time.monotonic() + _INTERRUPT_TIMEOUT_S
        with suppress(KeyboardInterrupt):
            self._signal_group(signal.SIGINT)
            while self._is_group_alive() and time.monotonic() < deadline_s:
                time.sleep(_POLL_INTERVAL_S)
        self._signal_group(signal.SIGKILL)
        self.process.wait()

    def _signal_group(self, signal_number: int) -> None:
        if self._is_group_alive():
            with suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal_number)

    def _is_group_alive(self) -> bool:
        """Ignore zombies, since a container may have no init process that reaps them."""
        for process in psutil.process_iter():
            with suppress(ProcessLookupError, psutil.Error):
                is_member = os.getpgid(process.pid) == self.process.pid
                if is_member and process.status() != psutil.STATUS_ZOMBIE:
                    return True
        return False


@dataclass(frozen=True)
class UiServer:
    """A running UI.

    Attributes:
        url: The address that logs a browser in, and shows the asset graph. It is a secret.
        url_file: A copy of `url` that only the workspace's owner can read.
        services: The webserver, and the daemon if it was requested.
    """

    url: str
    url_file: Path
    services: Sequence[Service]

    def wait(self) -> NoReturn:
        """Block until interrupted. Raise `InputError` if a service exits first."""
        _wait_for_exit(self.services)


@contextmanager
def serve_ui(workspace: Workspace, port: int, *, with_daemon: bool) -> Iterator[UiServer]:
    """Start the UI and yield once it is ready. On exit, stop every process that was started."""
    _prepare_workspace(workspace)
    token = secrets.token_urlsafe(32)
    with ExitStack() as cleanup:
        with _bind_port(port) as listener:
            url = f"http://{_HOST}:{listener.getsockname()[1]}/?{TOKEN_PARAMETER}={token}"
            webserver = cleanup.enter_context(_start_service(workspace, "webserver", listener))
        webserver.channel.sendall(token.encode())
        services = [webserver]
        if with_daemon:
            services.append(cleanup.enter_context(_start_service(workspace, "daemon")))
        _wait_until_ready(webserver)
        url_file = workspace.dagster_home / "ui.url"
        write_atomically(url_file, f"{url}\n".encode())
        cleanup.callback(url_file.unlink, missing_ok=True)
        yield UiServer(url, url_file, services)


@contextmanager
def serve_daemon(workspace: Workspace) -> Iterator[Service]:
    """Start the daemon, which opens no port. On exit, stop every process that was started."""
    _prepare_workspace(workspace)
    with _start_service(workspace, "daemon") as daemon:
        yield daemon


def _prepare_workspace(workspace: Workspace) -> None:
    """Repair Dagster's home. Invalid settings are an error only if they were never valid."""
    service_workspace = ServiceWorkspace(workspace.root)
    with translate_history_errors(workspace), open_instance(service_workspace) as instance:
        WorkspaceLock(workspace).close_killed_run(instance)
    restore_required_config(workspace)
    report_withdrawals(service_workspace)
    try:
        workspace.load_settings()
    except InputError as error:
        _logger.warning(f"{error} Every run fails, and is alerted, until this is corrected.")


@contextmanager
def _start_service(
    workspace: Workspace, name: str, listener: socket.socket | None = None
) -> Iterator[Service]:
    descriptors = [listener.fileno()] if listener else []
    log_file = workspace.dagster_home / f"{name}.log"
    channel, child_channel = socket.socketpair()
    # Dagster's code servers have no login. Their Unix sockets go in this owner-only directory.
    with channel, tempfile.TemporaryDirectory(prefix="ghostfleet-") as temp_directory:
        environment = {
            **os.environ,
            "DAGSTER_HOME": str(workspace.dagster_home),
            # Also prevents the upload of telemetry that is already on disk.
            "DAGSTER_DISABLE_TELEMETRY": "1",
            "TMPDIR": temp_directory,
            WORKSPACE_VARIABLE: str(workspace.root),
        }
        _rotate_log(log_file)
        with child_channel, log_file.open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", "ghostfleet.server", name, *map(str, descriptors)],
                cwd=workspace.dagster_home,
                env=environment,
                stdin=child_channel.fileno(),
                stdout=log,
                stderr=log,
                pass_fds=descriptors,
                start_new_session=True,
            )
        service = Service(name, log_file, process, channel)
        try:
            yield service
        finally:
            service.stop()


def _rotate_log(log_file: Path) -> None:
    """Start a new log if this one is large, and keep it as the only earlier one."""
    with suppress(FileNotFoundError):
        if log_file.stat().st_size > _MAX_LOG_BYTES:
            log_file.replace(log_file.with_suffix(".log.1"))


def _bind_port(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"Port {port} cannot be used: {cause}. Set another with --port."
        ) from error


def _wait_until_ready(service: Service) -> None:
    with suppress(ConnectionResetError):
        if service.channel.recv(1):
            return
    raise InputError(f"Dagster's {service.name} did not start. See {service.log_file}.")


def _wait_for_exit(services: Sequence[Service]) -> NoReturn:
    while True:
        for service in services:
            if service.process.poll() is not None:
                raise InputError(f"Dagster's {service.name} has stopped. See {service.log_file}.")
        time.sleep(_POLL_INTERVAL_S)
