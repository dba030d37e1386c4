"""The part of a series of maps that its generator is fitted to."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from automodels.data.axis_names import TIME
from automodels.data.dimensions import Index, slice_broadcastable
from automodels.data.model_data import ModelData
from automodels.graphs import AdvectedLattice

# A larger series is sampled in windows of consecutive fields, and larger fields in squares.
MAX_SERIES_SITES = 1 << 22
MAX_FIELD_SITES = 1 << 18
_SQUARE_SIDE = 128
_WINDOW_LENGTH = 8
_MIN_WINDOW_COUNT = 4


def list_windows(data: ModelData) -> list[Index]:
    """Return slices of all axes that are spread over the times, the series and the fields."""
    dimensions = data.dimensions
    *series_shape, length, row_count, column_count = dimensions.shape
    if dimensions.size <= MAX_SERIES_SITES and row_count * column_count <= MAX_FIELD_SITES:
        shape = np.array([length, row_count, column_count])
    elif row_count * column_count <= MAX_FIELD_SITES:
        shape = np.array([min(length, _WINDOW_LENGTH), row_count, column_count])
    else:
        shape = np.minimum(dimensions.shape[-3:], [_WINDOW_LENGTH, _SQUARE_SIDE, _SQUARE_SIDE])
    shape = np.append(np.ones(len(series_shape), int), shape)
    counts = dimensions.shape // shape
    window_count = max(MAX_SERIES_SITES // shape.prod(), _MIN_WINDOW_COUNT)
    indices = np.arange(counts.prod())
    if len(indices) > window_count:
        indices = np.sort(np.random.default_rng(0).choice(indices, window_count, replace=False))
    starts = np.transpose(np.unravel_index(indices, counts)) * shape
    return [
        tuple(map(slice, start.tolist(), (start + shape).tolist(), strict=True)) for start in starts
    ]


def join_windows(data: ModelData, windows: list[Index]) -> ModelData:
    """Return the `windows` of `data` as one series without values, with time gaps between them."""
    dimensions = data.dimensions
    first = dimensions.select_slices(dict(zip(dimensions.dims, windows[0], strict=True)))
    # A window that starts within a series has no history for its first fields.
    is_cut = np.concatenate(
        [
            (np.arange(first.sizes[TIME]) < AdvectedLattice.history_length) & (window[-3].start > 0)
            for window in windows
        ]
    )
    is_consecutive = np.concatenate([dimensions.consecutive_mask[window[-3]] for window in windows])
    is_consecutive[:: first.sizes[TIME]] = False
    field = first.drop_dims(first.batch_dims)
    joined = replace(
        field,
        batch_dims=(TIME,),
        sizes={**field.sizes, TIME: len(is_cut)},
        coords={**field.coords, TIME: np.cumsum(2 - is_consecutive)},
        time_step=1,
    )

    def join_array(array: np.ndarray) -> np.ndarray:
        parts = (np.broadcast_to(slice_broadcastable(array, w), first.shape) for w in windows)
        return np.concatenate([part.reshape(part.shape[-3:]) for part in parts])

    return ModelData(
        data.declaration,
        joined,
        data.structure,
        covariates=data.covariates and data.covariates.map_columns(join_array),
        likelihood_mask=(is_consecutive & ~is_cut)[:, None, None],
    )


def load_windows(data: ModelData, windows: list[Index]) -> np.ndarray:
    """Return the values (times, rows, columns) of the series of `join_windows`."""
    parts = (data.select_slices(window).load_values() for window in windows)
    return np.concatenate([part.reshape(part.shape[-3:]) for part in parts])


def select_sites_with_history(values: np.ndarray, time_mask: np.ndarray) -> np.ndarray:
    """Return the observed sites in `time_mask`, preferably without those after a missing region."""
    mask = time_mask & ~np.isnan(values)
    is_known = ndimage.maximum_filter(~np.isnan(np.roll(values, 1, axis=0)), 3, axes=(1, 2))
    return mask & is_known if (mask & is_known).any() else mask
