"""Release directories that are written without a workspace or gates."""

from datetime import UTC, datetime

import numpy as np

from ghostfleet_assets.accuracy.assessment import assess_accuracy
from ghostfleet_assets.accuracy.fleet_traffic import sum_road_traffic
from ghostfleet_assets.core.calendar import get_local_day, to_date
from ghostfleet_assets.export.candidate import write_candidate
from ghostfleet_assets.release.manifest import MANIFEST_FILE, Manifest
from ghostfleet_resources.storage.hashing import hash_file
from tests.factories import fleets
from tests.factories.noisy_counts import make_noisy_counts


def write_release(directory, source, *, expansion_factor=1.0, counts=None):
    """Write the files of a `CandidateSource` and a manifest, and return `directory`."""
    directory.mkdir()
    write_candidate(source, fleets.SETTINGS, directory, np.random.default_rng(0))
    rides, timezone = source.fleet.rides, source.timezone
    days = get_local_day(rides.trips.start_s, timezone)
    day_range = int(days.min()), int(days.max())
    accuracy = assess_accuracy(
        counts or make_noisy_counts(rides, timezone=timezone),
        rides,
        sum_road_traffic(rides, source.network, timezone),
        timezone=timezone,
        day_range=day_range,
        expansion_factor=expansion_factor,
    )
    first_day, last_day = map(to_date, day_range)
    feed = {"timezone": timezone, "interval_s": 40, "first_day": first_day, "last_day": last_day}
    manifest = Manifest(
        files={file.name: hash_file(file) for file in directory.iterdir()},
        release=directory.name,
        created=datetime.now(UTC),
        software="ghostfleet",
        privacy={"epsilon": 1, "delta": 1e-5, "unit": "trip", "trips_per_unit": 1},
        gates_passed=[],
        contents={"vehicles": 1, "trips": len(rides), "fixes": len(rides.trips.xy)},
        feed=feed | {"marks_rides": True},
        jitter=fleets.SETTINGS.jitter.model_dump(),
        coverage={"expansion_factor": expansion_factor, "omissions": []},
        accuracy=accuracy,
    )
    (directory / MANIFEST_FILE).write_text(manifest.model_dump_json())
    return directory
