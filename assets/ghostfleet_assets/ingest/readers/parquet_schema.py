"""What a Parquet file declares: its nested columns, its coordinate systems and its UTC times."""

import base64
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet as pq

from ghostfleet_assets.ingest.readers.files import GpsFile
from ghostfleet_resources.errors import InputError

FieldPath = tuple[int, ...]
"""The index of a top-level column, followed by the index of a field in each nested struct."""


@dataclass(frozen=True)
class ParquetSchema:
    """The schema of one file. Top-level columns come first, then struct fields by dotted name.

    Attributes:
        paths: The location of each column, by name.
        types: The Arrow type of each top-level column.
        geometries: The GeoParquet metadata of each geometry column.
        utc_names: The timestamp columns that are in UTC, although DuckDB may read them as naive.
    """

    paths: dict[str, FieldPath]
    types: tuple[str, ...]
    geometries: dict[str, dict[str, Any]]
    utc_names: frozenset[str]

    @classmethod
    def from_file(cls, file: GpsFile) -> Self:
        """Read the footer of `file`.

        Raises:
            InputError: It is not a complete Parquet file.
        """
        try:
            schema, metadata = pq.read_schema(file.path), pq.read_metadata(file.path)
            geometries = json.loads((metadata.metadata or {}).get(b"geo", "{}")).get("columns", {})
            utc_names = frozenset(_iter_utc_names(metadata))
        except pa.ArrowException, OSError, ValueError:
            # Not chained: the cause may quote the file's name.
            raise InputError(
                f"{file.label} is a truncated, corrupt or compressed Parquet file. Export it again."
            ) from None
        paths: dict[str, FieldPath] = {}
        for index, name in enumerate(schema.names):
            paths.setdefault(name, (index,))
        for index, field in enumerate(schema):
            if field.name not in geometries:
                paths = paths | dict(_iter_nested_paths(field.name, field.type, (index,)))
        return cls(paths, tuple(map(str, schema.types)), geometries, utc_names)

    def get_crs(self, name: str | None) -> str | None:
        """Return the coordinate reference system of the geometry column `name`, if it has one."""
        crs = self.geometries.get(name or "", {}).get("crs")
        return json.dumps(crs) if isinstance(crs, dict) else crs


def _iter_nested_paths(
    name: str, data_type: pa.DataType, path: FieldPath
) -> Iterator[tuple[str, FieldPath]]:
    for index, field in enumerate(data_type if pa.types.is_struct(data_type) else ()):
        yield f"{name}.{field.name}", (*path, index)
        yield from _iter_nested_paths(f"{name}.{field.name}", field.type, (*path, index))


def _iter_utc_names(metadata: pq.FileMetaData) -> Iterator[str]:
    """Yield the columns that are adjusted to UTC, or are INT96, which Spark and Hive write in UTC.

    Arrow also writes INT96 on request, and records separately whether such a column is naive.
    """
    properties = metadata.metadata or {}
    naive_names = set()
    is_from_spark = any(key.startswith(b"org.apache.spark") for key in properties)
    if b"ARROW:schema" in properties and not is_from_spark:
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(properties[b"ARROW:schema"])))
        naive_names = {f.name for f in schema if pa.types.is_timestamp(f.type) and not f.type.tz}
    for column in map(metadata.schema.column, range(metadata.num_columns)):
        is_adjusted = column.logical_type.type == "TIMESTAMP" and json.loads(
            column.logical_type.to_json()
        ).get("isAdjustedToUTC")
        if (is_adjusted or column.physical_type == "INT96") and column.path not in naive_names:
            yield column.path
