"""The workspace's services as Dagster resources.

No resource accepts run config, so a run cannot change a privacy or gate setting. Each is
initialized when a run starts, so an edit of `ghostfleet.toml` needs no reload of the definitions.
"""

from collections.abc import Callable, Mapping

import dagster as dg
from dagster_duckdb import DuckDBResource

from ghostfleet_resources.accelerator import Accelerator
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.generator import ComputeSettings
from ghostfleet_resources.settings.root import Settings
from ghostfleet_resources.storage.duckdb_config import build_duckdb_config
from ghostfleet_resources.workspace import Workspace


def build_resources(
    workspace: Workspace,
    apply_run_tags: Callable[[Settings, Mapping[str, str]], Settings],
    *,
    require_cuda: bool = True,
) -> dict[str, object]:
    """Build the resource definitions, by resource key.

    The `settings` resource reads `ghostfleet.toml` once for the run, after the `workspace` resource
    is initialized. The others depend on it, so none is initialized outside a valid workspace.

    Args:
        workspace: The workspace that the resources serve.
        apply_run_tags: Returns a run's settings, given those of the file and the run's tags.
        require_cuda: Whether `compute.device = "cuda"` is an error without a GPU. False on a
            cluster's CPU workers, since that setting is meant for its GPU workers.
    """

    # With an empty `config_schema`, Dagster rejects run config instead of ignoring it.
    @dg.resource(config_schema={}, required_resource_keys={"workspace"})
    def load_settings(context: dg.InitResourceContext) -> Settings:
        """Load the workspace's ghostfleet.toml."""
        settings = workspace.load_settings()
        workspace.restrict_permissions()
        return apply_run_tags(settings, context.run.tags if context.run else {})

    @dg.resource(config_schema={}, required_resource_keys={"settings"})
    def open_ledger() -> Ledger:
        """Open the ledger of privacy spends and gate verdicts."""
        return Ledger(workspace)

    @dg.resource(config_schema={}, required_resource_keys={"settings"})
    def select_accelerator(context: dg.InitResourceContext) -> Accelerator:
        """Select CUDA if it is available, otherwise the CPU. See compute.device."""
        compute: ComputeSettings = context.resources.settings.compute
        allow_cpu_fallback = compute.device == "cuda" and not require_cuda
        return Accelerator(ComputeSettings(device="auto") if allow_cpu_fallback else compute)

    @dg.resource(config_schema={}, required_resource_keys={"settings"})
    def configure_duckdb() -> DuckDBResource:
        """Configure an in-memory DuckDB database."""
        return DuckDBResource(database=":memory:", connection_config=build_duckdb_config(workspace))

    return {
        "workspace": workspace,
        "settings": load_settings,
        "ledger": open_ledger,
        "accelerator": select_accelerator,
        "duckdb": configure_duckdb,
    }
