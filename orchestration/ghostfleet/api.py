"""The Python API. It offers everything that the commands do.

Where a command exits with status 1, 2 or 3, its function raises `RefusedError`, `InputError` or
`StepError`, from `ghostfleet_resources.errors`. Audits, checks and diagnostics instead return a
result that says what failed.
"""

# Each function imports what it needs, so that `ghostfleet --help` loads neither Dagster nor NumPy.

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import date
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ghostfleet.pipeline.dagster_home import require_supported_path
from ghostfleet_resources.interrupts import latch_interrupts, raise_if_interrupted
from ghostfleet_resources.settings.export import JitterDistributionName
from ghostfleet_resources.workspace import Workspace

if TYPE_CHECKING:
    from geopandas import GeoDataFrame

    from ghostfleet.operations.diagnostics import Diagnostic
    from ghostfleet.operations.file_checks import FileCheckResult, JitterCheckResult
    from ghostfleet.operations.initialization import InitResult
    from ghostfleet.operations.verification import VerifiedRelease
    from ghostfleet.pipeline.run_result import Outcome
    from ghostfleet.server.services import Service, UiServer
    from ghostfleet_assets.analysis.output_files import ExportResult
    from ghostfleet_assets.audit.findings import AuditReport
    from ghostfleet_assets.audit.vehicles import VehicleUse
    from ghostfleet_assets.budget.recovery import MapUpdate
    from ghostfleet_assets.budget.report import BudgetReport
    from ghostfleet_assets.release.pruning import PrunePlan
    from ghostfleet_assets.release.withdrawal import Withdrawal
    from ghostfleet_resources.ledger.records import Exclusion

AnyPath = str | PathLike[str]


def demo(folder: AnyPath, *, quiet: bool = False) -> Outcome:
    """Simulate a fleet in `folder`, which is empty or an earlier demo, and publish a release."""
    from ghostfleet_assets.demo.workspace import create_demo

    workspace = Workspace(Path(folder))
    require_supported_path(workspace)
    with latch_interrupts():
        create_demo(workspace.root)
        return run(folder, quiet=quiet)


def add_demo_day(workspace_directory: AnyPath) -> date:
    """Simulate one more day of a demo's GPS, and return its date."""
    from ghostfleet_assets.demo.workspace import add_day

    return add_day(Workspace(Path(workspace_directory)))


def init(
    folder: AnyPath,
    *,
    gps: AnyPath,
    roads: AnyPath,
    timezone: str,
    settings: Mapping[str, Any] | None = None,
) -> InitResult:
    """Create a workspace for your own files.

    A second workspace on the same rides is a second ledger, whose epsilon adds to the first's.

    Args:
        folder: The workspace directory.
        gps: A file, a directory or a glob.
        roads: A map file; or, to download one, a place name or "west,south,east,north".
        timezone: An IANA time zone, such as "Europe/Lisbon".
        settings: Other settings by dotted name, such as `{"privacy.epsilon": 2}`.
    """
    from ghostfleet.operations.initialization import initialize_workspace

    return initialize_workspace(
        Workspace(Path(folder)),
        gps=fspath(gps),
        roads=fspath(roads),
        timezone=timezone,
        overrides=settings or {},
    )


def inspect(folder: AnyPath) -> dict[str, Any]:
    """Report what a run would read and drop, as `ghostfleet inspect --json`. Spends nothing."""
    from ghostfleet_assets.budget.inspection import inspect_inputs

    return inspect_inputs(Workspace(Path(folder)))


def run_diagnostics(workspace_directory: AnyPath) -> list[Diagnostic]:
    """Find what would stop a run, as `ghostfleet doctor`. Spends nothing."""
    from ghostfleet.operations.diagnostics import diagnose_workspace

    return diagnose_workspace(Workspace(Path(workspace_directory)))


