"""Vehicle ids and dates that are taken from the paths of the input files."""

import re
import unicodedata
from collections.abc import Sequence

from ghostfleet_assets.ingest.readers.files import DATA_SUFFIX_PATTERN, GpsFile
from ghostfleet_resources.errors import SettingsError

_DATE_PATTERN = re.compile(
    r"(?<!\d)(20\d\d)[-_./]?(0[1-9]|1[0-2])[-_./]?(0[1-9]|[12]\d|3[01])(?!\d)"
)
_YEAR_LAST_DATE_PATTERN = re.compile(r"(?<!\d)\d\d?([-_.])\d\d?\1(20\d\d)(?!\d)")


def extract_vehicle_id(file: GpsFile, pattern: str | None) -> str:
    """Return the group of `pattern` in the file's relative path, or else its name's stem.

    Raises:
        SettingsError: `pattern`, which is `gps.vehicle_pattern`, does not match.
    """
    if pattern is None:
        vehicle_id = re.sub(DATA_SUFFIX_PATTERN, "", file.path.name).removeprefix("new_")
    elif (match := re.search(pattern, file.relative_path)) and match[1]:
        vehicle_id = match[1]
    else:
        raise SettingsError(
            f"{file.label} does not match gps.vehicle_pattern = {pattern!r}. The pattern is "
            "searched for in the part of the path below the directory of gps.path."
        )
    return unicodedata.normalize("NFC", vehicle_id)


def extract_date(file: GpsFile) -> str:
    """Return the last year-first date in the file's relative path, in ISO 8601.

    Raises:
        SettingsError: There is none.
    """
    if dates := _DATE_PATTERN.findall(file.relative_path):
        return "-".join(dates[-1])
    raise SettingsError(
        f"{file.label} has no date such as 2024-05-14 or 20240514 in its path. Rename it, or "
        "change gps.columns.date."
    )


def require_names_identify_vehicles(files: Sequence[GpsFile]) -> None:
    """Raise `SettingsError` if the stems of the files' names cannot be one id per vehicle."""
    stems = {extract_vehicle_id(file, None) for file in files}
    if all(_DATE_PATTERN.search(stem) or _YEAR_LAST_DATE_PATTERN.search(stem) for stem in stems):
        cause = "each name contains a date"
    elif len(stems) == 1 < len(files):
        cause = f"all {len(files):,} files have the same name"
    else:
        return
    raise SettingsError(
        f"The vehicle id is taken from the file name, but {cause}. Set gps.vehicle_pattern to a "
        'regular expression whose group is the id: "^([^_]+)_" for ID_DATE.csv, or "^([^/]+)/" '
        "for ID/DATE.csv."
    )
