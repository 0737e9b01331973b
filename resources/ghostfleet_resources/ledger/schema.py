"""The ledger's tables. Table and column names are stored names.

Release lineage hashes rows byte for byte, so a row is never rewritten. The exceptions are a
spend's `noisy_counts`, which is set once, and its `steps_used`, which only increases.

Version 2 adds `charged_rides`, `spend_overlaps`, `exclusions` and `map_updates` to version 1.
"""

import sqlalchemy as sql

FORMAT_VERSION = 2

metadata = sql.MetaData()


def _define_numbered_log(name: str) -> sql.Table:
    return sql.Table(
        name,
        metadata,
        sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
        sql.Column("entry", sql.JSON, nullable=False),
    )


identity = sql.Table(
    "identity",
    metadata,
    sql.Column("format_version", sql.Integer, nullable=False),
    sql.Column("split_key", sql.LargeBinary, nullable=False),
)
spends = sql.Table(
    "spends",
    metadata,
    sql.Column("id", sql.String, primary_key=True),
    sql.Column("terms", sql.JSON, nullable=False),
    # Stored in the transaction that marks them as drawn, so that they are never drawn twice.
    sql.Column("noisy_counts", sql.LargeBinary),
    sql.Column("steps_used", sql.Integer, nullable=False, default=0),
)
charged_rides = sql.Table(
    "charged_rides",
    metadata,
    sql.Column("spend", sql.String, primary_key=True),
    sql.Column("day", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("partition", sql.String, nullable=False),
    sql.Column("fingerprints", sql.LargeBinary, nullable=False),
)
spend_overlaps = sql.Table(
    "spend_overlaps",
    metadata,
    sql.Column("spend", sql.String, primary_key=True),
    # A version 1 spend's `overlaps`, which were found after its `terms` had been hashed.
    sql.Column("earlier_spends", sql.JSON, nullable=False),
)
exclusions = _define_numbered_log("exclusions")
map_updates = _define_numbered_log("map_updates")
verdicts = _define_numbered_log("verdicts")
withdrawals = sql.Table(
    "withdrawals",
    metadata,
    sql.Column("release", sql.String, primary_key=True),
    sql.Column("entry", sql.JSON, nullable=False),
)

owner = sql.Table("home", sql.MetaData(), sql.Column("root", sql.String))
"""In Postgres only. Its one row is the owning workspace's path, or NULL after a move to SQLite."""


def append_entry(connection: sql.Connection, table: sql.Table, entry: object) -> None:
    """Append JSON to a numbered log: `verdicts`, `exclusions` or `map_updates`."""
    # Not a database sequence, which would not move with the rows between SQLite and Postgres.
    last_number = connection.scalar(sql.select(sql.func.max(table.c.number))) or 0
    connection.execute(table.insert().values(number=last_number + 1, entry=entry))


def select_entries(table: sql.Table) -> sql.Select[object]:
    """Build the query for a numbered log's entries, oldest first."""
    return sql.select(table.c.entry).order_by(table.c.number)
