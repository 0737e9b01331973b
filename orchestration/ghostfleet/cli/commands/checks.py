"""Commands that run the gates on any generator's files: `check` and `check-jitter`."""

from pathlib import Path
from typing import Any, get_args

import click

from ghostfleet import api
from ghostfleet.cli.output import print_json, print_table
from ghostfleet.cli.parameters import EXISTING_FILE, json_option, workspace_argument
from ghostfleet_resources.errors import RefusedError
from ghostfleet_resources.settings.export import JitterDistributionName


@click.command()
@workspace_argument
@click.argument("file", type=EXISTING_FILE)
@json_option
def check_file(workspace_directory: Path, file: Path, as_json: bool) -> None:
    """Test any synthetic file for utility and for copies of real trips.

    FILE is Parquet, GeoPackage or CSV, with vehicle_id, trip_id, timestamp, lon and lat. The check
    spends no budget, and does not affect what the workspace may publish.
    """
    result = api.check_file(workspace_directory, file)
    if as_json:
        print_json(result)
    else:
        click.echo("\n".join([*map(str, result.verdicts), f"Report (private): {result.report}"]))
    if not result.passed:
        raise RefusedError(f"{file} did not pass, and must not be released.")
    if not all(verdict.passed for verdict in result.verdicts):
        click.echo("Passed, with warnings: gates.utility_blocks is not set.", err=True)


@click.command()
@click.argument("before_file", metavar="BEFORE", type=EXISTING_FILE)
@click.argument("after_file", metavar="AFTER", type=EXISTING_FILE)
@click.option(
    "--radius",
    "radius_m",
    type=float,
    required=True,
    metavar="M",
    help="In meters: the maximum radius, the Gaussian's sigma, or the Laplace scale.",
)
@click.option(
    "--law",
    type=click.Choice(get_args(JitterDistributionName)),
    help="The distribution of the offsets; by default, disc.",
)
@click.option("--axis-ratio", type=float, help="For anisotropic: the minor axis over the major.")
@click.option(
    "--bearing",
    "bearing_deg",
    type=float,
    help="For anisotropic: the bearing of the major axis, in degrees.",
)
@click.option(
    "--boundary",
    "boundary_file",
    type=EXISTING_FILE,
    help="The polygons to which the jitter was confined.",
)
@click.option(
    "--report",
    "report_file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also write an HTML report.",
)
@json_option
def check_jitter(before_file: Path, after_file: Path, as_json: bool, **options: Any) -> None:
    """Test that AFTER is BEFORE with the declared jitter.

    Each is a Parquet, CSV or GeoPackage file with the columns vehicle_id, trip_id, timestamp, lon
    and lat. Each vehicle must have been moved by one offset.
    """
    result = api.check_jitter(before_file, after_file, **options)
    if as_json:
        print_json(result)
    else:
        rows = ((str(verdict.outcome), verdict.name, verdict.reason) for verdict in result.verdicts)
        print_table(rows, has_status_column=True)
    if failed_tests := [verdict.name for verdict in result.verdicts if not verdict.passed]:
        raise RefusedError(f"The jitter did not pass {', '.join(failed_tests)}.")
