"""The jitter tests, conditional on a boundary."""

import pytest

from ghostfleet_assets.gates.jitter.boundary import condition_on_boundary
from ghostfleet_assets.gates.jitter.statistics import check_radial_cdf, run_jitter_tests
from ghostfleet_assets.gates.verdict import CheckStatus
from tests.factories.jitter import (
    get_failed_tests,
    jitter_with_clamping,
    jitter_with_rejection,
    make_bounded_scenario,
)


def measure_conditional_offsets(scenario, after_xy, boundary):
    offsets = scenario.measure_offsets(after_xy)
    return condition_on_boundary(offsets, scenario.before, after_xy, boundary)


def test_jitter_tests_pass_rejection_sampling():
    scenario, boundary = make_bounded_scenario(20_000)
    after_xy = jitter_with_rejection(scenario, boundary)
    conditional = measure_conditional_offsets(scenario, after_xy, boundary)
    assert get_failed_tests(conditional) == set()
    # Long offsets are rejected more often, which biases the unconditional quantiles downward.
    unconditional = scenario.measure_offsets(after_xy)
    assert conditional.radial_quantile.mean() > unconditional.radial_quantile.mean()


@pytest.mark.parametrize("margin_m", [0, 1])
def test_radial_cdf_fails_clamping(margin_m):
    scenario, boundary = make_bounded_scenario()
    after_xy = jitter_with_clamping(scenario, boundary.buffer(-margin_m))
    offsets = measure_conditional_offsets(scenario, after_xy, boundary)
    assert check_radial_cdf(offsets).outcome is CheckStatus.FAIL
    assert offsets.clamped_count > 0 == offsets.outside_boundary_count


def test_boundary_changes_no_verdict_when_no_offset_can_reach_it():
    scenario, boundary = make_bounded_scenario()
    after_xy = scenario.apply_disc_jitter()
    conditional = measure_conditional_offsets(scenario, after_xy, boundary.buffer(100))
    assert run_jitter_tests(conditional) == run_jitter_tests(scenario.measure_offsets(after_xy))


def test_radial_cdf_fails_when_boundary_is_ignored():
    scenario, boundary = make_bounded_scenario()
    offsets = measure_conditional_offsets(scenario, scenario.apply_disc_jitter(), boundary)
    verdict = check_radial_cdf(offsets)
    assert verdict.outcome is CheckStatus.FAIL
    assert verdict.figures["outside"] == offsets.outside_boundary_count > 0
