"""Helpers shared by the stages' Dagster assets: artifact reuse and metadata."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import dagster as dg

from ghostfleet_assets.core.calendar import to_date
from ghostfleet_assets.core.links import format_run_link
from ghostfleet_assets.core.progress_display import add_progress_listener
from ghostfleet_resources.ledger.records import Spend
from ghostfleet_resources.storage.artifact_store import Artifact, ArtifactStore, StagedArtifact

_MAX_LISTED_SPENDS = 30


def _log_progress(line: str) -> None:
    """Write `line` to the event log of the step that this thread executes, if there is one."""
    with suppress(dg.DagsterInvariantViolationError):
        dg.OpExecutionContext.get().log.info(line)


add_progress_listener(_log_progress)


def get_or_build_artifact(
    context: dg.AssetExecutionContext,
    store: ArtifactStore,
    artifact_id: str,
    inputs: Mapping[str, str],
    build: Callable[[StagedArtifact], None],
) -> Artifact:
    """Return the artifact `artifact_id` and make it current, building it if `store` lacks it.

    Args:
        context: The context of the asset being materialized.
        store: The asset's artifact store.
        artifact_id: A cache key for an artifact that may be reused, otherwise a new id.
        inputs: The id of each upstream artifact, by asset name.
        build: Writes the files and details of the staged artifact.
    """
    if artifact_id in store:
        context.log.info(f"The inputs are unchanged, so {store.asset} is reused.")
    else:
        with store.write_artifact(
            artifact_id, inputs=inputs, run_id=context.run.run_id
        ) as staged_artifact:
            build(staged_artifact)
    return store.set_current(artifact_id)


def build_table_metadata(
    columns: Mapping[str, tuple[str, str]], lineage: Mapping[str, Sequence[str]] | None = None
) -> dict[str, Any]:
    """Build the asset metadata that describes a table.

    Args:
        columns: The type and the description of each column, by name.
        lineage: The upstream columns of each column, each written as "asset/column".
    """
    schema = dg.TableSchema(
        [
            dg.TableColumn(name, column_type, description)
            for name, (column_type, description) in columns.items()
        ]
    )
    metadata: dict[str, Any] = {"dagster/column_schema": schema}
    if lineage:
        metadata["dagster/column_lineage"] = dg.TableColumnLineage(
            {name: list(map(_parse_column_dependency, paths)) for name, paths in lineage.items()}
        )
    return metadata


def _parse_column_dependency(column_path: str) -> dg.TableColumnDep:
    asset, column = column_path.split("/")
    return dg.TableColumnDep(dg.AssetKey(asset), column)


def build_text_table(
    column_names: Sequence[str], rows: Iterable[Sequence[str]]
) -> dg.TableMetadataValue:
    """Build a table whose cells the UI shows as plain text."""
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(zip(column_names, row, strict=True))) for row in rows],
        dg.TableSchema([dg.TableColumn(name) for name in column_names]),
    )


def build_spends_metadata(spends: Sequence[Spend]) -> dg.MarkdownMetadataValue:
    """Tabulate the newest of `spends`: their rides' dates, and the runs and trips behind them."""
    lines = ["| Spend | Rides of | Charged in run | Read matched_trips |", "|---|---|---|---|"]
    for spend in reversed(spends[-_MAX_LISTED_SPENDS:]):
        dates = " to ".join(map(str, dict.fromkeys(spend.local_dates)))
        run_link = format_run_link(spend.run_id)
        lines.append(f"| {spend.id} | {dates} | {run_link} | {spend.matched_trips[:8]} |")
    if len(spends) > _MAX_LISTED_SPENDS:
        lines.append(f"\nA release's audit page lists all {len(spends):,} spends.")
    return dg.MetadataValue.md("\n".join(lines))


def build_materialize_result(artifact: Artifact, **metadata: Any) -> dg.MaterializeResult[None]:
    """Build a materialization from the artifact's origin, `metadata`, its details and its path.

    Dagster links a materialization to its own run and to the latest upstream events. A reused
    artifact came from neither, so `status` names the run that built it, and `built_from` its
    inputs. Metadata goes to the event log, so it must hold no real coordinate or vehicle id.
    """
    record = artifact.record
    status = "Built in this run."
    if record.run_id != dg.OpExecutionContext.get().run.run_id:
        status = (
            f"**Reused.** Built on {record.created:%F at %R} UTC in run "
            f"{format_run_link(record.run_id)}. This run did not change it."
        )
    details = {name: value for name, value in record.details.items() if name not in metadata}
    origin: dict[str, Any] = {
        "artifact": artifact.id,
        "path": dg.MetadataValue.path(artifact.directory),
    }
    if record.inputs:
        rows = (f"- {asset} {artifact_id}" for asset, artifact_id in record.inputs.items())
        origin["built_from"] = dg.MetadataValue.md("\n".join(rows))
    return dg.MaterializeResult(
        data_version=dg.DataVersion(artifact.id),
        metadata={
            "status": dg.MetadataValue.md(status),
            **metadata,
            **_convert_day_numbers(details),
            **origin,
        },
    )


def _convert_day_numbers(details: Mapping[str, Any]) -> dict[str, Any]:
    """Convert each `first_day` and `last_day` that is stored as a day number to an ISO date."""
    formatted = dict(details)
    for name, value in details.items():
        if isinstance(value, dict):
            formatted[name] = _convert_day_numbers(value)
        elif name in ("first_day", "last_day") and isinstance(value, int):
            formatted[name] = to_date(value).isoformat()
    return formatted
