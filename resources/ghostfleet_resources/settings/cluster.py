"""Settings for runs on several machines."""

from typing import Literal, Self
from urllib.parse import parse_qs, urlsplit

from pydantic import Field, field_validator, model_validator

from ghostfleet_resources.settings.section import Section

Queue = Literal["cpu", "gpu"]
DEFAULT_QUEUE: Queue = "cpu"
BROKER_PASSWORD_VARIABLE = "GHOSTFLEET_BROKER_PASSWORD"


class ClusterSettings(Section):
    """Runs on several machines. Restart the UI, the daemon and the workers after changing these."""

    enabled: bool = False
    """Whether each step of a run is executed by a `ghostfleet worker`."""
    broker: str | None = Field(None, pattern=r"^rediss?://[^\s/?]+(/[0-9]*)?(\?\S*)?$")
    """The Redis URL, as "redis://host:6379/0". Set its password in GHOSTFLEET_BROKER_PASSWORD."""
    database: str | None = Field(None, pattern=r"^postgresql://[!-~]+$")
    """The Postgres URL, as "postgresql://user@host:5432/name". Set its password in PGPASSWORD."""
    shards: int = Field(8, ge=1, le=256)
    """The maximum number of shards of matching, and of sampling. One per worker is enough."""
    sampling_queue: Queue = "cpu"
    """The queue that receives the shards of sampling: "cpu" or "gpu"."""

    @field_validator("broker", "database")
    @classmethod
    def _reject_password(cls, url: str | None) -> str | None:
        """Reject a password: settings are copied into lineage records, and URLs into messages."""
        try:
            components = urlsplit(url or "")
            components.port  # noqa: B018
        except ValueError:  # Not chained: its message can quote part of a password.
            raise ValueError("its host or port cannot be parsed") from None
        # A password that contains a slash is parsed as part of the path.
        is_after_host = "@" in components.path + components.query + components.fragment
        is_in_query = any("password" in key for key in parse_qs(components.query))
        if components.password or is_after_host or is_in_query:
            raise ValueError(
                "the URL must not contain a password. Set the broker's in "
                f"{BROKER_PASSWORD_VARIABLE}, and the database's in PGPASSWORD or ~/.pgpass"
            )
        return url

    @model_validator(mode="after")
    def _require_servers(self) -> Self:
        if self.enabled and not (self.broker and self.database):
            raise ValueError("a cluster needs both cluster.broker and cluster.database")
        return self
