"""Origin-destination matrices on the recipient's zones, as a long table or as OMX."""

import itertools
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from ghostfleet_assets.accuracy.intervals import Estimates
from ghostfleet_assets.analysis.output_files import (
    ExportResult,
    require_suffix,
    stage_outputs,
    write_table,
)
from ghostfleet_assets.analysis.release_reader import ReleaseReader
from ghostfleet_assets.analysis.time_selection import TimeSelection
from ghostfleet_assets.analysis.zones import ZoneAssignment, ZoneSource, assign_zones
from ghostfleet_assets.core.arrays import Ints
from ghostfleet_assets.export.constants import TRIPS_FILE
from ghostfleet_resources.errors import InputError

_VALUE_COLUMNS = ("trips", "trips_low", "trips_high")
_OMX_BLOCK_CELL_COUNT = 4_000_000


@dataclass(frozen=True)
class _SparseMatrix:
    """One period's matrix.

    Attributes:
        cells: The increasing flat indices of the cells that have a synthetic trip.
        estimates: Those cells' trips.
        empty_high: The upper bound of every other cell.
    """

    cells: Ints
    estimates: Estimates
    empty_high: float


def export_od_matrix(
    release: ReleaseReader,
    output_file: Path,
    source: ZoneSource,
    selection: TimeSelection,
    *,
    overwrite: bool,
) -> ExportResult:
    """Write the rides between each pair of zones, by the period in which they start."""
    require_suffix(output_file, (".parquet", ".csv", ".omx"))
    with stage_outputs([output_file], release.directory, overwrite=overwrite) as (file,):
        trips = release.read_table(TRIPS_FILE)
        zones = assign_zones(trips, source)
        bins = selection.find_bins(release.to_local_s(trips["start_time"]))
        matrices = _estimate_matrices(release, zones, selection, bins)
        if file.suffix.lower() == ".omx":
            _write_omx(matrices, zones.names, file)
        else:
            write_table(_build_long_table(matrices, zones.names), file)
    row_count = sum(len(matrix.cells) for matrix in matrices.values())
    return ExportResult([output_file], row_count, zones.warnings)


def _estimate_matrices(
    release: ReleaseReader, zones: ZoneAssignment, selection: TimeSelection, bins: Ints
) -> dict[str, _SparseMatrix]:
    cells, trip_cells, totals = np.unique(
        zones.origins * len(zones.names) + zones.destinations,
        return_inverse=True,
        return_counts=True,
    )
    # Zones that no trip uses, such as those beyond the map, say nothing about sparsity.
    cell_count = len(np.unique(zones.origins)) * len(np.unique(zones.destinations))
    estimator, matrices = release.estimator, {}
    for period, is_in_period in selection.periods.items():
        counts = np.bincount(trip_cells[is_in_period[bins]], minlength=len(cells))
        # The appended cell stands for those without any trip.
        estimates = estimator.estimate_flows(
            np.append(counts, 0), np.append(totals, 0), cell_count - len(cells)
        )
        rows = np.flatnonzero(counts)
        matrices[period] = _SparseMatrix(
            cells[rows], Estimates(*(values[rows] for values in estimates)), estimates.high[-1]
        )
    return matrices


def _build_long_table(matrices: dict[str, _SparseMatrix], zone_names: list[str]) -> pd.DataFrame:
    cells = [matrix.cells for matrix in matrices.values()]
    origins, destinations = np.divmod(np.concatenate(cells), len(zone_names))
    periods = np.repeat(np.arange(len(matrices)), list(map(len, cells)))
    values = np.concatenate([matrix.estimates for matrix in matrices.values()], axis=1)
    return pd.DataFrame(
        {
            "origin": pd.Categorical.from_codes(origins, zone_names),
            "destination": pd.Categorical.from_codes(destinations, zone_names),
            "period": pd.Categorical.from_codes(periods, list(matrices)),
            **dict(zip(_VALUE_COLUMNS, values.round(4), strict=True)),
        }
    )


def _write_omx(matrices: dict[str, _SparseMatrix], zone_names: list[str], file: Path) -> None:
    import openmatrix

    zone_count = len(zone_names)
    block_size = max(_OMX_BLOCK_CELL_COUNT // zone_count, 1)
    with openmatrix.open_file(file, "w") as omx:
        for period, matrix in matrices.items():
            suffix = period.replace(":", "").replace("-", "_")
            defaults = (0, 0, matrix.empty_high)
            for column, values, default in zip(
                _VALUE_COLUMNS, matrix.estimates, defaults, strict=True
            ):
                if (name := f"{column}_{suffix}") in omx.list_matrices():
                    raise InputError(f"--periods gives two OMX matrices the name {name!r}.")
                stored = omx.create_matrix(
                    name, (zone_count, zone_count), dtype=np.float64, attrs={"period": period}
                )
                for first_row in range(0, zone_count, block_size):
                    block = np.full(
                        (min(block_size, zone_count - first_row), zone_count), float(default)
                    )
                    offset = first_row * zone_count
                    rows = slice(*np.searchsorted(matrix.cells, [offset, offset + block.size]))
                    block.flat[matrix.cells[rows] - offset] = values[rows]
                    stored[first_row : first_row + len(block)] = block
        omx.create_mapping("zone", _number_zones(zone_names))
        omx.create_mapping("zone_name", np.array([name.encode() for name in zone_names]))


def _number_zones(zone_names: list[str]) -> list[int]:
    """Return the zones' own numbers if all have one, because modeling tools need integer ids."""
    own_names = [name for name in zone_names if not re.fullmatch(r"\(\w+\)", name)]
    numbers = {name: int(name) for name in own_names if re.fullmatch(r"[0-9]{1,9}", name)}
    if len(set(numbers.values())) < len(own_names):
        numbers = {}
    unused_numbers = itertools.count(max(numbers.values(), default=0) + 1)
    return [numbers[name] if name in numbers else next(unused_numbers) for name in zone_names]
