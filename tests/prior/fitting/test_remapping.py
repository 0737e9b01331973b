from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial import KDTree

from ghostfleet_assets.core.network_mapping import UNMATCHED, match_edges
from ghostfleet_assets.prior.fitting.demand import fit_demand
from ghostfleet_assets.prior.fitting.fit import fit_prior
from ghostfleet_assets.prior.fitting.remapping import merge_counts_on_network, remap_binning_scheme
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import ZONES_PER_DISTRICT
from ghostfleet_assets.prior.model.empty_leg_counts import EmptyLegCounter
from ghostfleet_assets.prior.model.network_features import NetworkFeatures, get_grid_cells
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts
from ghostfleet_assets.prior.model.requests import TripRequests
from ghostfleet_assets.prior.model.tables import GRID_CELL_SIZE_M
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.settings.inputs import TripSettings
from tests.factories import priors
from tests.factories.geometry import make_grid_network, reproject_network, shuffle_nodes, take_edges
from tests.factories.priors import FEATURES, NETWORK, make_known_counts

LARGER_NETWORK, SMALLER_NETWORK = make_grid_network(34), make_grid_network(16)
IS_NEW_EDGE = match_edges(NETWORK, LARGER_NETWORK) == UNMATCHED


def find_old_half_edges(features):
    """Return each half-edge's nearest half-edge of `NETWORK`, and whether they coincide."""
    distances_m, old_half_edges = KDTree(FEATURES.half_edge_xy).query(features.half_edge_xy)
    return old_half_edges, distances_m < 0.01


def make_half_edge_counts():
    """Add the table of origins by half-edge, which a spend need not select."""
    counts, table = make_known_counts(), names.ORIGIN_HALF_EDGE
    origins = TripRequests.from_trips(priors.make_known_fleet(), FEATURES, "UTC").endpoints[:, 0]
    values = np.bincount(origins, minlength=len(FEATURES.half_edge_xy)).astype(float)
    return replace(
        counts,
        values=counts.values | {table: values},
        variances=counts.variances | {table: np.ones_like(values)},
    )


def make_later_counts(trip_count):
    """Make a spend on `LARGER_NETWORK` that counted 10 in each cell."""
    template = merge_counts_on_network([(make_known_counts(), NETWORK)], LARGER_NETWORK)
    values = {table: np.full(counts.shape, 10.0) for table, counts in template.values.items()}
    variances = {table: np.full(counts.shape, 4.0) for table, counts in values.items()}
    values[names.TRIP_TOTAL] = np.array([trip_count])
    return replace(template, values=values, variances=variances)


def test_counts_pass_through_when_network_is_equal():
    counts = make_known_counts()
    merged = merge_counts_on_network(
        [(counts, NETWORK), (counts, replace(NETWORK))], replace(NETWORK)
    )
    expected = NoisyCounts.merge_counts([counts, counts])
    np.testing.assert_equal(merged.values, expected.values)
    np.testing.assert_equal(merged.variances, expected.variances)
    assert merged.binning is counts.binning


def test_counts_and_zones_follow_roads_when_nodes_are_renumbered(rng):
    counts, (network, old_edges) = make_half_edge_counts(), shuffle_nodes(NETWORK, rng)
    old_half_edges, _ = find_old_half_edges(NetworkFeatures(network))
    old_cells = {names.ROAD_USE: old_edges}
    old_cells |= dict.fromkeys(
        (*names.HALF_EDGE_AXES, *names.STATION_AXES, names.EMPTY_STANDS), old_half_edges
    )
    merged = merge_counts_on_network([(counts, NETWORK)], network)
    for table, values in counts.values.items():
        np.testing.assert_array_equal(merged.values[table], values[old_cells.get(table, ...)])
        np.testing.assert_array_equal(merged.variances[table], counts.variances[table])
    zones = counts.binning.half_edge_zones[old_half_edges]
    np.testing.assert_array_equal(merged.binning.half_edge_zones, zones)


