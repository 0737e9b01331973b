"""Runs the gates on files from any generator. No result affects what a workspace may publish."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ghostfleet_assets.gates.verdict import Verdict
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.settings.export import JitterSettings
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.storage.hashing import hash_file
from ghostfleet_resources.workspace import Workspace

_DIGEST_PREFIX_LENGTH = 16


class FileCheckResult(BaseModel):
    """The membership veto and the utility checks on a synthetic file. Private.

    Attributes:
        passed: Whether every blocking check passed.
        raw_trace_copy: Whether the file copies a real GPS trace.
        verdicts: The membership veto, then the utility checks.
        studies: Diagnostic metrics and their real baselines. None with too little data.
        report: The HTML report.
    """

    passed: bool
    raw_trace_copy: bool
    verdicts: list[Verdict]
    studies: dict[str, float | None] | None
    report: Path


class JitterCheckResult(BaseModel):
    """The jitter tests on a pair of files.

    Attributes:
        passed: Whether every test passed.
        verdicts: One verdict for each test.
    """

    passed: bool
    verdicts: list[Verdict]


def check_synthetic_file(workspace: Workspace, file: Path) -> FileCheckResult:
    """Compare `file` with the current matched trips, and write a report to `private/checks/`."""
    settings = workspace.load_settings()  # Raises before the slow imports.

    from ghostfleet_assets.export.reading import read_fixes
    from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticTrips
    from ghostfleet_assets.gates.real_data import load_current_reference
    from ghostfleet_assets.gates.validation import validate_trips
    from ghostfleet_assets.reports.validation import render_validation_report

    _require_files(file)
    fixes = read_fixes(file)
    reference = load_current_reference(workspace, settings)
    validation = validate_trips(reference, SyntheticTrips(fixes.project(reference.network.crs)))

    digest = hash_file(file)[:_DIGEST_PREFIX_LENGTH]
    report_file = workspace.private / "checks" / f"{digest}.html"
    html = render_validation_report(validation, subtitle=f"{file.name}, SHA-256 {digest}…")
    workspace.restrict_permissions()
    write_atomically(report_file, html.encode())
    return FileCheckResult(
        passed=validation.passed,
        raw_trace_copy=validation.raw_trace_copy,
        verdicts=[validation.membership, *validation.utility],
        studies=validation.diagnostics.to_metrics() if validation.diagnostics else None,
        report=report_file,
    )


def check_jittered_file(
    before_file: Path,
    after_file: Path,
    declared_values: Mapping[str, object],
    *,
    boundary_file: Path | None,
    report_file: Path | None,
) -> JitterCheckResult:
    """Test `after_file` against `declared_values`: `[jitter]` settings, with None for a default."""
    settings = _parse_jitter_settings(declared_values)  # Raises before the slow imports.
    _require_files(before_file, after_file, boundary_file)

    from ghostfleet_assets.gates.jitter.files import check_jitter_files

    check = check_jitter_files(before_file, after_file, settings, boundary_file)
    if report_file:
        from ghostfleet_assets.reports.jitter import plot_offsets, render_jitter_report

        html = render_jitter_report(check, plot_offsets(check.offsets), after_file.name)
        try:
            report_file.write_text(html, encoding="utf-8")
        except OSError as error:
            raise InputError(f"{report_file} cannot be written: {error.strerror}.") from error
    passed = all(verdict.passed for verdict in check.verdicts)
    return JitterCheckResult(passed=passed, verdicts=check.verdicts)


def _require_files(*files: Path | None) -> None:
    for file in files:
        if file and not file.is_file():
            raise InputError(f"{file} is not a file.")


def _parse_jitter_settings(declared_values: Mapping[str, object]) -> JitterSettings:
    values = {name: value for name, value in declared_values.items() if value is not None}
    try:
        return JitterSettings.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        raise SettingsError(
            f"{problem['loc'][0]} = {problem['input']!r} is not valid. {problem['msg']}."
        ) from error
