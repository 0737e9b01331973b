"""Audits one release, by running every check from its manifest down to its input files."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ghostfleet_assets.audit import claims, ledger_history, sources
from ghostfleet_assets.audit.artifact_verification import ArtifactVerifier
from ghostfleet_assets.audit.findings import (
    AuditReport,
    CheckedArtifact,
    Finding,
    VehicleCounts,
    format_count,
    report_failure,
    report_note,
    report_ok,
)
from ghostfleet_assets.core.artifact_details import ModelDetails
from ghostfleet_assets.gates.verdict import Verdict
from ghostfleet_assets.gates.verdict_resolution import CHECKS_BY_REPORT, read_verdicts
from ghostfleet_assets.release.expiry import Expiry, verify_expired_release
from ghostfleet_assets.release.ledger_rows import LedgerSnapshot
from ghostfleet_assets.release.lineage import (
    Lineage,
    get_lineage_file,
    list_lineage_ids,
    read_lineage,
)
from ghostfleet_assets.release.listing import list_published_ids, list_stored_ids
from ghostfleet_assets.release.manifest import MANIFEST_FILE, Manifest, verify_release
from ghostfleet_assets.release.signatures import PublicKey
from ghostfleet_assets.release.vehicle_usage import VehicleUsage
from ghostfleet_resources.errors import GhostfleetError, InputError, RefusedError
from ghostfleet_resources.storage.hashing import hash_file
from ghostfleet_resources.workspace import Workspace


def select_release_ids(workspace: Workspace, release_id: str | None = None) -> list[str]:
    """Return `[release_id]`, or by default every stored or recorded id, oldest first.

    Raises:
        InputError: If the workspace has no release, or none with `release_id`.
    """
    release_ids = sorted({*list_stored_ids(workspace), *list_lineage_ids(workspace)})
    if not release_ids:
        raise InputError(f"{workspace.root} has no release yet. Make one with `ghostfleet run`.")
    if release_id is not None and release_id not in release_ids:
        raise InputError(f"There is no release {release_id!r}. The latest is {release_ids[-1]}.")
    return [release_id] if release_id else release_ids


def audit_release(workspace: Workspace, release_id: str | None = None) -> AuditReport:
    """Audit a release, by default the latest that is still published. This changes nothing."""
    current_settings = workspace.load_settings().model_dump(mode="json")
    published_ids = list_published_ids(workspace)
    release_id = max(
        select_release_ids(workspace, release_id), key=lambda name: (name in published_ids, name)
    )
    try:
        lineage = read_lineage(workspace, release_id)
    except RefusedError as error:
        return AuditReport(release=release_id, findings=[report_failure("lineage", error)])
    verifier = ArtifactVerifier.from_lineage(workspace, lineage)
    report = AuditReport(
        release=release_id,
        manifest_sha256=lineage.manifest_sha256,
        run_id=lineage.run_id,
        code=lineage.code,
        artefacts=verifier.checked_artifacts,
        verdicts=lineage.verdicts,
        checks=_list_checks(verifier),
        spends=lineage.spends,
        model_spends=_find_model_spends(verifier),
        vehicles=_count_vehicles(lineage.vehicles),
        settings=lineage.settings,
        overrides=lineage.overrides,
        road_files=sources.check_road_files(workspace, lineage, verifier),
        input_files=sources.check_input_files(workspace, lineage, verifier),
    )
    report.findings = [
        report_ok("lineage", f"SHA-256 {hash_file(get_lineage_file(workspace, release_id))}"),
        *_check_release(workspace, lineage, verifier, report),
        *_check_ledger(workspace, lineage, verifier, report),
        *verifier.iter_findings(),
        *sources.summarize_source_files("road file", report.road_files),
        *sources.summarize_source_files("input files", report.input_files),
        _compare_settings(lineage, current_settings),
        _summarize_software(lineage.code, report.artefacts),
    ]
    return report


def _check_release(
    workspace: Workspace, lineage: Lineage, verifier: ArtifactVerifier, report: AuditReport
) -> Iterator[Finding]:
    """Yield the findings on the release's files, and add its manifest and expiry to `report`."""
    try:
        public_key = lineage.load_public_key()
        manifest, report.expiry = _verify_against_lineage(workspace, lineage, public_key)
    except GhostfleetError as error:
        yield report_failure("release", error)
        return
    report.manifest = manifest
    files = "the datasheet" if report.expiry else format_count(len(manifest.files), "file")
    yield report_ok("release", f"{files} and the manifest, run {(lineage.run_id or 'none')[:8]}")
    if report.expiry:
        yield report_note(
            "expired",
            f"The data expired on {report.expiry.time:%F}: its files are deleted, and their "
            "hashes are kept.",
        )
    if public_key:
        yield report_ok("signature", f"valid, by the key {public_key.fingerprint}")
    else:
        yield report_note("signature", "The release is unsigned, as ghostfleet 0.1.0 made it.")
    yield claims.check_guarantee(manifest, lineage)
    yield from claims.check_verdicts(manifest, lineage, verifier)


