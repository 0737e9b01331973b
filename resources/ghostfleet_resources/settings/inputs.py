"""Settings for the input files, trip segmentation and the holdout split."""

import re
import zoneinfo
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from ghostfleet_resources.settings.section import Section

FILE_NAME_COLUMN = "<file name>"
"""The value of `gps.columns.vehicle` or `gps.columns.date` that reads it from the file's path."""
NON_PARSING_SETTINGS = {"path", "interval_s", "first_day", "last_day", "new_vehicle_ids_from"}
"""The `[gps]` settings that do not change how a row is interpreted."""

_Column = str | Annotated[int, Field(ge=1, strict=True)] | None


class ColumnSettings(Section):
    """The input's columns, each by its name or its position from 1, as in a file without a header.

    A nested name has dots, such as "position.latitude". An unset column is detected from common
    names; "" means no column.
    """

    vehicle: _Column = None
    """The vehicle id, or "<file name>" if each vehicle has its own file."""
    time: _Column = None
    """The timestamp of the fix: a date and time, or Unix time."""
    date: _Column = None
    """The date, if `time` contains only the time of day; or "<file name>" if each file's path has
    its date, with the year first."""
    lon: _Column = None
    """The longitude, or the easting if gps.crs is set."""
    lat: _Column = None
    """The latitude, or the northing if gps.crs is set."""
    lon_hemisphere: _Column = None
    """E or W, if the longitude has no sign. Optional."""
    lat_hemisphere: _Column = None
    """N or S, if the latitude has no sign. Optional."""
    point: _Column = None
    """Instead of lon and lat: a GeoParquet geometry, or WKT such as POINT (lon lat)."""
    occupied: _Column = None
    """Whether a passenger is on board. Optional."""
    trip: _Column = None
    """The ride's id, blank between rides. Optional."""
    valid: _Column = None
    """Whether the receiver had a fix. A row with false, 0, "no", "invalid" or "V" is dropped.
    Optional."""


class GpsSettings(Section):
    """The fleet's raw GPS."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: str = Field(min_length=1)
    """A file, directory or glob. A relative path is resolved against the workspace."""
    timezone: str
    """The fleet's IANA time zone, which defines local days and hours."""
    interval_s: float | None = Field(None, gt=0)
    """The feed's nominal time between fixes, in seconds. A value set here is public. If unset, the
    release's interval is estimated from noisy counts."""
    first_day: date | None = None
    """The first day to read, such as 2024-03-01. A date set here is public. If unset, reading
    starts on the feed's first day, and the release's first day is estimated from noisy counts."""
    last_day: date | None = None
    """The last day to read, which you declare complete. A date set here is public. If unset,
    reading ends on the feed's last complete day, and the release's last day is estimated from
    noisy counts."""
    new_vehicle_ids_from: date | None = None
    """The day from which the fleet's vehicle ids changed, such as after a new supplier. Without
    it, a run stops when no known vehicle id is left."""
    clock: Literal["local", "utc", "declared"] = "local"
    """The time zone of timestamps without a UTC offset: "local" (gps.timezone), "utc", or
    "declared": what each file's column name or Parquet type says, and otherwise local. If unset, a
    file that declares another time zone is an error."""
    day_first: bool | None = None
    """Whether 01/02/2024 is 1 February; either value means that the year is last. If unset, it is
    inferred; ambiguous dates are an error."""
    fixed_date: date | None = None
    """The date of every fix, if the files have only the time of day."""
    time_format: str | None = None
    """A strptime format, such as "%d%m%y %H%M%S", for timestamps whose format is not detected."""
    crs: str | None = None
    """The coordinate reference system, such as "EPSG:27700". If unset, a GeoParquet file's own, and
    otherwise WGS 84."""
    swap_axes: bool = False
    """Whether to swap the two coordinates, for files that have them in the wrong order."""
    coordinate_unit: Literal[
        "degrees",
        "degrees_e5",
        "degrees_e6",
        "degrees_e7",
        "milliarcseconds",
        "semicircles",
        "degrees_minutes",
    ] = "degrees"
    """The unit of longitude and latitude: "degrees"; "degrees_e5", "degrees_e6" or "degrees_e7"
    (degrees times 10 to that power); "milliarcseconds"; "semicircles"; or "degrees_minutes"
    (ddmm.mmmm, as in NMEA)."""
    encoding: str = "utf-8"
    """The encoding of text files: any of Python's codecs, such as "cp1252", "utf-16" or "gbk"."""
    vehicle_pattern: str | None = None
    """A regular expression whose one group is the vehicle id, searched for in each file's path
    below the directory of gps.path: "^([^_]+)_" for cab1_2024-05-14.csv, or "^([^/]+)/" for
    cab1/2024-05-14.csv."""
    numeric_vehicle_ids: bool | None = None
    """Whether 7, 007 and 7.0 are one vehicle, 7. If unset they differ, and ids that look like two
    spellings of one vehicle are an error."""
    no_trip_values: tuple[str, ...] = ()
    """The trip ids that mean no ride, such as "0", besides a blank, -1 and spellings of NULL."""
    occupied_values: tuple[str, ...] = ()
    """The occupancy values that mean occupied; all others mean vacant. If empty, common values such
    as 1, "true" and "hired" are detected."""
    columns: ColumnSettings = ColumnSettings()

    @field_validator("timezone")
    @classmethod
    def _validate_timezone(cls, timezone: str) -> str:
        try:
            zoneinfo.ZoneInfo(timezone)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError) as error:
            raise ValueError(
                f"{timezone!r} is not an IANA time zone, such as Europe/Lisbon"
            ) from error
        return timezone

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "text".encode(encoding)
        except (LookupError, ValueError) as error:
            raise ValueError(f"{encoding!r} is not a text codec, such as cp1252") from error
        return encoding

    @field_validator("vehicle_pattern")
    @classmethod
    def _validate_vehicle_pattern(cls, pattern: str | None) -> str | None:
        try:
            group_count = 1 if pattern is None else re.compile(pattern).groups
        except re.PatternError as error:
            raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error
        if group_count != 1:
            raise ValueError(f"{pattern!r} has {group_count} groups in parentheses, and needs 1")
        return pattern

    @model_validator(mode="after")
    def _validate_compatibility(self) -> Self:
        if self.vehicle_pattern and self.columns.vehicle not in (None, FILE_NAME_COLUMN):
            raise ValueError(
                f'gps.vehicle_pattern needs gps.columns.vehicle = "{FILE_NAME_COLUMN}"'
            )
        if self.fixed_date and self.columns.date:
            raise ValueError("gps.fixed_date and gps.columns.date cannot both be set")
        return self

    @model_validator(mode="after")
    def _validate_day_range(self) -> Self:
        if self.first_day and self.last_day and self.first_day > self.last_day:
            raise ValueError(
                f"gps.first_day = {self.first_day} is after gps.last_day = {self.last_day}"
            )
        return self


