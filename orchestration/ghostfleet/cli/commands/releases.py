"""Commands on releases and lineage: `audit`, `withdraw`, `prune`, `public-key`, `verify`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ghostfleet import api
from ghostfleet.cli.output import print_json, print_table
from ghostfleet.cli.parameters import EXISTING_FILE, json_option, reason_option, workspace_argument
from ghostfleet_resources.errors import RefusedError
from ghostfleet_resources.workspace import Workspace

if TYPE_CHECKING:
    from ghostfleet_assets.audit.findings import AuditReport
    from ghostfleet_assets.audit.vehicles import VehicleUse

_USE_TEMPLATES = {
    "training": "trained on {:,} of its trips",
    "holdout": "holdout only: the gates read {:,} of its trips, and the model only noisy totals",
    "gates": "gates only: they read {:,} of its trips, and no spend covered any",
    "none": "did not use it",
    "unknown": "unknown: trips were deleted before their vehicles were recorded",
}


@click.command()
@workspace_argument
@click.argument("release", required=False)
@json_option
@click.option(
    "--vehicle", "vehicle_id", metavar="ID", help="Instead, list the releases that used a vehicle."
)
@click.option(
    "--html",
    "html_file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Also write a private page for a data protection officer's sign-off.",
)
def audit_release(
    workspace_directory: Path,
    release: str | None,
    as_json: bool,
    vehicle_id: str | None,
    html_file: Path | None,
) -> None:
    """Verify a release's lineage, down to the input files.

    RELEASE is an id or a release's directory; by default, the latest. The exit status is 1 if the
    audit fails. The output is private, and as JSON it includes every hash and run id.
    """
    if vehicle_id is not None:
        if html_file:
            raise click.UsageError("Give either --vehicle or --html, not both.")
        _print_vehicle_uses(api.audit_vehicle(workspace_directory, vehicle_id, release), as_json)
        return
    audit = api.audit(workspace_directory, release, html_file=html_file)
    _print_audit(audit, as_json)
    if html_file:
        click.echo(f"Wrote {html_file}. It is private.", err=as_json)
    if not audit.passed:
        topics = [finding.topic for finding in audit.findings if finding.status == "failed"]
        raise RefusedError(f"The audit failed, at: {', '.join(dict.fromkeys(topics))}.")


@click.command()
@workspace_argument
@click.argument("release")
@reason_option
def withdraw_release(workspace_directory: Path, release: str, reason: str) -> None:
    """Remove a release from releases/ permanently.

    RELEASE is an id or a release's directory. It can still be audited, and no budget is refunded.
    """
    withdrawal = api.withdraw_release(workspace_directory, release, reason)
    click.echo(f"Withdrawn on {withdrawal.time:%F %R} UTC: {withdrawal.reason!r}")
    # An expired release has no files left to move.
    if (directory := Workspace(workspace_directory).withdrawn / withdrawal.release).exists():
        click.echo(f"Its files are in {directory}.")
    click.echo("Copies that were shared are not recalled: tell their recipients.")


@click.command()
@workspace_argument
@click.option("--yes", "delete", is_flag=True, help="Delete the files. Otherwise only list them.")
@click.option(
    "--keep-days",
    type=click.IntRange(0, 36_500),
    default=0,
    metavar="N",
    help="Also keep artifacts created in the last N days.",
)
@click.option(
    "--expire-days",
    type=click.IntRange(0, 36_500),
    metavar="N",
    help="Also delete releases and superseded priors older than N days, except the latest release.",
)
def prune_workspace(
    workspace_directory: Path, delete: bool, keep_days: int, expire_days: int | None
) -> None:
    """Delete old private artifacts, samples, candidates and staging files.

    Their metadata and hashes are kept, so audits still pass. Current artifacts, checkpoints and the
    ledger are never deleted, and releases only with --expire-days.
    """
    plan = api.prune_workspace(
        workspace_directory, keep_days=keep_days, expire_days=expire_days, delete=delete
    )
    workspace_root = Workspace(workspace_directory).root
    for path in plan.paths:
        click.echo(path.relative_to(workspace_root))
    for directory in (*(item.directory for item in plan.damaged_artifacts), *plan.releases.damaged):
        click.echo(f"Kept, because it was modified and an audit must see that: {directory}")
    size = f"{plan.bytes_freed / 1e6:,.1f} MB"
    if not plan.paths:
        click.echo("There is nothing to prune.")
    elif delete:
        click.echo(f"Deleted: {size}.")
    else:
        click.echo(f"Add --yes to delete these, and free {size}.")


@click.command()
@workspace_argument
@click.argument("release", required=False)
@click.option(
    "--rotate",
    is_flag=True,
    help="First replace a lost or leaked signing key. Recipients then need the new public key.",
)
def print_public_key(workspace_directory: Path, release: str | None, rotate: bool) -> None:
    """Print the PEM with which recipients verify releases.

    With RELEASE, an id or a release's directory, print the key that signed that release.
    """
    click.echo(api.get_public_key(workspace_directory, release, rotate=rotate), nl=False)


@click.command()
@click.argument(
    "release_directory",
    metavar="RELEASE",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
)
@click.option(
    "--public-key",
    "public_key_file",
    type=EXISTING_FILE,
    metavar="FILE",
    help="The publisher's PEM. The manifest must be signed by this key.",
)
def verify_release(release_directory: Path, public_key_file: Path | None) -> None:
    """Verify a release's files, and with a key its origin.

    RELEASE is a release's directory; no workspace is needed. Get the public key from the publisher
    by another channel than the release.
    """
    release = api.verify_release(release_directory, public_key_file=public_key_file)
    privacy = release.manifest.privacy
    click.echo(
        f"Verified: all {len(release.manifest.files)} files match the manifest.\n"
        f"It states epsilon {privacy.epsilon:g} and delta {privacy.delta:g} per {privacy.unit}.\n"
        f"SHA-256 of the manifest: {release.manifest_sha256}"
    )
    for name, value in release.manifest.publisher:
        if value is not None:
            click.echo(f"Stated {name}: {value!r}")  # `repr` escapes terminal control characters.
    if release.signed_by:
        click.echo(f"The signature is valid: it was made by the key {release.signed_by}.")
        return
    remedy = (
        "Add --public-key with the publisher's key."
        if release.manifest.public_key_sha256
        else "It is unsigned, so compare the manifest's hash with one from the publisher."
    )
    click.secho(
        f"The origin is unchecked: anyone could have written this manifest. {remedy}", fg="yellow"
    )


def _print_audit(audit: AuditReport, as_json: bool) -> None:
    if as_json:
        print_json(audit)
        return
    click.echo(f"Release {audit.release}")
    rows = ((finding.status, finding.topic, finding.message) for finding in audit.findings)
    print_table(rows, has_status_column=True)
    if audit.passed:
        click.echo("The audit passed.")


def _print_vehicle_uses(usages: list[VehicleUse], as_json: bool) -> None:
    if as_json:
        print_json({"releases": usages})
        return
    print_table(
        (
            usage.release + (" (withdrawn)" if usage.withdrawn else ""),
            _USE_TEMPLATES[usage.use].format(usage.trips),
        )
        for usage in usages
    )
    if all(usage.use == "none" for usage in usages):
        click.echo("No release used this vehicle. Its id must be written as in the input.")
