"""Publishes the current candidate, or refuses to. Nothing else writes to `releases/`.

A blocking asset check only orders the steps of one Dagster run. This module therefore verifies
every verdict against the ledger itself, and has no override.
"""

import shutil
from collections import defaultdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from ghostfleet_assets.accuracy.assessment import assess_accuracy
from ghostfleet_assets.accuracy.estimation import load_prior_counts
from ghostfleet_assets.accuracy.fleet_traffic import sum_road_traffic
from ghostfleet_assets.core.artifact_details import CandidateDetails, PriorDetails, SampleDetails
from ghostfleet_assets.core.calendar import to_date, to_day
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.gates.inputs import GateInputs
from ghostfleet_assets.gates.verdict_resolution import get_blocking_checks, get_effective_verdicts
from ghostfleet_assets.privacy.accounting import require_covered_model, require_within_cap
from ghostfleet_assets.privacy.version_1_spends import backfill_fingerprints
from ghostfleet_assets.release.coverage import build_coverage_statement
from ghostfleet_assets.release.datasheet import render_datasheet
from ghostfleet_assets.release.ledger_rows import LedgerSnapshot
from ghostfleet_assets.release.lineage import write_lineage
from ghostfleet_assets.release.manifest import (
    DATASHEET_FILE,
    MANIFEST_FILE,
    ContentCounts,
    Manifest,
    PublicFeed,
    Publisher,
    StatedGuarantee,
    verify_release,
)
from ghostfleet_assets.release.signatures import SIGNATURE_FILE, PublicKey
from ghostfleet_assets.release.signing_key import SigningKey
from ghostfleet_assets.release.vehicle_usage import collect_vehicle_usage
from ghostfleet_assets.release.withdrawal import require_not_withdrawn
from ghostfleet_resources.errors import RefusedError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.ledger.verdict_log import VerdictHistory, VerdictLog
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.atomic import TEMP_PATTERN, stage_directory
from ghostfleet_resources.storage.hashing import hash_file
from ghostfleet_resources.workspace import Workspace


def publish_release(
    workspace: Workspace, settings: Settings, ledger: Ledger, *, run_id: str | None = None
) -> Manifest:
    """Publish the current candidate under its own id, atomically. Idempotent.

    Raises:
        RefusedError: If a blocking check has not passed on exactly these files, the candidate is
            out of date, its sample was withdrawn, or its model's epsilon does not hold.
        BudgetExceededError: If the ledger's spends compose to more than the settings allow.
        StorageError: If the signing key is lost or damaged.
    """
    backfill_fingerprints(workspace, ledger)
    inputs, spends = GateInputs.load_verified(workspace, settings, ledger), ledger.list_spends()
    _require_current_inputs(inputs)
    model_spends = [spend for spend in spends if spend.id in inputs.spend_ids]
    require_covered_model(model_spends)
    vehicles = collect_vehicle_usage(workspace, ledger, model_spends, inputs.real_data)
    release_directory = workspace.releases / inputs.candidate.id
    # The ledger stays locked, so that no veto can be logged between the decision and the rename.
    with VerdictLog(ledger).lock_history() as history:
        _require_blocking_checks_passed(inputs, history)
        if release_directory.exists():
            return _verify_existing_release(inputs, release_directory)
        _require_current_sampling_settings(inputs)
        signing_key = SigningKey.load_or_create(workspace)
        manifest = _build_manifest(inputs, spends, signing_key.public_key)
        snapshot = LedgerSnapshot.from_workspace(workspace)
        require_not_withdrawn(inputs, history, snapshot)
        for orphaned_directory in workspace.releases.glob(TEMP_PATTERN):
            shutil.rmtree(orphaned_directory)
        with stage_directory(release_directory) as staging_directory:
            manifest = _write_release_files(inputs, manifest, signing_key, staging_directory)
            write_lineage(
                inputs,
                history=history,
                snapshot=snapshot,
                spends=spends,
                vehicles=vehicles,
                manifest_file=staging_directory / MANIFEST_FILE,
                public_key=signing_key.public_key,
                run_id=run_id,
            )
    return manifest


def _require_current_inputs(inputs: GateInputs) -> None:
    for store, artifact in (
        (inputs.workspace.checkpoint, inputs.checkpoints[0]),
        (inputs.workspace.synthetic_sample, inputs.sample),
    ):
        if store.get_current().id != artifact.id:
            raise RefusedError(
                f"Nothing was published: {store.asset} is newer than the candidate. "
                "Materialize every asset downstream of it."
            )


def _require_current_sampling_settings(inputs: GateInputs) -> None:
    """Require that the sample follows its run's release settings, which the lineage records."""
    release, recorded = inputs.settings.release, SampleDetails.from_artifact(inputs.sample).release
    # A version 1 sample records no settings, and covers all days.
    if release.limits_days if recorded is None else recorded != release.sampling_values:
        assignments = ", ".join(
            f"release.{name}={value}" for name, value in (recorded or {}).items()
        )
        raise RefusedError(
            "Nothing was published: the sample was drawn with other release settings "
            f"({assignments or 'all days'}) than this run's. Repeat them with `run --set`, or "
            "materialize synthetic_sample and every asset downstream of it."
        )


