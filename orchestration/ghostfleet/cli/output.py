"""Output formatting shared by the commands."""

import shlex
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click
from pydantic_core import to_json

if TYPE_CHECKING:
    from ghostfleet.pipeline.run_result import Outcome

_STATUS_COLORS = {
    "ok": "green",
    "pass": "green",
    "note": "yellow",
    "warning": "yellow",
    "too little data": "yellow",
    "failed": "red",
    "problem": "red",
    "refuse": "red",
}
_UNLIMITED_WIDTH = 1_000_000


def print_json(value: object) -> None:
    """Print `value`, which may contain dataclasses and pydantic models, as indented JSON."""
    click.echo(to_json(value, indent=2, inf_nan_mode="null").decode())


def print_table(
    rows: Iterable[Sequence[str]],
    *,
    headers: Sequence[str] = (),
    numeric_columns: Collection[int] = (),
    has_status_column: bool = False,
) -> None:
    """Print aligned columns. Cells are never markup, and are wrapped only on a terminal.

    Args:
        rows: The cells of each row.
        headers: The column titles, if any.
        numeric_columns: The indices of the columns to align on the right.
        has_status_column: Whether the first column holds a status, to be colored.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(*headers, box=None, pad_edge=False, show_header=bool(headers))
    for first_cell, *other_cells in rows:
        color = _STATUS_COLORS.get(first_cell, "") if has_status_column else ""
        table.add_row(Text(first_cell, style=color), *map(Text, other_cells))
    for index, column in enumerate(table.columns):
        column.justify = "right" if index in numeric_columns else "left"
        column.overflow = "fold"
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        click.echo(line.rstrip())  # Rich pads the last column.


def print_run_summary(outcome: Outcome) -> None:
    """Print what a successful run published."""
    if not outcome.release:
        reason = "nothing is due" if outcome.skipped else "published_release was not selected"
        click.echo(f"Done. Nothing was published, as {reason}.")
        return
    release = outcome.assets["published_release"]
    click.secho(f"\nPublished {outcome.release}", fg="green", bold=True)
    click.echo(
        f"  {release['trips']:,} synthetic trips, differentially private for each "
        f"{release['unit']} at epsilon {release['epsilon']:g}, delta {release['delta']:g}.\n"
        "  Its datasheet.html describes the files and the guarantee."
    )


def format_command(name: str, workspace_directory: Path) -> str:
    """Format a command to suggest, with its directory quoted for a shell."""
    return f"`ghostfleet {name} {shlex.quote(str(workspace_directory))}`"
