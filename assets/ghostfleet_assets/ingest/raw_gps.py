"""The `raw_gps` artifact: the input files as Parquet tables of fixes, with an index of the files.

The tables are a cache of the input. A new artifact reuses the intact tables of a previous one.
"""

import os
import shutil
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection
from pydantic import BaseModel, ValidationError

from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.core.parallel import map_chunks
from ghostfleet_assets.core.projection import to_lonlat
from ghostfleet_assets.ingest.readers.drop_limits import require_drop_limits
from ghostfleet_assets.ingest.readers.file_format import group_by_format
from ghostfleet_assets.ingest.readers.files import (
    FileListing,
    GpsFile,
    build_empty_input_error,
    find_files,
)
from ghostfleet_assets.ingest.readers.parsing import USABLE, write_fix_table
from ghostfleet_assets.ingest.readers.paths import require_names_identify_vehicles
from ghostfleet_assets.ingest.readers.row_limit import require_estimated_size, require_row_limit
from ghostfleet_assets.ingest.readers.source import SourceTable
from ghostfleet_assets.ingest.readers.sql import build_read_parquet_sql
from ghostfleet_resources.errors import InputError, StorageError
from ghostfleet_resources.settings.inputs import FILE_NAME_COLUMN, NON_PARSING_SETTINGS, GpsSettings
from ghostfleet_resources.storage.artifact_store import Artifact, ArtifactStore
from ghostfleet_resources.storage.format_version import parse_versioned_json
from ghostfleet_resources.storage.hashing import compute_cache_key, hash_file, hash_source_code

FORMAT_VERSION = 1
_INDEX_FILE = "inputs.json"
_MIN_USABLE_FRACTION = 0.5


class TableMetadata(BaseModel):
    """The index entry of one Parquet table, built from input files of one format.

    Field names are stored keys.

    Attributes:
        name: The table's file name.
        inputs: The SHA-256 of each input file, by path. Private: a path may contain a vehicle id.
        format: The name of the input format.
        rides_by: The segmentation mode: "trip", "occupancy" or "stops".
        crs: The coordinate reference system, or None for WGS 84.
        counts: The row count by drop reason, or under "usable".
        unusable_files: The number of input files in which fewer than half of the rows are usable.
        empty_files: The number of input files that have a header and no rows.
        has_ids_in_paths: Whether the vehicle ids come from the paths of the input files.
    """

    name: str
    inputs: dict[str, str]
    format: str
    rides_by: str
    crs: str | None
    counts: dict[str, int]
    unusable_files: int = 0
    empty_files: int = 0
    has_ids_in_paths: bool = False


class _TableIndex(BaseModel):
    format_version: int
    tables: list[TableMetadata]


@dataclass(frozen=True)
class InputFiles:
    """The current input files, with the SHA-256 of each."""

    gps: GpsSettings
    path: Path
    listing: FileListing
    digests: dict[GpsFile, str]

    @classmethod
    def from_path(cls, path: Path, gps: GpsSettings) -> Self:
        """List and hash the files at `path`, the resolved `gps.path`."""
        listing = find_files(path)
        files = listing.files
        chunks = map_chunks(
            lambda start, stop: _hash_files(files[start:stop]), len(files), chunk_size=16
        )
        digests = (digest for chunk in chunks for digest in chunk)
        return cls(gps, path, listing, dict(zip(files, digests, strict=True)))

    @property
    def reading_key(self) -> str:
        """A hash of the settings and code that determine how a file is parsed."""
        settings = self.gps.model_dump(exclude=NON_PARSING_SETTINGS)
        settings["is_clock_set"] = "clock" in self.gps.model_fields_set
        if self.gps.vehicle_pattern or self.gps.columns.date == FILE_NAME_COLUMN:
            settings["path"] = str(self.path)  # Both read the path relative to it.
        return compute_cache_key(
            settings, hash_source_code("ghostfleet_assets.ingest"), duckdb.__version__
        )

    @property
    def cache_key(self) -> str:
        """The cache key of the artifact: a hash of the reading key and of every file."""
        return compute_cache_key(self.reading_key, self.get_digests_by_path(self.digests))

    def get_digests_by_path(self, files: Iterable[GpsFile]) -> dict[str, str]:
        """Return the SHA-256 of each of `files`, in the form of `TableMetadata.inputs`."""
        return {str(file.path): self.digests[file] for file in files}