def test_empty_leg_tables_follow_roads_when_map_grows(rng):
    counts, shapes = make_known_counts(), EmptyLegCounter(FEATURES, 40).table_shapes
    values = {table: rng.random(shape) for table, shape in shapes.items()}
    counts = replace(counts, values=counts.values | values, variances=counts.variances | values)
    merged = merge_counts_on_network([(counts, NETWORK)], LARGER_NETWORK)
    for table, shape in EmptyLegCounter(NetworkFeatures(LARGER_NETWORK), 40).table_shapes.items():
        assert merged.values[table].shape == merged.variances[table].shape == shape
        np.testing.assert_allclose(merged.values[table].sum(axis=0), values[table].sum(axis=0))
    assert np.isinf(merged.variances[names.EMPTY_STANDS]).any()


def test_counts_are_kept_when_utm_zone_changes():
    counts, network = make_half_edge_counts(), reproject_network(NETWORK, "EPSG:32611")
    merged = merge_counts_on_network([(counts, NETWORK)], network)
    for table in (names.ROAD_USE, names.ORIGIN_HALF_EDGE, names.DISTRICT_PAIR):
        np.testing.assert_array_equal(merged.values[table], counts.values[table])
    cells = get_grid_cells(NetworkFeatures(network).half_edge_xy, GRID_CELL_SIZE_M)
    cell_counts = merged.values[names.ORIGIN_GRID_CELL]
    assert cell_counts.sum() == pytest.approx(counts.values[names.ORIGIN_GRID_CELL].sum())
    half_edge_sums = np.bincount(cells, counts.values[names.ORIGIN_HALF_EDGE])
    assert np.corrcoef(cell_counts, half_edge_sums)[0, 1] > 0.85


def test_half_edge_counts_are_kept_when_street_becomes_one_way():
    counts, network = make_half_edge_counts(), take_edges(NETWORK, np.arange(1, NETWORK.edge_count))
    merged = merge_counts_on_network([(counts, NETWORK)], network)
    old_half_edges, _ = find_old_half_edges(NetworkFeatures(network))
    expected = counts.values[names.ORIGIN_HALF_EDGE][old_half_edges]
    np.testing.assert_array_equal(merged.values[names.ORIGIN_HALF_EDGE], expected)


def test_new_roads_are_scaled_up_from_spends_that_measured_them():
    old_counts = make_known_counts()
    later_counts = make_later_counts(old_counts.trip_count / 3)
    merged = merge_counts_on_network(
        [(old_counts, NETWORK), (later_counts, LARGER_NETWORK)], LARGER_NETWORK
    )
    values, variances = merged.flatten_table(names.ROAD_USE)
    np.testing.assert_allclose(values[IS_NEW_EDGE], 4 * 10)
    np.testing.assert_allclose(variances[IS_NEW_EDGE], 4**2 * 4)
    np.testing.assert_allclose(values[~IS_NEW_EDGE], old_counts.values[names.ROAD_USE] + 10)
    np.testing.assert_allclose(variances[~IS_NEW_EDGE], old_counts.variances[names.ROAD_USE] + 4)


@pytest.mark.parametrize("trip_count", [-5.0, 0.0, 2.0])
def test_new_roads_are_unmeasured_when_later_trip_total_is_noise(trip_count):
    parts = [(make_known_counts(), NETWORK), (make_later_counts(trip_count), LARGER_NETWORK)]
    values, variances = merge_counts_on_network(parts, LARGER_NETWORK).flatten_table(names.ROAD_USE)
    np.testing.assert_array_equal(np.isinf(variances), IS_NEW_EDGE)
    assert not values[IS_NEW_EDGE].any()


