"""File names and columns of the data files of a candidate and its release."""

from collections.abc import Iterable

TRAJECTORIES_FILE = "trajectories.parquet"
ROUTES_FILE = "routes.parquet"
TRIPS_FILE = "trips.parquet"
EMPTY_LEGS_FILE = "empty_legs.parquet"
EMPTY_ROUTES_FILE = "empty_routes.parquet"
ROADS_FILE = "roads.parquet"

# Column name -> (type, description).
TRAJECTORY_COLUMNS = {
    "vehicle_id": ("integer", "A synthetic vehicle, which has the rides that start on one day."),
    "trip_id": ("integer", "A synthetic ride or empty leg, unique in the release."),
    "timestamp": ("time", "When the fix was taken, in UTC."),
    "lon": ("number", "Longitude, in WGS 84 degrees."),
    "lat": ("number", "Latitude, in WGS 84 degrees."),
    "geometry": ("point", "The same position, for GIS tools. A CSV file leaves it out."),
}
ROUTE_COLUMNS = {
    "trip_id": ("integer", "The ride or empty leg that drives this road."),
    "step": ("integer", "The road's index in the route, from 0."),
    "from_node": ("integer", "The OpenStreetMap node at which the road starts."),
    "to_node": ("integer", "The node at which it ends."),
    "length_m": ("number", "Its whole length. A trip drives only part of its first and last."),
    "edge_id": ("integer", "The road's row in roads.parquet."),
    "entry_time": ("time", "When the trip enters the road, in UTC. At step 0, when it starts."),
}
TRIP_COLUMNS = {
    "trip_id": ("integer", "A synthetic ride."),
    "vehicle_id": TRAJECTORY_COLUMNS["vehicle_id"],
    "shift_id": ("integer", "The ride's shift, which continues across midnight."),
    "start_time": ("time", "The time of its first fix, in UTC."),
    "end_time": ("time", "The time of its last fix, in UTC."),
    "start_local": ("time", "start_time on the fleet's local clock, without a time zone."),
    "origin_lon": ("number", "The longitude of its first fix."),
    "origin_lat": ("number", "The latitude of its first fix."),
    "destination_lon": ("number", "The longitude of its last fix."),
    "destination_lat": ("number", "The latitude of its last fix."),
    "distance_m": ("number", "The distance driven along its route, on the map."),
    "duration_s": ("number", "The seconds from start_time to end_time."),
    "origin_external": ("boolean", "Whether it began beyond the map, and starts where it enters."),
    "destination_external": (
        "boolean",
        "Whether it ended beyond the map, and stops where it leaves.",
    ),
}
ROAD_COLUMNS = {
    "edge_id": ("integer", "A directed road between two junctions. Valid for this map only."),
    "from_node": ROUTE_COLUMNS["from_node"],
    "to_node": ROUTE_COLUMNS["to_node"],
    "osm_way_ids": ("list", "The OpenStreetMap ways that it follows. Null if unknown."),
    "name": ("text", 'Its OpenStreetMap names, joined by ";". Null if none or unknown.'),
    "highway": ("text", "Its OpenStreetMap highway tag. Null if unknown."),
    "length_m": ("number", "Its length."),
    "free_flow_kmh": ("number", "Its speed limit, or a default for its class of road."),
    "geometry": ("line", "Its shape in WGS 84 degrees, from from_node to to_node. Not jittered."),
}
# Parquet file -> (what one row is, its columns).
DATA_FILES = {
    TRIPS_FILE: ("a ride", TRIP_COLUMNS),
    TRAJECTORIES_FILE: ("a fix of a ride", TRAJECTORY_COLUMNS),
    ROUTES_FILE: ("a road of a ride", ROUTE_COLUMNS),
    EMPTY_LEGS_FILE: ("a fix between two rides", TRAJECTORY_COLUMNS),
    EMPTY_ROUTES_FILE: ("a road of an empty leg", ROUTE_COLUMNS),
    ROADS_FILE: ("a directed road of the map", ROAD_COLUMNS),
}


def list_fix_files(parquet_file: str, formats: Iterable[str]) -> list[str]:
    """Return the name `parquet_file` of a file of fixes, then its name in each extra format."""
    stem = parquet_file.removesuffix(".parquet")
    return [parquet_file, *(f"{stem}.{suffix}" for suffix in sorted(set(formats)))]


def list_data_files(formats: Iterable[str], *, has_empty_legs: bool) -> list[str]:
    """Return the names of all the files of a candidate."""
    formats = list(formats)
    names = [TRIPS_FILE, *list_fix_files(TRAJECTORIES_FILE, formats), ROUTES_FILE, ROADS_FILE]
    if has_empty_legs:
        names += [*list_fix_files(EMPTY_LEGS_FILE, formats), EMPTY_ROUTES_FILE]
    return names
