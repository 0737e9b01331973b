"""Reads the files of a release, each checked against its hash in the manifest."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ghostfleet_assets.accuracy.intervals import IntervalEstimator
from ghostfleet_assets.analysis.time_selection import Items, TimeSelection
from ghostfleet_assets.core import calendar
from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.export.constants import EMPTY_ROUTES_FILE, ROADS_FILE, TRIPS_FILE
from ghostfleet_assets.release.manifest import Manifest, read_manifest
from ghostfleet_resources.errors import InputError, RefusedError
from ghostfleet_resources.storage.hashing import hash_file

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

_BATCH_ROW_COUNT = 2_000_000


@dataclass(frozen=True)
class ReleaseReader:
    """A release that has the files which exports need.

    Attributes:
        estimator: Gives the intervals of the release's counts and speeds.
    """

    directory: Path
    manifest: Manifest
    estimator: IntervalEstimator

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        """Open a release.

        Raises:
            InputError: If `directory` is not a release, or is one of format version 1.
        """
        manifest = read_manifest(directory)
        if manifest.accuracy is None:
            raise InputError(
                f"{directory} was published by {manifest.software}, without the {TRIPS_FILE}, "
                f"{ROADS_FILE} and error model that exports need. Ask its publisher to upgrade and "
                "repeat `ghostfleet run`, which costs no privacy budget."
            )
        estimator = IntervalEstimator(manifest.accuracy.error_model, manifest.expansion_factor)
        return cls(directory, manifest, estimator)

    @property
    def has_empty_legs(self) -> bool:
        """Whether the release has the driving between rides."""
        return EMPTY_ROUTES_FILE in self.manifest.files

    def read_table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Read the Parquet file `name`."""
        return pq.read_table(self._get_verified_file(name), columns=columns)

    def read_roads(self) -> GeoDataFrame:
        """Read the roads. A road's `edge_id` is its row."""
        import geopandas

        return geopandas.read_parquet(self._get_verified_file(ROADS_FILE))

    def iter_routes(self, name: str) -> Iterator[pa.Table]:
        """Yield the routes file `name` in at least one chunk of whole routes, to bound memory."""
        columns = ["trip_id", "step", "edge_id", "entry_time"]
        with pq.ParquetFile(self._get_verified_file(name)) as parquet:
            rows = parquet.schema_arrow.empty_table().select(columns)
            for batch in parquet.iter_batches(_BATCH_ROW_COUNT, columns=columns):
                if complete_count := len(rows) and len(rows) - 1 - rows["step"][-1].as_py():
                    yield rows.slice(0, complete_count)
                rows = pa.concat_tables([rows.slice(complete_count), pa.table(batch)])
            yield rows

    def to_local_s(self, timestamps: pa.ChunkedArray) -> Floats:
        """Convert a column of UTC timestamps to seconds on the fleet's local clock."""
        return calendar.to_local_s(to_unix_s(timestamps), self.manifest.feed.timezone)

    def _get_verified_file(self, name: str) -> Path:
        file = self.directory / name
        if not file.is_file() or hash_file(file) != self.manifest.files.get(name):
            raise RefusedError(
                f"{file} is missing, or is not the file that was published. Copy the release again."
            )
        return file


def open_selection(
    directory: Path, periods: Items, days: Items
) -> tuple[ReleaseReader, TimeSelection]:
    """Open a release, and select `periods` and `days` of it."""
    release = ReleaseReader.from_directory(directory)
    return release, TimeSelection.from_text(periods, days, release.manifest.feed)


def to_unix_s(timestamps: pa.ChunkedArray) -> Floats:
    """Convert a column of timestamps to seconds since 1970."""
    seconds: Floats = (timestamps.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return seconds
