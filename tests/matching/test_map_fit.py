"""Detection of shifted days and of missing streets, on simulated fixes."""

import numpy as np
import pytest

from ghostfleet_assets.matching.map_fit import DaySample, compare_samples
from ghostfleet_assets.reports.missing_streets import render_missing_streets
from ghostfleet_resources.settings.matching import MatchingSettings
from tests.factories.geometry import make_grid_network, take_edges

NETWORK = make_grid_network(side=12, block_m=200.0)


def simulate_day(offset_xy=(0, 0), noise_m=5, count=1000, network=NETWORK):
    rng = np.random.default_rng(0)
    edges = rng.integers(network.edge_count, size=count)
    start_xy, end_xy = (network.node_xy[n[edges]] for n in (network.edge_tail, network.edge_head))
    xy = start_xy + rng.random((count, 1)) * (end_xy - start_xy)
    xy += rng.normal(offset_xy, noise_m, xy.shape)
    return DaySample(count, count * 9 // 10, xy, [f"cab{row % 20}" for row in range(count)])


@pytest.mark.parametrize(("offset_xy", "noise_m"), [((0, 0), 5), ((-12, -12), 5), ((0, 0), 25)])
def test_compare_samples_accepts_noise_and_small_offsets(offset_xy, noise_m):
    samples = {0: simulate_day(offset_xy, noise_m, count=30_000)}
    fit = compare_samples(samples, NETWORK, MatchingSettings())
    assert fit.shifts == {}
    assert fit.kept_fraction == 0.9
    assert fit.find_missing_streets() == []


@pytest.mark.parametrize("offset_xy", [(245, -265), (-90, 0), (0, 50), (1050, 700)])
def test_compare_samples_finds_one_shifted_day_among_many(offset_xy):
    samples = dict.fromkeys(range(5), simulate_day()) | {5: simulate_day(offset_xy)}
    fit = compare_samples(samples, NETWORK, MatchingSettings())
    assert list(fit.shifts) == [5]
    assert fit.median_distance_m < 5
    assert "gps.crs" in fit.describe_shifts()
    assert "1970-01-06" in fit.describe_shifts()


def test_compare_samples_scales_tolerance_with_noise_setting():
    samples = {0: simulate_day((0, 50))}
    shift = compare_samples(samples, NETWORK, MatchingSettings()).shifts[0]
    np.testing.assert_allclose(shift.offset_xy, (0, 50), atol=10)
    assert compare_samples(samples, NETWORK, MatchingSettings(noise_m=20)).shifts == {}


def test_compare_samples_finds_fixes_that_are_unrelated_to_roads():
    fit = compare_samples({0: simulate_day(noise_m=200)}, NETWORK, MatchingSettings())
    assert not fit.shifts[0].offset_xy.any()


def test_find_missing_streets_locates_street_removed_from_network():
    is_on_street = np.arange(NETWORK.node_count) // 12 == 5
    street_y = NETWORK.node_xy[is_on_street, 1].mean()
    network = take_edges(
        NETWORK, ~(is_on_street[NETWORK.edge_tail] & is_on_street[NETWORK.edge_head])
    )
    fit = compare_samples({0: simulate_day(count=30_000)}, network, MatchingSettings())
    (street,) = streets = fit.find_missing_streets()
    assert fit.shifts == {}
    assert street.length_m == pytest.approx(2200, abs=100)
    np.testing.assert_allclose(street.xy[:, 1], street_y, atol=30)
    assert render_missing_streets(network, streets).startswith(b"\x89PNG")
