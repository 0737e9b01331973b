"""Volumes and speeds by road and period, occupied and empty."""

from functools import reduce
from operator import add
from pathlib import Path

import geopandas
import pandas as pd
import pyarrow as pa

from ghostfleet_assets.accuracy.traffic import RoadTraffic
from ghostfleet_assets.analysis.output_files import ExportResult, require_suffix, stage_outputs
from ghostfleet_assets.analysis.release_reader import ReleaseReader, to_unix_s
from ghostfleet_assets.analysis.time_selection import TimeSelection
from ghostfleet_assets.core.arrays import Floats
from ghostfleet_assets.export.constants import EMPTY_ROUTES_FILE, ROUTES_FILE

_ROAD_COLUMNS = ["edge_id", "from_node", "to_node", "name", "highway", "length_m", "free_flow_kmh"]
_COLUMN_SUFFIXES = ("", "_low", "_high")


def export_segments(
    release: ReleaseReader, output_file: Path, selection: TimeSelection, *, overwrite: bool
) -> ExportResult:
    """Write one row for each road and period. A trip counts in the period in which it enters."""
    require_suffix(output_file, (".parquet", ".gpkg"))
    warnings = []
    with stage_outputs([output_file], release.directory, overwrite=overwrite) as (file,):
        roads = release.read_roads()
        length_m = roads["length_m"].to_numpy()
        measures = [_estimate_measures(release, ROUTES_FILE, length_m, selection)]
        if release.has_empty_legs:
            empty = _estimate_measures(release, EMPTY_ROUTES_FILE, length_m, selection)
            measures.append(empty.add_prefix("empty_"))
        else:
            warnings.append("This release has no empty driving, so there are no empty_ columns.")
        rows = pd.concat(
            [
                roads[[*_ROAD_COLUMNS, "geometry"]].assign(period=period)
                for period in selection.periods
            ],
            ignore_index=True,
        )
        segments = rows.join(measures)
        segments["geometry"] = segments.pop("geometry")
        segments = geopandas.GeoDataFrame(segments, geometry="geometry", crs=roads.crs)
        if file.suffix.lower() == ".parquet":
            segments.to_parquet(file, index=False, compression="zstd")
        else:
            segments.to_file(file, driver="GPKG", layer="segments", use_arrow=True)
    return ExportResult([output_file], len(segments), warnings)


def _estimate_measures(
    release: ReleaseReader,
    routes_file: str,
    length_m: Floats,
    selection: TimeSelection,
) -> pd.DataFrame:
    """Return the volumes and speeds of all roads in the first period, then in the next."""

    def sum_routes(routes: pa.Table) -> RoadTraffic:
        return RoadTraffic.from_traversals(
            routes["edge_id"].to_numpy(),
            routes["step"].to_numpy() == 0,
            to_unix_s(routes["entry_time"]),
            selection.find_bins(release.to_local_s(routes["entry_time"])),
            (len(length_m), selection.bin_count),
        )

    traffic = reduce(add, map(sum_routes, release.iter_routes(routes_file)))
    total, estimator, tables = traffic.sum_bins(), release.estimator, []
    is_empty = routes_file == EMPTY_ROUTES_FILE
    for bins in selection.periods.values():
        period = traffic.sum_bins(bins)
        estimates = {
            "volume": estimator.estimate_volumes(period.volumes, total.volumes, is_empty=is_empty),
            "speed_kmh": estimator.estimate_speeds(
                period.compute_speeds_kmh(length_m),
                period.timed_counts,
                total.timed_counts,
                is_empty=is_empty,
            ),
        }
        columns = {
            name + suffix: values.round(4)
            for name, bounded in estimates.items()
            for suffix, values in zip(_COLUMN_SUFFIXES, bounded, strict=True)
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)
