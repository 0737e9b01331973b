"""Expansion of `gps.path` into a list of input files."""

import glob
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import BadZipFile, ZipFile

from ghostfleet_resources.errors import InputError, InsufficientDataError
from ghostfleet_resources.workspace import Workspace

MAX_FILES = 500_000
MAX_BYTES = 100 * 10**9
DATA_SUFFIX_PATTERN = r"(?i)\.((csv|tsv|txt|dat|parquet|geoparquet|pq)(\.gz|\.zip)?|zip)$"
_IGNORED_NAME_PATTERN = re.compile(r"[._~]|readme|licen[cs]e", re.IGNORECASE)
_WILDCARD_PATTERN = re.compile(r"[*?[]")


@dataclass(frozen=True)
class GpsFile:
    """One input file.

    Attributes:
        path: The file's location.
        relative_path: The part of it below the directory of `gps.path`, with forward slashes.
        label: How messages refer to it. A file in a directory is identified by its position,
            because its name may be a vehicle id.
    """

    path: Path
    relative_path: str
    label: str


@dataclass(frozen=True)
class FileListing:
    """The files at `gps.path`.

    Attributes:
        files: Those to read, sorted by path.
        skip_counts: The number of other files, by the reason why they are skipped.
    """

    files: list[GpsFile]
    skip_counts: Counter[str]

    def list_warnings(self, read_count: int) -> list[str]:
        """Report the skipped files, given that only `read_count` of `files` are not blank."""
        counts = self.skip_counts + Counter({"empty": len(self.files) - read_count})
        if not counts:
            return []
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts.most_common())
        return [
            f"Skipped {counts.total():,} of {counts.total() + read_count:,} files in gps.path: "
            f"{reasons}. If one has GPS, unpack or rename it, or name it with a glob: a day that "
            "is charged without its rows is not learned from later."
        ]


def find_files(path: Path) -> FileListing:
    """List the files at `path`, which is a file, a directory or a glob.

    A directory contributes the files that have a data suffix. A glob contributes any suffix.

    Raises:
        InputError: No file matches, or the files exceed `MAX_FILES` or `MAX_BYTES`.
    """
    if path.is_file():
        listing = FileListing([GpsFile(path, path.name, str(path))], Counter())
    else:
        listing = _list_matches(path)
    sizes = [file.path.stat().st_size for file in listing.files]
    if sum(sizes) > MAX_BYTES:
        raise build_input_limit_error(path, f"{MAX_BYTES // 10**9} GB")
    files = [file for file, size in zip(listing.files, sizes, strict=True) if size]
    return FileListing(files, listing.skip_counts + Counter(empty=sizes.count(0)))


def find_data_member(archive: Path | IO[bytes]) -> str | None:
    """Return the name of the data file in a ZIP archive, or None unless it has exactly one."""
    with ZipFile(archive) as zip_file:
        names = [
            name
            for name in zip_file.namelist()
            if not name.endswith("/") and not _IGNORED_NAME_PATTERN.match(PurePosixPath(name).name)
        ]
    return (
        names[0] if len(names) == 1 and re.search(r"(?i)\.(csv|tsv|txt|dat)$", names[0]) else None
    )


def build_empty_input_error(path: Path) -> InsufficientDataError:
    """Return the error for input that has no rows."""
    return InsufficientDataError(f"{path} is empty: it has no rows of GPS. Check gps.path.")


def build_input_limit_error(path: Path, limit: str) -> InputError:
    """Return the error for input that exceeds `limit`, an amount with its unit."""
    return InputError(f"{path} exceeds the limit of {limit}. Narrow gps.path to fewer days.")


def _list_matches(path: Path) -> FileListing:
    is_directory = path.is_dir()
    literal_parts = takewhile(lambda part: not _WILDCARD_PATTERN.search(part), path.parts)
    base = path if is_directory else Path(*literal_parts)
    # A glob such as license_*.csv asks for names that are otherwise ignored.
    names_ignored_files = not is_directory and _IGNORED_NAME_PATTERN.match(path.name)
    paths, skip_counts = [], Counter[str]()
    for match in _iter_matches(f"{glob.escape(str(path))}/**/*" if is_directory else str(path)):
        is_hidden = any(part.startswith(".") for part in match.relative_to(base).parts)
        if (is_hidden or _IGNORED_NAME_PATTERN.match(match.name)) and not names_ignored_files:
            skip_counts["hidden, temporary or named like documentation"] += 1
        elif is_directory and (reason := _explain_skipped_suffix(match)):
            skip_counts[reason] += 1
        else:
            paths.append(match)
        if len(paths) > MAX_FILES:
            raise build_input_limit_error(path, f"{MAX_FILES:,} files")
    if not paths:
        raise InputError(
            " ".join(
                [
                    f"gps.path finds no CSV, TSV, TXT or Parquet file at {path}. It can be a file, "
                    "a directory, or a glob, which reads files with any suffix.",
                    *FileListing([], skip_counts).list_warnings(0),
                ]
            )
        )
    files = [
        GpsFile(
            file_path,
            file_path.relative_to(base).as_posix(),
            f"File {number} of {len(paths)}, in order of name, in {path}",
        )
        for number, file_path in enumerate(sorted(paths), start=1)
    ]
    return FileListing(files, skip_counts)


def _iter_matches(pattern: str) -> Iterator[Path]:
    """Yield the files that match `pattern`, except a workspace's own."""
    is_workspace_output = cache(_is_workspace_output)
    is_workspace = cache(lambda directory: Workspace(directory).settings_file.is_file())
    # Unlike Path.glob, iglob accepts an absolute pattern.
    for match in map(Path, glob.iglob(pattern, recursive=True, include_hidden=True)):  # noqa: PTH207
        is_workspace_file = is_workspace(match.parent) and not re.search(
            DATA_SUFFIX_PATTERN, match.name
        )
        if not (is_workspace_file or is_workspace_output(match.parent)) and match.is_file():
            yield match


def _explain_skipped_suffix(path: Path) -> str | None:
    """Return why a directory's file is not read, or None if it is."""
    if not re.search(DATA_SUFFIX_PATTERN, path.name):
        # Any other suffix may be part of a vehicle id.
        is_extension = re.fullmatch(r"\.(7z|[a-z]{1,7}2?)", path.suffix)
        return f"with the suffix {path.suffix}" if is_extension else "without a known suffix"
    with suppress(BadZipFile, OSError):  # The reader reports a corrupt archive.
        if path.suffix.lower() == ".zip" and not find_data_member(path):
            return "ZIP archive without exactly one text file"
    return None


def _is_workspace_output(directory: Path) -> bool:
    """Return whether a workspace writes to `directory`.

    A workspace may be inside `gps.path`, and its output must never be read as GPS.
    """
    resolved = directory.resolve()
    return any(
        resolved.is_relative_to(output_directory.resolve())
        for workspace in map(Workspace, {*directory.parents, *resolved.parents})
        if workspace.settings_file.is_file()
        for output_directory in _list_output_directories(workspace)
    )


def _list_output_directories(workspace: Workspace) -> list[Path]:
    return [
        workspace.dagster_home,
        workspace.maps,
        workspace.road_network.directory,
        workspace.private,
        workspace.models,
        workspace.release_candidate.directory,
        workspace.withdrawn,
        workspace.releases,
    ]
