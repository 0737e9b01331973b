"""Time the ingest of raw files into trips, against a plain DuckDB read and sort of those files.

    python -m benchmarks.ingest DATA_DIRECTORY

DATA_DIRECTORY/san-francisco contains roads.graphml.gz and fleet.parquet, whose columns are cab,
t, lon_e5, lat_e5 and occupied. The fleet is first written in each input format, which is not timed.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

import duckdb

from benchmarks.timing import measure_median_seconds
from ghostfleet_assets.core.network import RoadNetwork
from ghostfleet_assets.ingest.assembly import assemble_fleet
from ghostfleet_assets.ingest.raw_gps import InputFiles, build_raw_gps_dataset
from ghostfleet_assets.ingest.readers.sql import quote_literal
from ghostfleet_assets.roads.store import read_network
from ghostfleet_resources.settings.root import parse_settings
from ghostfleet_resources.storage.artifact_store import ArtifactStore, StagedArtifact

ROUND_COUNT = 5
TIMEZONE = "America/Los_Angeles"
BASELINE_QUERIES = {
    "Cabspotting": """SELECT filename AS vehicle_id, * FROM read_csv({}, delim = ' ',
        columns = {{lat: DOUBLE, lon: DOUBLE, occupied: TINYINT, timestamp: BIGINT}})""",
    "CSV, local times": "FROM read_csv({})",
    "Parquet": "FROM read_parquet({})",
}


def build_fixes_sql(fleet_file: Path) -> str:
    """Return a query for the fixes in `fleet_file`, with coordinates in degrees."""
    return f"""SELECT cab AS vehicle_id, t, lon_e5 / 1e5 AS lon, lat_e5 / 1e5 AS lat,
        occupied::INT AS occupied FROM {quote_literal(fleet_file)}"""


def write_input_formats(fleet_file: Path, directory: Path) -> dict[str, Path]:
    """Write the fleet in each input format, and return the path or glob of each.

    Cabspotting has one file per vehicle, newest fix first. The others are one file, in time order.
    """
    connection = duckdb.connect()
    connection.execute(f"CREATE TABLE fixes AS {build_fixes_sql(fleet_file)}")
    for (vehicle_id,) in connection.sql("SELECT DISTINCT vehicle_id FROM fixes").fetchall():
        rows = (
            f"SELECT lat, lon, occupied, t FROM fixes WHERE vehicle_id = "
            f"{quote_literal(vehicle_id)}"
        )
        output_file = quote_literal(directory / f"new_{vehicle_id}.txt")
        connection.execute(
            f"COPY ({rows} ORDER BY t DESC) TO {output_file} (DELIMITER ' ', HEADER false)"
        )
    for name, zone_clause in (("fleet.csv", f"AT TIME ZONE '{TIMEZONE}'"), ("fleet.parquet", "")):
        rows = f"SELECT vehicle_id, to_timestamp(t) {zone_clause} AS timestamp, lon, lat, occupied"
        connection.execute(
            f"COPY ({rows} FROM fixes ORDER BY t) TO {quote_literal(directory / name)}"
        )
    paths = (directory / name for name in ("new_*.txt", "fleet.csv", "fleet.parquet"))
    return dict(zip(BASELINE_QUERIES, paths, strict=True))


def run_baseline(format_name: str, path: Path) -> None:
    """Read and sort the files with DuckDB only."""
    rows = BASELINE_QUERIES[format_name].format(quote_literal(path))
    duckdb.connect().sql(f"FROM ({rows}) ORDER BY vehicle_id, timestamp").to_arrow_table()


def run_ingest(path: Path, network: RoadNetwork, **duckdb_config: str) -> None:
    """Read, segment and store the files as the pipeline does."""
    gps = {"path": str(path), "timezone": TIMEZONE}
    settings = parse_settings({"gps": gps, "roads": {"source": "unused"}})
    with (
        tempfile.TemporaryDirectory() as directory,
        duckdb.connect(config=duckdb_config) as connection,
    ):
        dataset = build_raw_gps_dataset(
            connection, InputFiles.from_path(path, settings.gps), Path(directory)
        )
        store = ArtifactStore("projected_trips", Path(directory))
        ingested = assemble_fleet(connection, dataset, network, settings, b"key", store, {})
        ingested.save(StagedArtifact(Path(directory)))


def main(data_directory: Path) -> None:
    """Print the median times of both, and their ratio, for each input format."""
    network, _ = read_network(data_directory / "san-francisco/roads.graphml.gz")
    print(f"{'seconds':<20}{'DuckDB':>12}{'ghostfleet':>12}{'ratio':>12}")
    with tempfile.TemporaryDirectory() as directory:
        input_paths = write_input_formats(
            data_directory / "san-francisco/fleet.parquet", Path(directory)
        )
        for format_name, path in input_paths.items():
            workloads = [
                partial(run_baseline, format_name, path),
                partial(run_ingest, path, network),
            ]
            baseline_s, ingest_s = measure_median_seconds(workloads, ROUND_COUNT)
            print(
                f"{format_name:<20}{baseline_s:12.1f}{ingest_s:12.1f}{ingest_s / baseline_s:12.2f}"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
