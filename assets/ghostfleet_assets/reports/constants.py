"""File names in a report artifact, beside its verdicts."""

PAGE_FILE = "report.html"
IMAGE_FILE = "synthetic.png"
"""The image shows no real data, so it may be copied to Dagster's event log."""
