"""The `ghostfleet worker` command."""

from pathlib import Path

import click

from ghostfleet.cli.parameters import workspace_argument


@click.command()
@workspace_argument
@click.option(
    "--queue",
    "queues",
    type=click.Choice(["cpu", "gpu"]),
    multiple=True,
    default=["cpu"],
    show_default=True,
    help="The queue to serve. The prior and training use gpu. Repeat the option to serve both.",
)
def run_worker(workspace_directory: Path, queues: tuple[str, ...]) -> None:
    """Execute the steps of a cluster's runs, one at a time.

    DIR is the workspace, at the same path on every machine. Ctrl+C or SIGTERM stops the worker
    after its current step. It is also safe to kill.
    """
    from ghostfleet import api

    def print_ready(worker_name: str) -> None:
        click.echo(f"Worker {worker_name} is ready, for {' and '.join(queues)} steps.")

    api.run_worker(workspace_directory, queues, on_ready=print_ready)
