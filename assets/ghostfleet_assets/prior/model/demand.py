"""The demand model: the origin, the destination, the date and the hour of each trip."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints, StoredKey
from ghostfleet_assets.core.ragged import sum_groups
from ghostfleet_assets.prior.model import raking
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import ZONES_PER_DISTRICT
from ghostfleet_assets.prior.model.network_features import CURBS_PER_HALF_EDGE, NetworkFeatures
from ghostfleet_assets.prior.model.requests import TripRequests, get_external_ends
from ghostfleet_assets.prior.model.resolutions import Resolution
from ghostfleet_assets.prior.model.sparse_counts import SparseFactors
from ghostfleet_assets.prior.model.weighted_sampling import (
    resample_systematic,
    sample_within_groups,
)

_PROPOSALS_PER_TRIP = 5
_HOUR_PSEUDOCOUNT = 10
"""An hour with few proposals cannot be scaled to its total without undoing their weights."""


@dataclass(frozen=True)
class WeeklyDemand:
    """One stratum's usual week: a proposal distribution, and raking factors that reweight it.

    Attributes:
        half_edge_zones: Shape `(half_edge_count,)`.
        district_pair_probabilities: Shape `(district_count, district_count)`, origin first.
        origin_probabilities: Shape `(half_edge_count,)`.
        destination_probabilities: Shape `(half_edge_count,)`.
        week_hour_probabilities: Shape `(168,)`, for all strata; 0 on a weekday that has no date.
        factors: The raking factors, by table name.
    """

    half_edge_zones: Annotated[Ints, StoredKey("zone_of_spot")]
    district_pair_probabilities: Annotated[Floats, StoredKey("district_pair_shares")]
    origin_probabilities: Annotated[Floats, StoredKey("origin_shares")]
    destination_probabilities: Annotated[Floats, StoredKey("destination_shares")]
    week_hour_probabilities: Annotated[Floats, StoredKey("week_hour_shares")]
    factors: Annotated[dict[str, Floats], StoredKey("factors")]

    def propose_requests(
        self, local_hour: Ints, stratum: int, rng: np.random.Generator
    ) -> TripRequests:
        """Draw a request for each of `local_hour`, ignoring `factors`."""
        count = len(local_hour)
        pairs = resample_systematic(self.district_pair_probabilities.ravel(), count, rng)
        from_districts, to_districts = np.divmod(pairs, len(self.district_pair_probabilities))
        districts = self.half_edge_zones // ZONES_PER_DISTRICT
        endpoints = [
            sample_within_groups(self.origin_probabilities, districts, from_districts, rng),
            sample_within_groups(self.destination_probabilities, districts, to_districts, rng),
        ]
        curbs = np.column_stack(endpoints) * CURBS_PER_HALF_EDGE
        curbs += rng.integers(CURBS_PER_HALF_EDGE, size=curbs.shape)
        external_ends = np.tile(get_external_ends(stratum), (count, 1))
        return TripRequests(curbs, local_hour, external_ends)


@dataclass(frozen=True)
class DemandModel:
    """The usual week of each stratum, with each date's totals and deviations from it.

    Attributes:
        weekly: By name in `STRATA`. A stratum without a significant noisy count is absent.
        stratum_weights: The relative number of trips of each of `weekly`, in its order.
        days: The local days.
        hourly_weights: The relative number of trips, shape `(day_count, 24)`.
        factors: By the name of a sparse table, the multipliers of its cells.
    """

    weekly: Annotated[dict[str, WeeklyDemand], StoredKey("weekly")]
    stratum_weights: Annotated[Floats, StoredKey("stratum_weights")]
    days: Annotated[Ints, StoredKey("days")]
    hourly_weights: Annotated[Floats, StoredKey("hourly_weights")]
    factors: Annotated[dict[str, SparseFactors], StoredKey("factors")]

    @property
    def half_edge_zones(self) -> Ints:
        """The zones, which all strata share."""
        return self.weekly[names.INTERNAL].half_edge_zones

    def sample_hours(self, count: int, rng: np.random.Generator) -> Ints:
        """Draw `count` values of `TripRequests.local_hour`."""
        day_indices, hours = np.divmod(
            resample_systematic(self.hourly_weights.ravel(), count, rng), 24
        )
        local_hour: Ints = self.days[day_indices] * 24 + hours
        return local_hour

    def propose_requests(
        self, features: NetworkFeatures, count: int, rng: np.random.Generator
    ) -> tuple[TripRequests, Floats]:
        """Draw `count` requests in order of time, with importance weights whose mean is about 1."""
        local_hour = self.sample_hours(count, rng)
        stratum_indices = resample_systematic(self.stratum_weights, count, rng)
        chunks, chunk_weights = [], []
        for index, (stratum, weekly) in enumerate(self.weekly.items()):
            if len(hours := local_hour[stratum_indices == index]):
                chunks.append(weekly.propose_requests(hours, names.STRATA.index(stratum), rng))
                axes = chunks[-1].build_axes(features, weekly.half_edge_zones)
                weights = raking.apply_factors(weekly.factors, axes, np.ones(len(hours)))
                chunk_weights.append(weights / weights.mean())
        requests, weights = TripRequests.concatenate(chunks), np.concatenate(chunk_weights)
        for name, factors in self.factors.items():
            keys = Resolution.from_name(name).compute_request_keys(requests, features)
            weights *= factors.get_factors(keys).prod(axis=1)
        # Systematic resampling in this order keeps the total of each hour and zone.
        origin_zones = self.half_edge_zones[requests.endpoints[:, 0]]
        order = np.argsort(requests.local_hour * (origin_zones.max() + 1) + origin_zones)
        requests = requests.take(order)
        return requests, normalize_hours(requests.local_hour, weights[order])

    def sample_requests(
        self, features: NetworkFeatures, count: int, rng: np.random.Generator
    ) -> TripRequests:
        """Draw `count` requests by importance resampling of the proposals."""
        proposals, weights = self.propose_requests(features, _PROPOSALS_PER_TRIP * count, rng)
        return proposals.take(resample_systematic(weights, count, rng))


def normalize_hours(local_hour: Ints, weights: Floats) -> Floats:
    """Scale `weights` to a mean of 1 in each hour, so that the hourly totals are preserved."""
    hours, weights = local_hour - local_hour.min(), weights / weights.mean()
    sums, counts = sum_groups(hours, weights), np.bincount(hours)
    normalized: Floats = (
        weights * ((counts + _HOUR_PSEUDOCOUNT) / (sums + _HOUR_PSEUDOCOUNT))[hours]
    )
    return normalized
