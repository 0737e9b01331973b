"""A workspace's schemas in a cluster's Postgres: one for its ledger, and one for Dagster."""

import secrets
from importlib.util import find_spec
from typing import Literal, Self

import sqlalchemy as sql
from pydantic import BaseModel, Field, ValidationError

from ghostfleet_resources.errors import ClusterError, LedgerError, SettingsError
from ghostfleet_resources.workspace import Workspace

_CLUSTER_MODULES = ("dagster_celery", "dagster_postgres", "psycopg2", "redis")
# Each end detects a dead peer within a minute, which releases the peer's locks.
_CLIENT_OPTIONS = {
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "tcp_user_timeout": "60000",
}
_SESSION_OPTIONS = {
    "tcp_keepalives_idle": "30",
    "tcp_keepalives_interval": "10",
    "tcp_user_timeout": "60000",
    "lock_timeout": "120s",
}


class ClusterNamespace(BaseModel):
    """The contents of `cluster.json`. While that file exists, the ledger is in Postgres."""

    format_version: Literal[1] = 1
    name: str = Field(pattern=r"^ghostfleet_[0-9a-f]{16}$")
    """The prefix that makes this workspace's schemas, locks and queues unique."""

    @classmethod
    def generate(cls) -> Self:
        """Generate a namespace with a random name."""
        return cls(name=f"ghostfleet_{secrets.token_hex(8)}")

    @classmethod
    def from_workspace(cls, workspace: Workspace) -> Self | None:
        """Read the workspace's namespace, or return None if its ledger is in SQLite."""
        try:
            return cls.model_validate_json(workspace.cluster_file.read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return None
        except ValidationError as error:
            raise LedgerError(
                f"{workspace.cluster_file} is damaged, or from a newer ghostfleet. Restore it."
            ) from error

    @property
    def ledger_schema(self) -> str:
        """The name of the ledger's schema."""
        return f"{self.name}_ledger"

    @property
    def dagster_schema(self) -> str:
        """The name of the schema of Dagster's history."""
        return f"{self.name}_dagster"


def is_clustered(workspace: Workspace) -> bool:
    """Return whether the workspace's settings enable the cluster."""
    return workspace.settings_file.exists() and workspace.load_settings().cluster.enabled


def require_cluster_extra() -> None:
    """Raise `ClusterError` unless the `cluster` extra is installed."""
    if not all(map(find_spec, _CLUSTER_MODULES)):
        raise ClusterError("A cluster needs more packages: pip install 'ghostfleet[cluster]'.")


def build_postgres_url(workspace: Workspace, schema: str) -> sql.URL:
    """Build the URL for `schema`. The driver reads the password from PGPASSWORD or ~/.pgpass."""
    require_cluster_extra()
    if not (database := workspace.load_settings().cluster.database):
        raise SettingsError(
            f"{workspace.cluster_file} says that the ledger is in Postgres, but cluster.database "
            "is not set. Set it again."
        )
    url = sql.make_url(database).set(drivername="postgresql+psycopg2")
    session = {**_SESSION_OPTIONS, "search_path": schema}
    options = " ".join(f"-c{name}={value}" for name, value in session.items())
    return url.set(query={**_CLIENT_OPTIONS, **url.query, "options": options})


def create_postgres_engine(workspace: Workspace, schema: str, **options: object) -> sql.Engine:
    """Create an engine for `schema` that raises `ClusterError` if the server is unreachable."""
    url = build_postgres_url(workspace, schema)
    engine = sql.create_engine(url, poolclass=sql.NullPool, hide_parameters=True, **options)

    @sql.event.listens_for(engine, "handle_error")
    def translate_error(context: sql.engine.ExceptionContext) -> None:
        if isinstance(context.sqlalchemy_exception, sql.exc.OperationalError):
            cause = str(context.original_exception).strip().partition("\n")[0]
            raise ClusterError(
                f"Postgres, in cluster.database, cannot be used: {cause.rstrip('.')}. Check that "
                "it is up, and that its password is in PGPASSWORD or ~/.pgpass."
            ) from context.original_exception

    return engine
