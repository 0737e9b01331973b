"""Public keys, and the verification of a manifest's signature. It needs no workspace.

A signature is the 64 raw bytes of Ed25519 over the manifest file, as `openssl pkeyutl` reads it.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat, load_pem_public_key

from ghostfleet_resources.errors import InputError, RefusedError

SIGNATURE_FILE = "manifest.sig"


@dataclass(frozen=True)
class PublicKey:
    """A publisher's Ed25519 public key."""

    key: Ed25519PublicKey

    @classmethod
    def from_pem(cls, pem: bytes, source: object) -> Self:
        """Parse `pem`. Raise `InputError`, naming `source`, unless it is an Ed25519 public key."""
        message = (
            f"{source} is not an Ed25519 public key in PEM format. The publisher prints one with "
            "`ghostfleet public-key DIR`."
        )
        try:
            key = load_pem_public_key(pem)
        except ValueError, UnsupportedAlgorithm:
            raise InputError(message) from None  # `pem` may be a private key.
        if not isinstance(key, Ed25519PublicKey):
            raise InputError(message)
        return cls(key)

    @classmethod
    def from_file(cls, file: Path) -> Self:
        """Read a PEM file. Raise `InputError` unless it holds an Ed25519 public key."""
        try:
            return cls.from_pem(file.read_bytes(), file)
        except OSError as error:
            raise InputError(f"{file} cannot be read: {error.strerror}.") from error

    @property
    def pem(self) -> str:
        """The key in PEM format, with a final newline."""
        return self.key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()

    @property
    def fingerprint(self) -> str:
        """The SHA-256 of the key in DER format."""
        der = self.key.public_bytes(Encoding.DER, PublicFormat.SubjectPublicKeyInfo)
        return hashlib.sha256(der).hexdigest()

    def verify_signature(self, release_directory: Path, manifest_bytes: bytes) -> None:
        """Raise `RefusedError` unless the release's signature is this key's on `manifest_bytes`."""
        file = release_directory / SIGNATURE_FILE
        if not file.is_file():
            raise RefusedError(
                f"{file} is missing, so the release's origin cannot be verified. Only releases of "
                "ghostfleet 0.1.0 were published without a signature."
            )
        try:
            self.key.verify(file.read_bytes(), manifest_bytes)
        except InvalidSignature as error:
            raise RefusedError(
                f"{file} is not a signature of this manifest by the key {self.fingerprint}. The "
                "manifest or the signature has been changed, or another key signed it."
            ) from error
