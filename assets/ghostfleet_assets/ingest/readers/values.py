"""SQL that parses a row's vehicle, position, ride and validity."""

from ghostfleet_assets.ingest.readers.paths import extract_vehicle_id
from ghostfleet_assets.ingest.readers.source import SourceTable
from ghostfleet_assets.ingest.readers.sql import Column, quote_list
from ghostfleet_resources.settings.inputs import FILE_NAME_COLUMN, GpsSettings

_WKT_POINT_PATTERN = r"(?i)POINT ?Z?M? ?\( ?(\S+) ([^\s)]+)"
_TRUE_VALUES = ("true", "t", "yes", "y", "on")
_FALSE_VALUES = ("false", "f", "no", "n", "off")
_OCCUPIED_VALUES = (*_TRUE_VALUES, "occupied", "hired", "busy", "engaged")
_VACANT_VALUES = (*_FALSE_VALUES, "vacant", "free", "empty", "available", "for hire")
_INVALID_VALUES = (*_FALSE_VALUES, "invalid", "v", "void")  # NMEA's status is A or V.
# How databases, programming languages and spreadsheets write a missing value.
_NULL_VALUES = (
    "",
    *[
        r"null",
        r"\n",
        r"none",
        r"nil",
        r"na",
        r"n/a",
        r"#n/a",
        r"<na>",
        r"nan",
        r"undefined",
        r"[]",
        r"{}",
        r"-",
        r"-1",
    ],
)
# Above these, a float cannot hold every integer.
_MAX_EXACT_INTEGERS = {"FLOAT": 2**24, "DOUBLE": 2**53}
_UNITS_PER_DEGREE = {
    "degrees_e5": 1e5,
    "degrees_e6": 1e6,
    "degrees_e7": 1e7,
    "milliarcseconds": 3.6e6,
    "semicircles": 2**31 / 180,
}


def build_vehicle_sql(source: SourceTable, gps: GpsSettings) -> str:
    """Return the SQL for the vehicle id.

    The holdout split and the ledger hash the id, so its spelling must never change by default.
    """
    name = source.file_format.columns.vehicle
    if name == FILE_NAME_COLUMN:
        vehicle_ids = [extract_vehicle_id(file, gps.vehicle_pattern) for file in source.files]
        column = source.build_file_column(vehicle_ids)
        text = column.sql
    else:
        column = source.get_column(name)
        text = f"nfc_normalize({column.text_sql})"
    if column.type == "DOUBLE":  # pandas stores integers as floats if a value is missing.
        text = column.integer_text_sql
    if gps.numeric_vehicle_ids:
        text = rf"regexp_replace({Column(text).integer_text_sql}, '^0+(\d+)$', '\1')"
    if limit := _MAX_EXACT_INTEGERS.get(column.type):
        # The exponent marks the id as rounded, for the plausibility check to reject.
        rounded = f"printf('%.1E', {column.sql})"
        text = f"if(isfinite({column.sql}) AND abs({column.sql}) > {limit}, {rounded}, {text})"
    return text


def build_position_sql(source: SourceTable, gps: GpsSettings) -> tuple[str, str]:
    """Return the SQL for x and for y. For Porto, they refer to the column `point`."""
    columns = source.file_format.columns
    axes = []
    hemispheres = (columns.lon_hemisphere, columns.lat_hemisphere)
    for number, hemisphere in zip(_build_numbers_sql(source), hemispheres, strict=True):
        axis = _convert_to_degrees(number, gps.coordinate_unit)
        if hemisphere:
            letter = f"upper(left({source.get_column(hemisphere).text_sql}, 1))"
            axis = f"if({letter} IN ('S', 'W'), -abs({axis}), {axis})"
        axes.append(axis)
    x, y = axes
    return (y, x) if gps.swap_axes else (x, y)


