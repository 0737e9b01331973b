"""Orchestration: the Python API, the command line and the Dagster deployment.

`api` and `definitions` are the public surface. Algorithms and privacy policy belong in
`ghostfleet_assets`, and storage and settings in `ghostfleet_resources`.
"""
