import numpy as np

from ghostfleet_assets.diffusion.model.batches import LengthBucketer, get_padded_length


def test_bucketer_assigns_each_trip_to_exactly_one_batch():
    step_counts = np.array([2, 5000, 7, 7, 300, 2])
    batches = LengthBucketer(100).split_batches(np.arange(6), step_counts)
    assert sorted(np.concatenate(batches)) == list(range(6))
    assert [get_padded_length(step_counts[batch]) for batch in batches] == [5000, 300, 8]


def test_bucketer_limits_padding_when_input_is_small():
    step_counts = np.array([30, *[8] * 89])
    assert [
        len(batch) for batch in LengthBucketer(3000).split_batches(np.arange(90), step_counts)
    ] == [31, 59]