def test_fit_gives_trips_to_roads_that_no_spend_measured(rng):
    counts = merge_counts_on_network([(make_known_counts(), NETWORK)], LARGER_NETWORK)
    prior = fit_prior(counts, LARGER_NETWORK, priors.FEED, TripSettings(), rng)
    features = NetworkFeatures(LARGER_NETWORK)
    _, is_unchanged = find_old_half_edges(features)
    destinations = prior.demand.weekly[names.INTERNAL].destination_probabilities
    # The new roads are peripheral, so they are estimated from less busy neighbors.
    assert 0.3 < destinations[~is_unchanged].mean() / destinations[is_unchanged].mean() < 1
    variances = {
        table: np.nan_to_num(variance, posinf=variance.min())
        for table, variance in counts.variances.items()
    }
    zero_count_demand = fit_demand(replace(counts, variances=variances), features, rng)
    zero_count_fraction = (
        zero_count_demand.weekly[names.INTERNAL].destination_probabilities[~is_unchanged].sum()
    )
    assert destinations[~is_unchanged].sum() > 3 * zero_count_fraction
    cost_ratios = prior.route_choice.edge_cost_s / LARGER_NETWORK.edge_free_flow_s
    assert np.median(cost_ratios[IS_NEW_EDGE]) == pytest.approx(1, abs=0.05)
    routed = priors.simulate_trips(prior, 4000, rng, features)
    assert IS_NEW_EDGE[routed.routes.edges].mean() > 0.02
    expected_s = np.median(priors.make_known_fleet().trips.duration_s)
    assert np.median(routed.trips.duration_s) == pytest.approx(expected_s, rel=0.15)


@pytest.mark.parametrize("network", [LARGER_NETWORK, SMALLER_NETWORK], ids=["larger", "smaller"])
def test_remapped_zones_keep_their_numbers_and_count(network):
    binning = make_known_counts().binning
    remapped = remap_binning_scheme(binning, NETWORK, network)
    old_half_edges, is_unchanged = find_old_half_edges(NetworkFeatures(network))
    nearest_zones = binning.half_edge_zones[old_half_edges]
    removed_zones = np.setdiff1d(binning.half_edge_zones, nearest_zones)
    assert set(remapped.half_edge_zones) == set(binning.half_edge_zones)
    assert (remapped.half_edge_zones != nearest_zones)[is_unchanged].sum() == len(removed_zones)
    assert remapped.median_duration_ratio == binning.median_duration_ratio


def test_removed_area_loses_its_counts_and_causes_no_hotspot(rng):
    old_counts, features = make_known_counts(), NetworkFeatures(SMALLER_NETWORK)
    counts = merge_counts_on_network([(old_counts, NETWORK)], SMALLER_NETWORK)
    removed_district = old_counts.binning.half_edge_zones[-1] // ZONES_PER_DISTRICT
    old_arrivals, new_arrivals = (
        side.values[names.DISTRICT_PAIR][:, removed_district].sum() for side in (old_counts, counts)
    )
    assert new_arrivals < 0.1 * old_arrivals
    requests = fit_demand(counts, features, rng).sample_requests(features, 50_000, rng)
    destination_counts = np.bincount(requests.endpoints[:, 1])
    assert destination_counts.max() < 8 * destination_counts.mean()


def test_fit_keeps_speeds_when_map_is_cropped(rng):
    counts = merge_counts_on_network([(make_known_counts(), NETWORK)], SMALLER_NETWORK)
    prior = fit_prior(counts, SMALLER_NETWORK, priors.FEED, TripSettings(), rng)
    simulated = priors.simulate_trips(prior, 4000, rng, NetworkFeatures(SMALLER_NETWORK))
    expected_mps, actual_mps = (
        np.median(routed.trips.length_m / routed.trips.duration_s)
        for routed in (priors.make_known_fleet(), simulated)
    )
    assert actual_mps == pytest.approx(expected_mps, rel=0.2)


def test_remapping_raises_when_network_has_fewer_half_edges_than_zones():
    with pytest.raises(InputError, match="ghostfleet update-map"):
        remap_binning_scheme(make_known_counts().binning, NETWORK, make_grid_network(2))
