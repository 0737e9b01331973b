"""Provides the public key that a publisher sends to recipients."""

from ghostfleet_assets.release.signing_key import SigningKey
from ghostfleet_resources.errors import InputError
from ghostfleet_resources.workspace import Workspace


def get_public_key_pem(workspace: Workspace, *, release_id: str | None, rotate: bool) -> str:
    """Return a public key in PEM format. See `api.get_public_key` for the parameters."""
    workspace.load_settings()  # Raises before a key is created outside a workspace.
    if release_id is None:
        return SigningKey.load_or_create(workspace, rotate=rotate).public_key.pem
    if rotate:
        raise InputError("Give either RELEASE or --rotate, not both.")
    # These import the gates, which the current key does not need.
    from ghostfleet_assets.audit.release_audit import select_release_ids
    from ghostfleet_assets.release.lineage import read_lineage

    select_release_ids(workspace, release_id)
    if (pem := read_lineage(workspace, release_id).public_key) is None:
        raise InputError(
            f"Release {release_id} was published by ghostfleet 0.1.0, and is unsigned."
        )
    return pem
