"""A table with one row for each ride, like those that cities publish."""

from pathlib import Path

import numpy as np
import pandas as pd

from ghostfleet_assets.analysis.output_files import (
    ExportResult,
    require_suffix,
    stage_outputs,
    write_table,
)
from ghostfleet_assets.analysis.release_reader import ReleaseReader
from ghostfleet_assets.analysis.time_selection import TimeSelection
from ghostfleet_assets.analysis.zones import ZoneSource, assign_zones
from ghostfleet_assets.export.constants import TRIPS_FILE

_ENDS = ("origin", "destination")
_COORDINATE_COLUMNS = [f"{end}_{axis}" for end in _ENDS for axis in ("lon", "lat")]


def export_trip_table(
    release: ReleaseReader,
    output_file: Path,
    source: ZoneSource | None,
    selection: TimeSelection,
    *,
    overwrite: bool,
) -> ExportResult:
    """Write the rides that start in the selected times, in order, with their zones if any."""
    require_suffix(output_file, (".csv", ".parquet"))
    with stage_outputs([output_file], release.directory, overwrite=overwrite) as (file,):
        trips = release.read_table(TRIPS_FILE).sort_by("start_time")
        rides, warnings = trips.to_pandas(), []
        start_local_s = release.to_local_s(trips["start_time"])
        end_local_s = release.to_local_s(trips["end_time"])
        table = rides[["trip_id", "vehicle_id", "shift_id"]].assign(
            start_local=start_local_s.astype(np.int64).astype("datetime64[s]"),
            end_local=end_local_s.astype(np.int64).astype("datetime64[s]"),
            start_time=rides["start_time"].dt.as_unit("s"),
            **rides[["duration_s", "distance_m"]].round().astype(np.int64),
            **rides[_COORDINATE_COLUMNS].round(6),
            **rides[[f"{end}_external" for end in _ENDS]],
            expansion_factor=release.estimator.expansion_factor,
        )
        if source:
            zones = assign_zones(trips, source)
            warnings = zones.warnings
            for end, indices in zip(_ENDS, (zones.origins, zones.destinations), strict=True):
                table[f"{end}_zone"] = pd.Categorical.from_codes(indices, zones.names)
        table = table[selection.mask_selected(start_local_s)]
        write_table(table, file)
    return ExportResult([output_file], len(table), warnings)
