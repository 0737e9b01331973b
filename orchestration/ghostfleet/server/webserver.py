"""Dagster's webserver application and the report pages, behind the login."""

import json
import socket
from collections.abc import Callable
from string import Template

import uvicorn
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Mount, Route, Router

from ghostfleet.dagster_internals import build_graph_preferences, open_webserver_app
from ghostfleet.definitions import ASSETS
from ghostfleet.instance import Instance
from ghostfleet.pipeline.dagster_home import get_packaged_file
from ghostfleet.server.login import LoginMiddleware
from ghostfleet.server.pages import build_page_route
from ghostfleet_resources.workspace import Workspace

_SHUTDOWN_TIMEOUT_S = 5
_START_PAGE = Template("""<!doctype html>
<title>ghostfleet</title>
<script>
try {
  for (const [key, value] of Object.entries($preferences)) {
    localStorage[key] ??= JSON.stringify(value);
  }
} finally {
  location.replace("/asset-groups");
}
</script>
""")


def run_webserver(
    workspace: Workspace, listener: socket.socket, token: str, on_ready: Callable[[], None]
) -> None:
    """Serve on `listener` until SIGINT. Call `on_ready` once the definitions are loaded."""
    with (
        Instance.get() as instance,
        open_webserver_app(instance, get_packaged_file("workspace.yaml")) as dagster_app,
    ):
        routes = [
            Route("/", _open_asset_graph),
            build_page_route(workspace),
            Mount("", dagster_app),
        ]
        config = uvicorn.Config(
            LoginMiddleware(Router(routes), token),
            lifespan="off",
            proxy_headers=False,
            access_log=False,  # A request's URL can hold the token.
            log_level="warning",
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_S,
        )
        on_ready()
        uvicorn.Server(config).run([listener])


def _open_asset_graph(_: Request) -> HTMLResponse:
    """Open the asset graph, after storing the display preferences that the browser lacks."""
    group_names = sorted({spec.group_name or "" for asset in ASSETS for spec in asset.specs})
    preferences = json.dumps(build_graph_preferences(group_names))
    return HTMLResponse(_START_PAGE.substitute(preferences=preferences))
