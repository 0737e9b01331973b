"""The validation report's HTML."""

import re
from dataclasses import replace

import numpy as np

from ghostfleet_assets.gates.membership.synthetic_routes import SyntheticTrips
from ghostfleet_assets.gates.reference import RealReference
from ghostfleet_assets.gates.validation import validate_trips
from ghostfleet_assets.reports.validation import render_validation_report
from tests.factories.fleets import NETWORK, SETTINGS, make_fleet, make_real_fleets, translate_trips

REAL_FLEETS = make_real_fleets(make_fleet(0))
INDEPENDENT = make_fleet(1).trips


def run_validation(trips):
    return validate_trips(RealReference(*REAL_FLEETS, NETWORK, SETTINGS), SyntheticTrips(trips))


def render_without_images(validation, subtitle=""):
    return render_validation_report(replace(validation, diagnostics=None), subtitle=subtitle)


def list_banner_statuses(page):
    return re.findall(r'class="banner ([\w-]+)"', page)


def test_report_starts_with_pass_and_embeds_every_image():
    page = render_validation_report(run_validation(INDEPENDENT), subtitle="")
    assert list_banner_statuses(page)[0] == "pass"
    assert len(re.findall(r'src="data:image/png', page)) == page.count("src=") == 5
    assert "Share of occupied kilometers on the wrong road" in page
    assert "It needs 21 dates, and has 4." in page
    assert "nan" not in re.sub(r'src="[^"]*"', "", page)


def test_report_shows_no_utility_pass_when_vetoed():
    validation = run_validation(make_fleet(0).trips)
    assert all(verdict.passed for verdict in validation.utility)
    page = render_without_images(validation)
    assert list_banner_statuses(page) == ["refuse", "refuse"]
    assert page.index("banner refuse") < page.index("<table")
    assert "badge pass" not in page[page.index("<h2>Utility") :]


def test_report_shows_no_pass_when_data_is_too_little():
    page = render_without_images(run_validation(INDEPENDENT.take(np.arange(5))))
    assert list_banner_statuses(page)[0] == "too-little-data"
    assert "badge pass" not in page


def test_utility_failure_warns_unless_utility_blocks_is_set():
    warned = run_validation(translate_trips(INDEPENDENT, (1_500, 0)))
    assert warned.passed
    assert list_banner_statuses(render_without_images(warned)) == ["pass", "warn"]
    blocked = replace(warned, utility_blocks=True)
    assert not blocked.passed
    assert list_banner_statuses(render_without_images(blocked)) == ["refuse"]


def test_report_escapes_subtitle():
    validation = run_validation(INDEPENDENT.take(np.arange(5)))
    page = render_without_images(validation, "<script>x</script>")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
