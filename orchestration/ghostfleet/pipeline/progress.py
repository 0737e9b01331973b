"""Prints a run's progress: one line for each asset, check and warning."""

import logging
import sys

import click
import dagster as dg

from ghostfleet.constants import RELEASE_ASSET
from ghostfleet.pipeline.run_result import CheckResult, Outcome

_DAYS_TEMPLATE = "days: {new_days:,} new, {reused_days:,} reused"
_NEW_LINE = "\n" + " " * 31
"""Continues a summary below its first line."""
_SUMMARY_TEMPLATES = {
    "road_network": "{edges:,} road segments",
    "raw_gps": "{rows:,} rows",
    "projected_trips": "{trips:,} trips by {vehicles:,} vehicles, {held_out_vehicles:,} held out; "
    + _DAYS_TEMPLATE
    + _NEW_LINE
    + "{rides:,} rides of {length_km:,.0f} km; {lost_rides:,} rides and {lost_km:,.0f} km lost",
    "matched_trips": "{match_rate:.1%} matched to roads, {kept_fix_fraction:.0%} of fixes kept, "
    "median {median_road_distance_m:.0f} m from a road; "
    + _DAYS_TEMPLATE
    + _NEW_LINE
    + "{external_rides:,} rides enter or leave the map and {off_map_rides:,} are off it, "
    "{beyond_map_km:,} km; {unmatched_rides:,} rides and {unmatched_km:,} km unmatched",
    "route_prior": "about {noisy_trips:,} training trips, epsilon {epsilon:g} charged in all",
    "checkpoint": "{parameters:,} parameters, trained on {device}",
    "synthetic_sample": "{trips:,} trips by {vehicles:,} one-day vehicles",
    "release_candidate": "{fixes:,} fixes, jittered",
}
"""Format strings over each asset's metadata."""
_CLEAR_LINE = "\r\x1b[K"


def print_event(event: dg.EventLogEntry, outcome: Outcome) -> None:
    """Print the line for `event`, if it has one. `outcome` must already include the event."""
    if event.dagster_event_type is dg.DagsterEventType.STEP_START and sys.stderr.isatty():
        # The step's progress bar or its summary overwrites this line.
        click.echo(f"{_CLEAR_LINE}  {event.step_key} ...\r", nl=False, err=True)
    elif materialization := event.asset_materialization:
        _print_line(_format_asset(materialization.asset_key.to_user_string(), outcome))
    elif (result := event.asset_check_evaluation) and result.asset_key.path != [RELEASE_ASSET]:
        *earlier_checks, check = outcome.checks
        if not any(earlier.asset == check.asset for earlier in earlier_checks):
            _print_line(click.style(f"  checks of {check.asset}", bold=True))
        _print_line(_format_check(check))
    elif not event.is_dagster_event and event.level == logging.WARNING:
        _print_line(click.style(f"  {event.user_message}", fg="yellow"))


def _format_asset(asset: str, outcome: Outcome) -> str:
    summary = _SUMMARY_TEMPLATES.get(asset, "").format_map(outcome.assets[asset])
    label = click.style(f"{asset:18}", bold=True)
    return f"  {label} {outcome.seconds[asset]:6.1f} s  {summary}".rstrip()


def _format_check(check: CheckResult) -> str:
    if check.passed:
        return f"    {click.style('pass', fg='green')}     {check.name}"
    if check.blocks:
        return f"    {click.style('REFUSED', fg='red', bold=True)}  {check.name}"
    return f"    {click.style('warning', fg='yellow')}  {check.name}: {check.reason}"


def _print_line(line: str) -> None:
    if sys.stderr.isatty():
        click.echo(_CLEAR_LINE, nl=False, err=True)
    click.echo(line)
