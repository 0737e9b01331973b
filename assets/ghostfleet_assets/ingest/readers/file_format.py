"""Detection of a GPS file's format from its first lines or its Parquet schema."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from pyproj import CRS
from pyproj.exceptions import CRSError

from ghostfleet_assets.core.projection import WGS84
from ghostfleet_assets.ingest.readers.archives import decompress_stream, open_file
from ghostfleet_assets.ingest.readers.columns import (
    ColumnMapping,
    find_missing_roles,
    resolve_columns,
)
from ghostfleet_assets.ingest.readers.files import GpsFile
from ghostfleet_assets.ingest.readers.parquet_schema import FieldPath, ParquetSchema
from ghostfleet_assets.ingest.readers.time_zones import find_declared_offset_s
from ghostfleet_resources.errors import InputError, SettingsError
from ghostfleet_resources.settings.inputs import FILE_NAME_COLUMN, ColumnSettings, GpsSettings

_SAMPLE_BYTES = 32_768
_SAMPLE_LINES = 50
_DELIMITERS = (",", ";", "\t", "|", " ")
_MIN_CELL_COUNT = 3
_MAX_LISTED_COLUMNS = 40
_VALUE_PATTERN = re.compile(r"^\W*\d|\d[.,:]\d\d")
_DEGREES_PATTERN = r"\W?\d{1,3}[.,]\d+([eE][-+]?\d+)?"
_DATETIME_PATTERN = r"\d+\D\w+\D\d+.+:\d\d.*"
# Public datasets whose files have no header: each column's name and the pattern of its cells.
_HEADERLESS_FORMATS = {
    "Cabspotting": {
        "lat": _DEGREES_PATTERN,
        "lon": _DEGREES_PATTERN,
        "occupied": "[01]",
        "time": r"\d{9,13}",
    },
    "Rome": {"vehicle": ".+", "time": _DATETIME_PATTERN, "point": r"POINT ?\(.+\)"},
    "T-Drive": {
        "vehicle": ".+",
        "time": _DATETIME_PATTERN,
        "lon": _DEGREES_PATTERN,
        "lat": _DEGREES_PATTERN,
    },
}
_UNSUPPORTED_BINARY_FORMATS = {
    "a workbook, or a ZIP archive without exactly one data file": rb"PK\x03\x04",
    "an Excel workbook": rb"\xd0\xcf\x11\xe0",
    "a SQLite database or a GeoPackage": rb"SQLite format",
    "an Arrow file": rb"ARROW1",
    "a shapefile": rb"\x00\x00\x27\x0a",
    "a TAR archive": rb"(?s).{257}ustar",
    "a bzip2, xz, Zstandard, 7z or RAR archive": rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc|Rar!",
}
_UNSUPPORTED_TEXT_FORMATS = {
    "JSON": r"\s*(\[\s*[\[{]|\{)",
    "GPX": r"(?s)\s*(<\?xml.*)?<gpx",
    "KML": r"(?s)\s*(<\?xml.*)?<kml",
    "XML or HTML": r"(?i)\s*<(\?xml|!doctype|html)",
    "an NMEA log": r"\$G[A-Z]{4},",
}


@dataclass(frozen=True)
class FileFormat:
    """The parameters needed to read a file. Files with equal formats are read in one query.

    Attributes:
        name: "CSV", "Parquet", "Porto", or a key of `_HEADERLESS_FORMATS`.
        column_names: The file's columns, in order. Those after a trailing delimiter are named "".
        columns: The column that has each role.
        delimiter: The cell delimiter, or None for Parquet.
        skip_line_count: The number of lines before the first row, including the header.
        parquet_types: For Parquet, the Arrow type of each top-level column.
        parquet_paths: For Parquet, the location of each of `column_names`.
        crs: The coordinate reference system, or None for WGS 84.
        utc_offset_s: The UTC offset that the file declares for its naive timestamps, if any.
    """

    name: str
    column_names: tuple[str, ...]
    columns: ColumnMapping
    delimiter: str | None = None
    skip_line_count: int = 0
    parquet_types: tuple[str, ...] = ()
    parquet_paths: tuple[FieldPath, ...] = ()
    crs: str | None = None
    utc_offset_s: int | None = None

    @property
    def segmentation_mode(self) -> str:
        """What separates rides: "trip" (trip ids), "occupancy" or "stops" (stay points)."""
        return "trip" if self.columns.trip else "occupancy" if self.columns.occupied else "stops"

    @cached_property
    def named_column_count(self) -> int:
        """The number of columns up to the last one that has a name."""
        return max(index for index, name in enumerate(self.column_names, start=1) if name)


def group_by_format(files: Sequence[GpsFile], gps: GpsSettings) -> dict[FileFormat, list[GpsFile]]:
    """Detect the format of each file, and group the files by it. Blank files are omitted.

    Raises:
        InputError: A file is unreadable, has an unsupported format, or lacks a required column.
    """
    configured = gps.columns
    if gps.vehicle_pattern:
        configured = configured.model_copy(update={"vehicle": FILE_NAME_COLUMN})
    groups: dict[FileFormat, list[GpsFile]] = {}
    for file in files:
        if file_format := _detect_format(file, configured, gps.encoding):
            _require_columns(file, file_format, configured)
            columns = file_format.columns
            offset_s = find_declared_offset_s([columns.time, columns.date], gps.time_format)
            file_format = replace(
                file_format,
                crs=_normalize_crs(gps.crs or file_format.crs),
                utc_offset_s=file_format.utc_offset_s if offset_s is None else offset_s,
            )
            groups.setdefault(file_format, []).append(file)
    return groups


def split_line(line: str, delimiter: str) -> list[str]:
    """Split one CSV row leniently. An unclosed quote extends to the end of `line`."""
    if '"' not in line:
        return line.removesuffix("\n").split(delimiter)
    if len(line) > csv.field_size_limit():
        csv.field_size_limit(len(line))
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter != " "))


@cache
def _normalize_crs(definition: str | None) -> str | None:
    """Return the authority code of a CRS if it has one, or None if it is WGS 84."""
    try:
        crs = CRS(definition or WGS84)
    except CRSError as error:
        raise SettingsError(
            f'{definition!r} is not a coordinate system. Set gps.crs to one, such as "EPSG:27700".'
        ) from error
    if crs.equals(WGS84, ignore_axis_order=True):
        return None
    return ":".join(crs.to_authority() or [crs.srs])


def _detect_format(file: GpsFile, configured: ColumnSettings, encoding: str) -> FileFormat | None:
    with open_file(file) as stream:
        head = decompress_stream(stream).read(_SAMPLE_BYTES)
        if head.startswith(b"PAR1"):
            return _detect_parquet_format(file, configured)
        text = head.decode(encoding, errors="replace").removeprefix("\ufeff")
    _require_delimited_text(file, head, text, encoding)
    if not text.strip():
        return None
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=_SAMPLE_LINES)[:_SAMPLE_LINES]
    has_positions = any(isinstance(name, int) for _, name in configured)
    file_format = None if has_positions else _detect_named_format(lines, configured)
    file_format = file_format or _detect_table(lines, configured)
    if file_format is None:
        raise InputError(
            f"{file.label} has no table in its first {_SAMPLE_LINES} lines. It needs a header such "
            "as vehicle_id,timestamp,lon,lat, and cells that are separated by commas, semicolons, "
            f'tabs, bars or spaces. Check gps.path, and gps.encoding = "{encoding}".'
        )
    return _add_unnamed_columns(file_format, lines)


def _require_delimited_text(file: GpsFile, head: bytes, text: str, encoding: str) -> None:
    names = [name for name, start in _UNSUPPORTED_BINARY_FORMATS.items() if re.match(start, head)]
    names += [name for name, start in _UNSUPPORTED_TEXT_FORMATS.items() if re.match(start, text)]
    if names:
        raise InputError(f"{file.label} is {names[0]}. Convert or unpack it to CSV or Parquet.")
    if "\0" in text[:16]:
        raise InputError(
            f'{file.label} is neither Parquet nor {encoding} text. For "Unicode text", set '
            'gps.encoding = "utf-16"; convert any other format to CSV or Parquet.'
        )


def _detect_named_format(lines: list[str], configured: ColumnSettings) -> FileFormat | None:
    """Detect the format from the first line that is a header or a row of a headerless format.

    If no header has all required columns, return the best partial match, for the caller to reject.
    """
    best_match: FileFormat | None = None
    for line_number, line in enumerate(lines, start=1):
        for delimiter in (delimiter for delimiter in _DELIMITERS if delimiter in line):
            cells = _split_cells(line.rstrip(delimiter), delimiter)
            if headerless_name := _match_headerless_format(cells):
                if best_match and len(best_match.column_names) == len(cells):
                    return best_match  # An earlier line is the header of these rows.
                return _build_headerless_format(headerless_name, delimiter, configured)
            candidate = _build_csv_format(cells, configured, delimiter, line_number)
            if not find_missing_roles(candidate.columns, configured):
                return candidate
            if _count_roles(candidate) > (_count_roles(best_match) if best_match else 1):
                best_match = candidate
    return best_match


def _detect_table(lines: list[str], configured: ColumnSettings) -> FileFormat | None:
    """Detect the format without known names: the header, if any, precedes the first row of values.

    A column that has no unique name in a header is named by its position.
    """
    # A space is the last resort, because timestamps and free text contain spaces.
    delimiter = max(_DELIMITERS[:-1], key=lambda delimiter: _count_modal_cells(lines, delimiter))
    if _count_modal_cells(lines, delimiter) < _MIN_CELL_COUNT:
        delimiter = " "
    header: tuple[str, ...] = ()
    for index, line in enumerate(lines):
        cells = _split_cells(line, delimiter)
        if len(cells) < _MIN_CELL_COUNT or not any(cells):
            continue
        if not any(map(_VALUE_PATTERN.search, cells)):
            header = cells
            continue
        cell_count = _count_modal_cells(lines[index:], delimiter)
        names = tuple(
            name if name and header.count(name) == 1 else str(position)
            for position, name in enumerate(header or [""] * cell_count, start=1)
        )
        return _build_csv_format(names, configured, delimiter, index if header else 0)
    return _build_csv_format(header, configured, delimiter, len(lines)) if header else None


def _build_csv_format(
    names: tuple[str, ...], configured: ColumnSettings, delimiter: str, skip_line_count: int
) -> FileFormat:
    columns = resolve_columns(names, configured)
    name = "Porto" if (columns.point or "").upper() == "POLYLINE" else "CSV"
    return FileFormat(name, names, columns, delimiter, skip_line_count)


def _add_unnamed_columns(file_format: FileFormat, lines: list[str]) -> FileFormat:
    """Extend the columns to the usual cell count, if the header or the rows end in blank cells."""
    names, delimiter = file_format.column_names, str(file_format.delimiter)
    header_lines, rows = lines[: file_format.skip_line_count], lines[file_format.skip_line_count :]
    cell_count = _count_modal_cells(rows, delimiter)
    if cell_count > len(names) and (
        _count_modal_cells([row.rstrip(f"{delimiter} ") for row in rows], delimiter) <= len(names)
        or _count_modal_cells(header_lines[-1:], delimiter) >= cell_count
    ):
        return replace(file_format, column_names=names + ("",) * (cell_count - len(names)))
    return file_format


def _count_modal_cells(lines: list[str], delimiter: str) -> int:
    counts = Counter(len(split_line(line, delimiter)) for line in lines if line.strip())
    return counts.most_common(1)[0][0] if counts else 0


def _split_cells(line: str, delimiter: str) -> tuple[str, ...]:
    return tuple(cell.strip() for cell in split_line(line, delimiter))


def _count_roles(file_format: FileFormat) -> int:
    return sum(name in file_format.column_names for name in file_format.columns)


def _match_headerless_format(cells: tuple[str, ...]) -> str | None:
    for name, patterns in _HEADERLESS_FORMATS.items():
        if len(cells) == len(patterns) and all(
            map(re.fullmatch, patterns.values(), cells, strict=True)
        ):
            return name
    return None


def _build_headerless_format(name: str, delimiter: str, configured: ColumnSettings) -> FileFormat:
    column_names = tuple(_HEADERLESS_FORMATS[name])
    if "vehicle" not in column_names:
        configured = configured.model_copy(update={"vehicle": FILE_NAME_COLUMN})
    return FileFormat(name, column_names, resolve_columns(column_names, configured), delimiter)


def _require_columns(file: GpsFile, file_format: FileFormat, configured: ColumnSettings) -> None:
    missing_roles = find_missing_roles(file_format.columns, configured)
    if not missing_roles:
        return
    names = file_format.column_names
    setting_names = " and ".join(f"gps.columns.{role}" for role in missing_roles)
    if file_format.name == "CSV" and not file_format.skip_line_count:
        message = (
            f"{file.label} has {len(names)} columns and no header. Set each of {setting_names} to "
            f"the position of its column, from 1 to {len(names)}, and gps.columns.occupied or "
            "gps.columns.trip too if it has one."
        )
    else:
        message = (
            f"{file.label} has no column for {setting_names}. Set each to the name or the position "
            f"(from 1) of one of its columns: {', '.join(map(repr, names[:_MAX_LISTED_COLUMNS]))}."
        )
    if "vehicle" in missing_roles:
        message += (
            f' If each vehicle has its own file, use "{FILE_NAME_COLUMN}"; if its id is a part of '
            "the path, set gps.vehicle_pattern."
        )
    if any("\ufffd" in name for name in names):
        message += " The header is not in gps.encoding."
    raise SettingsError(message)


def _detect_parquet_format(file: GpsFile, configured: ColumnSettings) -> FileFormat:
    schema = ParquetSchema.from_file(file)
    columns = resolve_columns(tuple(schema.paths), configured)
    return FileFormat(
        "Parquet",
        tuple(schema.paths),
        columns,
        parquet_types=schema.types,
        parquet_paths=tuple(schema.paths.values()),
        crs=schema.get_crs(columns.point),
        utc_offset_s=0 if columns.time in schema.utc_names else None,
    )
