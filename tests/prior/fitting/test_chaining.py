import numpy as np
import pytest

from ghostfleet_assets.prior.fitting.chaining import fit_chaining
from ghostfleet_assets.prior.model import shift_statistics as statistics
from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.chaining import SHIFT_SIZE_BOUNDS
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms


def make_counts(sizes, size_tables):
    """Count vehicle-days of `sizes` in `size_tables`. The other tables hold only noise."""
    wait_shape = len(statistics.WAIT_EDGES_S) + 1, len(statistics.DEADHEAD_EDGES_M) + 1
    size_counts = {
        names.SHIFT_SIZE: np.histogram(sizes, SHIFT_SIZE_BOUNDS)[0],
        names.SHIFT_SIZE_KNOT: statistics.interpolate_sizes(sizes).sum(axis=0),
    }
    exact = {
        names.TRIP_TOTAL: np.array([sizes.sum()]),
        names.SHIFT_TOTAL: np.array([len(sizes)]),
        names.WAIT: np.zeros(wait_shape[0]),
        names.DEADHEAD: np.zeros(wait_shape[1]),
        names.WAIT_BY_DEADHEAD: np.zeros(wait_shape),
        names.VACANT_HOUR: np.zeros(24),
        **{table: size_counts[table] for table in size_tables},
    }
    rng = np.random.default_rng(0)
    return NoisyHistograms(
        {table: rng.normal(counts, 10) for table, counts in exact.items()},
        {table: np.full(counts.shape, 100.0) for table, counts in exact.items()},
    )


@pytest.mark.parametrize(
    "size_tables",
    [[names.SHIFT_SIZE], [names.SHIFT_SIZE_KNOT], [names.SHIFT_SIZE, names.SHIFT_SIZE_KNOT]],
    ids=["format 1", "format 2", "pooled"],
)
def test_fit_recovers_sizes_with_two_modes(size_tables):
    sizes = np.random.default_rng(0).poisson(np.repeat([12, 45], 1500)) + 1
    probabilities = fit_chaining(make_counts(sizes, size_tables)).shift_size_probabilities
    expected = np.histogram(sizes, SHIFT_SIZE_BOUNDS)[0] / len(sizes)
    np.testing.assert_allclose(probabilities.cumsum(), expected.cumsum(), atol=0.06)


def test_fit_finds_single_rides_and_ignores_tables_of_noise():
    model = fit_chaining(make_counts(np.ones(5000, dtype=int), [names.SHIFT_SIZE_KNOT]))
    assert model.mean_shift_size < 1.1
    assert model.table_probabilities == {}
    assert model.wait_deadhead_probabilities.sum() == pytest.approx(1)
