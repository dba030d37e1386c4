"""Longitude and latitude are on a sphere, however they are named or wrapped."""

import geopandas as gpd
import numpy as np
import pandas as pd
import pytest
import shapely
import xarray as xr
from pyproj import Geod

import automodels as am
from automodels.graphs import Graph, Neighborhood
from automodels.graphs.coordinates import find_lonlat

SITE_COUNT = 50
LONGITUDE, LATITUDE = np.random.default_rng(0).uniform((170, 65), (190, 70), (SITE_COUNT, 2)).T
WRAPPED = (LONGITUDE + 180) % 360 - 180
SOURCES, TARGETS = np.indices((SITE_COUNT, SITE_COUNT))
DISTANCES = Geod(a=6371.0088, f=0).inv(
    LONGITUDE[SOURCES], LATITUDE[SOURCES], LONGITUDE[TARGETS], LATITUDE[TARGETS]
)[2]
np.fill_diagonal(DISTANCES, np.inf)


def get_nearest(count):
    is_near = np.sort(DISTANCES)[:, [count - 1]] >= DISTANCES
    return is_near | is_near.T


def make_cf_dataset(longitude):
    east = "station", longitude, {"units": "degrees_east"}
    north = "station", LATITUDE, {"units": "degree_N"}
    return xr.Dataset({"rain": ("station", np.arange(SITE_COUNT) % 7.0)}, {"y": north, "x": east})


def make_table(east, north):
    return lambda longitude: pd.DataFrame({north: LATITUDE, east: longitude})


CONTAINERS = [
    make_table("lon", "lat"),
    make_table("Longitude (°E)", "Latitude (°N)"),
    make_table("LONG_DD", "LAT_DD"),
    make_table("decimalLongitude", "decimalLatitude"),
    make_table("lngs", "lats"),
    make_cf_dataset,
    lambda longitude: np.rec.fromarrays([LATITUDE, longitude], names="XLAT,XLONG"),
    lambda longitude: xr.DataArray(np.c_[longitude, LATITUDE], {"k": ["lon", "lat"]}, ("i", "k")),
    lambda longitude: gpd.GeoSeries.from_xy(longitude, LATITUDE, crs=4326),
    lambda longitude: gpd.GeoDataFrame(
        {"name": "site"},
        range(SITE_COUNT),
        geometry=shapely.box(longitude - 0.1, LATITUDE - 0.1, longitude + 0.1, LATITUDE + 0.1),
        crs=4269,
    ),
]


@pytest.mark.parametrize("longitude", [LONGITUDE, WRAPPED], ids=["0..360", "-180..180"])
@pytest.mark.parametrize("make_coordinates", CONTAINERS)
def test_builders_use_great_circles(make_coordinates, longitude):
    coordinates = make_coordinates(longitude)
    nearest, within = Graph.nearest_neighbors(coordinates, 3), Graph.distance_band(coordinates, 120)
    np.testing.assert_array_equal(nearest.adjacency().toarray(), get_nearest(3))
    np.testing.assert_array_equal(within.adjacency().toarray(), DISTANCES <= 120)
    assert Graph(get_nearest(3), coordinates=coordinates).lonlat


def test_a_projected_crs_is_planar():
    points = gpd.GeoSeries.from_xy(WRAPPED, LATITUDE, crs=3857)
    assert Graph.distance_band(points, 2) == Graph.distance_band(np.c_[WRAPPED, LATITUDE], 2)


def test_a_polygon_across_the_antimeridian_keeps_its_centroid():
    halves = shapely.MultiPolygon([shapely.box(178, 0, 180, 2), shapely.box(-180, 0, -179, 2)])
    graph = Graph.nearest_neighbors(gpd.GeoSeries([halves, shapely.Point(0, 0)], crs=4326), 1)
    np.testing.assert_allclose(graph.coordinates[0] % 360, [179.5, 1])


def test_coincident_sites_tie_in_either_longitude_range():
    table = pd.DataFrame({"lon": [0, 0, 360, 10, 200], "lat": [5, 5, 5, 90, 90]})
    assert Graph.nearest_neighbors(table, 1).n_edges == 3 + 1


def test_rainfall_weights_decrease_with_the_great_circle_distance():
    graph = Graph.nearest_neighbors(pd.DataFrame({"lon": WRAPPED, "lat": LATITUDE}), 4)
    restored = Neighborhood.from_dataset(graph.to_dataset()).subgraph(range(SITE_COUNT))
    weights = am.rainfall(graph=restored).graph.adjacency("near").tocoo()
    lengths = DISTANCES[weights.coords]
    is_long = lengths > np.median(lengths) / 2
    # Balancing multiplies each inverse squared distance by one factor per end.
    incidence = np.eye(SITE_COUNT)[weights.row] + np.eye(SITE_COUNT)[weights.col]
    log_factors = np.log(weights.data * lengths**2)[is_long]
    solution = np.linalg.lstsq(incidence[is_long], log_factors)[0]
    np.testing.assert_allclose(incidence[is_long] @ solution, log_factors, atol=1e-9)


def test_read_data_follows_cf_units(tmp_path):
    make_cf_dataset(WRAPPED).to_netcdf(tmp_path / "gauges.nc")
    graph = am.read_data(tmp_path / "gauges.nc").graph
    np.testing.assert_array_equal(graph.adjacency().toarray(), get_nearest(4))
    assert graph.lonlat


def test_names_pair_only_with_the_same_affixes():
    assert find_lonlat(["long_term_mean", "population", "along", "plate"]) == []
    assert find_lonlat(["county_lon", "county_lat", "Lat", "Lon"]) == ["Lon", "Lat"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"lon": WRAPPED, "lat": LATITUDE, "height": 0}, "select"),
        ({"lon": WRAPPED, "y": LATITUDE}, "only one"),
        ({"lon": WRAPPED * 1e3, "lat": LATITUDE * 1e3}, "within 90"),
    ],
)
def test_ambiguous_columns_raise(columns, message):
    table = pd.DataFrame(columns)
    with pytest.raises(ValueError, match=f"{message}.*lonlat=False"):
        Graph.nearest_neighbors(table, 2)
    assert Graph.nearest_neighbors(table, 2, lonlat=False) == Graph.nearest_neighbors(
        table.values, 2
    )


def test_a_distance_in_degrees_raises():
    with pytest.raises(ValueError, match="kilometres"):
        Graph.distance_band(pd.DataFrame({"lon": WRAPPED, "lat": LATITUDE}), 0.5)
