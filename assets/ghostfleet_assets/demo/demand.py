"""The demo city's travel demand and congestion, by location and time of day."""

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.network import ROAD_CLASSES, RoadNetwork
from ghostfleet_assets.core.trips import compute_norms
from ghostfleet_assets.demo.street_plan import HALF_EXTENT_M

# Land uses.
HOME, WORK, LEISURE, STATION = range(4)

# Origin and destination land use, peak hour, standard deviation in hours, weekday weight and
# weekend weight.
_TRIP_PURPOSES = np.array(
    [
        (HOME, WORK, 8.0, 1.3, 3.0, 0.3),
        (WORK, HOME, 17.5, 1.5, 2.6, 0.3),
        (WORK, WORK, 13.0, 3.0, 0.9, 0.2),
        (HOME, LEISURE, 19.5, 2.5, 1.0, 2.0),
        (LEISURE, HOME, 0.0, 2.0, 0.9, 2.2),
        (HOME, STATION, 7.0, 4.0, 0.4, 0.4),
        (STATION, WORK, 9.5, 2.5, 0.5, 0.1),
        (STATION, HOME, 19.0, 4.0, 0.4, 0.5),
        (HOME, HOME, 14.0, 6.0, 0.5, 1.0),
    ]
)
# Per land use: the number of hot spots, their radius in meters, and their spread as a fraction of
# the city's extent.
_HOT_SPOTS = {
    HOME: (12, 750, 0.8),
    WORK: (4, 420, 0.3),
    LEISURE: (5, 260, 0.45),
    STATION: (2, 110, 0.7),
}
_ADDRESS_COUNT = 20_000
_CANDIDATE_COUNT = 24
_STANDS_PER_LAND_USE = 4


def compute_congestion_factor(hour: Floats, *, is_weekend: bool) -> Floats:
    """Return the ratio of travel time to free-flow time at each `hour` of the day."""
    peak_congestion = (
        0.0 if is_weekend else _compute_peak(hour, 8.3, 1.1) + _compute_peak(hour, 17.5, 1.4)
    )
    return 1.15 + 0.25 * _compute_peak(hour, 14, 4) + 0.5 * peak_congestion


def compute_airport_share(hour: Floats) -> Floats:
    """Return the fraction of the city's fares that go to the airport, at each `hour` of the day."""
    share: Floats = 0.02 + 0.1 * _compute_peak(hour, 6, 2) + 0.04 * _compute_peak(hour, 16, 3)
    return share


