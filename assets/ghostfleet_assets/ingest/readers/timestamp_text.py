"""SQL that assembles each row's timestamp for parsing, with its date and without a zone name."""

import re
from dataclasses import dataclass

from ghostfleet_assets.ingest.readers.paths import extract_date
from ghostfleet_assets.ingest.readers.source import SourceTable
from ghostfleet_assets.ingest.readers.sql import Column, quote_literal
from ghostfleet_assets.ingest.readers.time_zones import get_offsets_by_zone_name
from ghostfleet_resources.errors import SettingsError
from ghostfleet_resources.settings.inputs import FILE_NAME_COLUMN, GpsSettings

TIME_OF_DAY_PATTERN = r"^\d\d?:\d\d"
MISSING_DATE_ADVICE = (
    f'Set gps.columns.date to the column of the date, or to "{FILE_NAME_COLUMN}" if each path '
    "contains it. For a single day, set gps.fixed_date"
)
# Databases export a date with midnight as its time, and a time of day with their epoch as its date.
_MIDNIGHT_PATTERN = r"(?i)[T ](0?0:00(:00(\.0+)?)?Z?|12:00(:00)? ?AM)$"
_EPOCH_DATE_PATTERN = r"^(1899-12-3[01]|1900-01-01|1970-01-01)[T ]"
_DATE_DIRECTIVE_PATTERN = re.compile(r"%-?[YyGcxdjmbB]")


@dataclass(frozen=True)
class TimestampText:
    """The timestamps of a source table, ready to be parsed.

    Attributes:
        rows_sql: A subquery of the source's rows, with three more columns: `raw_time`, `column`,
            and `zone_offset_s`, the UTC offset that a zone name gives or NULL.
        column: The date and time, without a zone name.
        time_format: The strptime format of `column`, or None if it is to be detected.
    """

    rows_sql: str
    column: Column
    time_format: str | None


def build_timestamp_text(source: SourceTable, gps: GpsSettings) -> TimestampText:
    """Join the time column to the date, and separate the name of a time zone from it.

    Raises:
        SettingsError: `gps.time_format` has no date, and nothing else gives one.
    """
    column, time_format = source.get_column(source.file_format.columns.time), gps.time_format
    if not column.type.startswith("TIMESTAMP"):
        column, time_format = _join_date(column, _get_date_column(source, gps), time_format)
    rows = f"(SELECT *, {column.sql} AS raw_time FROM {source.rows_sql})"
    offsets_s = get_offsets_by_zone_name(gps.timezone)
    if column.type != "VARCHAR" or (time_format and "%Z" not in time_format):
        rows = f"(SELECT *, NULL::INTEGER AS zone_offset_s FROM {rows})"
        return TimestampText(rows, Column("raw_time", column.type), time_format)
    if time_format:
        offsets_s = offsets_s | {"UTC": 0, "GMT": 0, "Z": 0}
        time_format = re.sub(r" ?%Z", "", time_format)
        pattern = quote_literal(rf"(?:\b|\d)({'|'.join(map(re.escape, offsets_s))})\b")
        zone = f"nullif(regexp_extract(raw_time, {pattern}, 1), '')"
        text = "replace(replace(raw_time, ' ' || zone, ''), zone, '')"
    else:  # A suffix test costs much less than a regular expression.
        cases = (
            f"WHEN ends_with(raw_time, {quote_literal(f' {name}')}) THEN {quote_literal(name)}"
            for name in offsets_s
        )
        zone = f"CASE {' '.join(cases)} END"
        text = "left(raw_time, -1 - length(zone))"
    offset_cases = " ".join(
        f"WHEN {quote_literal(name)} THEN {'NULL' if offset_s is None else offset_s}"
        for name, offset_s in offsets_s.items()
    )
    rows = f"""(
        SELECT *, if(zone IS NULL, raw_time, {text}) AS time_text,
               if(zone IS NULL, NULL, CASE zone {offset_cases} END)::INTEGER AS zone_offset_s
        FROM (SELECT *, {zone} AS zone FROM {rows}))"""
    return TimestampText(rows, Column("time_text"), time_format)


def _get_date_column(source: SourceTable, gps: GpsSettings) -> Column | None:
    name = source.file_format.columns.date
    if name == FILE_NAME_COLUMN:
        return source.build_file_column([extract_date(file) for file in source.files])
    if name:
        return source.get_column(name)
    return Column(quote_literal(gps.fixed_date)) if gps.fixed_date else None


def _join_date(
    time: Column, date: Column | None, time_format: str | None
) -> tuple[Column, str | None]:
    """Return the whole timestamp and its format. A time that has its own date is unchanged."""
    if time_format and not _DATE_DIRECTIVE_PATTERN.search(time_format):
        if date is None or "%z" in time_format.lower():
            raise SettingsError(
                f"gps.time_format = {time_format!r} has no date. {MISSING_DATE_ADVICE}. A format "
                "with a time zone must include the date's format."
            )
        parsed = f"try_strptime({_restore_digits(time, time_format)}, {quote_literal(time_format)})"
        time, time_format = Column(f"strftime({parsed}, '%H:%M:%S.%f')"), None
    if date is None:
        return (Column(_restore_digits(time, time_format)) if time_format else time), time_format
    day = Column(rf"regexp_replace({date.integer_text_sql}, '{_MIDNIGHT_PATTERN}', '')")
    time_of_day = Column(f"regexp_replace({time.text_sql}, '{_EPOCH_DATE_PATTERN}', '')")
    is_time_of_day = f"regexp_matches({time_of_day.sql}, '{TIME_OF_DAY_PATTERN}')"
    if not time_format:
        joined = f"{day.sql} || ' ' || {time_of_day.sql}"
        return Column(f"if({is_time_of_day}, {joined}, {time.text_sql})"), None
    date_format, _, time_of_day_format = time_format.partition(" ")
    parts = _restore_digits(day, date_format), _restore_digits(time_of_day, time_of_day_format)
    joined = " || ' ' || ".join(parts)
    return Column(f"""CASE
        WHEN try_strptime({joined}, {quote_literal(time_format)}) IS NOT NULL THEN {joined}
        WHEN {is_time_of_day} THEN {date.text_sql} || ' ' || {time.text_sql}
        ELSE {_restore_digits(time, time_format)}
    END"""), time_format


def _restore_digits(column: Column, time_format: str) -> str:
    """Return SQL for the text. If its format has only digits, undo its conversion to a number."""
    if not re.fullmatch(r"(%[YymdHMS])+", time_format):
        return column.text_sql
    width, text = len(time_format) + 2 * time_format.count("%Y"), column.integer_text_sql
    return f"repeat('0', {width} - length({text})) || {text}"
