"""Zones and periods, derived from the real trips so that each cell has enough of them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ghostfleet_assets.core.arrays import Floats, Ints
from ghostfleet_assets.core.calendar import DAY_S, HOUR_S

_MIN_PERIOD_COUNT, _MAX_PERIOD_COUNT = 2, 8


@dataclass(frozen=True)
class Zones:
    """A k-d partition of the plane into zones that hold equally many points.

    Attributes:
        axes: Per inner node of the tree, the axis that it splits. Node n has the children 2n + 1
            and 2n + 2.
        thresholds_m: Per inner node, the coordinate at which it splits.
    """

    axes: Ints
    thresholds_m: Floats

    @classmethod
    def from_points(cls, xy: Floats, max_zone_count: float) -> Self:
        """Halve `xy`, shape `(n, 2)`, along its wider axis while `max_zone_count` allows."""
        depth = int(np.log2(max(min(max_zone_count, len(xy)), 1)))
        groups, axes, thresholds_m = [xy], [], []
        for node in range(2**depth - 1):
            points = groups[node]
            axes.append(int(points.std(axis=0).argmax()))
            points = points[np.argsort(points[:, axes[-1]], kind="stable")]
            middle = len(points) // 2
            thresholds_m.append(points[middle - 1 : middle + 1, axes[-1]].mean())
            groups += [points[:middle], points[middle:]]
        return cls(np.array(axes, np.int64), np.array(thresholds_m))

    def __len__(self) -> int:
        return len(self.axes) + 1

    def locate_points(self, xy: Floats) -> Ints:
        """Return the zone of each point of `xy`, shape `(n, 2)`."""
        nodes, rows = np.zeros(len(xy), np.int64), np.arange(len(xy))
        for _ in range(len(self.axes).bit_length()):
            nodes = 2 * nodes + 1 + (xy[rows, self.axes[nodes]] > self.thresholds_m[nodes])
        return nodes - len(self.axes)


@dataclass(frozen=True)
class Periods:
    """A partition of the day into runs of whole hours with about equally many departures.

    Attributes:
        hour_periods: Shape `(24,)`. Each hour's period, numbered from 0.
    """

    hour_periods: Ints

    @classmethod
    def from_departures(cls, local_s: Floats) -> Self:
        """Make one period for each threefold increase of the departures beyond 100."""
        count = int(
            np.clip(np.log(len(local_s) / 100) / np.log(3), _MIN_PERIOD_COUNT, _MAX_PERIOD_COUNT)
        )
        shares = np.bincount(get_hours(local_s), minlength=24) / len(local_s)
        periods = np.minimum((np.cumsum(shares) - shares / 2) * count, count - 1).astype(np.int64)
        return cls(np.unique(periods, return_inverse=True)[1])

    def __len__(self) -> int:
        return int(self.hour_periods[-1]) + 1

    def locate_times(self, local_s: Floats) -> Ints:
        """Return the period of each local time."""
        return self.hour_periods[get_hours(local_s)]


def get_hours(local_s: Floats, cycle_s: int = DAY_S) -> Ints:
    """Return the hour of each local time within a cycle, such as the day or the week."""
    return local_s.astype(np.int64) % cycle_s // HOUR_S
