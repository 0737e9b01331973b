"""The token login that wraps every HTTP request and websocket of the webserver."""

import re
import secrets
from http import HTTPStatus

from starlette.datastructures import URL, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import HTMLResponse, PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

from ghostfleet.constants import TOKEN_PARAMETER

_GRAPHQL_PATH = "/graphql"
_SECURITY_HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_LOGIN_PAGE = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<link rel="icon" href="data:,">
<title>Log in · ghostfleet</title>
<body style="max-width: 36rem; margin: 4rem auto; font: 16px/1.55 system-ui, sans-serif">
<h1>Log in to ghostfleet</h1>
<p>Open the address that <code>ghostfleet ui</code> printed, or enter its token here. The address is
also in the workspace's <code>dagster/ui.url</code>. The token changes at each start.</p>
<form>
<label>Token <input name="{TOKEN_PARAMETER}" type="password" size="40" required autofocus></label>
<button>Log in</button>
</form>
</html>
"""


class LoginMiddleware:
    """Admits a request that has the token, or the session cookie and this server's origin.

    `?token=` on any page sets the cookie, and redirects so that the token leaves the address bar.
    Scripts send `Authorization: Bearer <token>` instead.
    """

    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, token
        self._session_id = secrets.token_urlsafe(32)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass the connection to the application, or answer it here."""

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_SECURITY_HEADERS)
            await send(message)

        app = self._app
        if response := self._intercept(HTTPConnection(scope)):
            app = response if scope["type"] == "http" else WebSocketClose()
        await app(scope, receive, send_with_headers)

    def _intercept(self, connection: HTTPConnection) -> Response | None:
        """Return the response that replaces the application's, or None to admit the request."""
        is_get = connection.scope.get("method") == "GET"
        if is_get and _is_equal(connection.query_params.get(TOKEN_PARAMETER, ""), self._token):
            return self._start_session(connection)
        scheme, _, credentials = connection.headers.get("authorization", "").partition(" ")
        if scheme.lower() in ("bearer", "token") and _is_equal(credentials, self._token):
            return None
        session_id = connection.cookies.get(_get_cookie_name(connection), "")
        if not _is_equal(session_id, self._session_id):
            headers = {"WWW-Authenticate": "Bearer", "Cache-Control": "no-store"}
            return HTMLResponse(_LOGIN_PAGE, HTTPStatus.UNAUTHORIZED, headers)
        if not _is_own_request(connection):
            return PlainTextResponse("Another site made this request.", HTTPStatus.FORBIDDEN)
        return None

    def _start_session(self, connection: HTTPConnection) -> Response:
        query = URL(query=connection.scope["query_string"].decode("latin-1"))
        # With a second leading slash, the path would name another host.
        path = "/" + connection.scope["path"].lstrip("/\\")
        location = query.remove_query_params(TOKEN_PARAMETER).replace(path=path)
        response = RedirectResponse(location, HTTPStatus.SEE_OTHER, {"Cache-Control": "no-store"})
        response.set_cookie(_get_cookie_name(connection), self._session_id, httponly=True)
        return response


def _is_equal(value: str, secret: str) -> bool:
    return secrets.compare_digest(value.strip().encode(), secret.encode())


def _get_cookie_name(connection: HTTPConnection) -> str:
    """Name the cookie after the browser's port, since all ports of a host share their cookies."""
    port = re.search(r":(\d+)$", connection.headers.get("host", ""), re.ASCII)
    return f"ghostfleet-{port[1]}" if port else "ghostfleet"


def _is_own_request(connection: HTTPConnection) -> bool:
    """Return whether one of this server's pages made the request, or it only opens a page.

    `SameSite` is not enough, because a page on another port of 127.0.0.1 is the same site.
    """
    headers = connection.headers
    if "origin" in headers:
        return headers["origin"].partition("://")[2] == headers.get("host")
    site = headers.get("sec-fetch-site")
    if connection.scope.get("method") not in ("GET", "HEAD"):
        return site in (None, "same-origin")  # A browser would have sent `Origin`.
    if connection.scope["path"].startswith(_GRAPHQL_PATH):  # Dagster runs mutations on a GET too.
        return site == "same-origin"
    return site in (None, "none", "same-origin") or headers.get("sec-fetch-dest") == "document"
