"""The gates on a sample of fewer days than its model, and the publication of such a sample."""

from dataclasses import asdict, replace

import numpy as np
import pytest

from ghostfleet import api
from ghostfleet_assets.core.calendar import get_local_day, to_date
from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticTrips
from ghostfleet_assets.gates.reference import RealReference
from ghostfleet_assets.gates.validation import get_test_sample_size, validate_trips
from ghostfleet_assets.gates.verdict import MEMBERSHIP_VETO
from ghostfleet_assets.release.manifest import read_manifest
from ghostfleet_resources.errors import RefusedError
from tests.factories import fleets
from tests.factories.fake_workspace import (
    GATED_ASSETS,
    REAL_FLEET,
    RELEASE_ASSET,
    add_sample,
    get_failed_checks,
    make_independent_sample,
    make_sample_with_copied_routes,
    make_sample_with_copied_trace,
    materialize_assets,
)
from tests.factories.workspaces import run_pipeline

DAYS = range(fleets.FIRST_DAY + 1, fleets.FIRST_DAY + 4)
FIRST_DATE = to_date(DAYS[0])


def add_partial_sample(workspace, routed):
    feed = asdict(replace(REAL_FLEET.feed, first_day=DAYS[0], last_day=DAYS[-1]))
    add_sample(
        workspace, routed, feed=feed, omits_days=True, release={"first_day": str(FIRST_DATE)}
    )


def test_veto_tests_whole_sample_of_all_days_besides_selected_days(workspace, fake_sampler):
    add_partial_sample(workspace, make_independent_sample(2))
    fake_sampler.samples = [make_sample_with_copied_trace()]
    assert MEMBERSHIP_VETO in get_failed_checks(materialize_assets(workspace, *GATED_ASSETS))
    assert fake_sampler.requested_counts == [get_test_sample_size(REAL_FLEET)]
    assert fake_sampler.requested_days == [None]


def test_confirmation_retires_model_that_copies_only_on_selected_days(workspace, fake_sampler):
    add_partial_sample(workspace, make_sample_with_copied_routes())
    fake_sampler.samples = [
        *map(make_independent_sample, (2, 3)),
        make_sample_with_copied_routes(1),
    ]
    veto = get_failed_checks(materialize_assets(workspace, *GATED_ASSETS))[MEMBERSHIP_VETO]
    assert fake_sampler.requested_days == [None, None, DAYS]
    assert "retired" in veto.description


@pytest.mark.parametrize(("days", "expected_days"), [(DAYS, DAYS), (range(9, 12), None)])
def test_utility_checks_use_selected_days_unless_they_have_too_few_trips(days, expected_days):
    real, matched = fleets.make_real_fleets(fleets.make_fleet(0, trip_count=3_000))
    reference = RealReference(real, matched, fleets.NETWORK, fleets.SETTINGS)
    sample = make_independent_sample(trip_count=200)
    result = validate_trips(reference, SyntheticTrips(sample.trips, sample.routes), days=days)
    real = reference.rides_on_map
    start_s = real.trips.start_s[real.held_out]
    if expected_days:
        start_s = start_s[np.isin(get_local_day(start_s, "UTC"), expected_days)]
    np.testing.assert_array_equal(result.held_out.start_s, start_s)
    assert (len(start_s) < real.held_out.sum()) == bool(expected_days)


def test_publish_needs_the_settings_of_the_sample_and_audit_records_them(workspace, fake_sampler):
    overrides = {"release.first_day": FIRST_DATE}
    with pytest.raises(RefusedError, match="all days"):
        run_pipeline(workspace, only=RELEASE_ASSET, settings=overrides)
    add_partial_sample(workspace, make_independent_sample(2))
    fake_sampler.samples = [make_independent_sample(3)]
    assert materialize_assets(workspace, *GATED_ASSETS).success
    with pytest.raises(RefusedError, match=f"release.first_day={FIRST_DATE}"):
        run_pipeline(workspace, only=RELEASE_ASSET)

    release_directory = run_pipeline(workspace, only=RELEASE_ASSET, settings=overrides).release
    assert read_manifest(release_directory).feed.first_day == FIRST_DATE
    report = api.audit(workspace.root)
    assert report.overrides == {"release.first_day": str(FIRST_DATE)}
    assert [finding.status for finding in report.findings if finding.topic == "settings"] == ["ok"]
    assert workspace.load_settings().release.first_day is None
