"""Runs of the Dagster job: launching, locking, results, the schedule and the alert sensor."""
