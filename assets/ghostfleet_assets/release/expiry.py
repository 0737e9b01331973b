"""Expires old releases: deletes their data, and keeps what an audit needs in `private/expired/`."""

import shutil
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from ghostfleet_assets.release.checksums import read_with_checksum, write_with_checksum
from ghostfleet_assets.release.listing import list_published_ids, list_stored_directories
from ghostfleet_assets.release.manifest import (
    DATASHEET_FILE,
    MANIFEST_FILE,
    Manifest,
    read_manifest,
    verify_release,
)
from ghostfleet_assets.release.signatures import SIGNATURE_FILE, PublicKey
from ghostfleet_resources.errors import InputError, RefusedError
from ghostfleet_resources.storage.atomic import delete_atomically, stage_directory
from ghostfleet_resources.storage.hashing import hash_file
from ghostfleet_resources.workspace import Workspace

FORMAT_VERSION = 1
RETAINED_FILES = (MANIFEST_FILE, SIGNATURE_FILE, DATASHEET_FILE)
_EXPIRY_FILE = "expiry.json"


class Expiry(BaseModel):
    """The record of an expiry. Field names are stored keys."""

    format_version: int = FORMAT_VERSION
    release: str
    time: datetime


@dataclass(frozen=True)
class ExpiringReleases:
    """The directories of the releases that are old enough to expire.

    Attributes:
        intact: Those that match their manifests.
        damaged: The others. Expiring them would hide their damage from an audit.
    """

    intact: list[Path]
    damaged: list[Path]


def find_expiring_releases(workspace: Workspace, cutoff: datetime) -> ExpiringReleases:
    """Find the published and withdrawn releases that were created before `cutoff`.

    The latest release, the latest published one and that of the current candidate never expire.
    Runs read them to decide whether there is anything to publish.
    """
    directories = list_stored_directories(workspace)
    retained_ids = {*list_published_ids(workspace)[-1:], *(path.name for path in directories[-1:])}
    if candidate := workspace.release_candidate.find_current():
        retained_ids.add(candidate.id)
    releases = ExpiringReleases([], [])
    for directory in directories:
        if directory.parent == workspace.expired or directory.name in retained_ids:
            continue
        try:
            if read_manifest(directory).created < cutoff:
                verify_release(directory)
                releases.intact.append(directory)
        except RefusedError, InputError:
            releases.damaged.append(directory)
    return releases


def expire_release(workspace: Workspace, release_directory: Path) -> None:
    """Archive a release's `RETAINED_FILES`, then delete it. A second call completes the first."""
    with stage_directory(workspace.expired / release_directory.name) as staging_directory:
        for name in RETAINED_FILES:
            if (release_directory / name).is_file():  # Version 1 has no signature.
                shutil.copyfile(release_directory / name, staging_directory / name)
        expiry = Expiry(release=release_directory.name, time=datetime.now(UTC))
        write_with_checksum(staging_directory / _EXPIRY_FILE, expiry)
    delete_atomically(release_directory)


def verify_expired_release(
    expired_directory: Path, public_key: PublicKey | None
) -> tuple[Manifest, Expiry]:
    """Verify what remains of an expired release. Raise `RefusedError` if it has been changed."""
    manifest = read_manifest(expired_directory, public_key)
    file = expired_directory / DATASHEET_FILE
    if not file.is_file() or hash_file(file) != manifest.files[DATASHEET_FILE]:
        raise RefusedError(f"{file} is missing or has been changed.")
    return manifest, read_with_checksum(expired_directory / _EXPIRY_FILE, Expiry, FORMAT_VERSION)
