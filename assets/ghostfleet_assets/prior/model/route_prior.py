"""The route prior: the models of demand, route choice, travel time and trip chaining together."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np

from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.arrays import Floats, Ints, StoredKey, load_arrays
from ghostfleet_assets.core.fleet import FeedMetadata
from ghostfleet_assets.core.plans import RouteSpans, TripPlans
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import TRAVEL_PERIODS, Axes, build_route_axes
from ghostfleet_assets.prior.model.chaining import TripChainingModel
from ghostfleet_assets.prior.model.demand import DemandModel, WeeklyDemand
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.requests import TripRequests
from ghostfleet_assets.prior.model.route_choice import RouteChoiceModel
from ghostfleet_assets.prior.model.travel_time import DurationCandidates, TravelTimeModel
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.storage.artifact_store import Artifact

PRIOR_FILE = "prior.npz"


@dataclass(frozen=True)
class RoutedRequests:
    """Trips that have a route and an hour of departure, but no duration yet."""

    requests: TripRequests
    route_spans: RouteSpans
    route_classes: Ints
    axes: Axes

    @classmethod
    def sample(
        cls,
        features: NetworkFeatures,
        demand: DemandModel,
        route_choice: RouteChoiceModel,
        count: int,
        rng: np.random.Generator,
    ) -> Self:
        """Draw `count` requests, and a route for each."""
        requests = demand.sample_requests(features, count, rng)
        axes = requests.build_axes(features, demand.half_edge_zones)
        route_classes = route_choice.sample_route_classes(
            axes[names.COARSE_DISPLACEMENT].bin_indices, rng
        )
        route_spans = route_choice.sample_routes(features, requests.curbs, route_classes, rng)
        route_spans = replace(route_spans, periods=TRAVEL_PERIODS[requests.week_hour])
        route_axes = build_route_axes(features, requests.endpoints, route_spans.distance_m)
        return cls(requests, route_spans, route_classes, {**axes, **route_axes})

    def to_plans(
        self, travel_time: TravelTimeModel, candidates: DurationCandidates, rng: np.random.Generator
    ) -> TripPlans:
        """Draw each trip's departure within its hour, and its duration from `candidates`."""
        hour_start_s = self.requests.local_hour * float(calendar.HOUR_S)
        departure_s = hour_start_s + rng.integers(calendar.HOUR_S, size=len(hour_start_s))
        duration_s, step_counts = travel_time.sample_durations(candidates, rng)
        return TripPlans(
            self.route_spans, departure_s, duration_s, step_counts, self.requests.external_ends
        )


@dataclass(frozen=True)
class RoutePrior:
    """The fitted prior. It depends on real trips only through `counts`, a DP output.

    Attributes:
        fleet_ride_count: `Coverage.represented_rides`. Absent in version 1.
        selected_fraction: The fraction of the fleet's rides that are on the days of `demand`.
    """

    FORMAT_VERSION: ClassVar[int] = 2

    feed: Annotated[FeedMetadata, StoredKey("feed")]
    counts: Annotated[NoisyCounts, StoredKey("counts")]
    demand: Annotated[DemandModel, StoredKey("dated_demand")]
    route_choice: Annotated[RouteChoiceModel, StoredKey("driving")]
    travel_time: Annotated[TravelTimeModel, StoredKey("timing")]
    chaining: Annotated[TripChainingModel, StoredKey("chaining")]
    fleet_ride_count: Annotated[int | None, StoredKey("fleet_rides")] = None
    selected_fraction: Annotated[float, StoredKey("selected_fraction")] = 1.0

    @classmethod
    def load(cls, artifact: Artifact) -> Self:
        """Read the prior of a `route_prior` artifact."""
        file = artifact.directory / PRIOR_FILE
        if demand := load_arrays(_Version1Demand, file).to_model():
            return load_arrays(cls, file, demand=demand)
        return load_arrays(cls, file)

    @property
    def ride_count(self) -> int:
        """The number of rides that a sample needs to stand for the fleet on the prior's days."""
        fleet_ride_count = self.fleet_ride_count or self.counts.total_trip_count
        return max(1, round(fleet_ride_count * self.selected_fraction))

    def select_days(self, first_day: int | None, last_day: int | None) -> Self:
        """Restrict the prior to the local days from `first_day` to `last_day`, inclusive.

        Raises:
            SettingsError: If it has no rides on those days.
        """
        days, weights = self.demand.days, self.demand.hourly_weights
        is_selected = (days >= (first_day or days[0])) & (days <= (last_day or days[-1]))
        if not weights[is_selected].any():
            raise SettingsError(
                "The model has no rides from release.first_day to release.last_day. It covers "
                f"{calendar.to_date(self.feed.first_day)} to "
                f"{calendar.to_date(self.feed.last_day)}."
            )
        first_day, last_day = days[is_selected][[0, -1]].tolist()
        return replace(
            self,
            feed=replace(self.feed, first_day=first_day, last_day=last_day),
            demand=replace(
                self.demand, days=days[is_selected], hourly_weights=weights[is_selected]
            ),
            selected_fraction=self.selected_fraction
            * float(weights[is_selected].sum() / weights.sum()),
        )

    def sample_plans(
        self, features: NetworkFeatures, count: int, rng: np.random.Generator
    ) -> TripPlans:
        """Draw `count` trip plans, whose departures are on the local clock."""
        requests = RoutedRequests.sample(features, self.demand, self.route_choice, count, rng)
        candidates = self.travel_time.propose_candidates(
            features.network, requests.route_spans, requests.axes, rng
        )
        return requests.to_plans(self.travel_time, candidates, rng)


@dataclass(frozen=True)
class _Version1Demand:
    """A version 1 prior's demand: internal trips of a usual week, and each day's share of them."""

    FORMAT_VERSION: ClassVar[int] = RoutePrior.FORMAT_VERSION

    days: Annotated[Ints, StoredKey("counts.days")]
    weekly: Annotated[WeeklyDemand | None, StoredKey("demand")] = None
    day_probabilities: Annotated[Floats | None, StoredKey("day_shares")] = None

    def to_model(self) -> DemandModel | None:
        """Return the equivalent model, or `None` if the file is of a later version."""
        if self.weekly is None or self.day_probabilities is None:
            return None
        hours = self.weekly.week_hour_probabilities.reshape(7, 24)[calendar.get_weekday(self.days)]
        hourly_weights = hours * (self.day_probabilities / hours.sum(axis=1))[:, None]
        return DemandModel({names.INTERNAL: self.weekly}, np.ones(1), self.days, hourly_weights, {})