def _verify_against_lineage(
    workspace: Workspace, lineage: Lineage, public_key: PublicKey | None
) -> tuple[Manifest, Expiry | None]:
    # An interrupted expiry leaves the release whole, so `expired` is last.
    parents = (workspace.withdrawn, workspace.releases, workspace.expired)
    directories = (parent / lineage.release for parent in parents)
    directory = next(filter(Path.exists, directories), workspace.releases / lineage.release)
    manifest_file = directory / MANIFEST_FILE
    if not manifest_file.is_file():
        raise RefusedError(f"{manifest_file} is missing.")
    if hash_file(manifest_file) != lineage.manifest_sha256:
        raise RefusedError(f"{manifest_file} has been changed.")
    if directory.parent == workspace.expired:
        return verify_expired_release(directory, public_key)
    return verify_release(directory, public_key), None


def _list_checks(verifier: ArtifactVerifier) -> list[Verdict]:
    reports = (report for asset in CHECKS_BY_REPORT for report in verifier.list_verified(asset))
    return [verdict for report in reports for verdict in read_verdicts(report)]


def _find_model_spends(verifier: ArtifactVerifier) -> list[str] | None:
    for sample in verifier.list_verified("synthetic_sample"):
        key = ("checkpoint", sample.record.inputs["checkpoint"])
        if checkpoint := verifier.verified_artifacts.get(key):
            return ModelDetails.from_artifact(checkpoint).spends
    return None


def _count_vehicles(usage: VehicleUsage) -> VehicleCounts:
    return VehicleCounts(
        training=len(usage.training),
        training_trips=sum(usage.training.values()),
        held_out=len(usage.held_out),
        complete=usage.complete,
    )


def _check_ledger(
    workspace: Workspace, lineage: Lineage, verifier: ArtifactVerifier, report: AuditReport
) -> Iterator[Finding]:
    """Yield the ledger's findings, and add its vetoes and the withdrawal to `report`."""
    try:
        snapshot = LedgerSnapshot.from_workspace(workspace)
        yield from claims.check_ledger(snapshot, lineage, verifier)
        vetoes = ledger_history.VetoHistory.from_snapshot(snapshot, lineage, verifier)
        report.verdicts = vetoes.merge_verdicts(lineage.verdicts)
        yield from vetoes.iter_findings()
        yield from ledger_history.check_later_exclusions(snapshot, lineage)
        report.withdrawal = ledger_history.find_withdrawal(workspace, lineage.release, snapshot)
    except RefusedError as error:
        yield report_failure("ledger", error)
    if withdrawal := report.withdrawal:
        yield report_note("withdrawn", f"{withdrawal.time:%F %R} UTC: {withdrawal.reason!r}")


def _compare_settings(lineage: Lineage, current: dict[str, Any]) -> Finding:
    recorded: dict[str, Any] = lineage.settings
    changed_keys = [
        key
        for section, values in recorded.items()
        for name, value in values.items()
        if (key := f"{section}.{name}") not in lineage.overrides
        and current.get(section, {}).get(name) != value
    ]
    assignments = (f"{key} = {json.dumps(value)}" for key, value in lineage.overrides.items())
    suffix = f"; for its run only: {', '.join(assignments)}" if lineage.overrides else ""
    if changed_keys:
        return report_note(
            "settings", f"recorded; changed since: {', '.join(changed_keys)}{suffix}"
        )
    return report_ok("settings", f"recorded, and unchanged since{suffix}")


def _summarize_software(code_hash: str, artifacts: list[CheckedArtifact]) -> Finding:
    versions = sorted({item for artifact in artifacts for item in artifact.software.items()})
    libraries = (f"{name} {version}" for name, version in versions)
    return report_ok("software", ", ".join([f"code {code_hash[:12]}", *libraries]))
