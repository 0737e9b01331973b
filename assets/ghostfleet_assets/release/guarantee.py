"""Translates a stated guarantee into bounds that a reader without DP background can use."""

import math
from dataclasses import dataclass
from typing import Self

from ghostfleet_assets.release.manifest import StatedGuarantee

_MAX_EXPONENT = 100
"""Avoids overflow. The accuracy bound is already 100% far below it."""


@dataclass(frozen=True)
class AttackBounds:
    """What an attacker can learn about some privacy units. Each bound is rounded up.

    Attributes:
        epsilon: The epsilon of those units together.
        max_accuracy_percent: How often an attacker who knows all other data, and starts from even
            odds, can guess whether they are in the input.
    """

    epsilon: float
    max_accuracy_percent: int

    @classmethod
    def from_guarantee(cls, guarantee: StatedGuarantee, unit_count: int = 1) -> Self:
        """Bound `unit_count` added or removed units by group privacy.

        k units are (k epsilon, delta (1 + e^epsilon + ... + e^((k - 1) epsilon)))-DP.
        """
        ratios = [
            math.exp(min(count * guarantee.epsilon, _MAX_EXPONENT))
            for count in range(unit_count + 1)
        ]
        accuracy = (ratios[-1] + guarantee.delta * sum(ratios[:-1])) / (ratios[-1] + 1)
        return cls(unit_count * guarantee.epsilon, min(100, math.ceil(100 * accuracy)))

    @property
    def max_likelihood_ratio(self) -> float:
        """The factor by which the units can change the probability of an outcome, up to delta."""
        return math.ceil(100 * math.exp(self.epsilon)) / 100
