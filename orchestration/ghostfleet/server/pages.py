"""Serves the gates' reports, and each release's datasheet and audit."""

from http import HTTPStatus

from starlette.requests import Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Route

from ghostfleet_assets.core.links import build_page_link
from ghostfleet_assets.gates.verdict_resolution import CHECKS_BY_REPORT
from ghostfleet_assets.release.archive import get_artifact_stores
from ghostfleet_assets.release.manifest import DATASHEET_FILE
from ghostfleet_assets.release.summary import get_release_directory
from ghostfleet_assets.reports.constants import PAGE_FILE
from ghostfleet_resources.errors import GhostfleetError, InputError
from ghostfleet_resources.workspace import Workspace

# The pages share the UI's origin, so they must not run a script, even if their files were edited.
_PAGE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; img-src data:; style-src 'unsafe-inline'; form-action 'none'"
    ),
}


def build_page_route(workspace: Workspace) -> Route:
    """Build the route of the links that `build_page_link` makes."""

    # Starlette runs a synchronous endpoint in a thread, so a slow audit blocks no other request.
    def serve_page(request: Request) -> Response:
        try:
            return HTMLResponse(_load_page(workspace, **request.path_params), headers=_PAGE_HEADERS)
        except GhostfleetError as error:
            return PlainTextResponse(str(error), HTTPStatus.NOT_FOUND, _PAGE_HEADERS)

    return Route(build_page_link("{page_name}", "{artifact_id:path}"), serve_page)


def _load_page(workspace: Workspace, page_name: str, artifact_id: str) -> bytes:
    """Return a page's HTML. `artifact_id` is compared with stored ids, never joined to a path."""
    if page_name == "audit":
        from ghostfleet_assets.audit.page import render_audit_page
        from ghostfleet_assets.audit.release_audit import audit_release

        report = audit_release(workspace, artifact_id or None)
        return render_audit_page(report).encode(errors="backslashreplace")
    if page_name == "datasheet":
        files = [get_release_directory(workspace, artifact_id) / DATASHEET_FILE]
    elif page_name in CHECKS_BY_REPORT:
        directories = get_artifact_stores(workspace)[page_name].list_directories()
        files = [path / PAGE_FILE for path in directories if path.name == artifact_id]
    else:
        raise InputError(f"There is no page {page_name!r}.")
    for file in files:
        if file.is_file() and not file.is_symlink():
            return file.read_bytes()
    raise InputError(
        f"There is no {page_name} {artifact_id!r}. If it was pruned, the audit page of its release "
        "still shows its verdicts."
    )
