"""A classifier two-sample test: the AUC of separating synthetic from real trips. 0.5 is chance."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from ghostfleet_assets.core import calendar, ragged


def compute_classifier_auc(real_features, synthetic_features):
    """Fit gradient-boosted trees on two thirds of the rows, and return the AUC on the rest."""
    features = np.vstack([real_features, synthetic_features])
    rows = np.arange(len(features))
    is_synthetic, is_training = rows >= len(real_features), rows % 3 > 0
    model = HistGradientBoostingClassifier(random_state=0)
    model.fit(features[is_training], is_synthetic[is_training])
    scores = model.predict_proba(features[~is_training])[:, 1]
    return roc_auc_score(is_synthetic[~is_training], scores)


def compute_trip_features(trips, timezone):
    """Return one row per trip: origin and destination cells, hour, distances and speeds."""
    hour = calendar.to_local_s(trips.start_s, timezone) % calendar.DAY_S // calendar.HOUR_S
    cells = np.hstack([trips.origin_xy, trips.destination_xy]) // 100
    return np.column_stack(
        [cells, hour, trips.length_m, trips.displacement_m, _summarize_speeds(trips)]
    )


def compute_motion_features(trips):
    """Return one row per trip: speeds, and the length and duration of its first and last step."""
    end_steps = np.column_stack([trips.offsets[:-1] + 1, trips.offsets[1:] - 1])
    end_features = trips.step_m[end_steps] // 50, trips.step_s[end_steps] // 10
    return np.column_stack([_summarize_speeds(trips), *end_features])


def compute_sequence_features(trips, timezone):
    """Return one row per trip: its trip features, and how its speed and heading change on the way.

    Each per-step quantity is summarized by its values at five points, its range and its moments.
    """
    steps = ragged.diff_rows(trips.offsets, trips.xy)
    speed_mps = trips.step_m / np.maximum(trips.step_s, 1)
    headings = steps / np.maximum(trips.step_m, 1e-6)[:, None]
    remaining_xy = trips.destination_xy.repeat(trips.sizes, axis=0) - trips.xy
    quantities = (
        speed_mps,
        ragged.diff_rows(trips.offsets, speed_mps),
        (headings * np.roll(headings, 1, axis=0)).sum(axis=1),
        ragged.diff_rows(trips.offsets, np.linalg.norm(remaining_xy, axis=1)),
    )
    starts = trips.offsets[:-1]
    probes = np.linspace(starts + 1, trips.offsets[1:] - 1, 5, axis=1).round().astype(int)
    columns = [compute_trip_features(trips, timezone), trips.duration_s]
    for values in quantities:
        columns += [values[probes], *(f.reduceat(values, starts) for f in (np.minimum, np.maximum))]
        columns += [ragged.sum_rows(trips.offsets, values**power) / trips.sizes for power in (1, 2)]
    return np.column_stack(columns)


def _summarize_speeds(trips):
    """Return the step count, the maximum, mean and mean square speed, and the stopped fraction."""
    speed_mps, step_counts = trips.step_m / np.maximum(trips.step_s, 1), trips.sizes - 1
    means = [
        ragged.sum_rows(trips.offsets, values * (trips.step_s > 0)) / step_counts
        for values in (speed_mps, speed_mps**2, speed_mps < 1)
    ]
    max_speed_mps = np.maximum.reduceat(speed_mps, trips.offsets[:-1])
    return np.column_stack([step_counts, max_speed_mps, *means])
