"""Renders an audit as one private page, for a data protection officer's sign-off."""

from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from ghostfleet_assets.audit.findings import AuditReport, format_count
from ghostfleet_assets.gates.verdict import CHECK_DESCRIPTIONS
from ghostfleet_assets.release.guarantee import AttackBounds
from ghostfleet_assets.release.manifest import DATASHEET_FILE, MANIFEST_FILE
from ghostfleet_assets.reports.page import render_template
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.workspace import Workspace


def render_audit_page(report: AuditReport) -> str:
    """Return the self-contained HTML page of `report`. It is private: it names the input files."""
    manifest = report.manifest
    return render_template(
        "audit.html",
        report=report,
        manifest=manifest,
        audit_time=datetime.now(UTC),
        compute_bounds=manifest and partial(AttackBounds.from_guarantee, manifest.privacy),
        format_count=format_count,
        check_descriptions=CHECK_DESCRIPTIONS,
    )


def require_private_destination(workspace: Workspace, file: Path) -> None:
    """Raise `InputError` unless `file` is an HTML file outside every release and its copies."""
    if file.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{file} must end in .html, so that no other kind of file is overwritten.")
    release_parents = (workspace.releases, workspace.withdrawn, workspace.expired)
    for directory in (file.parent.resolve() / file.name).parents:
        is_release = all((directory / name).exists() for name in (MANIFEST_FILE, DATASHEET_FILE))
        if is_release or directory in map(Path.resolve, release_parents):
            raise InputError(
                f"The audit page is private, so it cannot be written inside {directory}, which "
                "holds released files. Choose another path."
            )


def write_audit_page(report: AuditReport, file: Path) -> None:
    """Write the page of `report` to `file`, which only its owner can read."""
    try:
        write_atomically(file, render_audit_page(report).encode(errors="backslashreplace"))
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}.") from error