class RoadSettings(Section):
    """The public road map."""

    source: str = Field(min_length=1)
    """A GraphML, OSM XML or PBF file; or, to download once, a place name or a bounding box as
    "west,south,east,north"."""
    nominatim_url: str | None = None
    """The Nominatim server that geocodes a place name. If unset, OpenStreetMap's."""
    overpass_url: str | None = None
    """The Overpass server from which roads are downloaded. If unset, the public Overpass API."""


class TripSettings(Section):
    """Trip segmentation, and the limits that real and synthetic trips must meet."""

    max_gap_s: float = Field(300, gt=0)
    """A longer gap between fixes splits a ride into separate trips."""
    min_fixes: int = Field(3, ge=3)
    """Trips with fewer fixes are dropped."""
    min_length_m: float = Field(200, gt=0)
    """Trips with a shorter length are dropped."""
    min_duration_s: float = Field(60, gt=0)
    """Trips with a shorter duration are dropped."""
    max_duration_s: float = Field(7200, gt=0, le=86_400)
    """Rides with a longer duration are dropped."""
    max_speed_mps: float = Field(45, gt=0)
    """A fix that implies a higher speed is dropped as an outlier."""
    stop_radius_m: float = Field(50, gt=0)
    """Without occupancy or trip ids: the radius of a stay point, within which a vehicle counts as
    stopped."""
    stop_duration_s: float = Field(180, gt=0)
    """Without occupancy or trip ids: the minimum duration of a stay point, which ends a trip."""

    @model_validator(mode="after")
    def _validate_duration_range(self) -> Self:
        if self.min_duration_s >= self.max_duration_s:
            raise ValueError(
                f"trips.min_duration_s = {self.min_duration_s:g} must be below "
                f"trips.max_duration_s = {self.max_duration_s:g}"
            )
        return self


class HoldoutSettings(Section):
    """The vehicles excluded from training, which the gates use as a reference."""

    share: float = Field(0.2, gt=0, lt=1)
    """The fraction of vehicles held out. While it is unchanged, no vehicle moves between the
    training set and the holdout."""
