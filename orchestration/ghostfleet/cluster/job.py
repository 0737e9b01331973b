"""The release job as a reconstructable job, which dagster-celery requires."""

from pathlib import Path
from typing import Any

import dagster as dg

from ghostfleet.constants import RELEASE_JOB
from ghostfleet.definitions import build_definitions
from ghostfleet_resources.workspace import Workspace


def build_reconstructable_job(
    workspace: Workspace, run_id: str, worker_queue: str | None = None
) -> Any:
    """Return a serializable pointer to the release job, which has every asset and check.

    Args:
        workspace: The workspace on which the job runs.
        run_id: Makes the pointer unique. Dagster caches the job by its pointer, and would
            otherwise miss a change to `cluster.sampling_queue` between runs.
        worker_queue: On a worker, the queue of the step to execute.
    """
    arguments = {
        "workspace_directory": str(workspace.root),
        "worker_queue": worker_queue,
        "run_id": run_id,
    }
    return dg.build_reconstructable_job(
        __name__, _load_job.__name__, reconstructable_kwargs=arguments
    )


def _load_job(workspace_directory: str, worker_queue: str | None, **_: object) -> dg.JobDefinition:
    definitions = build_definitions(Workspace(Path(workspace_directory)), worker_queue=worker_queue)
    return definitions.resolve_job_def(RELEASE_JOB)
