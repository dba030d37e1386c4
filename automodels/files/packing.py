"""The stored values of a NetCDF variable: their valid range, and exact zeros after unpacking."""

from collections import Counter
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

import numpy as np
import xarray as xr
from xarray.coding.common import lazy_elemwise_func
from xarray.core.indexing import LazilyIndexedArray

# A little over half a step, since 0 may lie midway between two codes.
_HALF_STEP = 0.51
# The frequency of an atom's code, divided by that of the two adjacent codes.
_MIN_ATOM_RATIO = 10
_BLOCK_VALUES = 1_000_000


def iter_stored_blocks(variable: xr.Variable) -> Iterator[np.ndarray]:
    """Yield the values in blocks of bounded size, in the units in which they are stored."""
    scale, offset = _get_packing(variable)
    # Reading across the file's chunks would decompress each of them many times.
    chunks = variable.encoding.get("chunksizes") or (1,) * variable.ndim
    counts = np.ceil(np.divide(variable.shape, chunks))
    axis = int(counts.argmax()) if "chunksizes" in variable.encoding and counts[0] == 1 else 0
    per_chunk = chunks[axis] * variable.size // variable.shape[axis]
    step = chunks[axis] * max(1, _BLOCK_VALUES // per_chunk)
    for start in range(0, variable.shape[axis], step):
        block = variable[(slice(None),) * axis + (slice(start, start + step),)].values
        if _is_packed(variable):
            block = (block.astype(np.float64) - offset) / (scale or 1)
            block = block.round() if variable.encoding["dtype"].kind in "iu" else block
        yield block


def find_invalid_value(variable: xr.Variable) -> float | None:
    """Return a stored value outside the declared valid range, which xarray ignores."""
    attrs = variable.attrs
    limits = attrs.get("valid_range", (attrs.get("valid_min"), attrs.get("valid_max")))
    if np.shape(limits) != (2,) or not any(isinstance(limit, Real) for limit in limits):
        return None
    low, high = (float(limit) if isinstance(limit, Real) else np.nan for limit in limits)
    # Contrary to the CF conventions, some files give the range unpacked, or with a wrapped sign.
    if low > high or (_is_packed(variable) and not any(isinstance(x, Integral) for x in limits)):
        return None
    for block in iter_stored_blocks(variable):
        if (is_invalid := (block < low) | (block > high)).any():
            return float(block[is_invalid][0])
    return None


def find_zero_code(variable: xr.Variable) -> int | None:
    """Return the stored integer that represents exactly 0, if any.

    It lies within half a step of 0, and either it is an atom or no value is lower. Values
    that merely cross 0 have no such code.
    """
    scale, offset = _get_packing(variable)
    stored = np.dtype(variable.encoding.get("dtype", float))
    if stored.kind not in "iu" or not scale or not 0 < abs(offset / scale) <= 256**stored.itemsize:
        return None
    origin, counts, has_negatives = -offset / scale, Counter[int](), False
    zero = None
    for block in iter_stored_blocks(variable):
        steps = (block - origin) * np.sign(scale)
        has_negatives = has_negatives or bool((steps < -_HALF_STEP).any())
        codes, frequencies = np.unique(block[np.abs(steps) < 1 + _HALF_STEP], return_counts=True)
        counts.update(dict(zip(map(int, codes), frequencies.tolist(), strict=True)))
        nearest = (code for code in counts if abs(code - origin) <= _HALF_STEP)
        zero = max(nearest, key=counts.__getitem__, default=None)
        adjacent_count = 0 if zero is None else counts[zero - 1] + counts[zero + 1]
        if zero is not None and counts[zero] > _MIN_ATOM_RATIO * (adjacent_count + 1):
            return zero
    return None if has_negatives else zero


def restore_zero(variable: xr.Variable, code: int) -> xr.Variable:
    """Replace the unpacked value of `code` by 0, without loading the values."""
    scale, offset = _get_packing(variable)

    def replace_code(values: np.ndarray) -> np.ndarray:
        return np.where(np.abs(values - (code * scale + offset)) < abs(scale) / 2, 0, values)

    # xarray unpacks lazily in this way, but has no public API to add a step.
    lazy: Any = LazilyIndexedArray(lazy_elemwise_func(variable._data, replace_code, variable.dtype))
    return xr.Variable(variable.dims, lazy, variable.attrs, variable.encoding)


def _is_packed(variable: xr.Variable) -> bool:
    return not variable.encoding.keys().isdisjoint(("scale_factor", "add_offset"))


def _get_packing(variable: xr.Variable) -> tuple[float, float]:
    scale, offset = variable.encoding.get("scale_factor", 1), variable.encoding.get("add_offset", 0)
    return np.asarray(scale, float).item(), np.asarray(offset, float).item()