def _require_blocking_checks_passed(inputs: GateInputs, history: VerdictHistory) -> None:
    blocking_names = get_blocking_checks(inputs, history)
    names_by_reason = defaultdict[str, list[str]](list)
    for store in (inputs.workspace.validation_report, inputs.workspace.jitter_report):
        for verdict in get_effective_verdicts(inputs, history, store):
            if verdict.name in blocking_names and not verdict.passed:
                names_by_reason[verdict.reason].append(verdict.name)
    if names_by_reason:
        lines = (f"\n  {', '.join(names)}: {reason}" for reason, names in names_by_reason.items())
        raise RefusedError(f"Nothing was published.{''.join(lines)}")


def _verify_existing_release(inputs: GateInputs, release_directory: Path) -> Manifest:
    manifest = verify_release(release_directory)
    if not inputs.candidate.record.files.items() <= manifest.files.items():
        raise RefusedError(
            f"{release_directory} holds other files, and a release is never overwritten."
        )
    return manifest


def _build_manifest(inputs: GateInputs, spends: list[Spend], public_key: PublicKey) -> Manifest:
    """Build the manifest, except for its `accuracy` and the hash of the datasheet."""
    sample = SampleDetails.from_artifact(inputs.sample)
    feed, holdout_share = sample.feed, spends[-1].basis.holdout_share
    dates = {name: to_date(feed[name]) for name in ("first_day", "last_day")}
    counts = CandidateDetails.from_artifact(inputs.candidate)
    return Manifest(
        files=inputs.candidate.record.files,
        release=inputs.candidate.id,
        created=datetime.now(UTC).replace(microsecond=0),
        software=f"ghostfleet {version('ghostfleet')}",
        publisher=Publisher(**inputs.settings.publisher.model_dump()),
        public_key_sha256=public_key.fingerprint,
        privacy=_build_stated_guarantee(inputs, spends),
        gates_passed=list(inputs.blocking_checks),
        contents=ContentCounts.model_validate(counts, from_attributes=True),
        coverage=build_coverage_statement(
            _get_prior_details(inputs), sample, counts, holdout_share
        ),
        feed=PublicFeed.model_validate(feed | dates),
        jitter=inputs.settings.jitter.model_dump(),
    )


def _get_prior(inputs: GateInputs) -> Artifact:
    return inputs.workspace.route_prior[inputs.checkpoints[0].record.inputs["route_prior"]]


def _get_prior_details(inputs: GateInputs) -> PriorDetails:
    return PriorDetails.from_artifact(_get_prior(inputs))


def _build_stated_guarantee(inputs: GateInputs, spends: list[Spend]) -> StatedGuarantee:
    guarantee = require_within_cap(spends, inputs.settings.privacy)
    stated = StatedGuarantee(**guarantee.model_dump())
    # A guarantee per trip covers one trip, whatever bound the model was trained with.
    if stated.unit != "trip" and (trips_per_unit := _get_prior_details(inputs).trips_per_unit):
        stated.trips_per_unit = trips_per_unit
    return stated


def _write_release_files(
    inputs: GateInputs, manifest: Manifest, signing_key: SigningKey, staging_directory: Path
) -> Manifest:
    for name in manifest.files:
        shutil.copyfile(inputs.candidate.directory / name, staging_directory / name)
    rides, network = RoutedTrips.load(inputs.sample), RoadNetwork.load(inputs.network)
    traffic = sum_road_traffic(rides, network, manifest.feed.timezone)
    accuracy = assess_accuracy(
        load_prior_counts(_get_prior(inputs)),
        rides,
        traffic,
        timezone=manifest.feed.timezone,
        day_range=(to_day(manifest.feed.first_day), to_day(manifest.feed.last_day)),
        expansion_factor=manifest.expansion_factor,
    )
    manifest = manifest.model_copy(update={"accuracy": accuracy})
    datasheet = render_datasheet(manifest, rides.trips, traffic, network)
    datasheet_file = staging_directory / DATASHEET_FILE
    datasheet_file.write_text(datasheet, encoding="utf-8")
    digests = {**manifest.files, DATASHEET_FILE: hash_file(datasheet_file)}
    manifest_json = manifest.model_copy(update={"files": digests}).model_dump_json(indent=2)
    manifest_bytes = f"{manifest_json}\n".encode()
    (staging_directory / MANIFEST_FILE).write_bytes(manifest_bytes)
    (staging_directory / SIGNATURE_FILE).write_bytes(signing_key.sign_manifest(manifest_bytes))
    # The hashes are those of the files that the gates checked, so this verifies the copies.
    return verify_release(staging_directory, signing_key.public_key)
