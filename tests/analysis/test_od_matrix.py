"""`export od`, and the zones, periods and output files that the exports share."""

import json
import shutil

import numpy as np
import openmatrix
import pandas as pd
import pytest
import shapely

from ghostfleet import api
from ghostfleet_assets.analysis import od_matrix
from ghostfleet_resources.errors import InputError, RefusedError

EXPANSION_FACTOR = 2.5


@pytest.fixture
def export_zones(release, tmp_path):
    def export(zones, output="od.parquet", zones_name="zones.gpkg", **options):
        file = tmp_path / zones_name
        if file.suffix == ".parquet":
            zones.to_parquet(file)
        elif file.suffix == ".csv":
            zones.to_csv(file, index=False)
        else:
            zones.to_file(file)
        options = {"zones_file": file, "zone_column": "name"} | options
        return api.export_od(release, tmp_path / output, **options)

    return export


def read_flows(result, keys=("origin", "destination")):
    return pd.read_parquet(result.files[0]).groupby(list(keys))["trips"].sum().to_dict()


def count_flows(trips, middle_lon):
    ends = [
        np.select(
            [trips[f"{end}_external"], trips[f"{end}_lon"] < middle_lon],
            ["(external)", "west"],
            "east",
        )
        for end in ("origin", "destination")
    ]
    return (EXPANSION_FACTOR * trips.groupby(ends).size()).to_dict()


@pytest.mark.parametrize(
    ("zones_name", "crs", "zone_crs"),
    [
        ("zones.geojson", 4326, None),
        ("zones.gpkg", 3857, None),
        ("zones.shp", "+proj=laea +lat_0=30 +lon_0=10 +datum=WGS84 +units=ft", None),
        ("zones.parquet", 3035, None),
        ("zones.csv", 3857, "EPSG:3857"),
    ],
)
def test_export_od_counts_expanded_rides_in_any_format_and_crs(
    export_zones, zones, trips, middle_lon, zones_name, crs, zone_crs
):
    result = export_zones(zones.to_crs(crs), zones_name=zones_name, zone_crs=zone_crs)
    assert read_flows(result) == count_flows(trips, middle_lon)
    assert result.warnings == []
    table = pd.read_parquet(result.files[0])
    assert list(table) == ["origin", "destination", "period", "trips", "trips_low", "trips_high"]
    assert (table["trips_low"] < table["trips"]).all()
    assert (table["trips"] < table["trips_high"]).all()


def test_export_od_splits_by_local_time_when_periods_overlap_or_cross_midnight(
    export_zones, zones, trips
):
    start = trips["start_time"].dt.tz_convert("Asia/Kolkata")
    start = start[start.dt.day_of_week >= 5]
    hours = start.dt.hour + start.dt.minute / 60
    result = export_zones(zones, periods=["night=22:30-6, 5-17", "all"], days="weekends")
    expected_counts = {
        "night": ((hours >= 22.5) | (hours < 6)).sum(),
        "05:00-17:00": ((hours >= 5) & (hours < 17)).sum(),
        "all": len(hours),
    }
    assert read_flows(result, ["period"]) == {
        period: EXPANSION_FACTOR * count for period, count in expected_counts.items()
    }


def test_export_od_prefers_smallest_polygon_and_reports_uncovered_ends(
    export_zones, zones, trips, middle_lon
):
    expected = count_flows(trips, middle_lon)
    uncovered = export_zones(zones[:1], "uncovered.parquet", "west.gpkg")
    assert read_flows(uncovered)["west", "(outside)"] == expected["west", "east"]
    zones.loc[1, "geometry"] = zones.union_all()
    overlapping = export_zones(zones[::-1])
    assert read_flows(overlapping) == expected
    assert len(uncovered.warnings) == len(overlapping.warnings) == 1


@pytest.mark.parametrize(
    ("names", "expected_names"),
    [
        (["one", "one "], {"one"}),
        ([7, None], {"7", "(unnamed)"}),
        (["007", ""], {"007", "(unnamed)"}),
        (["=1+1", '@São, "A"'], {"'=1+1", '\'@São, "A"'}),
        (["-1", "-1+2"], {"-1", "'-1+2"}),
    ],
)
def test_export_od_keeps_zone_names_as_text_in_csv(
    export_zones, zones, trips, names, expected_names
):
    table = pd.read_csv(
        export_zones(zones.assign(name=names), "od.csv").files[0], dtype={"origin": str}
    )
    assert set(table["origin"]) == {*expected_names, "(external)"}
    assert table["trips"].sum() == EXPANSION_FACTOR * len(trips)


