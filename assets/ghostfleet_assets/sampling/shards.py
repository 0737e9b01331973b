"""Shards of the next sample, which cluster workers draw before the asset assigns vehicles.

NumPy and PyTorch are imported inside the methods, so that the definitions load quickly.
"""

import io
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ghostfleet_assets.core.artifact_details import PriorDetails
from ghostfleet_assets.core.memory import MEMORY_BYTES_PER_FIX, get_available_memory_bytes
from ghostfleet_resources.errors import CapacityError
from ghostfleet_resources.settings.export import ReleaseSettings
from ghostfleet_resources.settings.inputs import TripSettings
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.artifact_store import Artifact
from ghostfleet_resources.storage.atomic import write_atomically
from ghostfleet_resources.storage.hashing import compute_cache_key, hash_source_code
from ghostfleet_resources.workspace import Workspace

if TYPE_CHECKING:
    from ghostfleet_assets.core.routes import RoutedTrips

_MIN_SHARD_TRIPS = 2000
"""A smaller shard takes less time to sample than its step takes to start."""


@dataclass(frozen=True)
class SampleShards:
    """The shards of the next sample from `checkpoint`, and their files.

    Attributes:
        workspace: The workspace that stores the checkpoint's inputs.
        checkpoint: The model to sample.
        limits: The limits that every trip must meet.
        sampling_steps: The number of DDIM steps.
        days: The local days to sample, or None for all of the model's.
        trip_counts: The number of trips, by shard name.
        directory: Named by a cache key of everything that affects the trips, so that the next run
            reuses the shards of an interrupted one.
    """

    workspace: Workspace
    checkpoint: Artifact
    limits: TripSettings
    sampling_steps: int
    days: range | None
    trip_counts: dict[str, int]
    directory: Path

    @classmethod
    def from_workspace(cls, workspace: Workspace, settings: Settings) -> Self:
        """Divide the next sample from the current checkpoint into shards.

        Raises:
            CapacityError: The sample cannot fit in memory.
            SettingsError: The `[release]` settings select none of the model's days.
        """
        checkpoint = workspace.checkpoint.get_current()
        prior = workspace.route_prior[checkpoint.record.inputs["route_prior"]]
        days, default_count = _select_days(prior, settings.release)
        trip_count = settings.release.trips or default_count
        _require_memory(trip_count, settings.trips)
        shard_count = max(1, min(settings.cluster.shards, trip_count // _MIN_SHARD_TRIPS))
        trip_counts = {
            f"{index + 1}_of_{shard_count}": len(range(index, trip_count, shard_count))
            for index in range(shard_count)
        }
        limits, sampling_steps = settings.trips, settings.model.sampling_steps
        source_hash = hash_source_code("ghostfleet_assets.sampling")
        cache_key = compute_cache_key(
            checkpoint.id, list(days or ()), trip_counts, limits, sampling_steps, source_hash
        )
        directory = workspace.synthetic_sample.directory / f".draft-{cache_key}"
        return cls(workspace, checkpoint, limits, sampling_steps, days, trip_counts, directory)

    def list_missing(self) -> list[str]:
        """Return the names of the shards that have no file yet."""
        return [name for name in self.trip_counts if not self._get_path(name).exists()]

    def sample_shard(self, name: str, device: str) -> None:
        """Sample the shard `name` and write its file. Repeating the call adds no trips."""
        from ghostfleet_assets.core.arrays import save_arrays
        from ghostfleet_assets.core.routes import RoutedTrips
        from ghostfleet_assets.sampling.sampler import TripSampler

        if name in self.list_missing():
            sampler = TripSampler.from_checkpoint(
                self.workspace, self.checkpoint, device, self.sampling_steps, self.days
            )
            chunks = sampler.sample_unassigned(self.trip_counts[name], self.limits)
            save_arrays(RoutedTrips.concatenate(chunks), buffer := io.BytesIO())
            write_atomically(self._get_path(name), buffer.getvalue())

    def load_completed(self) -> list[RoutedTrips]:
        """Load the shards that have a file."""
        from ghostfleet_assets.core.arrays import load_arrays
        from ghostfleet_assets.core.routes import RoutedTrips

        paths = filter(Path.exists, map(self._get_path, self.trip_counts))
        return [load_arrays(RoutedTrips, path) for path in paths]

    def delete_all(self) -> None:
        """Delete the shards' files.

        Call this before the sample is committed: the trips of a sample that fails a gate must not
        be reused in the next one.
        """
        if self.directory.exists():
            shutil.rmtree(self.directory)

    def _get_path(self, name: str) -> Path:
        return self.directory / f"{name}.npz"


def _select_days(artifact: Artifact, release: ReleaseSettings) -> tuple[range | None, int]:
    """Return the prior's days that `release` selects, or None if all, and their number of trips."""
    if release.limits_days:
        from ghostfleet_assets.prior.model.route_prior import RoutePrior
        from ghostfleet_assets.sampling.release_days import select_release_days

        prior = RoutePrior.load(artifact)
        model_days = range(prior.feed.first_day, prior.feed.last_day + 1)
        if (days := select_release_days(release, model_days)) != model_days:
            return days, prior.select_days(days[0], days[-1]).ride_count
    details = PriorDetails.from_artifact(artifact)
    return None, details.fleet_rides or details.noisy_trips


def _require_memory(trip_count: int, limits: TripSettings) -> None:
    """Check a lower bound, which needs no real trips, for a run that skips the preflight."""
    needed_bytes = trip_count * limits.min_fixes * MEMORY_BYTES_PER_FIX
    if needed_bytes > (available_bytes := get_available_memory_bytes()):
        raise CapacityError(
            f"A sample of {trip_count:,} trips needs over {needed_bytes / 1e9:,.1f} GB of memory, "
            f"and {available_bytes / 1e9:,.1f} GB is available. Lower release.trips."
        )
