"""`ghostfleet ui`, in a real browser. Screenshots are saved in each test's `tmp_path`.

The tests share one server and one workspace. Each passes whichever others have run before it.
"""

import re
import shutil
import signal
import socket
import stat
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from http.client import HTTPConnection
from pathlib import Path
from subprocess import Popen
from urllib.parse import parse_qs, urlsplit
from zoneinfo import ZoneInfo

import dagster as dg
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from ghostfleet import api
from ghostfleet.definitions import ASSETS
from ghostfleet.instance import open_instance
from ghostfleet.pipeline.run_result import Outcome
from ghostfleet_assets.demo.workspace import TIMEZONE
from ghostfleet_assets.gates.utility.comparisons import Comparison
from ghostfleet_assets.gates.verdict import CheckStatus, Verdict
from ghostfleet_assets.release.listing import list_stored_ids
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.workspace import Workspace
from tests.factories import servers
from tests.factories.workspaces import (
    change_settings,
    copy_workspace,
    find_free_port,
    invoke_cli,
    run_pipeline,
    start_cli_process,
    wait_until,
)

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
PAGE_TIMEOUT_MS = 120_000
RUN_TIMEOUT_S = 600
VIEWPORT = {"width": 1500, "height": 900}
GRAPHQL_PATH = "/graphql?query={version}"
OPEN_WEBSOCKET = """url => new Promise(resolve => {
    const websocket = new WebSocket(url, "graphql-ws");
    websocket.onopen = () => resolve("opened");
    websocket.onerror = () => resolve("refused");
})"""

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")


@dataclass(frozen=True)
class History:
    """A workspace with a first release, a night that published, and then an empty night."""

    workspace: Workspace
    first_release_id: str
    night: Outcome
    empty_night: Outcome


@dataclass(frozen=True)
class Server:
    process: Popen
    url: str
    port: int
    token: str


@pytest.fixture(scope="module")
def history(published_workspace, tmp_path_factory):
    workspace = copy_workspace(published_workspace, tmp_path_factory.mktemp("ui") / "fleet")
    (first_release,) = api.releases(workspace.root)
    api.add_demo_day(workspace.root)
    failure = property(
        lambda self: Verdict(name=self.name, outcome=CheckStatus.FAIL, reason="Too far from real.")
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Comparison, "verdict", failure)
        night = run_pipeline(workspace, if_new=True)
    return History(workspace, first_release.name, night, run_pipeline(workspace, if_new=True))


@pytest.fixture(scope="module")
def webhook():
    with servers.serve_webhook() as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield server


@pytest.fixture(scope="module")
def instance(history):
    with open_instance(history.workspace) as opened_instance:
        yield opened_instance


@pytest.fixture(scope="module")
def server(history, webhook):
    """Yield the running UI, then assert that SIGINT stops every process and frees the port."""
    distant_time = datetime.now(ZoneInfo(TIMEZONE)) + timedelta(hours=12)
    nightly = {"enabled": True, "time": f"{distant_time:%H:%M}", "webhook": webhook.url}
    change_settings(history.workspace, nightly=nightly)
    port = find_free_port()
    with start_cli_process("ui", history.workspace.root, "--port", port) as process:
        url = process.stdout.readline().split()[-1]
        assert url.startswith(f"http://127.0.0.1:{port}/")
        yield Server(process, url, port, parse_qs(urlsplit(url).query)["token"][0])
        members = servers.list_process_tree(process)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0
    wait_until(lambda: not any(map(is_running, members)))
    socket.create_server(("127.0.0.1", port)).close()


@pytest.fixture(scope="module")
def browser(history):
    """Start after the runs of `history`: Dagster cannot run beside Playwright's event loop."""
    expect.set_options(timeout=PAGE_TIMEOUT_MS)
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=OFFLINE_FLAGS)


