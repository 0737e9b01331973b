"""Typed views of the `details` in an artifact's `record.json`.

Field names are stored keys. Details that a model does not declare are for display only.
"""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from ghostfleet_resources.storage.artifact_store import Artifact


class ArtifactDetails(BaseModel):
    """Base class of the per-asset models."""

    model_config = ConfigDict(frozen=True)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> Self:
        """Parse the details of `artifact`."""
        return cls.model_validate(artifact.record.details)


class ModelDetails(ArtifactDetails):
    """What a `route_prior` and a `checkpoint` both record."""

    spends: list[str]
    """Ids of the spends whose noisy counts the model uses, oldest first."""
    epsilon: float


class PriorDetails(ModelDetails):
    """Details of a `route_prior`. Every value is a DP output."""

    noisy_trips: int
    fleet_rides: int | None = None
    """The rides of the whole fleet, held-out vehicles included. Absent in version 1."""
    days: int
    zones: int
    trips_per_unit: int | None = None
    """The largest contribution bound of its spends. Absent in version 1, whose spends hold it."""


class CheckpointDetails(ModelDetails):
    """Details of a `checkpoint`."""

    device: str
    parameters: int
    model: dict[str, Any]
    """The `[model]` settings with which it was trained."""


class SampleDetails(ArtifactDetails):
    """Details of a `synthetic_sample`."""

    trips: int
    vehicles: int
    device: str
    feed: dict[str, Any]
    """The fields of the prior's feed metadata, with the sample's first and last day."""
    omits_days: bool = False
    """Whether the model has days outside the sample's."""
    release: dict[str, Any] | None = None
    """`ReleaseSettings.sampling_values` when it was drawn. Absent in version 1."""
    coverage: dict[str, Any] | None = None
    """The fields of the prior's `Coverage`. Absent in version 1."""
    expansion_factor: float = 1.0
    """The number of the fleet's rides for which one ride stands. Unknown without `coverage`."""

    @property
    def selected_days(self) -> range | None:
        """The sample's local day numbers, or None if it covers all of the model's."""
        return range(self.feed["first_day"], self.feed["last_day"] + 1) if self.omits_days else None


class CandidateDetails(ArtifactDetails):
    """Details of a `release_candidate`."""

    trips: int
    vehicles: int
    fixes: int
    empty_legs: int = 0
    shifts: int | None = None
    jitter: dict[str, Any]
    """The `[jitter]` settings with which it was exported."""
