"""A baseline generator: fastest paths, at constant speed, between noisy origins and destinations.

It spends the whole epsilon, per ride, on four histograms of the training rides. Its noise is seeded
and the ledger is not charged, so its output must not be published.
"""

import numpy as np

from ghostfleet_assets.core import calendar, ragged
from ghostfleet_assets.core.linear_referencing import locate_along_routes
from ghostfleet_assets.core.routes import RoutedTrips, Routes
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.gates.planning.resolution import Zones
from ghostfleet_assets.prior.model.network_features import NetworkFeatures
from ghostfleet_assets.prior.model.search import SearchGraph, find_routes
from ghostfleet_assets.prior.model.weighted_sampling import sample_within_groups
from ghostfleet_assets.privacy.accounting import compute_gaussian_mu

MU_SQUARED_SHARES = {"hours": 0.15, "pairs": 0.4, "ends": 0.4, "delays": 0.05}
RIDES_PER_PAIR = 40
DELAY_FACTORS = np.geomspace(0.5, 8, 33)
"""The bins of a ride's duration over its route's free-flow time."""


def sample_shortest_paths(training, network, feed, settings, rng):
    """Return a fleet of the whole real fleet's size. Each ride has its own vehicle."""
    mu = compute_gaussian_mu(settings.privacy.epsilon, settings.privacy.delta)

    def count_with_noise(name, cells, cell_count, sensitivity=1):
        """Return the noisy counts, with zero for those within two deviations of it."""
        sigma = sensitivity / mu / np.sqrt(MU_SQUARED_SHARES[name])
        counts = np.bincount(cells, minlength=cell_count) + rng.normal(0, sigma, cell_count)
        return np.where(counts > 2 * sigma, counts, 1e-9), counts.sum()

    def sample_cells(counts):
        return rng.choice(len(counts), ride_count, p=counts / counts.sum())

    first_hour, hour_count = 24 * feed.first_day, 24 * (feed.last_day - feed.first_day + 1)
    local_s = calendar.to_local_s(training.trips.start_s, feed.timezone)
    hours = (local_s // calendar.HOUR_S).astype(int) - first_hour
    is_in_days = (hours >= 0) & (hours < hour_count)
    training, hours = training.take(is_in_days), hours[is_in_days]
    hour_counts, noisy_total = count_with_noise("hours", hours, hour_count)
    ride_count = round(noisy_total / (1 - settings.holdout.share))

    routes, head_xy = training.routes, network.node_xy[network.edge_head]
    ends = routes.edges[np.array([routes.offsets[:-1], routes.offsets[1:] - 1])]
    end_counts, _ = count_with_noise("ends", ends.ravel(), network.edge_count, sensitivity=2)
    noisy_end_xy = head_xy[sample_cells(end_counts)]
    zones = Zones.from_points(noisy_end_xy, np.sqrt(noisy_total / RIDES_PER_PAIR))
    edge_zones = zones.locate_points(head_xy)
    pairs = edge_zones[ends[0]] * len(zones) + edge_zones[ends[1]]
    pair_counts, _ = count_with_noise("pairs", pairs, len(zones) ** 2)
    is_empty = np.bincount(edge_zones, minlength=len(zones)) == 0
    pair_counts[(is_empty[:, None] | is_empty).ravel()] = 0
    stops = [
        sample_within_groups(end_counts, edge_zones, end_zones, rng)
        for end_zones in np.divmod(sample_cells(pair_counts), len(zones))
    ]

    free_flow_s = ragged.sum_rows(routes.offsets, network.edge_free_flow_s[routes.edges])
    delays = np.searchsorted(DELAY_FACTORS[:-1], training.trips.duration_s / free_flow_s)
    delay_counts, _ = count_with_noise("delays", delays, len(DELAY_FACTORS))
    departure_s = (
        first_hour + sample_cells(hour_counts) + rng.random(ride_count)
    ) * calendar.HOUR_S
    return _drive_routes(
        _find_fastest_routes(network, np.column_stack(stops)),
        network,
        calendar.to_utc_s(departure_s, feed.timezone),
        DELAY_FACTORS[sample_cells(delay_counts)],
        feed.interval_s,
    )


def _find_fastest_routes(network, stops):
    graph = SearchGraph.from_features(NetworkFeatures(network), network.edge_free_flow_s)
    no_noise = np.zeros(len(stops)), np.zeros(network.edge_count), np.zeros(len(stops), np.int64)
    return Routes(*find_routes(graph, stops, *no_noise))


def _drive_routes(routes, network, departure_s, delay_factors, interval_s):
    """Drive each route whole, at its free-flow speeds divided by its delay factor."""
    free_flow_s = ragged.sum_rows(routes.offsets, network.edge_free_flow_s[routes.edges])
    step_counts = np.maximum(np.rint(free_flow_s * delay_factors / interval_s), 2).astype(int)
    offsets = ragged.sizes_to_offsets(step_counts + 1)
    trips = ragged.get_row_ids(offsets)
    elapsed_s = ragged.get_indices_in_row(offsets) * (free_flow_s / step_counts)[trips]
    edges, fractions, along_m = locate_along_routes(
        routes,
        offsets,
        elapsed_s,
        input_weights=network.edge_free_flow_s,
        output_weights=network.edge_length_m,
    )
    xy, _ = network.locate_on_edges(edges, fractions * network.edge_length_m[edges])
    time_s = departure_s[trips] + elapsed_s * delay_factors[trips]
    return RoutedTrips(Trips(offsets, np.arange(len(routes)), time_s, xy), routes, along_m)