@contextmanager
def open_page(browser, url):
    """Yield a page at `url` in a new profile, which can reach only the loopback interface."""
    with browser.new_context(base_url=url, viewport=VIEWPORT) as context:
        context.set_default_timeout(PAGE_TIMEOUT_MS)
        context.route(re.compile(r"^https?://(?!127\.0\.0\.1:)"), lambda route: route.abort())
        page = context.new_page()
        page.goto(url)
        yield page


@pytest.fixture(scope="module")
def logged_in_page(browser, server):
    with open_page(browser, server.url) as page:
        page.wait_for_url("**/asset-groups*")
        yield page


@pytest.fixture
def page(logged_in_page, tmp_path):
    yield logged_in_page
    logged_in_page.screenshot(path=tmp_path / "final.png")


@contextmanager
def override_settings(workspace, **tables):
    original_content = workspace.settings_file.read_bytes()
    change_settings(workspace, **tables)
    try:
        yield
    finally:
        workspace.settings_file.write_bytes(original_content)


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def fetch_status(server, path, method="GET", **headers):
    """Return the status. The path is sent as it is, without normalization."""
    connection = HTTPConnection("127.0.0.1", server.port, timeout=PAGE_TIMEOUT_MS / 1000)
    try:
        connection.request(method, path, headers=headers)
        return connection.getresponse().status
    finally:
        connection.close()


def get_metadata(page, key):
    """Locate the value of a metadata entry, on an asset's or an event's page."""
    return page.locator(
        f"tr:has(> td:first-child:text-is('{key}'), > td:first-child :text-is('{key}'))"
    ).first


def open_event(page, instance, asset, run_id):
    """Open the asset's materialization in a run."""
    records = instance.fetch_materializations(dg.AssetKey(asset), limit=100).records
    (record,) = (record for record in records if record.run_id == run_id)
    page.goto(f"/assets/{asset}?view=events&time={int(record.timestamp * 1000)}")
    expect(page.get_by_role("link", name=run_id[:8]).first).to_be_visible()


def open_check(page, asset, check_name):
    page.goto(f"/assets/{asset}?view=checks&checkDetail={check_name}")
    expect(get_metadata(page, "candidate")).to_be_visible()


def follow_metadata_link(page, key):
    """Click an entry's link, and return the tab that opens."""
    with page.context.expect_page() as tab_info:
        get_metadata(page, key).get_by_role("link").first.click()
    return tab_info.value


def launch_run(page, instance, button_name):
    """Click a button that launches a run, and return the run once it has ended."""
    previous_run = instance.get_runs(limit=1)[0]
    page.get_by_role("button", name=button_name).click()
    page.get_by_role("link", name="View", exact=True).click()
    page.wait_for_url("**/runs/*")
    run_id = urlsplit(page.url).path.rpartition("/")[2]
    assert run_id != previous_run.run_id
    expect(page.get_by_text(re.compile("^(Success|Failure)$")).first).to_be_visible(
        timeout=RUN_TIMEOUT_S * 1000
    )
    return instance.get_run_by_id(run_id)


def materialize_all(page, instance):
    page.goto("/asset-groups")
    return launch_run(page, instance, "Materialize all")


def test_login_is_required_until_the_token_is_entered(browser, server, tmp_path):
    with open_page(browser, f"http://127.0.0.1:{server.port}/runs") as page:
        expect(page.get_by_role("heading", name="Log in")).to_be_visible()
        page.screenshot(path=tmp_path / "login.png")
        websocket_url = f"ws://127.0.0.1:{server.port}/graphql"
        assert page.evaluate(OPEN_WEBSOCKET, websocket_url) == "refused"
        for token in ("incorrect", server.token):
            page.get_by_label("Token").fill(token)
            with page.expect_navigation():
                page.get_by_role("button", name="Log in").click()
        expect(page.get_by_text("Success").first).to_be_visible()
        assert server.token not in page.url + page.evaluate("document.referrer + document.cookie")
        assert page.evaluate(OPEN_WEBSOCKET, websocket_url) == "opened"


