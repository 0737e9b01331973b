"""The `.npz` serialization of dataclasses."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

from ghostfleet_assets.core.arrays import Floats, StoredKey, load_arrays, save_arrays
from ghostfleet_resources.errors import FormatVersionError, StorageError


@dataclass
class Sample:
    values: Annotated[Floats, StoredKey("values")]


@dataclass
class RenamedSample:
    measurements: Annotated[Floats, StoredKey("values")]
    interval_s: Annotated[float | None, StoredKey("interval")] = None


@dataclass
class Container:
    sample: Annotated[RenamedSample, StoredKey("inner")]
    histograms: Annotated[dict[str, Floats], StoredKey("tables")]


@pytest.fixture
def file(tmp_path):
    return tmp_path / "stored.npz"


def test_load_arrays_reads_renamed_field_and_defaults_added_field(file):
    save_arrays(Sample(np.arange(3.0)), file)
    loaded = load_arrays(RenamedSample, file)
    assert (loaded.measurements.tolist(), loaded.interval_s) == ([0, 1, 2], None)


def test_save_arrays_writes_nested_stored_keys_that_load_again(file):
    save_arrays(Container(RenamedSample(np.ones(2), 30.0), {"day": np.zeros(1)}), file)
    with np.load(file) as arrays:
        assert set(arrays) == {"FORMAT_VERSION", "inner.values", "inner.interval", "tables.day"}
    loaded = load_arrays(Container, file)
    assert (loaded.sample.measurements.tolist(), loaded.sample.interval_s) == ([1, 1], 30)
    assert {name: table.tolist() for name, table in loaded.histograms.items()} == {"day": [0]}


def test_save_arrays_rejects_field_without_stored_key(file):
    @dataclass
    class WithoutStoredKey:
        values: Floats

    with pytest.raises(TypeError, match=r"WithoutStoredKey\.values"):
        save_arrays(WithoutStoredKey(np.zeros(1)), file)


def test_load_arrays_rejects_newer_format_version(file):
    class NewerSample(Sample):
        FORMAT_VERSION = 2

    save_arrays(NewerSample(np.zeros(1)), file)
    with pytest.raises(FormatVersionError, match=file.name):
        load_arrays(Sample, file)


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:-40],
        lambda content: content[:2000] + b"x" + content[2001:],
        lambda content: content.replace(b"values", b"others"),
    ],
    ids=["empty", "truncated", "changed_byte", "missing_key"],
)
def test_load_arrays_names_corrupt_file(file, corrupt):
    save_arrays(Sample(np.zeros(1000)), file)
    file.write_bytes(corrupt(file.read_bytes()))
    with pytest.raises(StorageError, match=file.name):
        load_arrays(Sample, file)
