"""Hashes the ledger's values exactly as they are stored, for lineage and audits.

Unlike `Ledger`, this takes no write lock and creates nothing. It can therefore read a damaged or
read-only ledger, and one that publishing has locked.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import sqlalchemy as sql

from ghostfleet_resources.errors import RefusedError
from ghostfleet_resources.ledger import schema
from ghostfleet_resources.ledger.engines import describe_ledger, open_snapshot
from ghostfleet_resources.storage.format_version import require_supported_version
from ghostfleet_resources.workspace import Workspace

# Column -> the name of each of its values, which is formatted with the row's primary key. These
# names are stored keys of the lineage.
_VALUE_NAMES: dict[sql.Column[Any], str] = {
    schema.identity.c.split_key: "vehicle split key",
    schema.spends.c.terms: "terms of spend {}",
    schema.spends.c.noisy_counts: "noisy counts of spend {}",
    schema.spends.c.steps_used: "steps of spend {}",
    schema.charged_rides.c.partition: "partition of spend {} on day {}",
    schema.charged_rides.c.fingerprints: "fingerprints of spend {} on day {}",
    schema.spend_overlaps.c.earlier_spends: "overlaps of spend {}",
    schema.exclusions.c.entry: "exclusion {}",
    schema.map_updates.c.entry: "map update {}",
    schema.verdicts.c.entry: "verdict {}",
    schema.withdrawals.c.entry: "withdrawal of {}",
}


def get_value_name(column: sql.Column[Any], *primary_key: object) -> str:
    """Return the name under which the lineage records one value, such as "verdict 3"."""
    return _VALUE_NAMES[column].format(*primary_key)


@dataclass(frozen=True)
class LedgerSnapshot:
    """A consistent snapshot of the ledger. Of binary values, it holds only the hashes.

    Attributes:
        digests: Value name -> SHA-256, for every value in the ledger.
        json_values: Table name -> value name -> stored JSON, in primary key order.
    """

    digests: dict[str, str]
    json_values: dict[str, dict[str, bytes]]

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> Self:
        """Read the workspace's ledger, with one binary value in memory at a time.

        Raises:
            RefusedError: If the ledger is missing or corrupt.
            FormatVersionError: If the ledger has a newer format.
        """
        digests: dict[str, str] = {}
        json_values: dict[str, dict[str, bytes]] = {name: {} for name in schema.metadata.tables}
        location = describe_ledger(workspace)
        try:
            with open_snapshot(workspace) as connection:
                for column in _list_stored_columns(connection, location):
                    for name, value in _iter_values(connection, column):
                        digests[name] = hashlib.sha256(value).hexdigest()
                        if isinstance(column.type, sql.JSON):
                            json_values[column.table.name][name] = value
        except (sql.exc.DBAPIError, UnicodeDecodeError) as error:
            cause = error.orig if isinstance(error, sql.exc.DBAPIError) else error
            raise RefusedError(f"{location} cannot be read as a ledger: {cause}.") from error
        return cls(digests, json_values)

    def get_entries(self, table: sql.Table) -> dict[str, bytes]:
        """Return the stored JSON of `table` by value name."""
        return self.json_values[table.name]

    def get_withdrawal(self, release_id: str) -> bytes | None:
        """Return the stored JSON of a release's withdrawal, or None if it was not withdrawn."""
        name = get_value_name(schema.withdrawals.c.entry, release_id)
        return self.get_entries(schema.withdrawals).get(name)


def _list_stored_columns(connection: sql.Connection, location: str) -> list[sql.Column[Any]]:
    """Check the format version, and omit the tables that an older version lacks."""
    table_names = set(sql.inspect(connection).get_table_names())
    if schema.identity.name in table_names:
        stored_version = connection.scalar(sql.select(schema.identity.c.format_version))
        if isinstance(stored_version, int):
            require_supported_version(location, stored_version, schema.FORMAT_VERSION)
    return [column for column in _VALUE_NAMES if column.table.name in table_names]


def _iter_values(
    connection: sql.Connection, column: sql.Column[Any]
) -> Iterator[tuple[str, bytes]]:
    is_binary = isinstance(column.type, sql.LargeBinary)
    # A damaged SQLite value can have any type or encoding. Postgres casts JSON only to text.
    as_bytes = is_binary or connection.dialect.name == "sqlite"
    stored_value = sql.cast(column, sql.LargeBinary() if as_bytes else sql.Text())
    key_columns = list(column.table.primary_key)
    query = sql.select(stored_value, *key_columns).where(column.is_not(None)).order_by(*key_columns)
    if is_binary:
        query = query.execution_options(yield_per=1)
    for value, *primary_key in connection.execute(query):
        yield get_value_name(column, *primary_key), value if as_bytes else value.encode()
