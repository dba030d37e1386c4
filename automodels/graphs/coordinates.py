"""Reading the coordinates of sites, and detecting longitude and latitude."""

import math
import re
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from automodels.exceptions import InputError
from automodels.graphs.labels import fill_masked
from automodels.utils.geographic_names import has_cf_attributes

_NAME_PATTERNS = (
    re.compile(r"(.*?)(?:longitudes?|long|lng|lon)(.*?)(?:east|west|e|w)?"),
    re.compile(r"(.*?)(?:latitudes?|lat)(.*?)(?:north|south|n|s)?"),
)


class Coordinates(NamedTuple):
    """Checked `points` (sites, axes): longitude and latitude in degrees if `lonlat`.

    `labels` is the index of the input, if it has one.
    """

    points: np.ndarray
    lonlat: bool
    labels: pd.Index | None


def find_lonlat(variables: Iterable) -> list:
    """Return the names of the longitude and the latitude, or an empty list without such a pair.

    `variables` is a list of names, or a mapping whose values may have CF attributes. Names pair
    up if they have the same affixes, as ``LON_DD`` and ``LAT_DD`` do; the shortest are used.
    """
    names = list(variables)
    if isinstance(variables, Mapping):
        by_axis = [
            [name for name in names if has_cf_attributes(variables[name], axis)] for axis in (0, 1)
        ]
        if all(len(matches) == 1 for matches in by_axis):
            return [matches[0] for matches in by_axis]
    longitudes, latitudes = (
        {affixes: name for name in reversed(names) if (affixes := _parse_affixes(name, axis))}
        for axis in (0, 1)
    )
    lengths = {key: len("".join(key)) for key in longitudes.keys() & latitudes.keys()}
    shortest = [key for key, length in lengths.items() if length == min(lengths.values())]
    return [longitudes[shortest[0]], latitudes[shortest[0]]] if len(shortest) == 1 else []


def _parse_affixes(name: Hashable, axis: int) -> tuple[str, str] | None:
    """Return the letters and digits around the axis name, less a plural or a compass direction."""
    match = _NAME_PATTERNS[axis].fullmatch(re.sub(r"[^a-z0-9]", "", str(name).lower()))
    return (match[1], match[2].removeprefix("s")) if match else None


def is_in_degree_range(points: np.ndarray) -> np.ndarray:
    """Return whether each row is a valid (longitude, latitude)."""
    return (np.abs(points) <= (360, 90)).all(axis=1)


def read_coordinates(coordinates: Any, lonlat: bool | None) -> Coordinates:
    """Copy and check any supported input; ``lonlat=None`` follows its names, units or CRS."""
    columns, labels = _read_columns(coordinates)
    is_declared = lonlat is not None
    if columns:
        names, lonlat = _select_columns(columns, lonlat)
        coordinates = np.ma.column_stack([columns[name] for name in names])
    points = np.array(fill_masked(coordinates, np.nan), np.float64)
    points = points[:, None] if points.ndim == 1 else points
    if points.ndim != 2 or points.size == 0 or (lonlat and points.shape[1] != 2):
        axes = "longitude and latitude" if lonlat else "one column per axis"
        message = f"coordinates of shape {points.shape} need one row per site, and {axes}"
        raise InputError(message, "shape_mismatch", expected=axes, actual=points.shape)
    rules = {"coordinates must be finite": ~np.isfinite(points).all(axis=1)}
    if lonlat:
        rule = "a longitude must lie within 360 degrees of 0, and a latitude within 90"
        hint = "" if is_declared else "; pass lonlat=False for planar coordinates"
        rules[rule + hint] = ~is_in_degree_range(points)
    for rule, is_violated in rules.items():
        if is_violated.any():
            index = int(is_violated.argmax())
            site = index if labels is None else labels.tolist()[index]
            message = f"site {site!r} is at {tuple(points[index].tolist())}, but {rule}"
            raise InputError(message, "invalid_values", site=site, value=points[index].tolist())
    return Coordinates(points, bool(lonlat), labels)


