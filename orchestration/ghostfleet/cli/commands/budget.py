"""Commands on the ledger: `budget`, `exclude`, `update-map` and `move-ledger`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ghostfleet import api
from ghostfleet.cli.output import format_command, print_json, print_table
from ghostfleet.cli.parameters import json_option, reason_option, workspace_argument

if TYPE_CHECKING:
    from ghostfleet_assets.budget.forecast import Forecast
    from ghostfleet_assets.budget.report import BudgetReport, NextRun

_MAX_SPENDS_SHOWN = 7


@click.command()
@workspace_argument
@json_option
@click.option(
    "--dry-run",
    is_flag=True,
    help="Read the input again, and forecast the next spend's fidelity on a simulated fleet.",
)
def show_budget(workspace_directory: Path, as_json: bool, dry_run: bool) -> None:
    """Show the budget spent and left, and the next run's charge. Spends nothing."""
    report = api.budget(workspace_directory, dry_run=dry_run)
    if as_json:
        print_json(report)
        return
    _print_totals(report)
    if report.spends:
        _print_spends(report)
    click.echo()
    _print_next_run(report.next_run, dry_run=dry_run)


@click.command()
@workspace_argument
@click.argument("spend_id", metavar="SPEND")
@reason_option
@click.option(
    "--keep-counts", is_flag=True, help="Keep its noisy counts; leave out only its DP-SGD weights."
)
def exclude_spend(workspace_directory: Path, spend_id: str, reason: str, keep_counts: bool) -> None:
    """Leave a spend out of later models. No budget is refunded.

    SPEND is an id that `ghostfleet budget` lists. The next run rebuilds the model for free.
    """
    exclusion = api.exclude(workspace_directory, spend_id, reason, keep_counts=keep_counts)
    outputs = "DP-SGD weights" if exclusion.keep_counts else "noisy counts and DP-SGD weights"
    click.echo(
        f"Later models leave out the {outputs} of spend {exclusion.spend}: {exclusion.reason!r}\n"
        "No budget is refunded, and published releases are unchanged."
    )
    _print_rebuild_notice(workspace_directory)


@click.command()
@workspace_argument
def update_map(workspace_directory: Path) -> None:
    """Move the model to the map in roads.source.

    The noisy counts of unchanged roads are kept. The next run rebuilds the model for free.
    """
    update = api.update_map(workspace_directory)
    if not update.changed:
        click.echo("The model already uses the map in roads.source. Nothing was changed.")
        return
    click.echo(
        f"The new map has {update.edge_count:,} edges, of which {update.unchanged_edge_count:,} "
        "are unchanged and keep their noisy counts."
    )
    _print_rebuild_notice(workspace_directory)


@click.command()
@workspace_argument
def move_ledger(workspace_directory: Path) -> None:
    """Move the ledger to Postgres or back, as cluster.enabled says.

    Nothing is lost, and the old copy can no longer be used. If it is interrupted, run it again.
    """
    click.echo(f"The ledger is in {api.move_ledger(workspace_directory)}. Back it up from there.")


def _print_rebuild_notice(workspace_directory: Path) -> None:
    run_command = format_command("run", workspace_directory)
    click.echo(f"The next run, {run_command}, rebuilds the model for free.")


def _print_totals(report: BudgetReport) -> None:
    click.echo(
        f"Spent  epsilon {report.max_epsilon:g} of {report.lifetime_epsilon:g} per {report.unit} "
        f"in the worst case, at delta {report.delta:g}"
    )
    if report.spends_left is not None:
        click.echo(f"       Spends left under that cap: {report.spends_left}")
    if report.spends:
        click.echo(f"       mu1 {report.mu1:.3f}, mu2 {report.mu2:.3f}, mu {report.mu:.3f}")


def _print_spends(report: BudgetReport) -> None:
    click.echo()
    print_table(
        (
            (str(span), f"{span.epsilon:.4f}", f"{span.left:.4f}", str(len(span.spends)))
            for span in report.spans
        ),
        headers=("Days", "Epsilon", "Left", "Spends"),
        numeric_columns=(1, 2, 3),
    )
    click.echo()
    print_table(
        (
            (
                spend.id,
                str(spend),
                f"{spend.epsilon:.4f}",
                f"{spend.steps_used:,} of {spend.steps:,}",
            )
            for spend in report.spends[-_MAX_SPENDS_SHOWN:]
        ),
        headers=("Spend", "Days", "Epsilon", "DP-SGD steps used"),
        numeric_columns=(2, 3),
    )
    if earlier_spends := report.spends[:-_MAX_SPENDS_SHOWN]:
        click.echo(f"({len(earlier_spends)} earlier; --json lists them)")
    for spend in report.spends:
        if spend.excluded is not None:
            click.echo(f"Spend {spend.id} is excluded from later models: {spend.excluded!r}")


def _print_next_run(next_run: NextRun, *, dry_run: bool) -> None:
    for notice in next_run.held_back:
        click.echo(f"Held back: {notice}")
    if next_run.obstacle:
        click.echo(f"Next run: {next_run.obstacle}")
        return
    if charge := next_run.charge:
        click.echo(
            f"The next run would charge epsilon {charge.epsilon:g} for {charge}.\n"
            f"The worst case per {charge.unit} would then be {next_run.max_epsilon:g}."
        )
    elif next_run.days_waiting:
        click.echo(
            f"The next run would charge nothing. New days so far: {next_run.days_waiting}, which "
            "is fewer than privacy.days_per_spend."
        )
    else:
        click.echo("The next run would charge nothing.")
    if next_run.rides_waiting:
        click.echo(f"Rides waiting for a later spend: {next_run.rides_waiting:,}.")
    if not dry_run:
        click.echo("That is for the input as it was last read. --dry-run reads it again.")
    if next_run.forecast:
        _print_forecast(next_run.forecast)


def _print_forecast(forecast: Forecast) -> None:
    rows = []
    for metric, synthetic_value in vars(forecast.synthetic).items():
        number_format = ".4f" if metric.startswith("jsd") else ".0f"
        values = (synthetic_value, getattr(forecast.floor, metric))
        rows.append((metric, *(format(value, number_format) for value in values)))
    click.echo(
        f"\nForecast for about {forecast.training_trips:,} training trips, in a simulated city:"
    )
    print_table(rows, headers=("Metric", "Synthetic", "Real versus real"), numeric_columns=(1, 2))
    click.echo("Lower is better. This is the route prior alone; training improves the speeds.")
