"""The schema of `ghostfleet.toml`, and the code that loads, writes and documents it.

Each table is a pydantic model whose field names are public settings keys. Validation that needs
only the settings belongs here; checks against the data or the ledger belong to the stages.
"""
