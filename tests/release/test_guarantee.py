"""The bounds that pages derive from a stated guarantee."""

import pytest

from ghostfleet_assets.release.guarantee import AttackBounds
from ghostfleet_assets.release.manifest import StatedGuarantee


@pytest.mark.parametrize(
    ("epsilon", "delta", "unit_count", "expected_percent"),
    [
        (1, 1e-5, 1, 74),
        (1, 1e-5, 2, 89),
        (0.1, 1e-5, 10, 74),
        (0.1, 1e-2, 10, 78),
        (99, 0, 20, 100),
    ],
)
def test_attack_bounds_follow_group_privacy(epsilon, delta, unit_count, expected_percent):
    guarantee = StatedGuarantee(epsilon=epsilon, delta=delta, unit="trip", trips_per_unit=1)
    bounds = AttackBounds.from_guarantee(guarantee, unit_count)
    assert bounds.epsilon == pytest.approx(unit_count * epsilon)
    assert bounds.max_accuracy_percent == expected_percent
