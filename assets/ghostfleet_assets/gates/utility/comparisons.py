"""The four utility checks: synthetic against held-out vehicles, pooled and by stratum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ghostfleet_assets.gates.utility.distances import (
    DistanceEstimate,
    compare_power_law_exponents,
    compute_emd,
    compute_ks_distance,
)
from ghostfleet_assets.gates.utility.strata import POOLED, MobilityMeasures, Observations, Stratum
from ghostfleet_assets.gates.verdict import UTILITY_CHECKS, CheckStatus, MetricValue, Verdict
from ghostfleet_resources.settings.gates import MIN_HELD_OUT_VEHICLES

MIN_OBSERVATIONS = 10

type DistanceFunction = Callable[[Observations, Observations], DistanceEstimate]

_DISTANCE_DESCRIPTIONS = {
    "exponent": "the power-law exponents differ by {:.3f}, and the tolerance is {:.3f}",
    "ks": "the Kolmogorov-Smirnov distance is {:.3f}, and the tolerance is {:.3f}",
    "emd_m": "the earth mover's distance is {:,.0f} m, and the tolerance is {:,.0f} m",
}


@dataclass(frozen=True)
class Comparison:
    """The result of one utility check.

    Attributes:
        name: One of `UTILITY_CHECKS`.
        distances: The distances of each stratum with enough real and synthetic observations.
        unmet_requirements: The minimum data that is missing for a decision.
    """

    name: str
    distances: tuple[tuple[Stratum, DistanceEstimate], ...]
    unmet_requirements: tuple[str, ...]

    @property
    def verdict(self) -> Verdict:
        """The check's verdict. It fails if any stratum's distance exceeds its tolerance."""
        failures = [
            (stratum, distance)
            for stratum, distance in self.distances
            if not distance.is_within_tolerance
        ]
        if failures:
            outcome, reason = CheckStatus.FAIL, f"Too far from real. {_describe_worst(failures)}"
        elif self.unmet_requirements:
            outcome = CheckStatus.INSUFFICIENT_DATA
            reason = f"It needs {'; '.join(self.unmet_requirements)}."
        else:
            outcome, reason = CheckStatus.PASS, f"Close to real. {_describe_worst(self.distances)}"
        return Verdict(
            name=self.name, outcome=outcome, reason=reason, figures=self._build_metrics()
        )

    def _build_metrics(self) -> dict[str, MetricValue]:
        """Return the verdict's metrics. The keys are stored in `verdicts.json`."""
        return {
            f"{stratum.name}_{distance.metric}_{suffix}": value
            for stratum, distance in self.distances
            for suffix, value in (("gap", distance.value), ("allowed", distance.tolerance))
        }


def compare_mobility(real: MobilityMeasures, synthetic: MobilityMeasures) -> tuple[Comparison, ...]:
    """Run the utility checks in the order of `UTILITY_CHECKS`, stratified by the real terciles."""
    strata = [POOLED, *real.get_terciles()]
    power_law_distances = compare_power_law_exponents, compute_ks_distance
    checks = (
        ("trips", real.displacement_m, synthetic.displacement_m, power_law_distances),
        ("waits", real.wait_s, synthetic.wait_s, power_law_distances),
        ("vehicle-days", real.gyration_m, synthetic.gyration_m, (compute_ks_distance,)),
        ("fixes", real.visit_xy, synthetic.visit_xy, (compute_emd,)),
    )
    return tuple(
        _compare_observations(name, strata, *arguments)
        for name, arguments in zip(UTILITY_CHECKS, checks, strict=True)
    )


def _compare_observations(
    name: str,
    strata: list[Stratum],
    unit_label: str,
    real: Observations,
    synthetic: Observations,
    distance_functions: Sequence[DistanceFunction],
) -> Comparison:
    if not _can_bootstrap(real):
        requirement = (
            f"{MIN_OBSERVATIONS} held-out {unit_label}, "
            f"from at least {MIN_HELD_OUT_VEHICLES} vehicles"
        )
        return Comparison(name, (), (requirement,))
    distances: list[tuple[Stratum, DistanceEstimate]] = []
    unmet_requirements = []
    for stratum in strata:
        real_subset, synthetic_subset = (
            real.select_stratum(stratum),
            synthetic.select_stratum(stratum),
        )
        if not _can_bootstrap(real_subset):
            continue
        if len(synthetic_subset.values) < MIN_OBSERVATIONS:
            unmet_requirements.append(
                f"{MIN_OBSERVATIONS} synthetic {unit_label} of {stratum.name} travellers, "
                f"and has {len(synthetic_subset.values)}"
            )
        else:
            distances.extend(
                (stratum, compute_distance(real_subset, synthetic_subset))
                for compute_distance in distance_functions
            )
    return Comparison(name, tuple(distances), tuple(unmet_requirements[:1]))


def _can_bootstrap(observations: Observations) -> bool:
    vehicle_count = int(np.count_nonzero(np.bincount(observations.vehicle)))
    return len(observations.values) >= MIN_OBSERVATIONS and vehicle_count >= MIN_HELD_OUT_VEHICLES


def _describe_worst(distances: Sequence[tuple[Stratum, DistanceEstimate]]) -> str:
    """Describe the distance that is largest relative to its tolerance."""
    stratum, distance = max(
        distances, key=lambda pair: np.nan_to_num(pair[1].value / pair[1].tolerance)
    )
    if np.isnan(distance.value):
        description = "no exponent can be fitted in the real range"
    else:
        template = _DISTANCE_DESCRIPTIONS[distance.metric]
        description = template.format(distance.value, distance.tolerance)
    return f"At worst, for {stratum.name} travellers, {description}."