@pytest.mark.parametrize(
    "path", ["/", "/server_info", "/favicon.ico", "/pages/audit/", GRAPHQL_PATH, "/?token=%C3%A9"]
)
def test_server_answers_only_with_the_token(server, path):
    for method in ("GET", "POST"):
        assert fetch_status(server, path, method) == 401
    assert fetch_status(server, path, Authorization="Bearer incorrect") == 401
    assert fetch_status(server, path, Authorization=f"Bearer {server.token}") == 200


def test_server_has_no_other_open_listener_and_hides_the_token(server, history, page):
    assert servers.list_listening_ports(server.process) == [server.port]
    socket_files = []
    for member in servers.list_process_tree(server.process):
        with suppress(psutil.NoSuchProcess):
            assert server.token not in str([member.cmdline(), member.environ()])
            socket_files += [Path(c.laddr) for c in member.net_connections("unix") if c.laddr]
    assert socket_files
    assert {stat.S_IMODE(file.parent.stat().st_mode) for file in socket_files} == {0o700}
    for log_file in history.workspace.dagster_home.glob("*.log"):
        assert server.token not in log_file.read_text()


def test_server_rejects_a_page_on_another_local_port(server, page, webhook):
    graphql_url = f"http://127.0.0.1:{server.port}{GRAPHQL_PATH}"
    with page.context.new_page() as other_page:
        other_page.goto(webhook.url)
        assert other_page.evaluate(OPEN_WEBSOCKET, graphql_url.replace("http", "ws")) == "refused"
        with other_page.expect_navigation() as navigation:
            other_page.evaluate("url => { location = url }", graphql_url)
        assert navigation.value.status == 403
        other_page.goto(webhook.url)
        other_page.set_content(f"<form method=post action='{graphql_url}'><button>Send</form>")
        with other_page.expect_navigation() as navigation:
            other_page.get_by_role("button").click()
        assert navigation.value.status == 403


@pytest.mark.parametrize(
    "path",
    [
        "/pages/datasheet/..",
        "/pages/datasheet/../ghostfleet.toml",
        "/pages/jitter_report/..%2F..%2F..%2Fghostfleet.toml",
        "/pages/jitter_report/../validation/{report_id}",
        "/pages/audit/../../ghostfleet.toml",
        "/pages/raw_gps/{report_id}",
    ],
)
def test_pages_serve_only_stored_ids(server, history, path):
    path = path.format(report_id=history.night.assets["validation_report"]["artifact"])
    assert fetch_status(server, path, Authorization=f"Bearer {server.token}") == 404


def test_first_screen_shows_every_asset_legibly(page, server):
    page.goto(server.url)
    for asset in ASSETS:
        label = page.locator("svg").get_by_text(asset.key.to_user_string(), exact=True).first
        expect(label).to_be_in_viewport()
        label.hover()  # Fails if a toolbar covers it.
        assert label.bounding_box()["height"] >= 10


def test_report_and_datasheet_open_through_a_tunnel(browser, server, history, instance, tmp_path):
    with servers.serve_tunnel(server.port) as tunnel:
        url = server.url.replace(f":{server.port}/", f":{tunnel.port}/")
        with open_page(browser, url) as page:
            page.wait_for_url("**/asset-groups*")
            for asset, key in [("validation_report", "report"), ("published_release", "datasheet")]:
                open_event(page, instance, asset, history.night.run_id)
                tab = follow_metadata_link(page, key)
                expect(tab.get_by_text(history.night.release.name).first).to_be_visible()
                assert urlsplit(tab.url).port == tunnel.port
                tab.screenshot(path=tmp_path / f"{key}.png")