class DemandModel:
    """A sampler of pickups and drop-offs. Every location is an edge index of the network."""

    def __init__(self, network: RoadNetwork, rng: np.random.Generator) -> None:
        self._edge_xy, _ = network.locate_on_edges(
            np.arange(network.edge_count), network.edge_length_m / 2
        )
        curb_length_m = network.edge_length_m * (network.edge_class != ROAD_CLASSES.index("trunk"))
        self._addresses = np.array(
            [self._sample_addresses(rng, curb_length_m, land_use) for land_use in _HOT_SPOTS]
        )

    def sample_homes(self, rng: np.random.Generator, count: int) -> Ints:
        """Sample `count` residential edges."""
        home_edges: Ints = rng.choice(self._addresses[HOME], count)
        return home_edges

    def compute_rates(self, hour: Floats, *, is_weekend: bool) -> Floats:
        """Return the relative request rates, of shape `(len(hour), purpose_count)`."""
        _, _, peak_hour, sigma_h, weekday_weights, weekend_weights = _TRIP_PURPOSES.T
        weights: Floats = weekend_weights if is_weekend else weekday_weights
        return weights * _compute_peak(hour[:, None], peak_hour, sigma_h)

    def sample_pickups(
        self, rng: np.random.Generator, vehicle_edges: Ints, rates: Floats
    ) -> tuple[Ints, Ints]:
        """Sample a request near each vehicle.

        Args:
            rng: The random generator.
            vehicle_edges: Shape `(n,)`; each vehicle's location.
            rates: Shape `(n, purpose_count)`; the result of `compute_rates`.

        Returns:
            The pickup edges and the land uses of the destinations, each of shape `(n,)`.
        """
        cumulative_probabilities = np.cumsum(rates, axis=1) / rates.sum(axis=1, keepdims=True)
        uniforms = rng.random((len(vehicle_edges), _CANDIDATE_COUNT, 1))
        purposes = (uniforms > cumulative_probabilities[:, None, :-1]).sum(axis=2)
        origin_use, destination_use = _TRIP_PURPOSES[:, :2].astype(int).T
        origins, distance_m = self._sample_candidates(rng, vehicle_edges, origin_use[purposes])
        rows, columns = np.arange(len(vehicle_edges)), _sample_categorical(rng, -distance_m / 450)
        return origins[rows, columns], destination_use[purposes[rows, columns]]

    def sample_drop_offs(self, rng: np.random.Generator, pickups: Ints, land_use: Ints) -> Ints:
        """Sample an address of `land_use` for each pickup edge, seldom within walking distance."""
        land_uses = np.repeat(land_use[:, None], _CANDIDATE_COUNT, axis=1)
        destinations, distance_m = self._sample_candidates(rng, pickups, land_uses)
        walkability = np.maximum(0, 1 - distance_m / 900)
        columns = _sample_categorical(rng, -distance_m / 3500 - 10 * walkability)
        drop_offs: Ints = destinations[np.arange(len(pickups)), columns]
        return drop_offs

    def sample_stands(self, rng: np.random.Generator, vehicle_edges: Ints) -> Ints:
        """Sample a taxi stand near each vehicle, other than the one that it is at."""
        stands = self._addresses[[WORK, LEISURE, STATION], :_STANDS_PER_LAND_USE].ravel()
        distance_m = compute_norms(self._edge_xy[stands] - self._edge_xy[vehicle_edges, None])
        logits = np.where(distance_m > 0, -distance_m / 600, -np.inf)
        stand_edges: Ints = stands[_sample_categorical(rng, logits)]
        return stand_edges

    def _sample_candidates(
        self, rng: np.random.Generator, reference_edges: Ints, land_uses: Ints
    ) -> tuple[Ints, Floats]:
        """Sample an address per land use, and return its distance from its row's reference edge."""
        edges = self._addresses[land_uses, rng.integers(_ADDRESS_COUNT, size=land_uses.shape)]
        return edges, compute_norms(self._edge_xy[edges] - self._edge_xy[reference_edges, None])

    def _sample_addresses(
        self, rng: np.random.Generator, curb_length_m: Floats, land_use: int
    ) -> Ints:
        count, radius_m, spread = _HOT_SPOTS[land_use]
        target_xy = rng.uniform(-spread, spread, (count, 1, 2)) * HALF_EXTENT_M
        hot_spot_xy = self._edge_xy[compute_norms(self._edge_xy - target_xy).argmin(axis=1), None]
        distance_decay = np.exp(-compute_norms(self._edge_xy - hot_spot_xy) / radius_m)
        attraction = distance_decay * rng.uniform(0.4, 1, (count, 1))
        weights = curb_length_m * attraction.sum(axis=0)
        return rng.choice(len(weights), _ADDRESS_COUNT, p=weights / weights.sum())


def _compute_peak(hour: Floats, peak_hour: Floats | float, sigma_h: Floats | float) -> Floats:
    """Evaluate a Gaussian curve of height 1 that wraps around at midnight."""
    height: Floats = np.exp(-0.5 * (((hour - peak_hour + 12) % 24 - 12) / sigma_h) ** 2)
    return height


def _sample_categorical(rng: np.random.Generator, logits: Floats) -> Ints:
    """Sample one column index per row from the softmax of `logits`, by the Gumbel-max trick."""
    columns: Ints = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return columns
