"""Identifying an axis by its name, dtype or CF attributes, independently of any graph."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Literal

from automodels.data.labels import has_date_dtype
from automodels.utils.geographic_names import LATITUDE_NAMES, LONGITUDE_NAMES, has_cf_attributes

type Axis = Literal["Y", "X", "T"]

TIME = "time"
ROW_NAMES = ("row", "rows", "range")
COLUMN_NAMES = ("col", "column", "cols", "columns")
TIME_NAMES = ("time", "datetime", "timestamp", "date", "day", "week", "month", "year", "frame", "t")
X_NAMES = ("x", "easting")
Y_NAMES = ("y", "northing")
_AXIS_NAMES = {
    "Y": (*Y_NAMES, *LATITUDE_NAMES, *ROW_NAMES, "rlat", "south_north", "ny"),
    "X": (*X_NAMES, *LONGITUDE_NAMES, *COLUMN_NAMES, "rlon", "west_east", "nx"),
    "T": TIME_NAMES,
}
_CF_STANDARD_NAMES = {"Y": "projection_y_coordinate", "X": "projection_x_coordinate", "T": "time"}


def find_axis(dims: Sequence[Hashable], coords: Mapping[Any, Any], axis: Axis) -> Any:
    """Return the dimension that its CF attributes, dtype or name identify as ``axis``, or None."""
    for dim in dims:
        if dim in coords and _is_axis_coordinate(coords[dim], axis):
            return dim
    return find_name(dims, _AXIS_NAMES[axis])


def find_name(names: Iterable, candidates: Iterable[str]) -> str | None:
    """Return the name that matches the first possible candidate, ignoring case."""
    by_lowercase = {str(name).lower(): name for name in reversed(list(names))}
    return next((by_lowercase[name] for name in candidates if name in by_lowercase), None)


def find_time_dim(dims: Sequence[str], coords: Mapping[Any, Any]) -> str | None:
    """Return the dimension ``time``, or else the only one that is identified as time."""
    if TIME in dims:
        return TIME
    candidates = [dim for dim in dims if find_axis([dim], coords, "T")]
    return candidates[0] if len(candidates) == 1 else None


def is_longitude(dim: Hashable, coordinate: Any) -> bool:
    """Return whether the name or the CF attributes of a coordinate identify degrees east."""
    return str(dim).lower() in (*LONGITUDE_NAMES, "rlon") or has_cf_attributes(coordinate, 0)


def _is_axis_coordinate(coordinate: Any, axis: Axis) -> bool:
    attrs = getattr(coordinate, "attrs", {})
    if attrs.get("axis") == axis or attrs.get("standard_name") == _CF_STANDARD_NAMES[axis]:
        return True
    if axis == "T":
        return has_date_dtype(coordinate)
    return has_cf_attributes(coordinate, "XY".index(axis))