@pytest.mark.parametrize(
    ("names", "expected_numbers"), [([20, 10], [20, 10, 21, 22]), (["Süd", "10"], [1, 2, 3, 4])]
)
def test_export_od_writes_omx_that_openmatrix_reads(
    export_zones, zones, monkeypatch, names, expected_numbers
):
    monkeypatch.setattr(od_matrix, "_OMX_BLOCK_CELL_COUNT", 12)
    zones, periods = zones.assign(name=names), "day=6-18,18-6"
    table = pd.read_parquet(export_zones(zones, periods=periods).files[0])
    with openmatrix.open_file(str(export_zones(zones, "od.omx", periods=periods).files[0])) as omx:
        assert omx.map_entries("zone") == expected_numbers
        zone_names = pd.Index([name.decode() for name in omx.map_entries("zone_name")])
        assert len(omx.list_matrices()) == 6
        for period, suffix in (("day", "day"), ("18:00-06:00", "1800_0600")):
            rows = table[table["period"] == period]
            cells = tuple(zone_names.get_indexer(rows[end]) for end in ("origin", "destination"))
            for column in ("trips", "trips_low", "trips_high"):
                assert omx[f"{column}_{suffix}"][:][cells].tolist() == rows[column].tolist()
            assert omx[f"trips_{suffix}"][:].sum() == rows["trips"].sum()


@pytest.mark.parametrize(
    ("options", "named_option"),
    [
        ({"zone_column": "id"}, "--zone-column"),
        ({"zone_layer": "absent"}, "--zone-layer"),
        ({"zone_crs": "nonsense"}, "--zone-crs"),
        ({"zone_crs": "EPSG:3857"}, "--zone-crs"),
        ({"zones_name": "zones.csv"}, "--zone-crs"),
        ({"zones_file": "absent.gpkg"}, "absent.gpkg"),
        ({"zones_file": __file__}, "test_od_matrix.py"),
        ({"periods": "7-25"}, "--periods"),
        ({"periods": "7-7"}, "--periods"),
        ({"periods": "am=7-9,am=9-10"}, "--periods"),
        ({"days": "1/2/2024"}, "--days"),
        ({"days": "1999-01-01"}, "--days"),
        ({"output": "od.xlsx"}, "--output"),
    ],
)
def test_export_od_rejects_bad_input_and_writes_nothing(
    export_zones, zones, tmp_path, options, named_option
):
    with pytest.raises(InputError, match=named_option):
        export_zones(zones, **options)
    assert [file.stem for file in tmp_path.iterdir()] == ["zones"]


def test_export_od_rejects_zones_without_polygons(export_zones, zones):
    with pytest.raises(InputError, match="polygon"):
        export_zones(zones.set_geometry(shapely.centroid(zones.geometry.to_numpy()), crs=4326))


def test_export_replaces_existing_file_only_when_asked(export_zones, zones, release, tmp_path):
    (file := tmp_path / "od.csv").write_text("mine")
    with pytest.raises(InputError, match="--overwrite"):
        export_zones(zones, file)
    with pytest.raises(InputError):
        export_zones(zones, file, overwrite=True, zone_column="id")
    assert file.read_text() == "mine"
    assert export_zones(zones, file, overwrite=True).row_count == len(pd.read_csv(file))
    with pytest.raises(InputError, match="inside the release"):
        export_zones(zones, release / "trips.parquet", overwrite=True)


def test_export_refuses_changed_file_and_version_1_release(release, tmp_path):
    copy = shutil.copytree(release, tmp_path / "copy")
    pd.read_parquet(copy / "trips.parquet")[:10].to_parquet(copy / "trips.parquet")
    with pytest.raises(RefusedError):
        api.export_trips(copy, tmp_path / "trips.csv")
    manifest = json.loads((copy / "manifest.json").read_text()) | {"format_version": 1}
    del manifest["accuracy"], manifest["coverage"]
    (copy / "manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(InputError, match="upgrade"):
        api.export_trips(copy, tmp_path / "trips.csv")