def test_older_release_event_shows_its_own_lineage(page, history, instance, tmp_path):
    audit = api.audit(history.workspace.root, history.first_release_id)
    (checkpoint,) = (item for item in audit.artefacts if item.asset == "checkpoint")
    open_event(page, instance, "published_release", audit.run_id)
    expect(get_metadata(page, "verdicts")).to_contain_text(re.compile(r"membership_veto\s*pass"))
    expect(get_metadata(page, "checkpoint")).to_contain_text(checkpoint.id)
    spends = get_metadata(page, "spends")
    expect(spends).to_contain_text(re.compile(rf"{audit.spends[0].id}\s*2025-03-03 to 2025-03-04"))
    expect(spends).not_to_contain_text("2025-03-05")
    expect(get_metadata(page, "runs")).to_contain_text(checkpoint.run_id[:8])
    expect(get_metadata(page, "input_files")).to_contain_text("2 files")
    get_metadata(page, "verdicts").scroll_into_view_if_needed()
    with follow_metadata_link(page, "audit") as tab:
        expect(tab.get_by_text(history.first_release_id).first).to_be_visible()
        assert Path(audit.input_files[0].path).name in tab.content()
        tab.screenshot(path=tmp_path / "audit.png")
    assert history.night.assets["synthetic_sample"]["feed"]["first_day"] == "2025-03-03"


def test_run_list_and_prior_say_what_each_night_charged(page, history, instance, tmp_path):
    page.goto("/runs")
    expect(page.get_by_text(re.compile(r"charged: [\d,]+ rides of 2025-03-05"))).to_be_visible()
    expect(page.get_by_text("published: nothing. The input has no new")).to_be_visible()
    page.screenshot(path=tmp_path / "runs.png")
    page.goto(f"/runs/{history.empty_night.run_id}")
    expect(page.get_by_text(re.compile("Charged: nothing.*no new complete"))).to_be_in_viewport()
    page.screenshot(path=tmp_path / "empty_night.png")
    open_event(page, instance, "route_prior", history.night.run_id)
    expect(get_metadata(page, "charged")).to_contain_text("rides of 2025-03-05")
    expect(get_metadata(page, "waiting")).to_contain_text("incomplete 2025-03-06")
    expect(get_metadata(page, "budget")).to_contain_text("of 1 is spent")


def test_event_log_shows_the_progress_of_training_and_sampling(page, history):
    for step in ("checkpoint", "synthetic_sample"):
        page.goto(f"/runs/{history.night.run_id}?logs=step:{step}|remaining")
        expect(page.get_by_text(re.compile(r"\d+%, .* elapsed")).first).to_be_visible()


def test_failed_utility_check_reads_as_a_warning(page, history, instance):
    assert {check.verdict for check in history.night.checks} == {"pass", "warning"}
    for asset in ("validation_report", "published_release"):
        open_event(page, instance, asset, history.night.run_id)
        verdicts = get_metadata(page, "verdicts")
        expect(verdicts).to_contain_text(re.compile(r"visitation\s*warning"))
        expect(verdicts).not_to_contain_text("refuse")
        verdicts.scroll_into_view_if_needed()


def assert_checks_keep_their_verdicts(page, workspace):
    open_check(page, "validation_report", "membership_veto")
    expect(get_metadata(page, "outcome")).not_to_contain_text("refuse")
    candidate_id = workspace.release_candidate.get_current().id
    expect(get_metadata(page, "candidate")).to_contain_text(candidate_id)
    open_check(page, "published_release", "membership_veto")
    expect(get_metadata(page, "outcome")).to_contain_text("pass")
    expect(get_metadata(page, "candidate")).to_contain_text(list_stored_ids(workspace)[-1])


def test_checks_keep_their_verdicts_after_an_empty_night(page, history):
    assert history.empty_night.skipped
    assert_checks_keep_their_verdicts(page, history.workspace)


def test_execute_all_is_not_a_veto_when_there_is_no_verdict(page, history, instance, webhook):
    with override_settings(history.workspace, gates={"utility_blocks": True}):
        open_check(page, "validation_report", "membership_veto")
        assert launch_run(page, instance, "Execute all").is_success
    expect(page.get_by_text("has no verdict").last).to_be_visible()
    assert_checks_keep_their_verdicts(page, history.workspace)
    assert "veto" not in [alert["event"] for alert in webhook.alerts]


