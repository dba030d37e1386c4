"""Iterating over the data in chunks with a halo, so that memory use does not grow with it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from automodels.data.dimensions import Index, slice_broadcastable
from automodels.data.ordered_state import group_indices, load_state
from automodels.exceptions import InputError
from automodels.graphs import Neighborhood, NeighborSumPlan
from automodels.utils.lazy import is_loaded

if TYPE_CHECKING:
    from automodels.data.model_data import ModelData

CHUNK_SITES = 1 << 17
LAZY_READ_SITES = 1 << 23
TIME_CHUNK_SITES = 1 << 19
# The limit on missing values times draws in a time chunk.
TIME_CHUNK_SIMULATED_SITES = 1 << 21
# Bounds the graph that is built for the missing sites of a time chunk when the draws are few.
_MIN_DRAWS = 16


@dataclass(frozen=True, eq=False)
class Chunk:
    """A cache-sized range of rows of consecutive fields.

    Attributes
    ----------
    index
        The position in the data: a slice for every batch dimension and for the first site axis.
    values
        Shape (layers, fields, rows, ...).
    statistics
        Shape (K, fields, rows, ...); NaN where a site is missing or excluded.
    padded_statistics
        The input of neighbor sums: the statistics with a halo of rows and 0 at excluded sites,
        then those of the previous time if the model uses them, then, if requested, an indicator
        of the existing sites of every layer.
    inner_rows
        The rows of the chunk in ``padded_statistics``.
    """

    graph: Neighborhood
    index: Index
    values: np.ndarray
    statistics: np.ndarray
    padded_statistics: np.ndarray
    inner_rows: slice

    def compute_neighbor_sums(self, plan: NeighborSumPlan) -> np.ndarray:
        """Return the sums over neighbors, with NaN where a neighbor is missing."""
        has_halo = self.padded_statistics.shape[2] != self.statistics.shape[2]
        sums = self.graph.sum_neighbors(self.padded_statistics, plan, open_first_axis=has_halo)
        return sums[:, :, self.inner_rows]

    def slice_array(self, array: np.ndarray) -> np.ndarray:
        """Return the chunk's part of an array that broadcasts against the data."""
        part = slice_broadcastable(array, self.index)
        return part.reshape(-1, *part.shape[-len(self.graph.dims) :])


@dataclass(frozen=True, eq=False)
class OrderedChunk(Chunk):
    """A chunk of an ordered model, which has `features` in place of sums over neighbors.

    Attributes
    ----------
    features, classes
        Shapes (F, sites) and (sites,). The features are NaN where a parent is missing.
    sites_by_class
        For each class, the indices of its sites that enter the likelihood.
    """

    features: np.ndarray
    classes: np.ndarray
    sites_by_class: list[np.ndarray]


class TimeChunk(NamedTuple):
    """Consecutive fields, with a halo of earlier and later times.

    Attributes
    ----------
    outer_index
        The position of the fields in the whole data: a slice for each leading axis.
    data
        The fields and their halo.
    inner_index
        The position of the fields in ``data``.
    """

    outer_index: Index
    data: ModelData
    inner_index: Index


