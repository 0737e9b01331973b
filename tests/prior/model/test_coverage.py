"""The coverage statement, from noisy totals."""

from types import SimpleNamespace

import numpy as np
import pytest

from ghostfleet_assets.prior.model import stored_names as names
from ghostfleet_assets.prior.model.coverage import HELD_OUT_OUTCOMES, TRAINING_OUTCOMES, Coverage
from ghostfleet_assets.prior.model.noisy_counts import NoisyHistograms
from ghostfleet_resources.errors import StorageError

VERSION_1_COUNTS = NoisyHistograms({names.TRIP_TOTAL: np.array([8000.0])}, {})


def make_counts(training, held_out, training_sigma=1.0):
    return NoisyHistograms(
        {
            TRAINING_OUTCOMES: np.array(training, float),
            HELD_OUT_OUTCOMES: np.array(held_out, float),
        },
        {TRAINING_OUTCOMES: np.full(4, training_sigma**2), HELD_OUT_OUTCOMES: np.ones(4)},
    )


def test_coverage_sums_training_and_held_out_rides_of_all_spends():
    counts = make_counts([7000, 900, 100, 400], [1500, 300, 50, 150])
    coverage = Coverage.from_counts([counts, counts], 0.2)
    assert (coverage.on_map_rides, coverage.external_rides) == (17_000, 2400)
    assert (coverage.represented_rides, coverage.fleet_rides) == (19_700, 20_800)
    assert coverage.represented_share == pytest.approx(19_700 / 20_800, abs=1e-4)
    assert "1,100 rides lie wholly beyond" in coverage.omissions[0]


def test_coverage_extrapolates_held_out_rides_when_training_counts_are_mostly_noise():
    counts = make_counts([30_000, -20_000, 15_000, 0], [2000, 200, 0, 0], training_sigma=50_000)
    assert Coverage.from_counts([counts], 0.2).represented_rides == pytest.approx(11_000, rel=0.1)


def test_coverage_keeps_training_rides_when_spend_has_no_held_out_vehicle():
    counts = make_counts([2000, 0, 0, 0], [0, 0, 0, 0], training_sigma=60)
    assert Coverage.from_counts([counts], 0.2).represented_rides == pytest.approx(2000, rel=0.02)


def test_coverage_is_positive_when_all_counts_are_negative():
    coverage = Coverage.from_counts([make_counts([-9] * 4, [-2] * 4)], 0.2)
    assert (coverage.represented_rides, coverage.off_map_rides) == (1, 0)


@pytest.mark.parametrize("later_spend_count", [0, 1])
def test_coverage_states_what_version_1_spend_lacks(later_spend_count):
    later_counts = [make_counts([800, 80, 0, 0], [200, 20, 0, 0])] * later_spend_count
    coverage = Coverage.from_counts([VERSION_1_COUNTS, *later_counts], 0.2)
    assert coverage.extrapolated_rides == 10_000
    assert coverage.represented_rides == 10_000 + 1100 * later_spend_count
    assert (coverage.fleet_rides, coverage.represented_share) == (None, None)
    assert any("0.1.0" in sentence for sentence in coverage.omissions)


def test_coverage_load_reads_stored_file_and_falls_back_only_when_none_was_recorded(tmp_path):
    prior = SimpleNamespace(directory=tmp_path, record=SimpleNamespace(files={}))
    assert Coverage.load(prior, VERSION_1_COUNTS, 0.5).represented_rides == 16_000
    coverage = Coverage.from_counts([make_counts([800, 80, 0, 0], [200, 20, 0, 0])], 0.2)
    coverage.save(tmp_path)
    (file,) = tmp_path.iterdir()
    prior.record.files[file.name] = "digest"
    assert Coverage.load(prior, VERSION_1_COUNTS, 0.5) == coverage
    file.unlink()
    with pytest.raises(StorageError):
        Coverage.load(prior, VERSION_1_COUNTS, 0.5)
