"""Fidelity over time, when a fleet's history is replayed with a spend each day or each week.

    python -m benchmarks.nightly WORKSPACE OUTPUT_DIRECTORY PLOT.png

Only WORKSPACE's settings are used. Each replay charges the same trips to its own ledger, so use
public data only. Spends between two scored days are reserved in turn; their counts are drawn and
their DP-SGD steps are taken on the next scored day.
"""

import shutil
import sys
import time
from pathlib import Path

from matplotlib.figure import Figure

from ghostfleet import api
from ghostfleet_assets.core.calendar import to_date
from ghostfleet_assets.core.fleet import Fleet
from ghostfleet_assets.core.routes import RoutedTrips
from ghostfleet_assets.gates.utility.fidelity import Fidelity, measure_fidelity
from ghostfleet_assets.privacy.spend_planning import plan_spend, reserve_spend
from ghostfleet_resources.ledger.ledger import Ledger
from ghostfleet_resources.settings.template import create_workspace
from ghostfleet_resources.workspace import Workspace
from tests.factories.workspaces import change_settings

SAMPLE_TRIP_COUNT = 40_000
METRICS = ("density", "length", "duration", "speed", "outflow")
Scores = dict[int, list[float]]
"""By number of days replayed, the JSD of each metric."""


def list_jsds(fidelity: Fidelity) -> list[float]:
    """List the Jensen-Shannon divergence of each of `METRICS`."""
    return [round(getattr(fidelity, f"jsd_{metric}"), 5) for metric in METRICS]


def create_unspent_workspace(source: Workspace, directory: Path) -> Workspace:
    """Create a workspace with the settings and input of `source`, and match its trips."""
    values = source.load_settings().model_dump(exclude_unset=True)
    values["gps"]["path"] = str(source.resolve_path(values["gps"]["path"]))
    values["roads"]["source"] = str(source.resolve_path(values["roads"]["source"]))
    workspace = create_workspace(directory, values | {"release": {"trips": SAMPLE_TRIP_COUNT}})
    api.run(directory, until="matched_trips", quiet=True)
    return workspace


def charge_rides_until(workspace: Workspace, last_day: int) -> None:
    """Reserve the spend that a scheduled run would make once `last_day` is complete, if any."""
    change_settings(workspace, gps={"last_day": to_date(last_day)})
    api.run(workspace.root, until="matched_trips", quiet=True)
    settings, ledger = workspace.load_settings(), Ledger(workspace)
    reserve_spend(plan_spend(workspace, ledger, settings, ()), ledger, settings)


def replay_history(
    base: Workspace, real: Fleet, days_per_spend: int, scored_day_counts: list[int]
) -> Scores:
    """Replay `real` in a copy of `base`. Each scored count is a multiple of `days_per_spend`."""
    root = shutil.copytree(base.root, base.root.with_name(f"every-{days_per_spend}"))
    workspace, scores = Workspace(root), {}
    change_settings(workspace, privacy={"days_per_spend": days_per_spend})
    for day_count in range(days_per_spend, max(scored_day_counts) + 1, days_per_spend):
        charge_rides_until(workspace, real.feed.first_day + day_count - 1)
        if day_count not in scored_day_counts or not Ledger(workspace).list_spends():
            continue
        api.run(root, until="synthetic_sample", quiet=True)
        sample = RoutedTrips.load(workspace.synthetic_sample.get_current()).trips
        fidelity = measure_fidelity(real.trips.take(real.held_out), sample, real.feed.timezone)
        scores[day_count], budget = list_jsds(fidelity), api.budget(root)
        print(
            f"A spend each {days_per_spend} days, day {day_count}: {len(budget.spends)} spends, "
            f"max_epsilon {budget.max_epsilon}, JSDs {scores[day_count]}; "
            f"{time.process_time():.0f} s of CPU so far",
            flush=True,
        )
    return scores


def plot_scores(replays: dict[str, Scores], file: Path) -> None:
    """Plot each metric against the number of days, with one line for each replay."""
    figure = Figure(figsize=(9, 2.4), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, len(METRICS), sharex=True, sharey=True)):
        for name, scores in replays.items():
            axes.semilogy(list(scores), [row[column] for row in scores.values()], "o-", label=name)
        axes.set(title=METRICS[column], xlabel="day", ylabel=None if column else "JSD")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.savefig(file, dpi=90)


def main(workspace_directory: Path, output_directory: Path, plot_file: Path) -> None:
    """Compare a single spend with daily and weekly ones."""
    base = create_unspent_workspace(Workspace(workspace_directory), output_directory / "base")
    real = Fleet.load(base.projected_trips.get_current())
    day_count = real.feed.last_day + 1 - real.feed.first_day
    splits = (real.trips.take(is_included) for is_included in (real.held_out, ~real.held_out))
    print(METRICS, "real against real:", list_jsds(measure_fidelity(*splits, real.feed.timezone)))
    replays = {
        "one shot": replay_history(base, real, day_count, [day_count]),
        "daily": replay_history(base, real, 1, [1, 7, day_count]),
        "weekly": replay_history(base, real, 7, [7, (day_count - 1) // 7 * 7]),
    }
    plot_scores(replays, plot_file)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
