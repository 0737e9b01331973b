"""Commands for unattended operation: `ui`, `daemon` and `test-alert`."""

import os
import signal
import sys
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn

import click

from ghostfleet import api
from ghostfleet.cli.parameters import workspace_argument


class _DrainRequest(BaseException):
    """Raised by the daemon's first SIGTERM."""


@click.command()
@workspace_argument
@click.option(
    "--port",
    type=click.IntRange(1, 65535),
    default=3000,
    show_default=True,
    metavar="N",
    help="The port on 127.0.0.1.",
)
@click.option("--no-daemon", is_flag=True, help="Leave runs and alerts to `ghostfleet daemon`.")
def serve_ui(workspace_directory: Path, port: int, no_daemon: bool) -> None:
    """Serve Dagster's UI, the reports and nightly runs, behind a login.

    The address that it prints holds the token. The UI runs the same job as `ghostfleet run`, and
    shows the history of both.
    """
    _install_interrupt_handlers()
    with (
        suppress(KeyboardInterrupt),
        api.serve_ui(workspace_directory, port=port, daemon=not no_daemon) as server,
    ):
        if _is_stdout_journal():  # Other accounts can read the journal.
            click.echo(f"The UI's address, with its token, is in {server.url_file}")
        else:
            click.echo(f"Dagster's UI is at {server.url}")
            click.echo("That address logs you in, so keep it private.")
            click.echo('"Materialize all" there publishes a release. Ctrl+C here stops the UI.')
        server.wait()


@click.command()
@workspace_argument
def serve_daemon(workspace_directory: Path) -> None:
    """Run the nightly schedule and send alerts, without a web server.

    SIGTERM lets a run in progress finish. Ctrl+C, or a second SIGTERM, interrupts it.
    """
    _install_interrupt_handlers()
    with suppress(KeyboardInterrupt), api.serve_daemon(workspace_directory) as daemon:
        try:
            signal.signal(signal.SIGTERM, _request_drain)
            click.echo(f"Dagster's daemon has started. Its log is {daemon.log_file}")
            daemon.wait()
        except _DrainRequest:
            click.echo("Stopping once no run is in progress.")
            daemon.drain()


@click.command()
@workspace_argument
def send_test_alert(workspace_directory: Path) -> None:
    """Send a test alert to nightly.webhook."""
    api.send_test_alert(workspace_directory)
    click.echo("The test alert was delivered.")


def _install_interrupt_handlers() -> None:
    """Raise `KeyboardInterrupt` on each stop signal, including the SIGINT that `&` ignores."""
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)


def _request_drain(signal_number: int, _: FrameType | None) -> NoReturn:
    signal.signal(signal_number, signal.default_int_handler)
    raise _DrainRequest


def _is_stdout_journal() -> bool:
    """Compare stdout with the device and inode that systemd declares for its journal."""
    if not (journal_stream := os.environ.get("JOURNAL_STREAM")):
        return False
    status = os.fstat(sys.stdout.fileno())
    return journal_stream == f"{status.st_dev}:{status.st_ino}"
