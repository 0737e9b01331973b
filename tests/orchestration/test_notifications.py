"""Alert delivery, to mock servers on the loopback interface or through a mock transport."""

import email
import json
import logging
from urllib.parse import urlsplit

import pytest
import requests

from ghostfleet.pipeline.notifications import Alert, DeliveryError, deliver_alert
from ghostfleet_resources.settings.template import create_workspace
from tests.factories.servers import serve_smtp, serve_webhook
from tests.factories.workspaces import change_settings, invoke_cli

ALERT = Alert.from_event("veto", "fleet", "1234")
SECRET = "s3cretTOKEN0123456789abcd"
SERVICE_URLS = {
    "slack": f"https://hooks.slack.com/services/T0000000/B0000000/{SECRET}",
    "discord": f"https://discord.com/api/webhooks/123456789012345678/{SECRET}",
    "teams": "https://prod-00.westus.logic.azure.com/workflows/0123abcd/triggers/manual/paths/"
    f"invoke?api-version=2016-06-01&sp=%2Ftriggers%2Fmanual%2Frun&sv=1.0&sig={SECRET}",
}
PAYLOAD_KEYS = {"slack": "attachments", "discord": "content", "teams": "attachments"}


@pytest.fixture
def webhook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_webhook() as server:
        yield server


class MockTransport:
    def __init__(self):
        self.requests, self.status = [], 200

    def send(self, request, **_):
        self.requests.append(request)
        response = requests.Response()
        response.status_code, response.request, response.url = self.status, request, request.url
        response.headers["Location"] = request.url
        response._content, response._content_consumed = b"ok", True
        return response


@pytest.fixture
def transport(monkeypatch):
    """Replace both HTTP clients, so that nothing can leave this process."""
    mock = MockTransport()
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", mock.send)
    monkeypatch.setattr(
        "ghostfleet.pipeline.notifications.build_opener", lambda *_: pytest.fail("posted as JSON")
    )
    return mock


@pytest.mark.parametrize("status", [301, 307, 308])
def test_deliver_alert_repeats_the_post_when_the_url_has_moved(webhook, status):
    webhook.statuses["/secret"] = status
    deliver_alert(webhook.url, ALERT)
    assert webhook.requests == ["POST /secret", "POST /moved"]
    assert webhook.alerts == [ALERT.model_dump()] * 2


@pytest.mark.parametrize("statuses", [{"/secret": 302}, {"/secret": 301, "/moved": 301}])
def test_deliver_alert_fails_on_a_temporary_redirect_or_a_loop(webhook, statuses):
    webhook.statuses.update(statuses)
    with pytest.raises(DeliveryError) as exception_info:
        deliver_alert(webhook.url, ALERT)
    assert all(request.startswith("POST") for request in webhook.requests)
    assert "secret" not in str(exception_info.value)


@pytest.mark.parametrize("service", SERVICE_URLS)
def test_deliver_alert_posts_the_format_of_a_chat_service(transport, service):
    deliver_alert(SERVICE_URLS[service], ALERT)
    (request,) = transport.requests
    assert urlsplit(request.url).hostname == urlsplit(SERVICE_URLS[service]).hostname
    assert SECRET in request.url
    assert "See run 1234" in str(json.loads(request.body)[PAYLOAD_KEYS[service]])


@pytest.mark.parametrize("service", SERVICE_URLS)
@pytest.mark.parametrize("status", [301, 404])
def test_deliver_alert_hides_the_url_when_a_chat_service_fails(transport, caplog, service, status):
    caplog.set_level(logging.DEBUG)
    transport.status = status
    with pytest.raises(DeliveryError) as exception_info:
        deliver_alert(SERVICE_URLS[service], ALERT)
    assert [request.method for request in transport.requests] == ["POST"]
    assert SECRET not in f"{exception_info.value} {caplog.text}"


def test_deliver_alert_sends_an_email():
    with serve_smtp() as server:
        url = f"mailto://127.0.0.1:{server.port}?from=fleet@example.org&to=officer@example.org"
        deliver_alert(url, ALERT)
    (message,) = map(email.message_from_bytes, server.messages)
    assert message["To"] == "officer@example.org"
    assert ALERT.text.encode() in b"".join(
        p.get_payload(decode=True) or b"" for p in message.walk()
    )


def test_test_alert_command_reports_each_result(webhook, tmp_path):
    settings = {"gps": {"path": "gps", "timezone": "UTC"}, "roads": {"source": "map"}}
    workspace = create_workspace(tmp_path, settings)
    assert invoke_cli("test-alert", tmp_path).exit_code == 2
    change_settings(workspace, nightly={"webhook": webhook.url})
    assert invoke_cli("test-alert", tmp_path).exit_code == 0
    assert [alert["event"] for alert in webhook.alerts] == ["test"]
    webhook.statuses["/secret"] = 403
    result = invoke_cli("test-alert", tmp_path)
    assert (result.exit_code, "HTTP 403" in result.output) == (3, True)
