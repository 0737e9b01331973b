"""Deletes the artifacts that no run needs any more, and archives their records for audits."""

import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from ghostfleet_assets.core.artifact_details import ModelDetails
from ghostfleet_assets.gates.real_data import select_real_data
from ghostfleet_assets.privacy.version_1_spends import backfill_fingerprints
from ghostfleet_assets.release import archive
from ghostfleet_assets.release.expiry import (
    RETAINED_FILES,
    ExpiringReleases,
    expire_release,
    find_expiring_releases,
)
from ghostfleet_assets.release.vehicle_usage import record_spend_vehicles
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.ledger.verdict_log import MEMBERSHIP_VETO, VerdictLog
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.atomic import TEMP_PATTERN
from ghostfleet_resources.storage.hashing import hash_file
from ghostfleet_resources.workspace import Workspace

_MODEL_ASSETS = ("road_network", "route_prior", "checkpoint")
"""Checkpoints cost privacy budget and refer to the road network's edges by index, so they and the
network are never pruned. A prior can be fitted again from the ledger, so an old one can expire.
"""
_SCRATCH_MAX_AGE = timedelta(days=1)


@dataclass(frozen=True)
class PrunePlan:
    """What pruning deletes.

    Attributes:
        artifacts: The artifacts to delete.
        partition_files: The partition files that no retained artifact uses.
        orphaned_paths: The temporary files and directories of runs that crashed.
        damaged_artifacts: Obsolete artifacts that are retained, since pruning would hide their
            damage from an audit.
        releases: The releases whose data expires, and the damaged ones that are retained instead.
        bytes_freed: The disk space that the deletions free.
    """

    artifacts: list[Artifact]
    partition_files: list[Path]
    orphaned_paths: list[Path]
    damaged_artifacts: list[Artifact]
    releases: ExpiringReleases
    bytes_freed: int

    @property
    def paths(self) -> list[Path]:
        """Every file and directory to delete."""
        return [
            *(artifact.directory for artifact in self.artifacts),
            *self.partition_files,
            *self.orphaned_paths,
            *self.releases.intact,
        ]


def plan_pruning(
    workspace: Workspace, ledger: Ledger, *, keep_days: float = 0, expire_days: float | None = None
) -> PrunePlan:
    """Decide what to delete, and change nothing.

    The caller must hold the workspace lock from this call until `execute_prune_plan` returns.

    Args:
        workspace: The workspace to prune.
        ledger: Its ledger.
        keep_days: Artifacts created within this many days are retained too.
        expire_days: Releases and superseded priors that are older than this many days expire. By
            default, none does.

    Raises:
        StorageError: If a record is damaged, so that the partitions in use cannot be known.
    """
    artifacts = [
        Artifact.from_directory(directory)
        for asset, store in archive.get_artifact_stores(workspace).items()
        if asset not in _MODEL_ASSETS
        for directory in store.list_directories()
    ]
    cutoff = datetime.now(UTC) - timedelta(days=keep_days)
    roots = [
        *((item.record.asset, item.id) for item in artifacts if item.record.created > cutoff),
        *_iter_current_keys(workspace),
        *(("matched_trips", trips_id) for trips_id in _iter_required_trip_ids(workspace, ledger)),
    ]
    required = {artifact.directory for artifact in archive.iter_with_ancestors(workspace, roots)}
    obsolete = [artifact for artifact in artifacts if artifact.directory not in required]
    releases = ExpiringReleases([], [])
    if expire_days is not None:
        expiry_cutoff = datetime.now(UTC) - timedelta(days=expire_days)
        releases = find_expiring_releases(workspace, expiry_cutoff)
        obsolete += _list_superseded_priors(workspace, ledger, min(cutoff, expiry_cutoff))
    compute_digest = cache(hash_file)  # Artifacts share partitions.
    damaged = [artifact for artifact in obsolete if artifact.find_modified_files(compute_digest)]
    to_delete = [artifact for artifact in obsolete if artifact not in damaged]
    to_keep = [*damaged, *(artifact for artifact in artifacts if artifact.directory in required)]
    partition_files = _list_unused_partitions(workspace, to_keep)
    orphaned_paths = sorted(_iter_orphaned_paths(workspace))
    paths = [*(artifact.directory for artifact in to_delete), *partition_files, *orphaned_paths]
    release_files = (file for directory in releases.intact for file in directory.iterdir())
    paths += (file for file in release_files if file.name not in RETAINED_FILES)
    bytes_freed = _count_freed_bytes(paths)
    return PrunePlan(to_delete, partition_files, orphaned_paths, damaged, releases, bytes_freed)


