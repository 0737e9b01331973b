"""Mapping of an input file's columns to roles, such as vehicle, time and longitude.

A role is a field of `ColumnSettings`.
"""

import re
import unicodedata
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from ghostfleet_resources.settings.inputs import FILE_NAME_COLUMN, ColumnSettings

# Each role's common column names, most likely first, in the form that `_normalize_name` returns.
_ALIASES = {
    "vehicle": "vehicleid vehicle taxiid taxi cabid cab carid car vehid vid vehicleno "
    "vehiclenumber vehiclenum taxino medallion plate licenseplate numberplate vin unitid unit "
    "deviceid device imei assetid driverid driver id",
    "time": "timestamp datetime time gpstime gpstimestamp gpsdatetime recordedat fixtime "
    "eventtime localtime unixtime epoch ts t utctimestamp utcdatetime utctime date",
    "date": "date gpsdate day utcdate",
    "lon": "lon longitude lng long gpslon gpslng gpslongitude x easting",
    "lat": "lat latitude gpslat gpslatitude y northing",
    "lon_hemisphere": "ew eastwest lonhemisphere",
    "lat_hemisphere": "ns northsouth lathemisphere",
    "point": "geometry geom point wkt position location polyline",
    "occupied": "occupied occupancy isoccupied hired ishired passenger haspassenger "
    "passengers passengercount occupancystatus meter meteron status",
    "trip": "tripid trip rideid ride orderid bookingid journeyid",
    "valid": "valid isvalid gpsvalid fixvalid validfix validity",
}
_ALIAS_SUFFIXES = ("", "utc", "local", "s", "ms", "deg", "wgs84", "gmt", "e5", "e6", "e7")
# As the last part of a nested name, these describe its parent: trip.id is not a vehicle id.
_GENERIC_NAMES = ("id", "status", "unit", "valid")
_FILE_NAME_ROLES = ("vehicle", "date")


class ColumnMapping(NamedTuple):
    """The name of one file's column for each role, or None if it has no such column."""

    vehicle: str | None = None
    time: str | None = None
    date: str | None = None
    lon: str | None = None
    lat: str | None = None
    lon_hemisphere: str | None = None
    lat_hemisphere: str | None = None
    point: str | None = None
    occupied: str | None = None
    trip: str | None = None
    valid: str | None = None


@cache
def resolve_columns(column_names: tuple[str, ...], configured: ColumnSettings) -> ColumnMapping:
    """Map each role to one of a file's `column_names`.

    A role that is unset in `configured` is detected from its common names.
    """
    original_names = _index_nested_names(column_names) | {
        _normalize_name(name): name for name in reversed(column_names)
    }
    resolved: dict[str, str | None] = {}
    for role, name in configured:
        if name is None:
            aliases = (stem + end for stem in _ALIASES[role].split() for end in _ALIAS_SUFFIXES)
            matches = [original_names[alias] for alias in aliases if alias in original_names]
            # A struct, such as `vehicle`, is a value only as a point.
            leaves = (m for m in matches if not any(n.startswith(f"{m}.") for n in column_names))
            resolved[role] = next(iter(matches) if role == "point" else leaves, None)
        elif isinstance(name, int):
            resolved[role] = column_names[name - 1] if name <= len(column_names) else None
        elif name in column_names or (name == FILE_NAME_COLUMN and role in _FILE_NAME_ROLES):
            resolved[role] = name
        elif name:
            resolved[role] = original_names.get(_normalize_name(name))
    if resolved.get("date") == resolved.get("time"):
        resolved["date"] = None
    prefers_lonlat = resolved.get("lon") and resolved.get("lat") and not configured.point
    unused_roles = ("point",) if prefers_lonlat or not resolved.get("point") else ("lon", "lat")
    return ColumnMapping(**(resolved | dict.fromkeys(unused_roles)))


def find_missing_roles(resolved: ColumnMapping, configured: ColumnSettings) -> list[str]:
    """Return the roles that are required or configured, but have no column in `resolved`."""
    required_roles = ["vehicle", "time", *([] if resolved.point else ["lon", "lat"])]
    return [
        role
        for role, name in resolved._asdict().items()
        if name is None and (role in required_roles or getattr(configured, role))
    ]


def _index_nested_names(column_names: tuple[str, ...]) -> dict[str, str]:
    """Map each normalized suffix of a dotted name to that name, if no other name shares it."""
    names_by_suffix = defaultdict(list)
    for name in column_names:
        parts = name.split(".")
        for start in range(1, len(parts)):
            names_by_suffix[_normalize_name("".join(parts[start:]))].append(name)
    return {
        suffix: names[0]
        for suffix, names in names_by_suffix.items()
        if len(names) == 1 and suffix not in _GENERIC_NAMES
    }


def _normalize_name(name: str) -> str:
    """Remove case, accents, spaces, punctuation and bracketed units from a column name."""
    without_units = re.sub(r"\(.*\)|\[.*\]", "", unicodedata.normalize("NFKD", name))
    return "".join(filter(str.isalnum, without_units)).casefold()
