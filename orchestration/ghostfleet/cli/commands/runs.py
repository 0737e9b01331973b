"""The command that runs the pipeline: `run`."""

from collections.abc import Sequence
from pathlib import Path

import click

from ghostfleet import api
from ghostfleet.cli.output import print_run_summary
from ghostfleet.cli.parameters import parse_assignment, workspace_argument


@click.command()
@workspace_argument
@click.option("--until", metavar="ASSET", help="Materialize only this asset and its upstreams.")
@click.option("--only", metavar="ASSET", help="Materialize only this asset, from stored upstreams.")
@click.option(
    "--if-new", is_flag=True, help="Publish only if there is new data, as nightly runs do."
)
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="A release setting for this run only, such as release.max_days=7. May be repeated.",
)
def run_pipeline(
    workspace_directory: Path,
    until: str | None,
    only: str | None,
    if_new: bool,
    assignments: Sequence[str],
) -> None:
    """Run a workspace from its raw GPS to a published release.

    Unchanged artifacts are reused. The first asset to spend budget is route_prior, so
    `--until matched_trips` tests the input for free.
    """
    settings = dict(map(parse_assignment, assignments))
    outcome = api.run(workspace_directory, until=until, only=only, if_new=if_new, settings=settings)
    print_run_summary(outcome)
