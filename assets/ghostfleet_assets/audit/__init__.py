"""Read-only verification of a past release against its lineage, down to the input files.

An audit needs no Dagster database. It reports damage as findings, and raises only on bad usage.
"""
