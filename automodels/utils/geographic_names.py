"""The names and CF attributes of longitude and latitude."""

import re
from typing import Any

LONGITUDE_NAMES = ("lon", "longitude", "long", "lng")
LATITUDE_NAMES = ("lat", "latitude")
_CF_UNITS = (re.compile(r"degrees?_?e(ast)?"), re.compile(r"degrees?_?n(orth)?"))
_CF_STANDARD_NAMES = (("longitude", "grid_longitude"), ("latitude", "grid_latitude"))


def has_cf_attributes(variable: Any, axis: int) -> bool:
    """Whether the attributes declare a longitude (`axis` 0) or a latitude (`axis` 1)."""
    attrs = getattr(variable, "attrs", {})
    has_units = _CF_UNITS[axis].fullmatch(str(attrs.get("units")).lower())
    return bool(has_units) or str(attrs.get("standard_name")) in _CF_STANDARD_NAMES[axis]
