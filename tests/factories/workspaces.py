"""Helpers that copy, configure and run whole workspaces."""

import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager

import tomlkit
from click.testing import CliRunner

from ghostfleet import api
from ghostfleet.cli import main
from ghostfleet_resources.workspace import Workspace

_POLL_INTERVAL_S = 0.2


def copy_workspace(workspace, directory):
    """Copy `workspace` to `directory`, and return the copy."""
    shutil.copytree(workspace.root, directory, dirs_exist_ok=True)
    return Workspace(directory)


def change_settings(workspace, **tables):
    """Edit `ghostfleet.toml`, as in `change_settings(workspace, jitter={"radius_m": 30})`."""
    document = tomlkit.parse(workspace.settings_file.read_text())
    for table, values in tables.items():
        document[table].update(values)
    workspace.settings_file.write_text(tomlkit.dumps(document))


def run_pipeline(workspace, **options):
    """Call `api.run` without progress output."""
    return api.run(workspace.root, quiet=True, **options)


def invoke_cli(*arguments):
    """Invoke the command line in this process, and return click's `Result`."""
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@contextmanager
def start_cli_process(*arguments):
    """Start the command line in a subprocess, which is terminated when the context exits."""
    command = [sys.executable, "-m", "ghostfleet", *map(str, arguments)]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            yield process
        finally:
            process.terminate()


def find_free_port():
    """Return a loopback port that is not in use."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def wait_until(condition, timeout_s=120):
    """Poll `condition` until it returns a true value, or fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_s} s"
        time.sleep(_POLL_INTERVAL_S)
