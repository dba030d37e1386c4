"""Lazily loaded xarray values."""

import xarray as xr


def is_loaded(array: xr.DataArray | xr.Variable) -> bool:
    """Return whether the values are in memory; xarray has no public test that does not load."""
    return (array.variable if isinstance(array, xr.DataArray) else array)._in_memory