def _read_columns(coordinates: Any) -> tuple[dict[Any, Any], pd.Index | None]:
    """Return the named axes of the input, and its site labels; a plain array has neither."""
    if isinstance(coordinates, xr.Dataset):
        names = find_lonlat(coordinates.variables) or list(coordinates.data_vars)
        columns = {name: coordinates[name] for name in names}
        dims = {column.dims for column in columns.values()}
        if len(dims) != 1 or len(site_dims := dims.pop()) != 1:
            message = f"the coordinates {names} must share one dimension, that of the sites"
            raise InputError(message, "invalid_argument", name="coordinates", value=names)
        return columns, coordinates.indexes.get(site_dims[0])
    if isinstance(coordinates, xr.DataArray) and coordinates.ndim == 2:
        columns, _ = _read_columns(coordinates.to_pandas())
        return columns, coordinates.indexes.get(coordinates.dims[0])
    if isinstance(coordinates, pd.DataFrame | pd.Series):
        is_geoseries = str(coordinates.dtypes) == "geometry"
        if is_geoseries or getattr(coordinates, "active_geometry_name", None):
            return _read_geometry(coordinates), coordinates.index
        table = pd.DataFrame(coordinates)
        if table.columns.has_duplicates:
            message = f"the coordinates have duplicated columns: {list(table.columns)}"
            raise InputError(
                message, "duplicate_name", name=table.columns[table.columns.duplicated()][0]
            )
        columns = {name: table[name].to_numpy(np.float64, na_value=np.nan) for name in table}
        return columns, table.index
    fields = coordinates.dtype.names if isinstance(coordinates, np.ndarray) else None
    return {name: coordinates[name] for name in fields or ()}, None


def _read_geometry(frame: Any) -> dict[str, np.ndarray]:
    """Return the centroids of a GeoDataFrame or GeoSeries, named according to its CRS."""
    import shapely

    geometries, crs = np.array(frame.geometry), frame.crs
    is_geographic = crs is not None and crs.is_geographic
    if is_geographic:
        degrees_per_unit = round(math.degrees(crs.axis_info[0].unit_conversion_factor), 12)
        geometries = shapely.transform(geometries, lambda points: points * degrees_per_unit)
        # A geometry that the longitude range cuts in two has its planar centroid at the antipode.
        for index in np.flatnonzero(np.ptp(shapely.bounds(geometries)[:, ::2], axis=1) > 180):
            geometries[index] = shapely.transform(geometries[index], unwrap_longitudes)
    elif crs is None and (names := find_lonlat(getattr(frame, "columns", ()))):
        return _read_columns(pd.DataFrame(frame[names]))[0]
    # Bounds are NaN for a missing or empty geometry, which is then reported with its label.
    x, y = shapely.bounds(shapely.centroid(geometries))[:, :2].T
    return {"lon": x, "lat": y} if is_geographic else {"x": x, "y": y}


def unwrap_longitudes(points: np.ndarray) -> np.ndarray:
    """Shift longitudes by multiples of 360 degrees to within 180 of their circular mean."""
    longitudes, latitudes = points.T
    mean = np.angle(np.exp(1j * np.radians(longitudes)).sum(), deg=True)
    return np.column_stack([(longitudes - mean + 180) % 360 + mean - 180, latitudes])


def _select_columns(columns: dict[Any, Any], lonlat: bool | None) -> tuple[list, bool]:
    """Return the column names, any longitude first, and whether they are on a sphere."""
    names = list(columns)
    if lonlat is not None and not lonlat:
        return names, False
    if pair := find_lonlat(columns):
        if len(names) > 2:
            message = (
                f"the coordinates have the columns {names}; select {pair} for great-circle "
                "distances, or pass lonlat=False for Euclidean distances in all columns"
            )
            raise InputError(message, "missing_argument", name="lonlat", columns=names)
        return pair, True
    if len(names) != 2:
        return names, bool(lonlat)
    # A column that is named exactly as an axis has no affixes.
    is_axis = np.array(
        [[_parse_affixes(name, axis) == ("", "") for name in names] for axis in (0, 1)]
    )
    if is_axis.any() and lonlat is None:
        message = (
            f"only one of the columns {names} is named as longitude or latitude; "
            "pass lonlat=True or lonlat=False"
        )
        raise InputError(message, "missing_argument", name="lonlat", columns=names)
    return names[::-1] if is_axis[0, 1] or is_axis[1, 0] else names, bool(lonlat)
