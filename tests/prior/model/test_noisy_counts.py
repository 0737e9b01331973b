import io

import numpy as np
import pytest

from ghostfleet_assets.core.arrays import load_arrays, save_arrays
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.axes import BinningScheme
from ghostfleet_assets.prior.model.noisy_counts import NoisyCounts


def make_counts(trips_by_day, **scalars):
    day_counts = np.array(list(trips_by_day.values()), dtype=float)
    values = {names.DAY: day_counts, names.TRIP_TOTAL: np.array([day_counts.sum()])}
    variances = {table: np.full(counts.shape, 4.0) for table, counts in values.items()}
    days = np.array(list(trips_by_day))
    return NoisyCounts(values, variances, days, BinningScheme(np.arange(4), 1.0), **scalars)


def test_merge_sums_by_date_when_days_overlap_are_unordered_or_empty():
    spends = [{9: 90, 3: 30}, {}, {3: 1, 5: 50}]
    merged = NoisyCounts.merge_counts([make_counts(trips_by_day) for trips_by_day in spends])
    assert merged.days.dtype == np.int64
    assert merged.days.tolist() == [3, 5, 9]
    assert merged.values[names.DAY].tolist() == [31, 50, 90]
    assert merged.variances[names.DAY].tolist() == [8, 4, 4]
    assert merged.trip_count == 171
    assert merged.variances[names.TRIP_TOTAL].tolist() == [12]


def test_merge_has_no_days_when_no_spend_has_any():
    merged = NoisyCounts.merge_counts([make_counts({})])
    assert merged.days.shape == merged.values[names.DAY].shape == (0,)


def test_merge_keeps_first_interval_and_largest_unit_bound():
    merged = NoisyCounts.merge_counts(
        [
            make_counts({1: 1}, interval_s=30.0, trips_per_unit=5),
            make_counts({2: 1}, interval_s=10.0, trips_per_unit=40),
            make_counts({3: 1}),
        ]
    )
    assert (merged.interval_s, merged.trips_per_unit) == (30, 40)


@pytest.mark.parametrize(("interval_s", "trips_per_unit"), [(None, None), (30.0, 5)])
def test_optional_scalars_round_trip(interval_s, trips_per_unit):
    counts = make_counts({1: 1}, interval_s=interval_s, trips_per_unit=trips_per_unit)
    save_arrays(counts, buffer := io.BytesIO())
    loaded = load_arrays(NoisyCounts, io.BytesIO(buffer.getvalue()))
    assert (loaded.interval_s, loaded.trips_per_unit) == (interval_s, trips_per_unit)
