"""Links in Dagster's metadata. They have no host or port, so they also work through a tunnel."""

PAGES_PATH = "/pages"
"""The path under which `ghostfleet ui` serves reports, datasheets and audits."""


def build_page_link(page_name: str, artifact_id: str) -> str:
    """Build the link to a page: a report asset's name, "datasheet" or "audit"."""
    return f"{PAGES_PATH}/{page_name}/{artifact_id}"


def format_run_link(run_id: str | None) -> str:
    """Format a Markdown link to a run, labeled with the prefix by which the UI names it."""
    return f"[{run_id[:8]}](/runs/{run_id})" if run_id else "none"
