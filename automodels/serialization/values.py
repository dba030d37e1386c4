"""Labels, attributes and arrays of any dtype as JSON. Decoding calls only fixed constructors."""

import datetime
import zoneinfo
from collections.abc import Callable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def _make_cftime(calendar: str, has_year_zero: bool, *fields: int) -> Any:
    import cftime

    # xarray indexes only the subclasses by calendar, which num2date returns.
    origin: Any = cftime.num2date(0, "days since 2000-01-01", calendar, has_year_zero=has_year_zero)
    return type(origin)(*fields, has_year_zero=has_year_zero)


def _make_timestamp(instant: np.datetime64, zone: Any) -> pd.Timestamp:
    return (
        pd.Timestamp(instant) if zone is None else pd.Timestamp(instant, tz="UTC").tz_convert(zone)
    )


def _make_array(dtype: Any, shape: tuple[int, ...], items: list[Any]) -> Any:
    if isinstance(dtype, np.dtype):
        return np.fromiter(items, dtype, len(items)).reshape(shape)
    return pd.array(items, dtype)


_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "tuple": lambda *items: items,
    "set": lambda *items: set(items),
    "dict": lambda *pairs: dict(pairs),
    "bytes": bytes.fromhex,
    "path": Path,
    "decimal": Decimal,
    "complex": complex,
    "NA": lambda: pd.NA,
    "NaT": lambda: pd.NaT,
    "scalar": lambda array: array[()],
    "array": _make_array,
    "index": lambda array, name: pd.Index(array, array.dtype, name=name, tupleize_cols=False),
    "timestamp": _make_timestamp,
    "datetime": lambda naive, zone, fold: datetime.datetime.fromisoformat(naive).replace(
        tzinfo=zone, fold=fold
    ),
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "cftime": _make_cftime,
    "pandas_timedelta": pd.Timedelta,
    "timedelta": datetime.timedelta,
    "period": lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
    "interval": pd.Interval,
    "named_zone": zoneinfo.ZoneInfo,
    "fixed_zone": datetime.timezone,
    "numpy_dtype": np.dtype,
    "categorical_dtype": pd.CategoricalDtype,
    "zoned_dtype": pd.DatetimeTZDtype,
    "string_dtype": lambda na_value: pd.StringDtype(na_value=na_value),
    "pandas_dtype": pd.api.types.pandas_dtype,
}


def encode_value(value: Any) -> Any:
    """Return `value` as JSON data: itself, or ``{constructor: arguments}``.

    An object of any other type than those of `_describe_value` is stored as its ``str``.
    """
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, list):
        return [encode_value(item) for item in value]
    if (description := _describe_value(value)) is None:
        return value if isinstance(value, int | float | str) else str(value)
    constructor, *arguments = description
    return {constructor: encode_value(arguments)}


def decode_value(data: Any) -> Any:
    """Invert `encode_value`."""
    if isinstance(data, list):
        return [decode_value(item) for item in data]
    if not isinstance(data, dict):
        return data
    ((constructor, arguments),) = data.items()
    return _CONSTRUCTORS[constructor](*decode_value(arguments))


def _describe_value(value: Any) -> tuple[Any, ...] | None:
    """Return the key in `_CONSTRUCTORS` and the arguments that rebuild `value`."""
    match value:
        case pd.NA.__class__() | pd.NaT.__class__():
            return ("NA" if value is pd.NA else "NaT",)
        case np.str_():
            return None
        case np.generic():
            return "scalar", np.asarray(value)
        case np.ndarray():
            items = value.astype(np.int64) if value.dtype.kind in "mM" else value
            return "array", value.dtype, value.shape, items.ravel().tolist()
        case pd.api.extensions.ExtensionArray():
            return "array", value.dtype, value.shape, list(value)
        case pd.Index():
            is_numpy = isinstance(value.dtype, np.dtype)
            return "index", value.to_numpy() if is_numpy else value.array, value.name
        case tuple() | set():
            return "tuple" if isinstance(value, tuple) else "set", *value
        case Mapping():
            return "dict", *map(list, value.items())
        case bytes():
            return "bytes", value.hex()
        case Path() | Decimal():
            return "path" if isinstance(value, Path) else "decimal", str(value)
        case complex():
            return "complex", value.real, value.imag
        case pd.Interval():
            return "interval", value.left, value.right, value.closed
        case np.dtype():
            return "numpy_dtype", value.str
        case pd.CategoricalDtype():
            return "categorical_dtype", value.categories, value.ordered
        case pd.DatetimeTZDtype():
            return "zoned_dtype", value.unit, value.tz
        case pd.StringDtype():
            return "string_dtype", value.na_value
        case pd.api.extensions.ExtensionDtype():
            return "pandas_dtype", str(value)
    return _describe_time(value)


def _describe_time(value: Any) -> tuple[Any, ...] | None:
    match value:
        case pd.Timestamp():
            return "timestamp", value.to_datetime64(), value.tzinfo
        case datetime.datetime():
            return "datetime", value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold
        case datetime.date() | datetime.time():
            return "date" if isinstance(value, datetime.date) else "time", value.isoformat()
        case pd.Timedelta():
            return "pandas_timedelta", value.to_timedelta64()
        case datetime.timedelta():
            return "timedelta", value.days, value.seconds, value.microseconds
        case pd.Period():
            return "period", value.ordinal, value.freqstr
        case datetime.tzinfo():
            # zoneinfo, pytz and dateutil each keep the zone's name in another attribute.
            names = (getattr(value, key, None) for key in ("key", "zone", "_filename"))
            if name := next(filter(None, names), None):
                return "named_zone", name.rpartition("zoneinfo/")[2]
            return "fixed_zone", value.utcoffset(None) or datetime.timedelta(0)
    if hasattr(value, "has_year_zero"):  # cftime is optional, so it is not imported here.
        fields = *value.timetuple()[:6], value.microsecond
        return "cftime", value.calendar, value.has_year_zero, *fields
    return None
