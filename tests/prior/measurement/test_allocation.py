import numpy as np
import pytest

from ghostfleet_assets.prior.measurement.allocation import (
    PART_COUNT,
    allocate_parts,
    compute_removed_fractions,
    estimate_error_ratio,
)


def compute_gains(trip_count, cell_count, relative_error=0.5):
    magnitudes = np.full(cell_count, trip_count / cell_count)
    return relative_error * compute_removed_fractions(magnitudes, relative_error, 30**2)


@pytest.mark.parametrize(("trip_count", "expected"), [(20_000, "coarse"), (20_000_000, "fine")])
def test_allocation_takes_finest_resolution_that_noise_allows(trip_count, expected):
    gains = {"coarse": compute_gains(trip_count, 100) / 2, "fine": compute_gains(trip_count, 10**4)}
    assert allocate_parts({"task": gains}) == {expected: PART_COUNT}


def test_allocation_spends_whole_budget_mostly_where_model_is_most_wrong():
    errors = {"wrong": 0.6, "fair": 0.3, "right": 0.01}
    parts = allocate_parts(
        {name: {name: compute_gains(80_000, 2000, error)} for name, error in errors.items()}
    )
    assert parts.keys() == {"wrong", "fair"}
    assert parts["wrong"] > parts["fair"]
    assert sum(parts.values()) == PART_COUNT


@pytest.mark.parametrize(("noise_std", "expected"), [(10, 3), (10**6, 1)])
def test_error_ratio_follows_probe_unless_noise_hides_it(noise_std, expected):
    ratio = estimate_error_ratio(np.hypot(3000, 500), noise_std, 1000, sampling_distance=500)
    assert ratio == pytest.approx(expected, rel=0.1)