def split_range(
    indices: range,
    item_size: int,
    max_size: int,
    *,
    min_length: int = 1,
    boundaries: Iterable[int] | None = None,
) -> Iterator[slice]:
    """Cover consecutive ``indices`` with slices of ``max_size // item_size`` items.

    ``min_length`` takes precedence over ``max_size``, and only the last slice may be shorter. With
    ascending ``boundaries``, each slice is extended to the next of them.
    """
    start, length = indices.start, max(max_size // item_size, min_length, 1)
    for stop in indices[::length] if boundaries is None else boundaries:
        if start + length <= stop < indices.stop:
            yield slice(start, stop)
            start = stop
    if indices:
        yield slice(start, indices.stop)


def iter_chunks(
    data: ModelData, by_slices: Index = (), *, with_presence: bool = False
) -> Iterator[Chunk]:
    """Cover the data, or the slices ``by_slices`` of its first axes, with validated chunks."""
    if data.structure.graph.is_ordered:
        yield from _iter_ordered_chunks(data, by_slices)
        return
    lag, dimensions = data.structure.max_lag, data.dimensions
    field_size, row_ranges = math.prod(dimensions.site_shape), list(_iter_row_ranges(data))
    for batch_index in iter_field_ranges(data, LAZY_READ_SITES, by_slices):
        prefix, offset = batch_index[:-1], batch_index[-1].start if batch_index else 0
        selected = (
            variable[batch_index] if batch_index else variable for variable in data.variables
        )
        arrays = [variable.values.reshape(-1, *dimensions.site_shape) for variable in selected]
        for part in split_range(range(lag, len(arrays[0])), field_size, CHUNK_SITES):
            start, stop = part.start, part.stop
            fields = [slice(offset + start, offset + stop)] if dimensions.batch_dims else []
            for rows, padded_rows, inner_rows in row_ranges:
                layers = [array[start - lag : stop, padded_rows] for array in arrays]
                values = layers[0][None] if len(layers) == 1 else np.stack(layers)
                index = (*prefix, *fields, rows)
                yield _build_chunk(data, index, values, padded_rows, inner_rows, with_presence)


def iter_time_chunks(
    data: ModelData,
    requested_mask: np.ndarray | None = None,
    missing_counts: np.ndarray | None = None,
    *,
    draws: int = 0,
    halo: tuple[int, int] = (0, 0),
    skipped_mask: np.ndarray | None = None,
) -> Iterator[TimeChunk]:
    """Cover the data with chunks of bounded size along the last axis of ``data.leading_shape``.

    Parameters
    ----------
    requested_mask
        The fields to cover; by default all. It has ``data.leading_shape``, as all arrays here.
    missing_counts
        The result of ``data.count_missing()``; by default, no value is missing.
    draws
        The number of draws of every missing value, which limits the size of a chunk.
    halo
        The maximum halo before and after a chunk, in units of ``data.time_halo_width``. The halo
        ends at complete times, because the chunk is conditionally independent of those beyond.
    skipped_mask
        The fields that may be in a halo, but not in a chunk.
    """
    shape = data.leading_shape
    requested = np.ones(shape, bool) if requested_mask is None else requested_mask
    counts = np.zeros(shape, int) if missing_counts is None else missing_counts
    if not shape:
        yield from [TimeChunk((), data, ())] if requested else []
        return
    costs = counts * (draws and max(draws, _MIN_DRAWS))
    costs = costs if skipped_mask is None else np.where(skipped_mask, np.inf, costs)
    field_size = data.dimensions.size // requested.size
    for position in np.ndindex(shape[:-1]):
        prefix = tuple(slice(index, index + 1) for index in position)
        remaining = np.flatnonzero(requested[position])
        while len(remaining):
            start = int(remaining[0])
            window = next(split_range(range(start, shape[-1]), field_size, TIME_CHUNK_SITES))
            totals = costs[position][window].cumsum()
            length = max(int((totals <= TIME_CHUNK_SIMULATED_SITES).sum()), 1)
            covered, remaining = np.split(remaining, [remaining.searchsorted(start + length)])
            stop = int(covered[-1]) + 1
            low, high = _add_time_halo(start, stop, counts[position], data.time_halo_width, halo)
            inner_index = (*(slice(None) for _ in prefix), slice(start - low, stop - low))
            padded = data.select_slices((*prefix, slice(low, high)))
            yield TimeChunk((*prefix, slice(start, stop)), padded, inner_index)


def _add_time_halo(
    start: int, stop: int, missing_counts: np.ndarray, width: int, halo: tuple[int, int]
) -> tuple[int, int]:
    for step in range(halo[0]):
        if step == 0 or missing_counts[start : start + width].any():
            start = max(start - width, 0)
    for step in range(halo[1]):
        if step == 0 or missing_counts[max(stop - width, 0) : stop].any():
            stop = min(stop + width, len(missing_counts))
    return start, stop


def iter_field_ranges(data: ModelData, max_sites: int, by_slices: Index = ()) -> Iterator[Index]:
    """Yield slices of the batch axes that select consecutive fields of about ``max_sites`` sites.

    For an autoregressive model a range starts with the last field of the range before it.
    """
    batch_shape = data.dimensions.shape[: len(data.dimensions.batch_dims)]
    if not batch_shape:
        yield ()
        return
    slices = by_slices + (slice(None),) * (len(batch_shape) - len(by_slices))
    pairs, lag = zip(batch_shape, slices, strict=False), data.structure.max_lag
    *outer_ranges, fields = (range(size)[part] for size, part in pairs)
    variable, axis, boundaries = data.variables[0], len(outer_ranges), None
    if variable.chunks is not None:
        # At least two whole Dask chunks per read: none is computed twice, and they run in parallel.
        boundaries = np.cumsum(variable.chunks[axis]).tolist()[1::2]
    field_size = math.prod(variable.shape[axis + 1 :])
    for position in product(*outer_ranges):
        for part in split_range(fields, field_size, max_sites, boundaries=boundaries):
            if part.stop > lag:
                prefix = (slice(index, index + 1) for index in position)
                yield *prefix, slice(max(part.start - lag, 0), part.stop)


def iter_modeled_fields(data: ModelData, max_sites: int, by_slices: Index = ()) -> Iterator[Index]:
    """Yield the ranges of `iter_field_ranges` without the field that each only conditions on."""
    lag = data.structure.max_lag
    for index in iter_field_ranges(data, max_sites, by_slices):
        yield *index[:-1], *(slice(part.start + lag, part.stop) for part in index[-1:])


def _iter_ordered_chunks(data: ModelData, by_slices: Index) -> Iterator[OrderedChunk]:
    graph: Any = data.structure.graph
    site_shape = data.dimensions.site_shape
    row_size = math.prod(site_shape[1:])
    max_sites = CHUNK_SITES if all(map(is_loaded, data.variables)) else LAZY_READ_SITES // 8
    for batch_index in iter_modeled_fields(data, max_sites, by_slices):
        state, values, statistics = load_state(data, batch_index)
        # The rows of several fields are split only if a field alone exceeds the size of a chunk.
        for rows in split_range(range(site_shape[0]), row_size, CHUNK_SITES):
            index, chunk_values = (*batch_index, rows), values[None, :, rows]
            chunk_statistics = statistics[:, :, rows]
            check_chunk_support(data, index, chunk_values, chunk_statistics, 0)
            positions = np.arange(rows.start * row_size, rows.stop * row_size)
            fields = np.arange(len(values)).repeat(len(positions))
            features, classes = state.compute_features(fields, np.tile(positions, len(values)))
            is_included = ~np.isnan(
                chunk_values[0] + features.sum(axis=0).reshape(chunk_values.shape[1:])
            )
            if data.likelihood_mask is not None:
                mask = slice_broadcastable(data.likelihood_mask, index)
                is_included &= mask.reshape(-1, *mask.shape[-len(site_shape) :])
            by_class = group_indices(
                np.where(is_included.ravel(), classes, -1), len(graph.class_labels)
            )
            arrays = chunk_values, chunk_statistics, chunk_statistics
            yield OrderedChunk(graph, index, *arrays, slice(None), features, classes, by_class)


def _iter_row_ranges(data: ModelData) -> Iterator[tuple[slice, slice | np.ndarray, slice]]:
    """Yield the rows of a chunk, those rows with their halo, and the former within the latter."""
    graph, (row_count, *row_shape) = data.structure.graph, data.dimensions.site_shape
    # Edge weights are indexed by the edges of a whole field.
    is_indivisible = graph.halo_width is None or data.structure.has_edge_weights
    width = graph.halo_width or 0
    ranges = list(
        split_range(range(row_count), math.prod(row_shape), CHUNK_SITES, min_length=8 * width)
    )
    if is_indivisible or row_count <= ranges[0].stop + 2 * width:
        yield slice(0, row_count), slice(None), slice(None)
        return
    for rows in ranges:
        low, high = rows.start - width, rows.stop + width
        padded_rows: slice | np.ndarray
        if getattr(graph, "boundary", "") == "torus" and (low < 0 or high > row_count):
            padded_rows = np.arange(low, high) % row_count
        else:
            low = max(low, 0)
            padded_rows = slice(low, high)
        yield rows, padded_rows, slice(rows.start - low, rows.stop - low)


def _build_chunk(
    data: ModelData,
    index: Index,
    values: np.ndarray,
    padded_rows: slice | np.ndarray,
    inner_rows: slice,
    with_presence: bool,
) -> Chunk:
    structure, excluded, lag = data.structure, data.excluded_mask, data.structure.max_lag
    if excluded is not None:
        excluded = excluded.reshape(-1, 1, *data.dimensions.site_shape)[:, :, padded_rows]
        values = np.where(excluded, np.nan, values)
    padded = statistics = structure.evaluate_statistics(values)
    check_chunk_support(data, index, values[:, :, inner_rows], statistics[:, :, inner_rows], lag)
    if excluded is not None:
        padded = np.where(excluded[structure.layer_indices], 0.0, statistics)
    if lag:
        padded = np.concatenate([padded[:, 1:], padded[:, :-1]])
    if with_presence:
        exists = True if excluded is None else ~excluded
        padded = np.concatenate([padded, np.broadcast_to(exists, values[:, lag:].shape)])
    inner = np.s_[:, lag:, inner_rows]
    return Chunk(structure.graph, index, values[inner], statistics[inner], padded, inner_rows)


def check_chunk_support(
    data: ModelData, index: Index, values: np.ndarray, statistics: np.ndarray, lag: int
) -> None:
    """Raise at the first value whose statistics are NaN, although it is not missing."""
    for layer, layer_values in zip(data.structure.layers, values, strict=True):
        statistic, family = statistics[layer.rows.start], layer.family
        if not np.isnan(statistic.min()):
            continue
        if not (is_invalid := np.isnan(statistic) & ~np.isnan(layer_values)).any():
            continue
        field, row, *columns = np.argwhere(is_invalid)[0]
        position = [part.start for part in index]
        position[-1] += row
        if len(position) > 1:
            position[-2] += field - lag
        name = repr(layer.name) if data.declaration.has_named_layers else "the data"
        value = float(layer_values[is_invalid][0])
        raise InputError(
            f"{name} contains {value:g} at {data.dimensions.format_position(position + columns)}, "
            f"but {family!r} takes {family.support_text}",
            "outside_support",
            _list_support_hints(getattr(family, "base", family), value),
            family=family,
            value=value,
        )


def _list_support_hints(family: Any, value: float) -> list[str]:
    endpoints = [x for x in (family.support.lower, family.support.upper) if math.isfinite(x)]
    if value in endpoints:
        atoms = ", ".join(f"{endpoint:g}" for endpoint in endpoints)
        return [f"for values at the endpoints use MixedState({family!r}, atoms=[{atoms}])"]
    return ["mark missing values as NaN"] if abs(value) >= 99 else []
