"""Checks a release's claims: the ledger that it cites, its guarantee and its passed gates."""

import math
from collections.abc import Iterator

from ghostfleet_assets.audit.artifact_verification import ArtifactVerifier
from ghostfleet_assets.audit.findings import Finding, format_count, report_failure, report_ok
from ghostfleet_assets.core.artifact_details import ModelDetails
from ghostfleet_assets.gates.verdict import ALWAYS_BLOCKING_CHECKS
from ghostfleet_assets.gates.verdict_resolution import VERDICTS_FILE
from ghostfleet_assets.release.ledger_rows import LedgerSnapshot
from ghostfleet_assets.release.lineage import Lineage
from ghostfleet_assets.release.manifest import DATASHEET_FILE, Manifest
from ghostfleet_resources.ledger.verdict_log import ArtifactFingerprint

_EPSILON_RELATIVE_TOLERANCE = 0.01
"""Another version of the accountant may round its bound differently."""


def check_ledger(
    snapshot: LedgerSnapshot, lineage: Lineage, verifier: ArtifactVerifier
) -> Iterator[Finding]:
    """Check the ledger values that the lineage hashed, and that they cover the models' spends.

    Rows added since publication, such as the fingerprints of a version 1 spend, are not failures.
    """
    ledger_file, digests = verifier.workspace.ledger_file, snapshot.digests
    problems = [
        f"In {ledger_file}, this entry {'has been changed' if name in digests else 'is missing'}: "
        f"{name}."
        for name, expected_digest in lineage.ledger_sha256.items()
        if digests.get(name) != expected_digest
    ]
    spend_ids = {spend.id for spend in lineage.spends}
    problems += [
        f"{model.directory} used a spend that the guarantee omits."
        for model in (*verifier.list_verified("checkpoint"), *verifier.list_verified("route_prior"))
        if not spend_ids.issuperset(ModelDetails.from_artifact(model).spends)
    ]
    yield from (report_failure("ledger", problem) for problem in problems)
    if not problems:
        spend_count = format_count(len(spend_ids), "spend")
        yield report_ok("ledger", f"{spend_count}: every recorded entry is unchanged")


def check_guarantee(manifest: Manifest, lineage: Lineage) -> Finding:
    """Run the accountant on the lineage's spends, and compare the result with the manifest."""
    from ghostfleet_assets.privacy.accounting import (
        compute_guarantee,  # Slow, since it imports torch.
    )

    stated = manifest.privacy
    computed = compute_guarantee(lineage.spends, stated.delta)
    claim = f"epsilon {stated.epsilon:g} and delta {stated.delta:g} per {stated.unit}"
    is_close = math.isclose(computed.epsilon, stated.epsilon, rel_tol=_EPSILON_RELATIVE_TOLERANCE)
    if is_close and computed.unit == stated.unit:
        return report_ok("guarantee", f"{claim}, as the spends compose to")
    return report_failure(
        "guarantee",
        f"The manifest states {claim}, but the spends compose to epsilon {computed.epsilon:g} per "
        f"{computed.unit}.",
    )


def check_verdicts(
    manifest: Manifest, lineage: Lineage, verifier: ArtifactVerifier
) -> Iterator[Finding]:
    """Check that each blocking gate passed on exactly the published files.

    An artifact that `verifier` has already reported is not reported again.
    """
    candidate = verifier.verified_artifacts.get(("release_candidate", lineage.release))
    data_files = {name: digest for name, digest in manifest.files.items() if name != DATASHEET_FILE}
    if candidate and candidate.record.files != data_files:
        yield report_failure(
            "verdicts", f"The release's files are not those of {candidate.directory}."
        )
    artifact_keys = {(reference.asset, reference.id) for reference in lineage.artefacts}
    passed_names: set[str] = set()
    for entry in lineage.verdicts:
        report = verifier.verified_artifacts.get((entry.shelf, entry.report))
        if (
            (entry.shelf, entry.report) in artifact_keys
            and entry.binding == lineage.binding
            and (not candidate or entry.candidate == ArtifactFingerprint.from_artifact(candidate))
            and (not report or report.record.files[VERDICTS_FILE] == entry.verdicts_sha256)
        ):
            passed_names.update(entry.passed)
    blocking_names = {*ALWAYS_BLOCKING_CHECKS, *manifest.gates_passed}
    if missing_names := ", ".join(sorted(blocking_names - passed_names)):
        yield report_failure("verdicts", f"No logged pass of {missing_names} covers these files.")
    else:
        yield report_ok("verdicts", f"{len(blocking_names)} blocking checks passed on these files")
