"""Commands that create and examine a workspace: `demo`, `init`, `inspect` and `doctor`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from ghostfleet import api
from ghostfleet.cli.output import format_command, print_json, print_run_summary, print_table
from ghostfleet.cli.parameters import json_option, parse_assignment, workspace_argument
from ghostfleet.constants import DEMO_DIRECTORY
from ghostfleet_resources.errors import InputError

_SEGMENTATION_METHODS = {
    "trip": "by trip id",
    "occupancy": "by occupancy",
    "stops": "at stops and gaps",
}


@click.command()
@click.argument(
    "workspace_directory", metavar="[DIR]", type=click.Path(path_type=Path), default=DEMO_DIRECTORY
)
@click.option("--add-day", is_flag=True, help="Only add one more day of GPS to an existing demo.")
def run_demo(workspace_directory: Path, add_day: bool) -> None:
    """Simulate a week of a city's taxis, and publish a release.

    DIR is an empty directory or an earlier demo; by default, ./ghostfleet-demo.
    """
    if add_day:
        day = api.add_demo_day(workspace_directory)
        run_command = format_command("run", workspace_directory)
        click.echo(f"Added the GPS of {day}. {run_command} charges only the new rides.")
        return
    click.echo(f"Simulating a city and its taxis in {workspace_directory / 'input'}.")
    print_run_summary(api.demo(workspace_directory))
    click.echo(f"  {format_command('ui', workspace_directory)} shows the pipeline and its checks.")


@click.command()
@workspace_argument
@click.option("--gps", required=True, metavar="PATH", help="A file, a directory or a quoted glob.")
@click.option(
    "--roads",
    required=True,
    metavar="FILE_OR_PLACE",
    help="GraphML, OSM XML or PBF; or, to download a map, a place name or west,south,east,north.",
)
@click.option(
    "--timezone", required=True, metavar="ZONE", help="An IANA time zone, such as Europe/Lisbon."
)
@click.option(
    "--set",
    "assignments",
    multiple=True,
    metavar="KEY=VALUE",
    help="Any other setting, such as privacy.epsilon=2. May be repeated.",
)
def initialize_workspace(
    workspace_directory: Path, gps: str, roads: str, timezone: str, assignments: Sequence[str]
) -> None:
    """Create a workspace in DIR for your own GPS files."""
    overrides = dict(map(parse_assignment, assignments))
    result = api.init(
        workspace_directory, gps=gps, roads=roads, timezone=timezone, settings=overrides
    )
    plural_suffix = "" if result.file_count == 1 else "s"
    click.echo(f"GPS: {result.file_count:,} file{plural_suffix}, {', '.join(result.formats)}")
    print_table((f"  {role}", column_name) for role, column_name in result.columns.items())
    click.echo(f"Map: {result.map_file}")
    click.echo(f"Wrote {result.settings_file}. Correct [gps.columns] there if it is wrong.")
    for notice in result.notices:
        click.echo(notice)
    click.echo(
        f"Next: {format_command('inspect', workspace_directory)} spends nothing; then "
        f"{format_command('run', workspace_directory)}."
    )


@click.command()
@workspace_argument
@json_option
def inspect_input(workspace_directory: Path, as_json: bool) -> None:
    """Summarize the input, and what would be dropped. Spends nothing."""
    summary = api.inspect(workspace_directory)
    if as_json:
        print_json(summary)
        return
    print_table(_iter_summary_rows(summary))
    for warning in summary["warnings"]:
        click.echo(f"Warning: {warning}")
    for notice in summary["held_back"]:
        click.echo(f"Held back: {notice}")
    for requirement in summary["unmet_requirements"]:
        click.echo(f"Too small to release: it needs {requirement}.")


@click.command()
@workspace_argument
@json_option
def run_diagnostics(workspace_directory: Path, as_json: bool) -> None:
    """Find what would stop a run. Spends nothing.

    Runs the pipeline up to matched_trips, then checks the input, map, budget, model, gates, device
    or cluster, memory, disk and Dagster's settings. The exit status is 2 if there is a problem.
    """
    findings = api.run_diagnostics(workspace_directory)
    if as_json:
        print_json(findings)
    else:
        rows = ((finding.status, finding.topic, finding.message) for finding in findings)
        print_table(rows, has_status_column=True)
    if topics := [finding.topic for finding in findings if finding.status == "problem"]:
        raise InputError(f"Fix these problems before a run: {', '.join(dict.fromkeys(topics))}.")


def _iter_summary_rows(summary: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Map", "{edges:,} edges, {length_km:,.0f} km, in {crs}".format_map(summary["roads"])
    yield from _iter_count_rows(summary["roads"]["dropped"])
    yield "Files", "{files:,}, {format}".format_map(summary)
    yield "Rows", f"{summary['rows']:,}"
    yield from _iter_count_rows({"fixes in trips": summary["fixes"], **summary["dropped"]})
    yield "Trips", f"{summary['trips']:,}, split {_SEGMENTATION_METHODS[summary['rides_by']]}"
    yield "Rides", "{rides:,}, of {length_km:,.0f} km".format_map(summary)
    yield "Lost", "{lost_rides:,} rides, and {lost_km:,.0f} km".format_map(summary)
    for reason, loss in summary["losses"].items():
        yield "", f"{loss['rides']:>13,}  {reason.replace('_', ' ')}, {loss['km']:,.0f} km"
    if not summary["trips"]:
        return
    yield "Vehicles", "{vehicles:,}, of which {held_out_vehicles:,} held out".format_map(summary)
    yield "Interval", f"{summary['interval_s']:g} s"
    yield "Time", "{start} to {end}".format_map(summary)
    yield "Box", "west {}, south {}, east {}, north {}".format(*summary["box"])
    template = "{km:,.0f} km; {external_rides:,} rides partly, and {off_map_rides:,} wholly"
    yield "Off map", template.format_map(summary["beyond_map"])
    if summary["complete_days"]:
        template = "{complete_days:,} complete, {first_day} to {last_complete_day}"
        yield "Days", template.format_map(summary)
    else:
        yield "Days", "none is complete; if the last day has all its data, set gps.last_day"


def _iter_count_rows(counts: Mapping[str, int]) -> Iterator[tuple[str, str]]:
    for reason, count in counts.items():
        yield "", f"{count:>13,}  {reason.replace('_', ' ')}"
