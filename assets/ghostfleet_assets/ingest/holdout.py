"""The split of vehicles into training and holdout."""

import hmac
from collections.abc import Sequence

import numpy as np

from ghostfleet_assets.core.arrays import Bools


def mask_held_out_vehicles(vehicle_ids: Sequence[str], key: bytes, fraction: float) -> Bools:
    """Mask the held-out vehicles. Each depends only on its own id, so no other row can move it."""
    digests = (hmac.digest(key, vehicle.encode(), "sha256") for vehicle in vehicle_ids)
    return np.array([int.from_bytes(digest[:8]) < fraction * 2**64 for digest in digests], bool)
