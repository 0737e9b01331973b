"""Column schemas of the stored fixes and trips, for Dagster's UI: name -> (type, description)."""

FIX_COLUMNS = {
    "vehicle": ("text", "The vehicle's id in the input."),
    "time_s": ("number", "Seconds since 1970, UTC."),
    "x": ("number", "Longitude, or the first coordinate in the input's own system."),
    "y": ("number", "Latitude, or the second coordinate."),
    "ride": ("integer", "0 while vacant, and otherwise the same along a ride."),
    "problem": ("text", "The reason that the row is dropped. Null if it is usable."),
    "file_index": ("integer", "The index of the row's input file."),
}

DAY_COLUMNS = {
    "vehicles_json": ("text", "Per day: the ids of the vehicles that have a trip."),
    "vehicle": ("integer", "Per trip: its vehicle's index in those ids."),
    "sizes": ("integer", "Per trip: its number of fixes."),
    "time_s": ("number", "Per fix: seconds since 1970, UTC."),
    "xy": ("number", "Per fix: meters in the road network's projection, as observed."),
}
"""Projected and matched trips both have these."""

TRIP_COLUMNS = {
    **DAY_COLUMNS,
    "rides.number": ("integer", "Per trip: the row of its ride's first trip."),
    "rides.mark": ("integer", "Per trip: the hash of its trip id, or 1 in a feed without ids."),
    "rides.end_s": ("number", "Per trip: the time of its ride's last fix."),
    "rides.start_s": ("number", "Per trip: the time of its ride's first fix."),
    "rides.open_ends": ("boolean", "Per trip: whether late rows could extend its ride's ends."),
    "vacant": ("table", "The day's runs of vacant fixes, with the first five columns."),
}
TRIP_LINEAGE = {
    "vehicles_json": ["raw_gps/vehicle"],
    "vehicle": ["raw_gps/vehicle"],
    "sizes": ["raw_gps/ride", "raw_gps/time_s", "raw_gps/x", "raw_gps/y"],
    "time_s": ["raw_gps/time_s"],
    "xy": ["raw_gps/x", "raw_gps/y", "road_network/crs"],
    "rides.number": ["raw_gps/ride", "raw_gps/time_s"],
    "rides.mark": ["raw_gps/ride"],
    "rides.end_s": ["raw_gps/ride", "raw_gps/time_s"],
    "rides.start_s": ["raw_gps/ride", "raw_gps/time_s"],
    "rides.open_ends": ["raw_gps/ride", "raw_gps/time_s"],
    "vacant": ["raw_gps/vehicle", "raw_gps/ride", "raw_gps/time_s", "raw_gps/x", "raw_gps/y"],
}
