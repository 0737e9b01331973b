"""The recipient's commands: `export od`, `segments`, `trips` and `sumo`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ghostfleet import api

if TYPE_CHECKING:
    from ghostfleet_assets.analysis.output_files import ExportResult

type _Decorator = Callable[[Callable[..., None]], Callable[..., None]]


def _combine_decorators(*decorators: _Decorator) -> _Decorator:
    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate


def _add_common_parameters(formats: str) -> _Decorator:
    return _combine_decorators(
        click.argument(
            "release_directory",
            metavar="RELEASE",
            type=click.Path(exists=True, file_okay=False, path_type=Path),
        ),
        click.option(
            "--output", "output_file", required=True, metavar="FILE", help=f"A {formats} file."
        ),
        click.option("--overwrite", is_flag=True, help="Replace existing output files."),
        click.option(
            "--periods",
            multiple=True,
            metavar="LIST",
            help="Local times of day, such as am=7-10,night=22:30-6, or hourly. By default, all.",
        ),
        click.option(
            "--days",
            multiple=True,
            metavar="LIST",
            help="Local dates, such as weekdays, sat or 2024-05-17..2024-05-23. By default, all.",
        ),
    )


def _add_zone_options(*, required: bool) -> _Decorator:
    return _combine_decorators(
        click.option(
            "--zones",
            "zones_file",
            required=required,
            metavar="FILE",
            help="Polygons in any CRS: GeoJSON, GeoPackage, GeoParquet, a shapefile or CSV.",
        ),
        click.option(
            "--zone-column", required=required, metavar="NAME", help="The column of zone names."
        ),
        click.option("--zone-layer", metavar="NAME", help="The layer, if the file has several."),
        click.option(
            "--zone-crs", metavar="CRS", help="The CRS, if the file's is absent or wrong."
        ),
    )


@click.group()
def export_release() -> None:
    """Convert a release for analysis. No workspace is needed."""


@export_release.command("od")
@_add_common_parameters(".parquet, .csv or .omx")
@_add_zone_options(required=True)
def export_od(**options: Any) -> None:
    """Write origin-destination matrices, with 90% intervals.

    Trip ends beyond the map are in the zone (external), and those in no polygon in (outside).
    """
    _print_result(api.export_od(**options), "zone pairs and periods with trips")


@export_release.command("segments")
@_add_common_parameters(".parquet or .gpkg")
def export_segments(**options: Any) -> None:
    """Write each road's volumes and speeds, with 90% intervals."""
    _print_result(api.export_segments(**options), "rows")


@export_release.command("trips")
@_add_common_parameters(".csv or .parquet")
@_add_zone_options(required=False)
def export_trips(**options: Any) -> None:
    """Write a table with one row for each ride."""
    _print_result(api.export_trips(**options), "rides")


@export_release.command("sumo")
@_add_common_parameters(".sumocfg")
def export_sumo(**options: Any) -> None:
    """Write a scenario that `sumo -c FILE` runs.

    Its network and routes are written beside FILE, as .net.xml and .rou.xml.
    """
    _print_result(api.export_sumo(**options), "vehicles")


def _print_result(result: ExportResult, row_description: str) -> None:
    for warning in result.warnings:
        click.echo(f"Warning: {warning}", err=True)
    click.echo(
        f"Wrote {', '.join(map(str, result.files))}: {result.row_count:,} {row_description}."
    )
