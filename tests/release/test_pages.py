"""The two reports, the datasheet and the audit page, in a real browser that is offline."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

from ghostfleet import api
from ghostfleet_assets.release.listing import list_published_directories

CHROMIUM_PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)


@pytest.mark.skipif(not CHROMIUM_PATH, reason="there is no chromium on PATH")
def test_pages_render_offline_with_status_banner_first(released_workspace, tmp_path):
    (release_directory,) = list_published_directories(released_workspace)
    api.audit(released_workspace.root, html_file=(audit_file := tmp_path / "audit.html"))
    expected_headlines = {
        audit_file: "The audit passed",
        released_workspace.validation_report.get_current().directory / "report.html": "Passed",
        released_workspace.jitter_report.get_current().directory / "report.html": "Passed",
        release_directory / "datasheet.html": "None of these trips took place",
    }
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH)
        page = browser.new_page(offline=True, viewport={"width": 390, "height": 800})
        requested_urls, console_messages = [], []
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("console", lambda message: console_messages.append(message.text))
        for file, expected_headline in expected_headlines.items():
            page.goto(file.as_uri())
            banner = page.get_by_role("status").first
            assert banner.inner_text().startswith(expected_headline)
            assert banner.bounding_box()["y"] < 400
            image_widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
            assert file == audit_file or min(image_widths) > 500
            assert page.evaluate("document.documentElement.scrollWidth") <= 390
        browser.close()
    assert requested_urls == [file.as_uri() for file in expected_headlines]
    assert console_messages == []