def build_ride_sql(source: SourceTable, gps: GpsSettings) -> str:
    """Return the SQL for the `ride` column, which is NULL if the occupancy value is unknown."""
    columns = source.file_format.columns
    ride = "1"
    if columns.trip:
        trip_id = source.get_column(columns.trip).integer_text_sql
        placeholders = _quote_spellings((*_NULL_VALUES, *gps.no_trip_values))
        ride = f"if(lower(coalesce({trip_id}, '')) IN {placeholders}, 0, hash({trip_id}) | 1)"
    if not columns.occupied:
        return ride
    occupancy = source.get_column(columns.occupied)
    text, number = f"lower({occupancy.text_sql})", occupancy.number_sql
    if gps.occupied_values:
        values = _quote_spellings(gps.occupied_values)
        return f"if(lower({occupancy.integer_text_sql}) IN {values}, {ride}, 0)"
    # Any positive passenger count means occupied, but a status code above 1 is ambiguous.
    max_value = 99 if "passenger" in columns.occupied.lower() else 1
    return f"""CASE
        WHEN {occupancy.sql}::VARCHAR = '0' THEN 0
        WHEN {occupancy.sql}::VARCHAR = '1' THEN {ride}
        WHEN {text} IN {quote_list(_VACANT_VALUES)} OR {number} = 0 THEN 0
        WHEN {text} IN {quote_list(_OCCUPIED_VALUES)} OR {number} BETWEEN 1 AND {max_value}
            THEN {ride}
    END"""


def build_invalid_fix_sql(source: SourceTable) -> str:
    """Return SQL that is true if the row's validity flag says that the receiver had no fix."""
    if not (name := source.file_format.columns.valid):
        return "false"
    flag = source.get_column(name)
    return f"lower({flag.text_sql}) IN {quote_list(_INVALID_VALUES)} OR {flag.number_sql} = 0"


def _build_numbers_sql(source: SourceTable) -> tuple[str, str]:
    columns = source.file_format.columns
    if source.file_format.name == "Porto":
        return "point[1]", "point[2]"
    if not columns.point:
        lon, lat = source.get_column(columns.lon), source.get_column(columns.lat)
        return _build_coordinate_sql(lon), _build_coordinate_sql(lat)
    point = source.get_column(columns.point)
    if point.type.startswith("STRUCT"):  # GeoArrow.
        return f"{point.sql}.x", f"{point.sql}.y"
    wkt = f"try(st_geomfromwkb({point.sql}))::VARCHAR" if point.type == "BLOB" else point.text_sql
    axes = f"regexp_extract({wkt}, '{_WKT_POINT_PATTERN}', ['first', 'second'])"
    first, second = (Column(f"{axes}.{axis}").number_sql for axis in ("first", "second"))
    return (second, first) if source.file_format.name == "Rome" else (first, second)


def _build_coordinate_sql(column: Column) -> str:
    """Parse a number that may have a degree sign, and a hemisphere before or after it."""
    if column.type != "VARCHAR":
        return column.number_sql
    magnitude = Column(f"trim({column.sql}, 'NSEW° ')").number_sql
    signed = f"if(regexp_matches({column.sql}, '[SW]'), -abs({magnitude}), {magnitude})"
    return f"coalesce(try_cast({column.sql} AS DOUBLE), {signed})"


def _convert_to_degrees(number: str, unit: str) -> str:
    if unit == "degrees_minutes":
        return f"(trunc({number} / 100) + ({number} - 100 * trunc({number} / 100)) / 60)"
    if unit in _UNITS_PER_DEGREE:
        return f"({number} / {_UNITS_PER_DEGREE[unit]}::DOUBLE)"
    return number


def _quote_spellings(values: tuple[str, ...]) -> str:
    """Return a SQL list of `values` in lower case, with each as `integer_text_sql` spells it."""
    spellings = {value.strip().lower() for value in values}
    for value in tuple(spellings):
        whole, _, fraction = value.partition(".")
        if whole.removeprefix("-").isdecimal() and not fraction.strip("0"):
            spellings.add(whole)
    for synonyms in ({"1", "true"}, {"0", "false"}):
        if spellings & synonyms:
            spellings |= synonyms
    return quote_list(sorted(spellings))
