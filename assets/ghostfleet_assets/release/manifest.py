"""`manifest.json`: a release's description, and the hashes with which a recipient verifies it.

Every field is a setting or a DP output. Field names are stored keys. A field that version 1 lacks
has a default.
"""

from datetime import date, datetime
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from ghostfleet_assets.accuracy.model import Accuracy
from ghostfleet_assets.release.coverage import CoverageStatement
from ghostfleet_assets.release.signatures import SIGNATURE_FILE, PublicKey
from ghostfleet_resources.errors import InputError, RefusedError
from ghostfleet_resources.settings.generator import PrivacyUnit
from ghostfleet_resources.storage.format_version import parse_versioned_json
from ghostfleet_resources.storage.hashing import hash_file

FORMAT_VERSION = 2
MANIFEST_FILE = "manifest.json"
DATASHEET_FILE = "datasheet.html"
ATTRIBUTION = "Roads © OpenStreetMap contributors, under the Open Database License (ODbL)."
_IGNORED_OS_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}

# No path separators, so that a manifest cannot refer to a file outside its directory.
_FileName = Annotated[str, StringConstraints(pattern=r"^\w[\w.-]*$")]


class StatedGuarantee(BaseModel):
    """The DP guarantee of all the workspace's spends together, in the worst case over units."""

    model_config = ConfigDict(extra="allow")

    epsilon: float
    delta: float
    unit: PrivacyUnit
    trips_per_unit: int
    uncovered_spends: int = 0
    """The spends that it leaves out: 0.1.0's per trip, on a feed that marks no rides."""


class ContentCounts(BaseModel):
    """The size of the synthetic data."""

    vehicles: int
    trips: int
    fixes: int
    """Of the rides only."""
    empty_legs: int = 0
    shifts: int | None = None


class PublicFeed(BaseModel):
    """The feed metadata that the model records, with the dates that the release covers."""

    timezone: str
    interval_s: float
    first_day: date
    last_day: date
    marks_rides: bool


class Publisher(BaseModel):
    """The `[publisher]` settings at publication. To a recipient, they are untrusted text."""

    name: str | None = None
    contact: str | None = None
    license: str | None = None
    purpose: str | None = None


class Manifest(BaseModel):
    """The contents of `manifest.json`."""

    format_version: int = FORMAT_VERSION
    files: dict[_FileName, str] = Field(min_length=1)
    """File name -> SHA-256."""
    release: str
    created: datetime
    software: str
    publisher: Publisher = Publisher()
    public_key_sha256: str | None = None
    """The fingerprint of the key that signed it. Only the signature proves that."""
    privacy: StatedGuarantee
    gates_passed: list[str]
    contents: ContentCounts
    coverage: CoverageStatement | None = None
    accuracy: Accuracy | None = None
    feed: PublicFeed
    jitter: dict[str, str | float]
    attribution: str = ATTRIBUTION

    @property
    def expansion_factor(self) -> float:
        """The number of real rides for which a synthetic one stands; 1 in format 1."""
        return self.coverage.expansion_factor if self.coverage else 1.0


def verify_release(release_directory: Path, public_key: PublicKey | None = None) -> Manifest:
    """Check that `release_directory` holds exactly the files of its manifest, and return that.

    Without `public_key` the origin is unchecked: anyone can write a consistent manifest.

    Raises:
        RefusedError: If a file is missing, modified or unlisted, or the manifest is damaged or is
            not signed by `public_key`.
        InputError: If there is no manifest, or it has a newer format.
    """
    manifest = read_manifest(release_directory, public_key)
    expected_names = {*manifest.files, MANIFEST_FILE, SIGNATURE_FILE, *_IGNORED_OS_FILES}
    unlisted_names = {path.name for path in release_directory.iterdir()} - expected_names
    problems = [f"{name!r} is not in the manifest" for name in sorted(unlisted_names)]
    if manifest.public_key_sha256 and not (release_directory / SIGNATURE_FILE).is_file():
        problems.append(f"{SIGNATURE_FILE} is missing")
    for name, digest in manifest.files.items():
        if not (file := release_directory / name).is_file():
            problems.append(f"{name} is missing")
        elif hash_file(file) != digest:
            problems.append(f"{name} has been changed")
    if problems:
        raise RefusedError(
            f"{release_directory} is not the release as published: {'; '.join(problems)}."
        )
    return manifest


def read_manifest(release_directory: Path, public_key: PublicKey | None = None) -> Manifest:
    """Parse the manifest, after verifying its signature if there is a `public_key`."""
    file = release_directory / MANIFEST_FILE
    if not file.is_file():
        raise InputError(f"{release_directory} is not a release: it has no {MANIFEST_FILE}.")
    content = file.read_bytes()
    if public_key:
        public_key.verify_signature(release_directory, content)
    try:
        return parse_versioned_json(file, content, Manifest, FORMAT_VERSION)
    except ValidationError as error:
        first_error = error.errors()[0]
        field_name = "".join(f"{name!r}: " for name in first_error["loc"][:1])
        raise RefusedError(f"{file} is damaged. {field_name}{first_error['msg']}.") from error