@dataclass(frozen=True)
class RawGpsDataset:
    """The tables of a `raw_gps` artifact. `readers/parsing.py` describes their columns."""

    directory: Path
    tables: list[TableMetadata]

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the index in `directory`. The tables are not opened.

        Raises:
            StorageError: The index is missing or corrupt, or has a newer format version.
        """
        index_file = directory / _INDEX_FILE
        try:
            content = index_file.read_bytes()
            index = parse_versioned_json(index_file, content, _TableIndex, FORMAT_VERSION)
        except OSError, ValidationError:
            # Not chained: a validation error quotes input paths, which may contain vehicle ids.
            raise StorageError(
                f"{index_file} is missing or corrupt. Restore it, or delete {directory} so that "
                "`ghostfleet run` reads the GPS files again."
            ) from None
        return cls(directory, index.tables)

    @classmethod
    def find_reusable(cls, store: ArtifactStore, inputs: InputFiles) -> Self | None:
        """Return the intact tables of the newest artifact with the reading key of `inputs`.

        An artifact whose record or index is corrupt is skipped. The result is only for use as the
        `previous` argument of `build_raw_gps_dataset`, because it may lack tables.
        """
        for artifact in _list_artifacts_newest_first(store, inputs.reading_key):
            with suppress(StorageError, OSError):
                corrupt_names = {file.name for file in artifact.find_modified_files()}
                if _INDEX_FILE not in corrupt_names:
                    tables = cls.load(artifact.directory).tables
                    intact_tables = [table for table in tables if table.name not in corrupt_names]
                    return cls(artifact.directory, intact_tables)
        return None

    @property
    def tables_sql(self) -> str:
        """A table expression of all rows. DuckDB's virtual column `filename` gives their table."""
        return build_read_parquet_sql(self.directory / table.name for table in self.tables)

    @property
    def usable_rows_sql(self) -> str:
        """A subquery of the usable rows, with the columns `vehicle`, `time_s`, `x`, `y`, `ride`."""
        return f"(SELECT vehicle, time_s, x, y, ride FROM {self.tables_sql} WHERE problem IS NULL)"

    @property
    def segmentation_mode(self) -> str:
        """What separates rides: "trip" (trip ids), "occupancy" or "stops" (stay points)."""
        return self.tables[0].rides_by

    @property
    def marks_rides(self) -> bool:
        """Whether the feed identifies rides, by trip ids or by occupancy."""
        return self.segmentation_mode != "stops"

    @property
    def crs(self) -> str | None:
        """The coordinate reference system of `x` and `y`, or None for WGS 84."""
        return self.tables[0].crs

    def convert_to_lonlat(self, xy: Floats) -> Floats:
        """Convert stored positions of shape `(n, 2)` to longitude and latitude."""
        return to_lonlat(xy, self.crs) if self.crs else xy

    @property
    def row_count(self) -> int:
        """The number of input rows, including dropped rows."""
        return sum(sum(table.counts.values()) for table in self.tables)

    @property
    def drop_counts(self) -> Counter[str]:
        """The number of dropped rows, by drop reason."""
        counts = sum((Counter(table.counts) for table in self.tables), Counter[str]())
        del counts[USABLE]
        return counts

    @property
    def file_count(self) -> int:
        """The number of input files that have rows."""
        return sum(len(table.inputs) - table.empty_files for table in self.tables)

    @property
    def unusable_file_count(self) -> int:
        """The number of input files that have rows, of which fewer than half are usable."""
        return sum(table.unusable_files for table in self.tables)

    @property
    def metrics(self) -> dict[str, object]:
        """Summary metrics for the artifact's record and for `ghostfleet inspect`."""
        return {
            "files": self.file_count,
            "unusable_files": self.unusable_file_count,
            "format": ", ".join(sorted({table.format for table in self.tables})),
            "rides_by": self.segmentation_mode,
            "rows": self.row_count,
            "dropped": dict(self.drop_counts.most_common()),
        }


