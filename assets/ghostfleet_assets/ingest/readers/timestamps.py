"""SQL that parses timestamps: Unix times, spreadsheet serial dates, ISO 8601 and other text."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import product

from ghostfleet_assets.core.calendar import DAY_S
from ghostfleet_assets.ingest.readers.source import SourceTable
from ghostfleet_assets.ingest.readers.sql import Column, quote_list, quote_literal
from ghostfleet_assets.ingest.readers.timestamp_text import TimestampText, build_timestamp_text
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.inputs import GpsSettings

_SAMPLE_ROWS = 100
_UNIX_EPOCH_SERIAL_DATE = 25_569
_ISO_PATTERN = r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d+)?"
# Group 1 is the end of the time of day, and group 2 is the UTC offset.
_ZONE_PATTERN = r"(:\d\d(?:[.,]\d+)?(?: ?[AP]M)?|T\d{6}) ?(?:Z|UTC|GMT)?([+-]\d\d(?::?\d\d)?)?$"
# Groups 1 and 3 are the day and the month, in either order, 2 is the separator, and 4 the year.
_YEAR_LAST_PATTERN = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)")
_TIME_FORMATS = ("%H:%M:%S", "%H:%M:%S.%n", "%H:%M", "%I:%M:%S %p", "%I:%M:%S.%n %p", "%I:%M %p")
_DATE_FORMATS = ("%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y%m%d")


@dataclass(frozen=True)
class TimestampParser:
    """Builds the SQL that parses the timestamps of `source`."""

    source: SourceTable
    gps: GpsSettings

    def build_rows_sql(self) -> str:
        """Return a subquery that adds three columns to the rows of `source`.

        `raw_time` is the unparsed timestamp. `clock_s` is the seconds since 1970, or NULL if it
        cannot be parsed. `is_naive` is true if it has no time zone, so `clock_s` is not in UTC.
        """
        return f"""(
            SELECT *, parsed_time.epoch_s - coalesce(zone_offset_s, 0) AS clock_s,
                   parsed_time.is_naive AND zone_offset_s IS NULL AS is_naive
            FROM (SELECT *, {self._build_parse_sql()} AS parsed_time FROM {self._text.rows_sql}))"""

    def detect_day_first(self) -> bool | None:
        """Return `gps.day_first`, or infer it from the dates if it is unset.

        Returns:
            Whether the day precedes the month, or None if the timestamps do not depend on that.

        Raises:
            SettingsError: The dates fit more than one order of their parts, or none.
        """
        configured = self.gps.day_first
        samples = [match for text in self._samples if (match := _YEAR_LAST_PATTERN.match(text))]
        if self._text.time_format or not samples:
            return configured
        if configured is not None and not any(map(_may_start_with_year, samples)):
            return configured
        query = f"SELECT DISTINCT left({self._text.column.text_sql}, 12) FROM {self._text.rows_sql}"
        dates = self.source.connection.sql(query).fetchall()
        matches = [match for (text,) in dates if (match := _YEAR_LAST_PATTERN.match(text or ""))]
        self._require_year_last(matches)
        return self._infer_day_first(matches) if configured is None else configured

    @cached_property
    def _text(self) -> TimestampText:
        return build_timestamp_text(self.source, self.gps)

    @cached_property
    def _samples(self) -> list[str]:
        """The non-empty timestamps of the first rows, as text."""
        if self._text.column.type != "VARCHAR":
            return []
        query = f"SELECT {self._text.column.text_sql} FROM {self._text.rows_sql}"
        rows = self.source.connection.sql(f"{query} LIMIT {_SAMPLE_ROWS}").fetchall()
        return [text for (text,) in rows if text]

    def _build_parse_sql(self) -> str:
        """Return SQL for a struct with the fields `epoch_s` and `is_naive`."""
        column, time_format = self._text.column, self._text.time_format
        if column.type.startswith("TIMESTAMP"):
            is_aware = column.type.startswith(("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ"))
            return (_mark_utc if is_aware else _mark_naive)(f"epoch({column.sql})")
        if time_format:
            epoch_s = _build_strptime_sql(column.text_sql, quote_literal(time_format))
            return (_mark_utc if "%z" in time_format else _mark_naive)(epoch_s)
        if column.type != "VARCHAR":
            return _build_epoch_sql(column.number_sql)
        formats = _list_formats(self.detect_day_first())
        fallback = _build_text_sql(column, formats)
        # Parsing with a single format is 20 times faster than trying them all.
        if first_format := _detect_first_format(self._samples, formats):
            epoch_s = _build_strptime_sql(column.sql, quote_literal(first_format))
            return f"if({epoch_s} IS NOT NULL, {_mark_naive(epoch_s)}, {fallback})"
        return fallback

    def _require_year_last(self, matches: list[re.Match[str]]) -> None:
        """Reject dates that may start with a two-digit year, unless `gps.day_first` settles it.

        It does not if the last part varies more than the first, as days do and years do not.
        """
        first_count, last_count = (len({match[group] for match in matches}) for group in (1, 4))
        is_settled = self.gps.day_first is not None and last_count <= first_count
        if not is_settled and all(map(_may_start_with_year, matches)):
            raise SettingsError(
                f"{self.source.label} has dates such as 24-05-14, and the order of their parts is "
                "ambiguous. If the year is first, set gps.time_format, such as "
                '"%y-%m-%d %H:%M:%S". If it is last, set gps.day_first to true or false.'
            )

    def _infer_day_first(self, matches: list[re.Match[str]]) -> bool:
        day_first, month_first = (
            any(12 < int(match[group]) <= 31 for match in matches) for group in (1, 3)
        )
        if day_first != month_first:
            return day_first
        # No country writes the month first in dates that are separated by dots.
        if not month_first and all(match[2] == "." for match in matches):
            return True
        raise SettingsError(
            f"{self.source.label} has dates such as 01/02/2024, and they do not show whether the "
            "day or the month comes first. Set gps.day_first to true or false."
        )


def _may_start_with_year(match: re.Match[str]) -> bool:
    year, _, month, day = match.groups()
    return len(year) == len(day) == 2 and 1 <= int(month) <= 12 and 1 <= int(day) <= 31


def _list_formats(day_first: bool | None) -> list[tuple[str, str]]:
    """Return pairs of strptime formats: a date with spaces as separators, and a time of day."""
    date_formats = list(_DATE_FORMATS)
    if day_first is not None:
        date_formats.insert(0, "%d %m %Y" if day_first else "%m %d %Y")
    # Two-digit years are tried first, because %Y would parse 24 as the year 24.
    short_year_formats = [date.replace("%Y", "%y") for date in date_formats if date.endswith(" %Y")]
    return [*product(short_year_formats + date_formats, _TIME_FORMATS), ("%Y%m%d", "%H%M%S")]


def _detect_first_format(values: list[str], formats: list[tuple[str, str]]) -> str | None:
    """Return the strptime format of `values[0]`. Numbers and ISO 8601 are fast, and give None."""
    if not values or ":" not in values[0] or re.match(_ISO_PATTERN, values[0]):
        return None
    for (date_format, time_format), separator in product(formats, "/.- "):
        with suppress(ValueError):
            candidate = f"{date_format.replace(' ', separator)} {time_format}"
            datetime.strptime(values[0], candidate.replace("%n", "%f"))
            return candidate
    return None


def _build_text_sql(column: Column, formats: list[tuple[str, str]]) -> str:
    """Parse a text timestamp of any supported form, trying the fastest forms first."""
    text = column.sql
    # A cast to TIMESTAMP silently ignores a UTC offset or "PM", so a pattern guards each cast.
    naive_cast = f"epoch(try_cast({text} AS TIMESTAMP))"
    aware_cast = f"epoch(try_cast({text} AS TIMESTAMPTZ))"
    return rf"""CASE
        WHEN strlen({text}) = 10 AND try_cast({text} AS BIGINT) >= 1000000000
            THEN {_mark_utc(f"{text}::BIGINT")}
        WHEN regexp_full_match({text}, '{_ISO_PATTERN}') THEN {_mark_naive(naive_cast)}
        WHEN regexp_full_match({text}, '{_ISO_PATTERN}(Z|\+00:?0*)') THEN {_mark_utc(naive_cast)}
        WHEN regexp_full_match({text}, '{_ISO_PATTERN}[+-]\d\d(:?\d\d)?')
            THEN {_mark_utc(aware_cast)}
        WHEN {column.number_sql} IS NOT NULL THEN {_build_epoch_sql(column.number_sql)}
        ELSE {_build_multi_format_sql(f"upper({column.text_sql})", formats)}
    END"""


def _mark_utc(epoch_s: str) -> str:
    return f"{{epoch_s: ({epoch_s})::DOUBLE, is_naive: false}}"


def _mark_naive(epoch_s: str) -> str:
    return f"{{epoch_s: ({epoch_s})::DOUBLE, is_naive: true}}"


def _build_strptime_sql(text: str, formats_sql: str) -> str:
    return f"epoch(try_strptime({text}, {formats_sql}))"


def _build_epoch_sql(number: str) -> str:
    """Parse a spreadsheet serial date, a Unix time in s, ms, us or ns, or YYYYMMDDhhmmss.

    The magnitude identifies the unit, because only one unit gives a plausible date.
    """
    from_serial_date = f"round(({number} - {_UNIX_EPOCH_SERIAL_DATE}) * {DAY_S})"
    from_digits = _build_strptime_sql(f"{number}::BIGINT::VARCHAR", "'%Y%m%d%H%M%S'")
    return f"""CASE
        WHEN {number} BETWEEN 36528 AND 69398 THEN {_mark_naive(from_serial_date)}
        WHEN {number} < 1e10 THEN {_mark_utc(number)}
        WHEN {number} < 1e13 THEN {_mark_utc(f"{number} / 1e3")}
        WHEN {number} < 1e14 THEN {_mark_naive(from_digits)}
        WHEN {number} < 1e16 THEN {_mark_utc(f"{number} / 1e6")}
        ELSE {_mark_utc(f"{number} / 1e9")}
    END"""


def _build_multi_format_sql(text: str, formats: list[tuple[str, str]]) -> str:
    """Normalize upper-case `text`, parse it with one of `formats`, and apply its UTC offset."""
    normalized = text
    for pattern, replacement in (
        (_ZONE_PATTERN, r"\1"),
        (r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ", ""),
        (r"^(\w+)[-/. ]+(\w+)[-/., ]+(\d+)(T|[,.]? +)", r"\1 \2 \3 "),
        (r"(\d)T(\d)", r"\1 \2"),
        (r"(\d),(\d)", r"\1.\2"),
        (r"(\d)\pZ?([AP]M)$", r"\1 \2"),
    ):
        normalized = f"regexp_replace({normalized}, '{pattern}', '{replacement}')"
    epoch_s = _build_strptime_sql(normalized, quote_list(map(" ".join, formats)))
    offset = f"regexp_extract({text}, '{_ZONE_PATTERN}', 2)"
    offset_s = f"-epoch(try_cast('1970-01-01 00:00:00' || {offset} AS TIMESTAMPTZ))"
    return f"""CASE
        WHEN {offset} <> '' THEN {_mark_utc(f"{epoch_s} - ({offset_s})")}
        WHEN regexp_matches({text}, '(Z|UTC|GMT)$') THEN {_mark_utc(epoch_s)}
        ELSE {_mark_naive(epoch_s)}
    END"""
