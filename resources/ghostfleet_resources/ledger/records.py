"""The ledger's records. Field names are stored keys."""

from datetime import date, datetime, timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict

from ghostfleet_resources.settings.generator import PrivacyUnit


class MechanismParameters(BaseModel):
    """The parameters of the two DP mechanisms: the noisy histograms and DP-SGD."""

    model_config = ConfigDict(frozen=True)

    counts_mu: float
    """The Gaussian-DP parameter of all the prior's histograms together: mu1."""
    sample_rate: float
    noise_multiplier: float
    steps: int


class SpendConfig(BaseModel):
    """The settings and the map under which a spend read its rides."""

    model_config = ConfigDict(frozen=True)

    epsilon: float
    unit: PrivacyUnit
    road_network: str
    """The id of the `road_network` artifact."""
    timezone: str
    clock: str
    """The setting `gps.clock`."""
    interval_s: float | None
    """None if it is estimated from the spend's noisy counts."""
    marks_rides: bool
    """Whether the feed delimits rides by occupancy or trip ids."""
    holdout_share: float


class Spend(BaseModel):
    """One reservation of privacy budget, for one run of each DP mechanism on its rides."""

    model_config = ConfigDict(frozen=True)

    format_version: int = 1
    """Version 1 charges every unit that starts in [start, end). Version 2 lists its rides."""
    id: str
    start: datetime
    end: datetime
    """[start, end) spans the local days of its rides. It has no noise, so it is never published."""
    basis: SpendConfig
    trips_per_unit: int
    """The contribution bound. In version 2 under the unit `vehicle`, it is per day."""
    mechanisms: MechanismParameters
    delta: float
    matched_trips: str
    """The id of the `matched_trips` artifact that it read."""
    run_id: str | None
    overlaps: tuple[str, ...] = ()
    """The earlier spends that charged some of the same rides. See also `has_repeated_rides`."""
    declared_days: tuple[date | None, date | None] = (None, None)
    """`gps.first_day` and `gps.last_day`."""
    reading_settings: dict[str, Any] | None = None
    """The `[gps]` settings that determine how rows are interpreted."""
    last_complete_day: int | None = None
    """The input's last complete day at the reservation, in days since 1970-01-01."""

    @property
    def has_repeated_rides(self) -> bool:
        """Whether it overlaps itself: version 1 could read two copies of a ride as two units."""
        return self.id in self.overlaps

    @property
    def local_dates(self) -> tuple[date, date]:
        """The first and the last local date of its rides."""
        zone, last_time = ZoneInfo(self.basis.timezone), self.end - timedelta(seconds=1)
        return self.start.astimezone(zone).date(), last_time.astimezone(zone).date()

    @property
    def reservation_date(self) -> date:
        """The UTC date of the reservation, parsed from the prefix of `id`."""
        return date.fromisoformat(self.id[: len("yyyymmdd")])


class ChargedPartition(NamedTuple):
    """What one spend charged in one day's partition of projected trips."""

    day: int
    partition: str
    """The partition's file name, which contains its hash."""
    fingerprints: bytes


class Exclusion(BaseModel):
    """A decision to leave a spend out of later models. It refunds no budget."""

    model_config = ConfigDict(frozen=True)

    spend: str
    time: datetime
    reason: str
    keep_counts: bool = False
    """Whether its noisy counts stay in use, so that only its DP-SGD weights are left out."""


class MapUpdate(BaseModel):
    """A decision to move the model to another road network."""

    time: datetime
    road_network: str
    spend_count: int
    """The number of spends in the ledger at the time."""