def build_raw_gps_dataset(
    connection: DuckDBPyConnection,
    inputs: InputFiles,
    output_directory: Path,
    *,
    previous: RawGpsDataset | None = None,
) -> RawGpsDataset:
    """Write the tables and the index for `inputs` to `output_directory`.

    Args:
        connection: The DuckDB connection that parses the files.
        inputs: The files to read.
        output_directory: An existing directory.
        previous: The result of `RawGpsDataset.find_reusable`. Each of its tables whose input files
            are unchanged is linked, and those files are not parsed again.

    Raises:
        InputError: The files are unreadable, empty, too large or inconsistent with each other.
    """
    tables = _link_unchanged_tables(previous, inputs, output_directory) if previous else []
    cached_paths = {path for table in tables for path in table.inputs}
    uncached_files = [file for file in inputs.digests if str(file.path) not in cached_paths]
    groups, encoding = group_by_format(uncached_files, inputs.gps), inputs.gps.encoding
    require_estimated_size(inputs.path, groups)
    for file_format, files in groups.items():
        with SourceTable.open(connection, file_format, files, encoding, output_directory) as source:
            tables.append(_build_table(source, inputs, output_directory))
    dataset = RawGpsDataset(output_directory, [table for table in tables if table.counts])
    _validate_dataset(dataset, inputs.path)
    _validate_file_names(dataset, inputs)
    index = _TableIndex(format_version=FORMAT_VERSION, tables=dataset.tables)
    (output_directory / _INDEX_FILE).write_text(index.model_dump_json(indent=2), encoding="utf-8")
    return dataset


def _build_table(source: SourceTable, inputs: InputFiles, output_directory: Path) -> TableMetadata:
    digests = inputs.get_digests_by_path(source.files)
    name = f"{compute_cache_key(digests)}.parquet"
    counts_by_file = write_fix_table(source, inputs.gps, output_directory / name)
    row_counts = sum(counts_by_file, Counter[str]())
    require_drop_limits(source, row_counts, output_directory / name)
    return TableMetadata(
        name=name,
        inputs=digests,
        format=source.file_format.name,
        rides_by=source.file_format.segmentation_mode,
        crs=source.file_format.crs,
        counts=row_counts,
        unusable_files=sum(
            counts[USABLE] < _MIN_USABLE_FRACTION * counts.total() for counts in counts_by_file
        ),
        empty_files=sum(not counts for counts in counts_by_file),
        has_ids_in_paths=source.file_format.columns.vehicle == FILE_NAME_COLUMN,
    )


def _hash_files(files: Sequence[GpsFile]) -> list[str]:
    digests = []
    for file in files:
        try:
            digests.append(hash_file(file.path))
        except OSError as error:
            # Not chained: the cause quotes the file's name, which may be a vehicle id.
            raise InputError(f"{file.label} cannot be read: {error.strerror}.") from None
    return digests


def _list_artifacts_newest_first(store: ArtifactStore, reading_key: str) -> list[Artifact]:
    """List the artifacts that have a readable record with `reading_key`."""
    artifacts = []
    for directory in store.list_directories():
        with suppress(StorageError):
            artifact = Artifact.from_directory(directory)
            if artifact.record.details.get("reading_key") == reading_key:
                artifacts.append(artifact)
    return sorted(artifacts, key=lambda artifact: artifact.record.created, reverse=True)


def _link_unchanged_tables(
    previous: RawGpsDataset, inputs: InputFiles, output_directory: Path
) -> list[TableMetadata]:
    current_digests = inputs.get_digests_by_path(inputs.digests)
    tables = [
        table
        for table in previous.tables
        if table.inputs.items() <= current_digests.items()
        and _has_parquet_footer(previous.directory / table.name)
    ]
    for table in tables:
        try:
            os.link(previous.directory / table.name, output_directory / table.name)
        except OSError:  # Some network file systems do not support hard links.
            shutil.copyfile(previous.directory / table.name, output_directory / table.name)
    return tables


def _has_parquet_footer(file: Path) -> bool:
    try:
        pq.read_metadata(file)
    except pa.ArrowException, OSError:
        return False
    return True


def _validate_file_names(dataset: RawGpsDataset, inputs: InputFiles) -> None:
    paths = {path for table in dataset.tables if table.has_ids_in_paths for path in table.inputs}
    if paths and not inputs.gps.vehicle_pattern:
        require_names_identify_vehicles(
            [file for file in inputs.digests if str(file.path) in paths]
        )


def _validate_dataset(dataset: RawGpsDataset, path: Path) -> None:
    """Require a row count within the limits, and one CRS and segmentation mode for all tables."""
    if not dataset.row_count:
        raise build_empty_input_error(path)
    require_row_limit(path, dataset.row_count)
    if len({table.crs for table in dataset.tables}) > 1:
        raise InputError(f"The files in {path} differ in coordinate system. Convert them to one.")
    if len({table.rides_by for table in dataset.tables}) > 1:
        raise InputError(
            f"Only some files in {path} have a trip or an occupancy column. Add it to the others, "
            'or set gps.columns.trip or gps.columns.occupied to "" to ignore it.'
        )