def run(
    folder: AnyPath,
    *,
    until: str | None = None,
    only: str | None = None,
    if_new: bool = False,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Outcome:
    """Run the pipeline, from the raw GPS to a published release.

    Args:
        folder: The workspace directory.
        until: Materialize only this asset and its upstream assets.
        only: Materialize only this asset, from the current upstream artifacts.
        if_new: Stop at `route_prior` unless there is a new model to publish, as a nightly run does.
            The release then covers `nightly.release_days` by default.
        settings: `[release]` settings for this run only, such as `{"release.max_days": 7}`.
        quiet: Print no progress.
    """
    with latch_interrupts():
        from ghostfleet.pipeline.runs import run_assets

        raise_if_interrupted()  # A callback during the imports can discard a KeyboardInterrupt.
        workspace = Workspace(Path(folder))
        return run_assets(
            workspace, until=until, only=only, if_new=if_new, overrides=settings, quiet=quiet
        )


def serve_ui(
    workspace_directory: AnyPath, *, port: int = 3000, daemon: bool = True
) -> AbstractContextManager[UiServer]:
    """Serve the UI on 127.0.0.1 for the duration of a `with` block. The result's `url` logs in.

    Without `daemon`, runs and alerts are left to `serve_daemon`.
    """
    from ghostfleet.server import services

    return services.serve_ui(Workspace(Path(workspace_directory)), port, with_daemon=daemon)


def serve_daemon(workspace_directory: AnyPath) -> AbstractContextManager[Service]:
    """Run the schedule, queued runs and alerts for the duration of a `with` block.

    Leaving the block interrupts a run in progress. The result's `drain()` first waits for it.
    """
    from ghostfleet.server import services

    return services.serve_daemon(Workspace(Path(workspace_directory)))


def send_test_alert(workspace_directory: AnyPath) -> None:
    """Send an alert with the event "test" to `nightly.webhook`. Raise `StepError` on failure."""
    from ghostfleet.pipeline import notifications

    notifications.send_test_alert(Workspace(Path(workspace_directory)))


def run_worker(
    workspace_directory: AnyPath,
    queues: Sequence[str] = ("cpu",),
    *,
    on_ready: Callable[[str], None] | None = None,
) -> None:
    """Execute a cluster's steps from `queues`, "cpu" or "gpu", until SIGINT or SIGTERM.

    `on_ready` is called with the worker's name once it accepts steps.
    """
    from ghostfleet_resources.ledger.migration import require_cluster_namespace

    workspace = Workspace(Path(workspace_directory))
    require_cluster_namespace(workspace)
    from ghostfleet.cluster import worker  # Requires the `cluster` extra, checked above.

    worker.run_worker(workspace, queues, on_ready=on_ready or (lambda _: None))


def budget(folder: AnyPath, *, dry_run: bool = False) -> BudgetReport:
    """Report the budget spent and left, and the next run's charge. Spends nothing.

    With `dry_run`, first read the input again, raise what would stop a run, and forecast the
    fidelity on a simulated fleet.
    """
    from ghostfleet.operations.devices import get_local_accelerator
    from ghostfleet_assets.budget.report import build_budget_report
    from ghostfleet_resources.ledger.ledger import Ledger

    workspace = Workspace(Path(folder))
    settings = workspace.load_settings()
    if dry_run:
        run(folder, until="matched_trips", quiet=True)
    accelerator = get_local_accelerator(settings)
    return build_budget_report(
        workspace, settings, Ledger(workspace), dry_run=dry_run, accelerator=accelerator
    )


def exclude(
    workspace_directory: AnyPath, spend_id: str, reason: str, *, keep_counts: bool = False
) -> Exclusion:
    """Leave a spend out of later models. No budget is refunded; the next run rebuilds for free.

    With `keep_counts`, only its DP-SGD weights are left out, and its noisy counts stay in use.
    """
    from ghostfleet.operations.maintenance import record_exclusion

    workspace = Workspace(Path(workspace_directory))
    return record_exclusion(workspace, spend_id, reason, keep_counts=keep_counts)


def update_map(workspace_directory: AnyPath) -> MapUpdate:
    """Move the model to the map in `roads.source`. The next run rebuilds it for free.

    The noisy counts of unchanged roads are kept.
    """
    from ghostfleet.operations.maintenance import record_map_update

    return record_map_update(Workspace(Path(workspace_directory)))


def move_ledger(workspace_directory: AnyPath) -> str:
    """Move the ledger to Postgres or back, as `cluster.enabled` says. Return its location."""
    from ghostfleet.operations.maintenance import relocate_ledger

    return relocate_ledger(Workspace(Path(workspace_directory)))


def releases(folder: AnyPath) -> list[Path]:
    """List the directories of a workspace's published releases, oldest first."""
    from ghostfleet_assets.release.listing import list_published_directories

    workspace = Workspace(Path(folder))
    # Raises on a mistyped path, which would otherwise give an empty list.
    workspace.load_settings()
    return list_published_directories(workspace)


def read_release(release: AnyPath) -> GeoDataFrame:
    """Verify a release's directory against its manifest, and read its fixes, one in each row."""
    import geopandas

    from ghostfleet_assets.export.constants import TRAJECTORIES_FILE

    verify_release(release)
    return geopandas.read_parquet(Path(release) / TRAJECTORIES_FILE)


def verify_release(
    release_directory: AnyPath, *, public_key_file: AnyPath | None = None
) -> VerifiedRelease:
    """Verify a release's files against its manifest. Needs no workspace.

    With `public_key_file`, the publisher's PEM, the manifest must also be signed by that key.
    Without it, the release's origin is unchecked.
    """
    from ghostfleet.operations.verification import verify_release_directory

    key_file = None if public_key_file is None else Path(public_key_file)
    return verify_release_directory(Path(release_directory), key_file)


def get_public_key(
    workspace_directory: AnyPath, release: AnyPath | None = None, *, rotate: bool = False
) -> str:
    """Return the PEM with which recipients verify releases. The key is created on first use.

    Args:
        workspace_directory: The workspace directory.
        release: An id or a directory. Return the key that signed it instead of the current one.
        rotate: First replace the signing key, permanently. Earlier releases keep their signatures.
    """
    from ghostfleet.operations.signing import get_public_key_pem

    workspace = Workspace(Path(workspace_directory))
    release_id = Path(release).name if release else None
    return get_public_key_pem(workspace, release_id=release_id, rotate=rotate)


def export_od(
    release_directory: AnyPath,
    output_file: AnyPath,
    *,
    zones_file: AnyPath,
    zone_column: str,
    zone_layer: str | None = None,
    zone_crs: str | None = None,
    periods: str | Sequence[str] = (),
    days: str | Sequence[str] = (),
    overwrite: bool = False,
) -> ExportResult:
    """Write origin-destination matrices with 90% intervals. No export needs a workspace.

    Args:
        release_directory: A release of format 2 or later.
        output_file: A `.parquet`, `.csv` or `.omx` file.
        zones_file: Polygons in any CRS.
        zone_column: Their column of names.
        zone_layer: Their layer, if the file has several.
        zone_crs: Their CRS, if the file's is absent or wrong.
        periods: Local times of day, such as "am=7-10,night=22:30-6" or "hourly". By default, all.
        days: Local dates, such as "weekdays" or "2024-05-17..2024-05-23". By default, all.
        overwrite: Replace an existing file.
    """
    from ghostfleet_assets.analysis.od_matrix import export_od_matrix
    from ghostfleet_assets.analysis.release_reader import open_selection
    from ghostfleet_assets.analysis.zones import ZoneSource

    release, selection = open_selection(Path(release_directory), periods, days)
    source = ZoneSource(Path(zones_file), zone_column, zone_layer, zone_crs)
    return export_od_matrix(release, Path(output_file), source, selection, overwrite=overwrite)


def export_segments(
    release_directory: AnyPath,
    output_file: AnyPath,
    *,
    periods: str | Sequence[str] = (),
    days: str | Sequence[str] = (),
    overwrite: bool = False,
) -> ExportResult:
    """Write each road's volumes and speeds to a `.parquet` or `.gpkg` file. See `export_od`."""
    from ghostfleet_assets.analysis import segments
    from ghostfleet_assets.analysis.release_reader import open_selection

    release, selection = open_selection(Path(release_directory), periods, days)
    return segments.export_segments(release, Path(output_file), selection, overwrite=overwrite)


def export_trips(
    release_directory: AnyPath,
    output_file: AnyPath,
    *,
    zones_file: AnyPath | None = None,
    zone_column: str | None = None,
    zone_layer: str | None = None,
    zone_crs: str | None = None,
    periods: str | Sequence[str] = (),
    days: str | Sequence[str] = (),
    overwrite: bool = False,
) -> ExportResult:
    """Write one row for each ride to a `.csv` or `.parquet` file. See `export_od`."""
    from ghostfleet_assets.analysis.release_reader import open_selection
    from ghostfleet_assets.analysis.trip_table import export_trip_table
    from ghostfleet_assets.analysis.zones import ZoneSource

    release, selection = open_selection(Path(release_directory), periods, days)
    source = ZoneSource.from_options(zones_file, zone_column, zone_layer, zone_crs)
    return export_trip_table(release, Path(output_file), source, selection, overwrite=overwrite)


def export_sumo(
    release_directory: AnyPath,
    output_file: AnyPath,
    *,
    periods: str | Sequence[str] = (),
    days: str | Sequence[str] = (),
    overwrite: bool = False,
) -> ExportResult:
    """Write a `.sumocfg` file, with its network and routes beside it. See `export_od`."""
    from ghostfleet_assets.analysis.release_reader import open_selection
    from ghostfleet_assets.analysis.sumo_scenario import export_sumo_scenario

    release, selection = open_selection(Path(release_directory), periods, days)
    return export_sumo_scenario(release, Path(output_file), selection, overwrite=overwrite)


def audit(
    folder: AnyPath, release: AnyPath | None = None, *, html_file: AnyPath | None = None
) -> AuditReport:
    """Verify the lineage of `release`, an id or a directory; by default, of the latest release.

    A failed audit raises nothing: see the result's `passed` and `findings`. `html_file` receives
    a private page for sign-off, and cannot be inside a release.
    """
    from ghostfleet_assets.audit.release_audit import audit_release

    workspace, release_id = Workspace(Path(folder)), Path(release).name if release else None
    if html_file is None:
        return audit_release(workspace, release_id)
    from ghostfleet_assets.audit.page import require_private_destination, write_audit_page

    require_private_destination(workspace, Path(html_file))
    report = audit_release(workspace, release_id)
    write_audit_page(report, Path(html_file))
    return report


def audit_vehicle(
    workspace_directory: AnyPath, vehicle_id: str, release: AnyPath | None = None
) -> list[VehicleUse]:
    """Report how each release, or only `release`, used a real vehicle's trips."""
    from ghostfleet_assets.audit.vehicles import find_releases_using_vehicle

    release_id = Path(release).name if release else None
    return find_releases_using_vehicle(Workspace(Path(workspace_directory)), vehicle_id, release_id)


def withdraw_release(workspace_directory: AnyPath, release: AnyPath, reason: str) -> Withdrawal:
    """Move `release`, an id or a directory, to `withdrawn/` permanently. Refunds no budget."""
    from ghostfleet_assets.release import withdrawal

    workspace = Workspace(Path(workspace_directory))
    result = withdrawal.withdraw_release(workspace, Path(release).name, reason)
    from ghostfleet.pipeline.withdrawals import report_withdrawals  # Slow to import.

    report_withdrawals(workspace)
    return result


def prune_workspace(
    workspace_directory: AnyPath,
    *,
    keep_days: int = 0,
    expire_days: int | None = None,
    delete: bool = False,
) -> PrunePlan:
    """List the artifacts that no run needs, and delete them if `delete` is set.

    Artifacts created in the last `keep_days` days are kept. With `expire_days`, the data of older
    releases is deleted too, except the latest release's, and so are older superseded priors.
    """
    from ghostfleet.operations.maintenance import prune_old_artifacts

    workspace = Workspace(Path(workspace_directory))
    return prune_old_artifacts(
        workspace, keep_days=keep_days, expire_days=expire_days, delete=delete
    )


def check_file(workspace_directory: AnyPath, file: AnyPath) -> FileCheckResult:
    """Run the membership veto and the utility checks on any synthetic file. Spends nothing."""
    from ghostfleet.operations.file_checks import check_synthetic_file

    return check_synthetic_file(Workspace(Path(workspace_directory)), Path(file))


def check_jitter(
    before_file: AnyPath,
    after_file: AnyPath,
    *,
    radius_m: float,
    law: JitterDistributionName | None = None,
    axis_ratio: float | None = None,
    bearing_deg: float | None = None,
    boundary_file: AnyPath | None = None,
    report_file: AnyPath | None = None,
) -> JitterCheckResult:
    """Test that `after_file` is `before_file` with the declared jitter. Needs no workspace.

    `radius_m`, `law`, `axis_ratio` and `bearing_deg` are as in the `[jitter]` settings.
    `boundary_file` holds the polygons to which the jitter was confined, and `report_file` receives
    an HTML report.
    """
    from ghostfleet.operations.file_checks import check_jittered_file

    return check_jittered_file(
        Path(before_file),
        Path(after_file),
        {"radius_m": radius_m, "law": law, "axis_ratio": axis_ratio, "bearing_deg": bearing_deg},
        boundary_file=Path(boundary_file) if boundary_file else None,
        report_file=Path(report_file) if report_file else None,
    )
