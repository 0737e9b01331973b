"""The workspace's private signing key. No other module reads it, and no message quotes it."""

from dataclasses import dataclass, field
from typing import Self

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)
from filelock import FileLock

from ghostfleet_assets.release.listing import list_stored_directories
from ghostfleet_assets.release.signatures import SIGNATURE_FILE, PublicKey
from ghostfleet_resources.errors import StorageError
from ghostfleet_resources.storage.atomic import fsync_directory, write_atomically
from ghostfleet_resources.workspace import Workspace


@dataclass(frozen=True)
class SigningKey:
    """The Ed25519 key that signs a workspace's manifests."""

    _key: Ed25519PrivateKey = field(repr=False)

    @classmethod
    def find(cls, workspace: Workspace) -> Self | None:
        """Read the key, or return None if the workspace has never signed a release and has none.

        Raises:
            StorageError: If the key is damaged, or is missing although a release is signed.
                Recipients would reject the releases of a key that was replaced without notice.
        """
        file = workspace.signing_key_file
        remedy = (
            f"Restore it from a backup, or run `ghostfleet public-key {workspace.root} --rotate` "
            "and send the new public key to every recipient."
        )
        try:
            key = load_pem_private_key(file.read_bytes(), password=None)
        except FileNotFoundError as error:
            directories = list_stored_directories(workspace)
            if any((directory / SIGNATURE_FILE).exists() for directory in directories):
                raise StorageError(f"The signing key {file} is missing. {remedy}") from error
            return None
        except OSError as error:
            raise StorageError(f"{file} cannot be read: {error.strerror}.") from error
        except ValueError, TypeError, UnsupportedAlgorithm:
            key = None  # The cause is dropped, since it can quote the key.
        if not isinstance(key, Ed25519PrivateKey):
            raise StorageError(f"{file} is not an unencrypted Ed25519 private key. {remedy}")
        return cls(key)

    @classmethod
    def load_or_create(cls, workspace: Workspace, *, rotate: bool = False) -> Self:
        """Return the workspace's key, which is created on first use, or replaced if `rotate`.

        Concurrent callers get the same key, and need not hold the workspace lock.

        Raises:
            StorageError: As `find`, unless `rotate` is set.
        """
        file = workspace.signing_key_file
        workspace.restrict_permissions()
        with FileLock(file.with_suffix(".lock"), mode=0o600):
            if not rotate and (stored_key := cls.find(workspace)):
                return stored_key
            key = Ed25519PrivateKey.generate()
            write_atomically(
                file, key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
            )
            fsync_directory(file.parent)  # The key must be durable before anything is signed.
        return cls(key)

    @property
    def public_key(self) -> PublicKey:
        """The key with which recipients verify the signatures."""
        return PublicKey(self._key.public_key())

    def sign_manifest(self, manifest_bytes: bytes) -> bytes:
        """Return the contents of the signature file for exactly `manifest_bytes`."""
        return self._key.sign(manifest_bytes)
