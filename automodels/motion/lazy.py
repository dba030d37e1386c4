"""Stacks of frames that xarray computes only when they are indexed, without Dask."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

DIMS = ("time", "y", "x")

# Fills `out[k]` with frame `indices[k]`; the indices never decrease.
type Fill = Callable[[np.ndarray, np.ndarray], None]

_BATCH_PIXELS = 2**23


def make_lazy_variable(fill: Fill, shape: tuple[int, ...], dtype: type = np.float32) -> xr.Variable:
    """Return a (time, y, x) variable whose frames come from `fill` on demand."""
    array: Any = indexing.LazilyIndexedArray(_FrameStack(fill, shape, dtype))
    return xr.Variable(DIMS, indexing.CopyOnWriteArray(array))


class _FrameStack(BackendArray):
    def __init__(self, fill: Fill, shape: tuple[int, ...], dtype: type) -> None:
        self.fill = fill
        self.shape = shape
        self.dtype = np.dtype(dtype)

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_selection)

    def __deepcopy__(self, memo: dict) -> _FrameStack:
        # The frames never change, and a copy would lose the decoder's position.
        return self

    def _read_selection(self, key: tuple[Any, ...]) -> np.ndarray:
        indices = [np.arange(size)[part] for size, part in zip(self.shape, key, strict=True)]
        times, rows, columns = (np.atleast_1d(part) for part in indices)
        out = np.empty((times.size, rows.size, columns.size), self.dtype)
        if all(map(np.array_equal, (rows, columns), map(np.arange, self.shape[1:]), strict=True)):
            self.fill(times, out)
        else:
            # A small window of a long clip must not need memory for all its full frames.
            step = max(1, _BATCH_PIXELS // (self.shape[1] * self.shape[2]))
            row_key = key[1] if isinstance(key[1], slice) else rows
            column_key = key[2] if isinstance(key[2], slice) else columns
            for start in range(0, times.size, step):
                batch = times[start : start + step]
                full_frames = np.empty((batch.size, *self.shape[1:]), self.dtype)
                self.fill(batch, full_frames)
                out[start : start + step] = full_frames[:, row_key][..., column_key]
        return out.reshape([part.size for part in indices if part.ndim])
