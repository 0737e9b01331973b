"""Streams the stored fixes in the segmenter's order, in batches of whole vehicles."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection

from ghostfleet_assets.core.arrays import Bools
from ghostfleet_assets.ingest.raw_gps import RawGpsDataset
from ghostfleet_assets.ingest.segmentation.segmenter import Tracks
from ghostfleet_assets.ingest.segmentation.time_buckets import BUCKET_S, BUCKET_SQL, TimeBucketIndex

BATCH_ROWS = 500_000


def iter_sorted_batches(
    db: DuckDBPyConnection, fixes: RawGpsDataset, index: TimeBucketIndex, is_selected: Bools
) -> Iterator[pa.Table]:
    """Yield the rows of the buckets that `is_selected` masks. No vehicle spans two batches."""
    ids, buckets = index.vehicle_ids, index.buckets[is_selected]
    db.register("numbers", pa.table({"vehicle": ids, "number": np.arange(len(ids), dtype="i4")}))
    db.register("buckets", pa.table({"bucket": buckets}))
    # The bounds let DuckDB skip whole files.
    bounds = f"time_s BETWEEN {buckets[0] * BUCKET_S} AND {(buckets[-1] + 1) * BUCKET_S}"
    condition = "true" if is_selected.all() else f"{bounds} AND {BUCKET_SQL} IN (FROM buckets)"
    stream = db.sql(f"""
        SELECT number, time_s, x, y, ride
        FROM {fixes.usable_rows_sql} JOIN numbers USING (vehicle)
        WHERE {condition} ORDER BY {", ".join(_get_sort_columns(fixes))}
    """).to_arrow_reader(BATCH_ROWS)
    buffered = stream.schema.empty_table()
    for batch in stream:
        buffered = pa.concat_tables([buffered, pa.table(batch)])
        vehicle = buffered["number"].to_numpy()
        last_vehicle_start = np.searchsorted(vehicle, vehicle[-1])
        yield buffered.slice(0, last_vehicle_start)
        buffered = buffered.slice(last_vehicle_start)
    yield buffered


def to_tracks(rows: pa.Table, fixes: RawGpsDataset) -> Tracks:
    """Convert a batch, breaking ties so that the order of the files does not matter.

    Ties are rare, and more sort keys would slow DuckDB's sort.
    """
    columns = {name: rows[name].to_numpy() for name in rows.column_names}
    sort_columns = _get_sort_columns(fixes)
    is_tied = np.logical_and.reduce([np.diff(columns[name]) == 0 for name in sort_columns])
    if len(tie_starts := np.flatnonzero(is_tied)):
        tied, order = np.union1d(tie_starts, tie_starts + 1), np.arange(len(rows))
        keys = [columns[name][tied] for name in (*sort_columns, "ride", "x", "y")]
        order[tied] = tied[np.lexsort(keys[::-1])]
        columns = {name: column[order] for name, column in columns.items()}
    vehicle, time_s, x, y, ride = columns.values()
    return Tracks(vehicle, time_s, fixes.convert_to_lonlat(np.column_stack([x, y])), ride)


def _get_sort_columns(fixes: RawGpsDataset) -> tuple[str, ...]:
    return (
        ("number", "ride", "time_s") if fixes.segmentation_mode == "trip" else ("number", "time_s")
    )
