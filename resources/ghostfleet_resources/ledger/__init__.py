"""The privacy ledger: durable storage of spends, charged rides and verdicts.

It is a SQLite file, or a Postgres schema on a cluster. This package only stores. Accounting and
spend planning are in `ghostfleet_assets.privacy`, and retirement in `ghostfleet_assets.gates`.
"""