def test_invalid_setting_fails_the_run_and_is_alerted_after_a_reload(
    page, history, instance, webhook, tmp_path
):
    wait_until(lambda: servers.has_sensor_cursor(instance), RUN_TIMEOUT_S)
    with override_settings(history.workspace, nightly={"release_days": "many"}):
        page.goto("/asset-groups")
        page.get_by_role("button", name="Reload definitions").click()
        expect(page.get_by_text("Definitions reloaded").first).to_be_visible()
        page.goto("/locations/ghostfleet/schedules/nightly")
        expect(page.get_by_role("checkbox").first).to_be_checked()
        page.screenshot(path=tmp_path / "schedule.png")
        run = materialize_all(page, instance)
        expect(page.get_by_text("nightly.release_days").last).to_be_visible()
        page.screenshot(path=tmp_path / "run.png")
        wait_until(lambda: run.run_id in str(webhook.alerts), RUN_TIMEOUT_S)
    assert {alert["event"] for alert in webhook.alerts} == {"failure"}
    assert_checks_keep_their_verdicts(page, history.workspace)


def test_materialize_all_publishes_and_names_the_run_behind_a_reused_checkpoint(
    page, history, instance, tmp_path
):
    run = materialize_all(page, instance)
    assert run.is_success
    assert api.releases(history.workspace.root)[-1].name == run.tags["published"]
    page.screenshot(path=tmp_path / "run.png")
    open_event(page, instance, "checkpoint", run.run_id)
    expect(get_metadata(page, "status")).to_contain_text("Reused")
    for spend in Ledger(history.workspace).list_spends():
        expect(get_metadata(page, "spends")).to_contain_text(spend.matched_trips[:8])
    page.screenshot(path=tmp_path / "checkpoint.png")
    get_metadata(page, "status").get_by_role("link").click()
    page.wait_for_url(f"**/runs/{history.night.run_id}")


def test_failed_gate_shows_on_its_report_and_publishes_nothing(page, history, instance, tmp_path):
    releases = api.releases(history.workspace.root)
    with override_settings(history.workspace, release={"trips": 400}):  # Too few for the jitter.
        assert materialize_all(page, instance).is_failure
    expect(page.get_by_text("Nothing was published").last).to_be_visible()
    open_check(page, "jitter_report", "radial_cdf")
    expect(get_metadata(page, "outcome")).to_contain_text("too little data")
    page.screenshot(path=tmp_path / "check.png")
    assert api.releases(history.workspace.root) == releases
    assert_checks_keep_their_verdicts(page, history.workspace)


def test_withdrawn_release_shows_its_reason_as_text(page, history, tmp_path):
    root, reason = history.workspace.root, "<b>Wrong</b> [month](/runs)"
    for release_id in (history.first_release_id, api.releases(root)[-1].name):
        assert invoke_cli("withdraw", root, release_id, "--reason", reason).exit_code == 0
    page.goto("/assets/published_release")
    expect(get_metadata(page, "release")).to_contain_text(release_id)
    expect(get_metadata(page, "status")).to_contain_text("Withdrawn")
    expect(get_metadata(page, "reason")).to_contain_text(reason)
    expect(get_metadata(page, "reason")).to_be_in_viewport()
    expect(get_metadata(page, "path")).to_contain_text(str(history.workspace.withdrawn))
    page.screenshot(path=tmp_path / "overview.png")
    open_check(page, "published_release", "not_withdrawn")
    expect(get_metadata(page, "outcome")).to_contain_text("withdrawn")


def test_ui_names_the_port_when_it_is_in_use(tiny_workspace):
    with socket.create_server(("127.0.0.1", 0)) as other_server:
        port = other_server.getsockname()[1]
        with start_cli_process("ui", tiny_workspace.root, "--port", port) as process:
            assert process.wait(120) == 2
            assert f"Port {port}" in process.stdout.read()
