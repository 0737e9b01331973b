"""The stored names of the histograms and their axes.

The values are keys of the noisy counts in the ledger, which cannot be measured again, so they must
never change. A table's name is the names of its axes, separated by spaces.
"""


def join_axes(*axis_names: str) -> str:
    """Return the name of the table that has these axes."""
    return " ".join(axis_names)


def split_axes(table: str) -> list[str]:
    """Return the names of the axes of `table`."""
    return table.rpartition("/")[2].split()


STRATA = INTERNAL, INBOUND, OUTBOUND, THROUGH = "internal", "inbound", "outbound", "through"
"""Trips with no end beyond the map, with the origin, with the destination, and with both."""


def get_stratum_table(stratum: str, table: str) -> str:
    """Return the name of `table` for the trips of `stratum`."""
    return table if stratum == INTERNAL else f"{stratum}/{table}"


TRIP_TOTAL = "trips"
"""One bin, which holds every trip of the stratum."""

# Departure time, on the local clock.
DAY = "day"
"""One bin for each of `NoisyCounts.days`."""
WEEK_HOUR = "week_hour"
HOUR = "hour"
TIME_SLOT = "slot"
"""The 24 hours of a weekday, then those of a weekend day."""
TIME_PERIOD = "period"
"""The eight 3-hour periods of a weekday, then those of a weekend day."""
DAYPART = "daypart"
"""Four parts of the day, starting at 22, 7, 10 and 15 h."""

# Location. Each pair is indexed by endpoint: the origin, then the destination.
HALF_EDGE_AXES = ORIGIN_HALF_EDGE, DESTINATION_HALF_EDGE = "origin_spot", "destination_spot"
GRID_CELL_AXES = ORIGIN_GRID_CELL, DESTINATION_GRID_CELL = "origin_square", "destination_square"
STATION_AXES = "entry_station", "exit_station"
"""The half-edge of an end that is beyond the map."""
ZONE_AXES = ORIGIN_ZONE, DESTINATION_ZONE = "origin_zone", "destination_zone"
DISTRICT_AXES = ORIGIN_DISTRICT, DESTINATION_DISTRICT = "origin_district", "destination_district"

# The route.
DISPLACEMENT = "jump"
"""The straight-line distance from the origin half-edge to the destination half-edge."""
COARSE_DISPLACEMENT = "rough_jump"
CIRCUITY = "roundabout"
"""The distance along the route divided by the displacement."""
ROAD_USE = "road_use"
"""Traversals per edge."""
ROAD_DWELL = "road_dwell"
"""Fixes per edge, without each trip's first and last. Only spends of format 1 have it."""

# Travel time.
DURATION = "duration"
COARSE_DURATION = "rough_duration"
FREE_FLOW_TIME = "free_flow"
TRAVEL_TIME_INDEX = "pace"
"""The duration divided by the free-flow time."""
DURATION_RATIO = "lateness"
"""The duration divided by a reference duration for the displacement."""
IS_SLOW = "slow"
"""Whether the duration ratio is above the fleet's median."""
INTERVAL_RATIO = "cadence"
"""The trip's mean time between fixes divided by the feed's interval."""

# The track: the polyline through a trip's fixes.
TRACK_LENGTH = "length"
COARSE_TRACK_LENGTH = "rough_length"
TRACK_DISPLACEMENT = "reach"
TRACK_CIRCUITY = "detour"
MEAN_SPEED = "speed"
PEAK_TO_MEAN_SPEED = "surge"
SPEED_VARIATION = "unevenness"
"""The coefficient of variation of the steps' speeds."""
STATIONARY_FRACTION = "standing"
"""The fraction of steps slower than 1 m/s."""

# Shifts.
WAIT = "wait"
"""The time from a drop-off to the vehicle's next pickup."""
DEADHEAD = "leg"
"""The straight-line distance from a drop-off to the vehicle's next pickup."""
SHIFT_TOTAL = "shifts"
"""One bin, which holds every vehicle-day."""
SHIFT_SIZE = "shift_size"
"""The number of trips of a vehicle-day. Only counts of format 1 have it."""
SHIFT_SIZE_KNOT = "shift_size_knot"
"""The same number, interpolated between knots."""
SIZE_CLASS_BY_WAIT = join_axes("size_class", "coarse_wait_or_external")
EXTERNAL_KIND_BY_WAIT = join_axes("external_kind", "coarse_wait")
VACANT_HOUR = "vacant_hour"
"""The time that vehicles spend on duty between trips, by hour of the day."""
DROPOFF_DISTANCE = "dropoff_distance"
"""The distance between any two drop-offs of a vehicle-day."""

# Tables of two axes to which fitting or sampling refers individually.
DISTRICT_PAIR = join_axes(ORIGIN_DISTRICT, DESTINATION_DISTRICT)
ZONE_PAIR = join_axes(ORIGIN_ZONE, DESTINATION_ZONE)
HOUR_BY_DISPLACEMENT = join_axes(HOUR, COARSE_DISPLACEMENT)
FREE_FLOW_BY_TRAVEL_TIME_INDEX = join_axes(FREE_FLOW_TIME, TRAVEL_TIME_INDEX)
DURATION_BY_INTERVAL_RATIO = join_axes(COARSE_DURATION, INTERVAL_RATIO)
TRACK_DISPLACEMENT_BY_CIRCUITY = join_axes(TRACK_DISPLACEMENT, TRACK_CIRCUITY)
TRACK_DISPLACEMENT_BY_LENGTH = join_axes(TRACK_DISPLACEMENT, COARSE_TRACK_LENGTH)
WAIT_BY_DEADHEAD = join_axes(WAIT, DEADHEAD)

# Tables of empty legs.
EMPTY_TOTALS = join_axes("empty_kind", "empty_wait", "empty_total")
"""By class of leg: the number of legs, their distance, and their moving and stationary time."""
EMPTY_MOVING = "empty_square"
"""Moving time per grid cell."""
EMPTY_STANDS = join_axes("empty_spot", "empty_break")
"""Stationary time per half-edge, of other legs and of breaks."""
