"""Limits on the fraction of dropped rows. Above one, a setting is wrong rather than the rows."""

from collections import Counter
from pathlib import Path

from ghostfleet_assets.ingest.readers.source import SourceTable
from ghostfleet_assets.ingest.readers.sql import build_read_parquet_sql
from ghostfleet_assets.ingest.readers.timestamp_text import MISSING_DATE_ADVICE
from ghostfleet_resources.errors import InputError

_MAX_PROJECTED_M = 2.1e7
_SCALED_UNITS = '"degrees_e5", "degrees_e6" (millionths), "degrees_e7" or "milliarcseconds"'

# Per drop reason: the maximum fraction of rows, and the error message above it.
_DROP_LIMITS = {
    "wrong_encoding": (
        0.001,
        'are not in gps.encoding. Set it to the file\'s codec, such as gps.encoding = "cp1252" '
        "for Windows in western Europe and the Americas",
    ),
    "malformed_row": (
        1 / 3,
        "have more or fewer cells than the file has columns. A cell that contains the delimiter, "
        "such as a decimal comma, must be quoted",
    ),
    "undeclared_clock": (
        0,
        "have times that the column's name or type, or gps.time_format, declares to be in UTC or "
        'at a fixed offset from it. Set gps.clock = "declared", or "local" to override that',
    ),
    "invalid_fix": (
        0.9,
        'are flagged as invalid. Check gps.columns.valid, or set it to "" to ignore the flag',
    ),
    "no_vehicle": (1 / 3, "have no vehicle id. Check gps.columns.vehicle"),
    "no_date": (1 / 3, f"have a time of day and no date. {MISSING_DATE_ADVICE}"),
    "unknown_time_zone": (1 / 3, "end in a zone abbreviation that gps.timezone does not use"),
    "unreadable_time": (
        1 / 3,
        "have no timestamp that can be parsed. Check gps.columns.time, gps.columns.date and "
        "gps.day_first, or set gps.time_format",
    ),
    "impossible_time": (
        1 / 3,
        "are not from the years 2000 to 2089. Timestamps must be dates or Unix times; check "
        'gps.columns.time, or set gps.time_format, such as "%H%M%S" for a time of day in digits',
    ),
    "no_position": (
        0.9,
        "have no position in decimal numbers. Check gps.columns.lon and gps.columns.lat",
    ),
    "swapped_axes": (
        1 / 3,
        "have a latitude beyond 90, so the axes are swapped. Set gps.swap_axes",
    ),
    "not_degrees": (1 / 3, "have coordinates that are not degrees"),
    "unreadable_occupancy": (
        0.1,
        "have an unknown occupancy value. List the values that mean occupied in "
        'gps.occupied_values, or set gps.columns.occupied = "" to split trips at stops',
    ),
}


def require_drop_limits(source: SourceTable, row_counts: Counter[str], table_file: Path) -> None:
    """Raise `InputError` if one drop reason covers too many rows of `source`.

    Args:
        source: The input files.
        row_counts: Their rows, by drop reason.
        table_file: Their table of fixes.
    """
    total_count = row_counts.total()
    for reason, (max_fraction, message) in _DROP_LIMITS.items():
        if row_counts[reason] > max_fraction * total_count:
            advice = f" {_advise_on_unit(source, table_file)}" if reason == "not_degrees" else ""
            raise InputError(
                f"{source.label}: {row_counts[reason]:,} of {total_count:,} rows {message}.{advice}"
            )


def _advise_on_unit(source: SourceTable, table_file: Path) -> str:
    """Name the unit that most of the coordinates fit."""
    [(has_minutes, is_whole, is_too_large)] = source.connection.sql(f"""
        SELECT mode(abs(x) < 18000 AND abs(y) < 9000 AND abs(x) % 100 < 60 AND abs(y) % 100 < 60),
               mode(x % 1 = 0 AND y % 1 = 0), mode(greatest(abs(x), abs(y)) > {_MAX_PROJECTED_M})
        FROM {build_read_parquet_sql([table_file])} WHERE problem = 'not_degrees'
    """).fetchall()
    if has_minutes:
        return (
            "They fit degrees and minutes (ddmm.mmmm), as GPS receivers write them. Set "
            'gps.coordinate_unit = "degrees_minutes".'
        )
    scaled_advice = f"set gps.coordinate_unit to {_SCALED_UNITS}."
    if is_too_large:
        return f"They fit a fraction of a degree: {scaled_advice}"
    crs_advice = 'If they are projected, set gps.crs to their system, such as "EPSG:27700".'
    return crs_advice + (f" If they are fractions of a degree, {scaled_advice}" if is_whole else "")
