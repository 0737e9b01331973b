"""Arguments and options that several commands share."""

import tomllib
from pathlib import Path
from typing import Any

import click

EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)

workspace_argument = click.argument(
    "workspace_directory", metavar="DIR", type=click.Path(file_okay=False, path_type=Path)
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
reason_option = click.option(
    "--reason", required=True, metavar="TEXT", help="The reason, which the ledger records."
)


def parse_assignment(assignment: str) -> tuple[str, Any]:
    """Parse the KEY=VALUE of a `--set` option, whose value is TOML or else a string."""
    key, separator, value_text = assignment.partition("=")
    if not separator:
        raise click.BadParameter(
            f"{assignment!r} is not of the form table.key=value.", param_hint="--set"
        )
    try:
        return key.strip(), tomllib.loads(f"value = {value_text}")["value"]
    except tomllib.TOMLDecodeError:
        return key.strip(), value_text  # A string needs no quotes.
