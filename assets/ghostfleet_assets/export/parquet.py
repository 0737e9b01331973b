"""Writes Parquet and GeoParquet files in chunks, and compares a file with such chunks."""

import json
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ghostfleet_assets.core.arrays import Floats

# A dictionary makes the columns that have few distinct values smaller, and the others slower.
_DICTIONARY_COLUMNS = ["step", "from_node", "to_node", "length_m", "edge_id", "name", "highway"]


def to_timestamps(time_s: Floats, timezone: str | None = "UTC") -> pa.Array:
    """Round seconds since 1970 to timestamps in milliseconds."""
    return pa.array(np.rint(time_s * 1000).astype(np.int64), pa.timestamp("ms", timezone))


def add_geo_metadata(table: pa.Table, geometry_type: str, lon: Floats, lat: Floats) -> pa.Table:
    """Declare the WKB column `geometry` as GeoParquet, with the extent of `lon` and `lat`."""
    # Without a "crs" key, GeoParquet defaults to longitude and latitude on WGS 84.
    geometry = {
        "encoding": "WKB",
        "geometry_types": [geometry_type],
        "bbox": [lon.min(), lat.min(), lon.max(), lat.max()],
    }
    metadata = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": geometry}}
    return table.replace_schema_metadata({"geo": json.dumps(metadata)})


def write_parquet(chunks: Iterable[pa.Table], file: Path) -> None:
    """Write one or more `chunks` that have the same schema, holding one in memory at a time."""
    remaining_chunks = iter(chunks)
    first_chunk = next(remaining_chunks)
    schema = first_chunk.schema
    with pq.ParquetWriter(
        file,
        schema,
        compression="zstd",
        use_dictionary=_DICTIONARY_COLUMNS,
        column_encoding={
            field.name: "DELTA_BINARY_PACKED"
            for field in schema
            if pa.types.is_timestamp(field.type)
        },
        write_statistics=[name for name in schema.names if name != "geometry"],
    ) as writer:
        for chunk in chain([first_chunk], remaining_chunks):
            writer.write_table(chunk)


def find_difference(file: Path, expected_chunks: Iterable[pa.Table]) -> str | None:
    """Compare `file` with `expected_chunks`, value by value and in bounded memory.

    Returns:
        What differs, such as "column lon", or None if the rows, columns and metadata are equal.
    """
    with pq.ParquetFile(file) as parquet:
        batches, unread = parquet.iter_batches(), parquet.schema_arrow.empty_table()
        for expected in expected_chunks:
            if not unread.schema.equals(expected.schema):
                return "list of columns"
            if (unread.schema.metadata or {}) != (expected.schema.metadata or {}):
                return "metadata"
            while len(unread) < len(expected):
                if (batch := next(batches, None)) is None:
                    return "number of rows"
                unread = pa.concat_tables([unread, pa.table(batch)])
            actual, unread = unread[: len(expected)], unread[len(expected) :]
            for name in expected.column_names:
                if not actual[name].equals(expected[name]):
                    return f"column {name}"
        return "number of rows" if len(unread) or next(batches, None) is not None else None
