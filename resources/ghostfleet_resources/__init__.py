"""Services that the pipeline runs on: the workspace, settings, storage, ledger and device.

This package stores and retrieves. Privacy and release policy belong in `ghostfleet_assets`.
"""
