"""Runs the six jitter tests on files: a candidate's, or a before and after pair from any tool."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ghostfleet_assets.core.projection import get_utm_crs
from ghostfleet_assets.core.trips import Trips
from ghostfleet_assets.export.constants import list_fix_files
from ghostfleet_assets.export.reading import read_fixes
from ghostfleet_assets.export.trip_groups import TripGroup
from ghostfleet_assets.gates.exported_files import TIME_TOLERANCE_S, read_group_fixes
from ghostfleet_assets.gates.jitter.boundary import condition_on_boundary, read_boundary
from ghostfleet_assets.gates.jitter.offsets import VehicleOffsets
from ghostfleet_assets.gates.jitter.statistics import run_jitter_tests
from ghostfleet_assets.gates.verdict import CheckStatus, Verdict
from ghostfleet_resources.errors import InputError, RefusedError
from ghostfleet_resources.settings.export import JitterSettings

_SEVERITY = {CheckStatus.PASS: 0, CheckStatus.INSUFFICIENT_DATA: 1, CheckStatus.FAIL: 2}
_POSITION_TOLERANCE_M = 1e-3


@dataclass(frozen=True)
class JitterResult:
    """The observed offsets, and one verdict per test in the order of `JITTER_TESTS`."""

    offsets: VehicleOffsets
    verdicts: list[Verdict]


def check_jitter_files(
    before_file: Path, after_file: Path, settings: JitterSettings, boundary_file: Path | None = None
) -> JitterResult:
    """Test that `after_file` is `before_file` jittered as `settings` declares.

    Rows are paired by vehicle, trip and time. Offsets are measured in the local UTM zone.
    `boundary_file` contains the polygons inside which the jitter was kept, if any.

    Raises:
        InputError: If a file is invalid, or the rows cannot be paired.
    """
    before_fixes, after_fixes = read_fixes(before_file), read_fixes(after_file)
    crs = get_utm_crs(*np.median(before_fixes.lonlat, axis=0))
    before, after = before_fixes.project(crs), after_fixes.project(crs)
    if not (before_fixes.ids.equals(after_fixes.ids) and _have_same_rows(before, after)):
        raise InputError(
            f"The rows of {before_file} ({len(before.xy):,} fixes) and {after_file} "
            f"({len(after.xy):,} fixes) cannot be paired. Both files need the same vehicle_id, "
            "trip_id and timestamp values, in any order."
        )
    offsets = VehicleOffsets.from_positions(before, after.xy, crs, settings)
    if boundary_file:
        boundary = read_boundary(boundary_file, crs)
        offsets = condition_on_boundary(offsets, before, after.xy, boundary)
    return JitterResult(offsets, run_jitter_tests(offsets))


def check_exported_files(
    groups: Sequence[TripGroup],
    directory: Path,
    formats: Sequence[str],
    crs: str,
    settings: JitterSettings,
) -> JitterResult:
    """Test the fixes in `directory` in Parquet and each of `formats`; keep each worst verdict.

    Rides and empty legs are tested together, because a vehicle has one offset for both.

    Raises:
        RefusedError: If a file's rows differ from `groups`, or the formats differ in positions.
    """
    names_by_format = list(
        zip(*(list_fix_files(group.fixes_file, formats) for group in groups), strict=True)
    )
    results = [
        _check_format(groups, [directory / name for name in names], crs, settings)
        for names in names_by_format
    ]
    verdicts = [
        max(test_verdicts, key=lambda verdict: _SEVERITY[verdict.outcome])
        for test_verdicts in zip(*(result.verdicts for result in results), strict=True)
    ]
    offset_xy = np.array([result.offsets.offset_xy for result in results])
    files_differ = np.ptp(offset_xy, axis=0).max() > _POSITION_TOLERANCE_M
    if all(verdict.passed for verdict in verdicts) and files_differ:
        listed = ", ".join(names[0] for names in names_by_format)
        raise RefusedError(f"The candidate's files ({listed}) do not contain the same positions.")
    return JitterResult(results[0].offsets, verdicts)


def _check_format(
    groups: Sequence[TripGroup], files: list[Path], crs: str, settings: JitterSettings
) -> JitterResult:
    exported_xy = np.concatenate(
        [
            read_group_fixes(file, group).project(crs).xy
            for file, group in zip(files, groups, strict=True)
        ]
    )
    sample = Trips.concatenate([group.routed.trips for group in groups])
    offsets = VehicleOffsets.from_positions(sample, exported_xy, crs, settings)
    verdicts = [_annotate_verdict(verdict, files) for verdict in run_jitter_tests(offsets)]
    return JitterResult(offsets, verdicts)


def _have_same_rows(before: Trips, after: Trips) -> bool:
    return (
        np.array_equal(before.offsets, after.offsets)
        and np.array_equal(before.vehicle, after.vehicle)
        and np.abs(before.time_s - after.time_s).max() < TIME_TOLERANCE_S
    )


def _annotate_verdict(verdict: Verdict, files: list[Path]) -> Verdict:
    """Add the files' names and, with too little data, the setting to change."""
    remedy = " Raise release.trips." if verdict.outcome is CheckStatus.INSUFFICIENT_DATA else ""
    metrics = {**verdict.figures, "file": ", ".join(file.name for file in files)}
    return verdict.model_copy(update={"figures": metrics, "reason": verdict.reason + remedy})
