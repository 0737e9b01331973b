"""Verifies a release for its recipient, who has no workspace."""

from dataclasses import dataclass
from pathlib import Path

from ghostfleet_assets.release.manifest import MANIFEST_FILE, Manifest, verify_release
from ghostfleet_assets.release.signatures import PublicKey
from ghostfleet_resources.storage.hashing import hash_file


@dataclass(frozen=True)
class VerifiedRelease:
    """A release whose files match its manifest.

    Attributes:
        manifest: The contents of `manifest.json`.
        manifest_sha256: The hash of that file.
        signed_by: The fingerprint of the public key that verified the signature. None if no key
            was given, so that the origin is unchecked.
    """

    manifest: Manifest
    manifest_sha256: str
    signed_by: str | None


def verify_release_directory(
    release_directory: Path, public_key_file: Path | None = None
) -> VerifiedRelease:
    """Verify the files, and the signature if a key is given. Raise `RefusedError` on a mismatch."""
    public_key = PublicKey.from_file(public_key_file) if public_key_file else None
    return VerifiedRelease(
        verify_release(release_directory, public_key),
        hash_file(release_directory / MANIFEST_FILE),
        public_key.fingerprint if public_key else None,
    )
