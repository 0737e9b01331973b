"""The durable record of privacy spent, and of the rides that each spend charged."""

import secrets
from collections.abc import Callable, Iterable, Sequence

import sqlalchemy as sql
from pydantic import BaseModel

from ghostfleet_resources.errors import LedgerError
from ghostfleet_resources.ledger import schema
from ghostfleet_resources.ledger.engines import (
    create_ledger_engine,
    describe_ledger,
    find_spend_evidence,
)
from ghostfleet_resources.ledger.records import ChargedPartition, Exclusion, MapUpdate, Spend
from ghostfleet_resources.storage.format_version import require_supported_version
from ghostfleet_resources.workspace import Workspace


class Ledger:
    """A workspace's ledger. Every method is one serialized transaction.

    Attributes:
        split_key: The secret key of the holdout split, from which fingerprint keys derive too.
    """

    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.engine = workspace, create_ledger_engine(workspace)
        self.name = describe_ledger(workspace)
        try:
            with self.engine.begin() as connection:
                self.split_key = self._create_or_upgrade(connection)
        except sql.exc.DatabaseError as error:
            raise LedgerError(
                f"{self.name} cannot be opened as a ledger: {error.orig}. Restore it from a backup."
            ) from error

    def _create_or_upgrade(self, connection: sql.Connection) -> bytes:
        """Bring the schema to the current version, and return the split key."""
        schema.identity.create(connection, checkfirst=True)
        if connection.scalar(schema.identity.select()) is None:
            if evidence := find_spend_evidence(self.workspace):
                raise LedgerError(
                    f"{self.name} is empty, but {evidence} shows a spend. Restore it."
                )
            connection.execute(schema.identity.insert().values((0, secrets.token_bytes(32))))
        stored_version, split_key = connection.execute(schema.identity.select()).one()
        require_supported_version(self.name, stored_version, schema.FORMAT_VERSION)
        if stored_version < schema.FORMAT_VERSION:
            schema.metadata.create_all(connection)
            connection.execute(
                schema.identity.update().values(format_version=schema.FORMAT_VERSION)
            )
        return bytes(split_key)

    def list_spends(self) -> list[Spend]:
        """Return every spend, oldest first."""
        with self.engine.begin() as connection:
            return _read_spends(connection)

    def reserve_spend(
        self,
        spend: Spend,
        partitions: Iterable[ChargedPartition] = (),
        *,
        approve: Callable[[Sequence[Spend]], object],
    ) -> None:
        """Record a spend and mark its rides as charged, in one transaction.

        Args:
            spend: The spend to record.
            partitions: The rides that it charges.
            approve: Called inside the transaction with all earlier spends and then `spend`. It
                raises to cancel the reservation.
        """
        with self.engine.begin() as connection:
            approve([*_read_spends(connection), spend])
            terms = spend.model_dump(mode="json")
            connection.execute(schema.spends.insert().values(id=spend.id, terms=terms))
            _insert_partitions(connection, spend, partitions)

    def add_charged_partitions(
        self, spend: Spend, partitions: Iterable[ChargedPartition], overlaps: Sequence[str] = ()
    ) -> None:
        """Backfill a version 1 spend's rides and `overlaps` once. Others use `reserve_spend`."""
        table = schema.spend_overlaps
        with self.engine.begin() as connection:
            if connection.scalar(sql.select(table.c.spend).where(table.c.spend == spend.id)):
                return
            connection.execute(table.insert().values(spend=spend.id, earlier_spends=list(overlaps)))
            _insert_partitions(connection, spend, partitions)

    def list_charged_partitions(self) -> dict[str, dict[int, str]]:
        """Return partition file names by spend id and then day, without the fingerprints."""
        table, names = schema.charged_rides, dict[str, dict[int, str]]()
        query = sql.select(table.c.spend, table.c.day, table.c.partition).order_by(table.c.day)
        with self.engine.begin() as connection:
            for spend_id, day, partition in connection.execute(query):
                names.setdefault(spend_id, {})[day] = partition
        return names

    def get_fingerprints(self, spend_id: str, day: int) -> bytes:
        """Return the serialized fingerprints of the rides that a spend charged on `day`."""
        table = schema.charged_rides
        query = sql.select(table.c.fingerprints).where(
            table.c.spend == spend_id, table.c.day == day
        )
        with self.engine.begin() as connection:
            return bytes(connection.execute(query).scalar_one())

    def get_noisy_counts(self, spend: Spend) -> bytes | None:
        """Return the spend's serialized noisy counts, or None if they are not drawn yet."""
        query = sql.select(schema.spends.c.noisy_counts).where(schema.spends.c.id == spend.id)
        with self.engine.begin() as connection:
            counts: bytes | None = connection.scalar(query)
        return counts

    def store_noisy_counts(self, spend: Spend, counts: bytes) -> None:
        """Store `counts` unless a draw is stored already. Use only the stored draw afterwards."""
        table = schema.spends
        with self.engine.begin() as connection:
            update = table.update().where(table.c.id == spend.id, table.c.noisy_counts.is_(None))
            connection.execute(update.values(noisy_counts=counts))

    def get_used_step_count(self, spend: Spend) -> int:
        """Return the number of the spend's DP-SGD steps that are recorded as used."""
        with self.engine.begin() as connection:
            return _read_used_step_count(connection, spend)

    def reserve_steps(self, spend: Spend, requested_count: int) -> range:
        """Record DP-SGD steps as used before they run.

        The transaction commits before this returns, so a crash forfeits the steps and cannot
        repeat them.

        Returns:
            At most `requested_count` step indices. Empty once all the spend's steps are used.
        """
        with self.engine.begin() as connection:
            used_count = _read_used_step_count(connection, spend)
            stop = min(used_count + requested_count, spend.mechanisms.steps)
            update = schema.spends.update().where(schema.spends.c.id == spend.id)
            connection.execute(update.values(steps_used=stop))
        return range(used_count, stop)

    def add_exclusion(self, exclusion: Exclusion) -> None:
        """Append to the exclusion log."""
        self._append_entry(schema.exclusions, exclusion)

    def list_exclusions(self) -> list[Exclusion]:
        """Return every exclusion, oldest first."""
        return self._list_entries(schema.exclusions, Exclusion)

    def add_map_update(self, update: MapUpdate) -> None:
        """Append to the map update log."""
        self._append_entry(schema.map_updates, update)

    def list_map_updates(self) -> list[MapUpdate]:
        """Return every map update, oldest first."""
        return self._list_entries(schema.map_updates, MapUpdate)

    def _append_entry(self, table: sql.Table, entry: BaseModel) -> None:
        with self.engine.begin() as connection:
            schema.append_entry(connection, table, entry.model_dump(mode="json"))

    def _list_entries[T: BaseModel](self, table: sql.Table, model: type[T]) -> list[T]:
        with self.engine.begin() as connection:
            return list(map(model.model_validate, connection.scalars(schema.select_entries(table))))


def _read_spends(connection: sql.Connection) -> list[Spend]:
    query = sql.select(schema.spends.c.terms).order_by(schema.spends.c.id)
    overlaps = {
        id_: {"overlaps": ids} for id_, ids in connection.execute(schema.spend_overlaps.select())
    }
    all_terms = connection.scalars(query)
    return [Spend.model_validate(terms | overlaps.get(terms["id"], {})) for terms in all_terms]


def _read_used_step_count(connection: sql.Connection, spend: Spend) -> int:
    query = sql.select(schema.spends.c.steps_used).where(schema.spends.c.id == spend.id)
    return int(connection.execute(query).scalar_one())


def _insert_partitions(
    connection: sql.Connection, spend: Spend, partitions: Iterable[ChargedPartition]
) -> None:
    for partition in partitions:
        insert = schema.charged_rides.insert()
        connection.execute(insert.values(spend=spend.id, **partition._asdict()))