def execute_prune_plan(workspace: Workspace, ledger: Ledger, plan: PrunePlan) -> None:
    """Delete what `plan` lists, after recording what must outlive the spends' trips."""
    # First, since they may be what filled the disk. Nothing reads them.
    for path in plan.orphaned_paths:
        _delete_path(path)
    backfill_fingerprints(workspace, ledger)
    for spend in ledger.list_spends():
        record_spend_vehicles(workspace, ledger, spend)
    stores = archive.get_artifact_stores(workspace)
    for artifact in plan.artifacts:
        stores[artifact.record.asset].prune_artifact(artifact)
    # Last, so that a crash leaves no artifact without its partitions.
    for file in plan.partition_files:
        file.unlink()
    for release_directory in plan.releases.intact:
        expire_release(workspace, release_directory)


def _list_superseded_priors(
    workspace: Workspace, ledger: Ledger, cutoff: datetime
) -> list[Artifact]:
    """List the priors from before `cutoff` that neither sampling nor a gate may still load."""
    history = VerdictLog(ledger).read_history()
    # The confirmation of a veto samples the vetoed checkpoint.
    checkpoint_ids = {
        record.checkpoint.id for record in history.records if MEMBERSHIP_VETO in record.refused
    }
    for artifact in archive.iter_with_ancestors(workspace, _iter_current_keys(workspace)):
        if artifact.record.asset == "synthetic_sample":
            checkpoint_ids.add(artifact.record.inputs["checkpoint"])
    if checkpoint := workspace.checkpoint.find_current():
        checkpoint_ids.add(checkpoint.id)
    checkpoints = filter(None, map(workspace.checkpoint.get, checkpoint_ids))
    required_ids = {checkpoint.record.inputs["route_prior"] for checkpoint in checkpoints}
    if prior := workspace.route_prior.find_current():
        required_ids.add(prior.id)
    return [
        prior
        for prior in workspace.route_prior
        if prior.record.created < cutoff and prior.id not in required_ids
    ]


def _iter_current_keys(workspace: Workspace) -> Iterator[archive.ArtifactKey]:
    for asset, store in archive.get_artifact_stores(workspace).items():
        with suppress(InputError):
            yield asset, store.get_current().id


def _iter_required_trip_ids(workspace: Workspace, ledger: Ledger) -> Iterator[str]:
    """Yield the matched trips of the unfinished spends, and those that the gates compare with."""
    spends = ledger.list_spends()
    for spend in spends:
        if ledger.get_used_step_count(spend) < spend.mechanisms.steps:
            yield spend.matched_trips
    # The next model may use every spend, and the current one fewer.
    model_spend_ids = [[spend.id for spend in spends]]
    if checkpoint := workspace.checkpoint.find_current():
        model_spend_ids.append(ModelDetails.from_artifact(checkpoint).spends)
    for spend_ids in model_spend_ids:
        trip_ids = [spend.matched_trips for spend in spends if spend.id in spend_ids]
        yield from (artifact.id for artifact in select_real_data(workspace, trip_ids).matched_trips)


def _list_unused_partitions(workspace: Workspace, retained: list[Artifact]) -> list[Path]:
    used_files = {file for artifact in retained for file in artifact.partition_files}
    stores = archive.get_artifact_stores(workspace).values()
    files = (
        store.partitions_directory / name for store in stores for name in store.list_partitions()
    )
    return [file for file in files if file not in used_files]


def _iter_orphaned_paths(workspace: Workspace) -> Iterator[Path]:
    stores = archive.get_artifact_stores(workspace).values()
    for directory in (
        *(store.directory for store in stores if store is not workspace.road_network),
        *(store.partitions_directory for store in stores),
        workspace.training,
        workspace.releases,
        workspace.withdrawn,
        workspace.expired,
    ):
        yield from directory.glob(TEMP_PATTERN)
    for directory in (workspace.lineage, workspace.pruned):
        yield from directory.rglob(TEMP_PATTERN)
    # `inspect` writes these without the workspace lock, so a recent one may be in use.
    scratch_paths = (
        *workspace.road_network.directory.glob(TEMP_PATTERN),
        *workspace.private.glob("tmp*"),
        *workspace.spill.glob("*"),
    )
    yield from filter(_is_expired, scratch_paths)


def _is_expired(path: Path) -> bool:
    modified_time = datetime.fromtimestamp(path.stat().st_mtime, UTC)
    return datetime.now(UTC) - modified_time > _SCRATCH_MAX_AGE


def _count_freed_bytes(paths: list[Path]) -> int:
    """Count a file only if all its hard links are among `paths`."""
    files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
    inodes = Counter((stat.st_ino, stat.st_nlink, stat.st_size) for stat in map(Path.stat, files))
    return sum(
        size
        for (_, link_count, size), deleted_count in inodes.items()
        if deleted_count == link_count
    )


def _delete_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
