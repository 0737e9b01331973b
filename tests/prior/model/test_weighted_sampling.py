import numpy as np

from ghostfleet_assets.prior.model import weighted_sampling


def test_systematic_resampling_is_within_one_of_expected_counts(rng):
    weights = np.array([0, 1.0, 0, 2.5, 6.5, 0])
    counts = np.bincount(weighted_sampling.resample_systematic(weights, 333, rng), minlength=6)
    assert (np.abs(counts - 33.3 * weights) < 1).all()
    assert not counts[weights == 0].any()


def test_sampling_without_replacement_draws_dominant_item_once(rng):
    indices = weighted_sampling.sample_without_replacement(np.append(1e6, np.ones(99)), 50, rng)
    assert len(set(indices)) == 50
    assert 0 in indices


def test_histogram_inverse_cdf_interpolates_within_bins():
    values = weighted_sampling.invert_histogram_cdf(
        np.array([0.25, 0.75]), np.array([0, 10, 40]), np.array([0, 0.125, 0.5, 1])
    )
    np.testing.assert_allclose(values, [0, 5, 20, 40])


def test_categorical_sampling_follows_each_row(rng):
    weights = np.tile([[1.0, 3, 0], [0, 0, 2]], (10_000, 1))
    columns = weighted_sampling.sample_categorical(weights, rng)
    np.testing.assert_allclose(np.bincount(columns[::2]) / 10_000, [0.25, 0.75], atol=0.02)
    assert (columns[1::2] == 2).all()


def test_sampling_within_groups_stays_in_group_and_follows_weights(rng):
    groups, requested = np.array([2, 0, 2, 0]), np.repeat([0, 2], 20_000)
    items = weighted_sampling.sample_within_groups(np.array([1.0, 5, 3, 5]), groups, requested, rng)
    assert (groups[items] == requested).all()
    np.testing.assert_allclose(np.bincount(items) / 20_000, [0.25, 0.5, 0.75, 0.5], atol=0.02)
