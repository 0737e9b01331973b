"""Delivers one alert: as JSON to a plain URL, or through Apprise to a chat service or a mailbox.

The URL is a secret, so no error or log record here quotes it, or the server's response.
"""

import logging
from http import HTTPStatus
from http.client import HTTPException, HTTPMessage
from typing import IO, Literal, Self
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from pydantic import BaseModel

from ghostfleet_resources.errors import SettingsError, StepError
from ghostfleet_resources.workspace import Workspace

AlertEvent = Literal["failure", "veto", "budget_spent", "held_back", "test"]

_EVENT_SUMMARIES: dict[AlertEvent, str] = {
    "failure": "A run failed",
    "veto": "The membership veto stopped a run",
    "budget_spent": "The privacy budget is spent",
    "held_back": "A run held back part of the input",
    "test": "This is a test alert",
}
_TIMEOUT_S = 10
_FOLLOWED_REDIRECTS = (
    HTTPStatus.MOVED_PERMANENTLY,
    HTTPStatus.TEMPORARY_REDIRECT,
    HTTPStatus.PERMANENT_REDIRECT,
)
_BODY_REJECTIONS = (
    HTTPStatus.BAD_REQUEST,
    HTTPStatus.CONTENT_TOO_LARGE,
    HTTPStatus.UNSUPPORTED_MEDIA_TYPE,
    HTTPStatus.UNPROCESSABLE_CONTENT,
)


class DeliveryError(StepError):
    """An alert was not delivered. A later attempt may succeed."""


class AlertRejectedError(DeliveryError):
    """The server rejected an alert's content, so another attempt would fail too."""


class Alert(BaseModel):
    """The JSON body that a plain URL receives."""

    format_version: int = 1
    event: AlertEvent
    workspace: str
    """The name of the workspace directory."""
    run_id: str
    text: str
    """The field that chat services display."""

    @classmethod
    def from_event(cls, event: AlertEvent, workspace_name: str, run_id: str = "") -> Self:
        """Build the alert. It quotes nothing from the run, whose logs and errors are private."""
        text = f"ghostfleet, {workspace_name}: {_EVENT_SUMMARIES[event]}."
        if run_id:
            text += f" See run {run_id}."
        return cls(event=event, workspace=workspace_name, run_id=run_id, text=text)


class _PostRedirectHandler(HTTPRedirectHandler):
    """Repeats the POST at a moved URL. The standard handler would send an empty GET instead."""

    def redirect_request(
        self, req: Request, fp: IO[bytes], code: int, msg: str, headers: HTTPMessage, newurl: str
    ) -> Request | None:
        # A 302 or 303 often leads to a login page, whose 200 would count as a delivery.
        if code in _FOLLOWED_REDIRECTS and urlsplit(newurl).scheme in (req.type, "https"):
            return Request(newurl, req.data, req.headers)
        return None


def deliver_alert(url: str, alert: Alert) -> None:
    """Send `alert` to `url`, the setting `nightly.webhook`. Raise `DeliveryError` on failure."""
    if _is_plain_url(url):
        _post_json(url, alert)
    else:
        _notify_service(url, alert)


def send_test_alert(workspace: Workspace) -> None:
    """Deliver an alert with the event "test" to the workspace's `nightly.webhook`."""
    if not (url := workspace.load_settings().nightly.webhook):
        raise SettingsError(f"nightly.webhook is not set in {workspace.settings_file}.")
    deliver_alert(url, Alert.from_event("test", workspace.root.name))


def _is_plain_url(url: str) -> bool:
    """Return whether `url` is an HTTP URL other than a Slack, Teams or Discord webhook."""
    from apprise.plugins.discord import NotifyDiscord
    from apprise.plugins.slack import NotifySlack
    from apprise.plugins.workflows import NotifyWorkflows

    services = (NotifySlack, NotifyWorkflows, NotifyDiscord)
    is_http = url.startswith(("http://", "https://"))
    return is_http and not any(service.parse_native_url(url) for service in services)


def _post_json(url: str, alert: Alert) -> None:
    body, headers = alert.model_dump_json().encode(), {"Content-Type": "application/json"}
    try:
        request = Request(url, body, headers)
        build_opener(_PostRedirectHandler).open(request, timeout=_TIMEOUT_S).close()
    except HTTPError as response:
        response.close()
        error_type = AlertRejectedError if response.code in _BODY_REJECTIONS else DeliveryError
        raise error_type(f"nightly.webhook answered with HTTP {response.code}.") from None
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", None)
        cause = reason if isinstance(reason, Exception) else error
        raise DeliveryError(f"nightly.webhook is unreachable: {type(cause).__name__}.") from None


def _notify_service(url: str, alert: Alert) -> None:
    import apprise

    logging.getLogger("apprise").disabled = True  # It masks only parts of a URL.
    asset = apprise.AppriseAsset(
        app_id="ghostfleet",
        app_desc="ghostfleet",
        app_url="",
        image_url_mask="",
        image_url_logo="",
        http_redirects=False,
    )
    if not (service := apprise.Apprise.instantiate(url, asset=asset)):
        raise DeliveryError("nightly.webhook is not a valid URL for its service.")
    is_delivered = apprise.Apprise(service, asset=asset).notify(
        alert.text,
        title=f"ghostfleet: {_EVENT_SUMMARIES[alert.event]}",
        notify_type="info" if alert.event == "test" else "failure",
        body_format="text",
        timeout=2 * _TIMEOUT_S,
    )
    if not is_delivered:
        raise DeliveryError(
            f"{service.service_name} did not accept the alert. Check the address and the "
            "credentials in nightly.webhook."
        )
