"""The outcomes of map matching a ride."""

from enum import IntEnum


class RideOutcome(IntEnum):
    """A ride's outcome. The values are stored, and index the cells of the noisy totals."""

    ON_MAP = 0
    """Matched, with both ends on the map."""
    EXTERNAL = 1
    """Matched, with its origin or destination beyond the map."""
    UNMATCHED = 2
    """It has a fix on the map, but no matched trip."""
    OFF_MAP = 3
    """Every fix is beyond the map."""
