"""A SUMO scenario: its configuration, its network, and one vehicle for each ride or empty leg."""

from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import quoteattr

import geopandas
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import shapely

from ghostfleet_assets.analysis.output_files import ExportResult, require_suffix, stage_outputs
from ghostfleet_assets.analysis.release_reader import ReleaseReader, to_unix_s
from ghostfleet_assets.analysis.sumo_network import (
    MIN_LANE_LENGTH_M,
    get_lane_lengths_m,
    write_network,
)
from ghostfleet_assets.analysis.time_selection import TimeSelection
from ghostfleet_assets.core import calendar
from ghostfleet_assets.export.constants import (
    EMPTY_LEGS_FILE,
    EMPTY_ROUTES_FILE,
    ROUTES_FILE,
    TRIPS_FILE,
)
from ghostfleet_resources.errors import InputError

_ENDPOINT_COLUMNS = ["origin_lon", "origin_lat", "destination_lon", "destination_lat"]
_CONFIGURATION = """<?xml version="1.0" encoding="UTF-8"?>
<!-- Time 0 is the start of {first_date}, local time. -->
<configuration>
  <input>
    <net-file value={network}/>
    <route-files value={routes}/>
  </input>
  <time><begin value="{begin_s}"/></time>
  <processing><scale value="{scale:g}"/></processing>
</configuration>
"""
_VEHICLE_TYPES = """<vType id="occupied" vClass="taxi" color="213,94,0"/>
<vType id="empty" vClass="taxi" color="0,114,178"/>
"""


def export_sumo_scenario(
    release: ReleaseReader, output_path: Path, selection: TimeSelection, *, overwrite: bool
) -> ExportResult:
    """Write a `.sumocfg` file, and beside it the network and the trips that start in `selection`.

    An `output_path` without an extension is a directory, which receives `scenario.sumocfg`.
    """
    output_file = output_path if output_path.suffix else output_path / "scenario.sumocfg"
    require_suffix(output_file, (".sumocfg",))
    if "," in output_file.name:
        raise InputError(f"--output {output_file} has a comma, at which SUMO splits file names.")
    files = [output_file, *map(output_file.with_suffix, (".net.xml", ".rou.xml"))]
    with stage_outputs(files, release.directory, overwrite=overwrite) as staged_files:
        configuration_file, network_file, routes_file = staged_files
        roads = release.read_roads()
        roads = roads.to_crs(roads.estimate_utm_crs())
        vehicles = _read_vehicles(release, selection)
        if vehicles.empty:
            raise InputError("No trip starts in the selected --days and --periods.")
        timezone = release.manifest.feed.timezone
        first_day = calendar.get_day_at(vehicles["start_s"].min(), timezone)
        vehicles["start_s"] -= calendar.get_midnight_s(first_day, timezone)
        write_network(roads, network_file)
        with routes_file.open("w", encoding="utf-8") as stream:
            stream.write(f'<?xml version="1.0" encoding="UTF-8"?>\n<routes>\n{_VEHICLE_TYPES}')
            stream.writelines(_iter_vehicle_elements(vehicles, roads))
            stream.write("</routes>\n")
        configuration = _CONFIGURATION.format(
            first_date=calendar.to_date(first_day),
            network=quoteattr(network_file.name),
            routes=quoteattr(routes_file.name),
            begin_s=int(vehicles["start_s"].min()),
            scale=release.estimator.expansion_factor,
        )
        configuration_file.write_text(configuration, encoding="utf-8")
    return ExportResult(files, len(vehicles))


def _read_vehicles(release: ReleaseReader, selection: TimeSelection) -> pd.DataFrame:
    """Return the selected trips with their routes and endpoints, in order of departure."""
    endpoints = release.read_table(TRIPS_FILE, ["trip_id", *_ENDPOINT_COLUMNS]).to_pandas()
    tables = [
        _read_routes(release, ROUTES_FILE, selection).merge(endpoints).assign(type="occupied")
    ]
    if release.has_empty_legs:
        fixes = release.read_table(EMPTY_LEGS_FILE, ["trip_id", "lon", "lat"]).to_pandas()
        legs = fixes.groupby("trip_id")
        endpoints = legs.first().add_prefix("origin_").join(legs.last().add_prefix("destination_"))
        routes = _read_routes(release, EMPTY_ROUTES_FILE, selection)
        tables.append(routes.join(endpoints, on="trip_id").assign(type="empty"))
    return pd.concat(tables).sort_values("start_s", kind="stable")


def _read_routes(release: ReleaseReader, name: str, selection: TimeSelection) -> pd.DataFrame:
    tables = []
    for rows in release.iter_routes(name):
        first_rows = np.flatnonzero(rows["step"].to_numpy() == 0)
        offsets, starts = np.append(first_rows, len(rows)), rows.take(first_rows)
        edges = rows["edge_id"].combine_chunks()
        routes = pa.ListArray.from_arrays(offsets, edges.cast(pa.string()))
        table = pd.DataFrame(
            {
                "trip_id": starts["trip_id"].to_numpy(),
                "start_s": to_unix_s(starts["entry_time"]),
                "edges": pc.binary_join(routes, " ").to_pandas(),
                "origin_edge": starts["edge_id"].to_numpy(),
                "destination_edge": edges.to_numpy()[offsets[1:] - 1],
                "edge_count": np.diff(offsets),
            }
        )
        tables.append(table[selection.mask_selected(release.to_local_s(starts["entry_time"]))])
    return pd.concat(tables)


def _iter_vehicle_elements(vehicles: pd.DataFrame, roads: geopandas.GeoDataFrame) -> Iterator[str]:
    lines, lengths_m = roads.geometry.to_numpy(), get_lane_lengths_m(roads)
    positions_m = []
    for end in ("origin", "destination"):
        edges = vehicles[f"{end}_edge"].to_numpy()
        points = geopandas.points_from_xy(vehicles[f"{end}_lon"], vehicles[f"{end}_lat"], crs=4326)
        along_m = shapely.line_locate_point(lines[edges], np.asarray(points.to_crs(roads.crs)))
        positions_m.append(np.minimum(along_m, lengths_m[edges]))
    depart_m, arrival_m = positions_m
    # SUMO ignores an arrival that is not ahead of the departure, as for a car that only waits.
    depart_m = np.minimum(depart_m, lengths_m[vehicles["origin_edge"]] - MIN_LANE_LENGTH_M)
    min_arrival_m = np.where(vehicles["edge_count"] == 1, depart_m + MIN_LANE_LENGTH_M, 0)
    arrival_m = np.maximum(arrival_m, min_arrival_m)
    columns = [vehicles[name].tolist() for name in ("trip_id", "type", "start_s", "edges")]
    for trip_id, vehicle_type, start_s, route, from_m, to_m in zip(
        *columns, depart_m.tolist(), arrival_m.tolist(), strict=True
    ):
        yield (
            f'<vehicle id="{trip_id}" type="{vehicle_type}" depart="{start_s:.1f}" '
            f'departPos="{from_m:.2f}" arrivalPos="{to_m:.2f}"><route edges="{route}"/></vehicle>\n'
        )
