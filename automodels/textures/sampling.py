"""A sample of bounded size from all the motion maps of a clip, drawn in one pass."""

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from automodels.data.chunks import iter_field_ranges
from automodels.data.dimensions import Dimensions
from automodels.data.model_data import ModelData, prepare_data
from automodels.exceptions import InputError
from automodels.model import AutoModel
from automodels.presets.standard import mixed_gaussian

MIN_SIDE = 16
_MAX_MAP_PIXELS = 1 << 24
_CHUNK_PIXELS = 1 << 21


class MapSample(NamedTuple):
    """Every map of a short clip, or tiles from random maps of a long one.

    Attributes
    ----------
    values
        Maps (map, y, x), or tiles (draw, tile row, tile column, y, x) with NaN beyond the map.
    dimensions
        The dimensions of one map.
    map_count
        The number of maps of the clip that are not all NaN.
    minimum
        The minimum of the whole clip.
    totals
        The sum of ``compute_terms(map)`` over the whole clip.
    """

    values: np.ndarray
    dimensions: Dimensions
    map_count: int
    minimum: float
    totals: np.ndarray

    @property
    def is_tiled(self) -> bool:
        """Whether `values` contains tiles."""
        return self.values.ndim > 3


def sample_maps(
    motion: Any,
    max_pixels: int,
    tile_side: int = _MAX_MAP_PIXELS,
    halo: int = 0,
    compute_terms: Callable[[np.ndarray], np.ndarray] = lambda values: np.zeros(0),
) -> MapSample:
    """Read every map, and keep about `max_pixels` pixels by reservoir sampling.

    Each tile has a separate reservoir, so the sample is stratified in space and weights all maps
    equally. Tiles have sides of at most `tile_side`, plus `halo` pixels on each edge.
    """
    data = prepare_data(_get_unbounded_model().declaration, motion)
    dimensions, shape = data.dimensions, data.dimensions.site_shape
    if min(shape) < MIN_SIDE or math.prod(shape) > _MAX_MAP_PIXELS:
        raise InputError(
            f"the maps have shape {shape}, but each side must be at least {MIN_SIDE} "
            f"and a map at most {_MAX_MAP_PIXELS:,} pixels",
            "invalid_argument",
            name="maps",
            value=shape,
        )
    capacity = max(max_pixels // math.prod(shape), 1)
    rng = np.random.default_rng(0)
    first_maps, reservoir, map_count, minimum = [], None, 0, np.inf
    totals: Any = 0
    for chunk in iter_field_chunks(data):
        for values in chunk.load_values().reshape(-1, *shape):
            if np.isnan(values).all():
                continue
            if np.isinf(values).any():
                message = "the maps contain an infinite value; use NaN for a missing pixel"
                raise InputError(message, "invalid_values")
            map_count += 1
            minimum = min(minimum, np.nanmin(values))
            totals += compute_terms(values)
            if map_count <= capacity:
                first_maps.append(values.copy())
                continue
            if reservoir is None:
                reservoir = np.array([_view_tiles(field, tile_side, halo) for field in first_maps])
            tile_count = math.prod(reservoir.shape[1:3])
            replaced_count = rng.binomial(tile_count, capacity / map_count)
            tile_indices = rng.choice(tile_count, replaced_count, replace=False, shuffle=False)
            rows, columns = np.divmod(tile_indices, reservoir.shape[2])
            tiles = _view_tiles(values, tile_side, halo)[rows, columns]
            reservoir[rng.integers(capacity, size=replaced_count), rows, columns] = tiles
    if not map_count:
        raise InputError("every pixel is NaN; a texture needs observed pixels", "insufficient_data")
    sample = np.array(first_maps) if reservoir is None else reservoir
    map_dimensions = dimensions.drop_dims(dimensions.batch_dims)
    return MapSample(sample, map_dimensions, map_count, minimum, totals)


def load_in_lattice_order(maps: Any) -> Any:
    """Return the values of a DataArray with rows and columns last, both in ascending order."""
    if not isinstance(maps, xr.DataArray):
        return maps
    return prepare_data(_get_unbounded_model().declaration, maps).load_values()[0]


def iter_field_chunks(data: ModelData) -> Iterator[ModelData]:
    """Yield all fields in chunks that are small enough to load."""
    return map(data.select_slices, iter_field_ranges(data, _CHUNK_PIXELS))


def _view_tiles(values: np.ndarray, max_side: int, halo: int) -> np.ndarray:
    """Return the equal tiles that cover a map, as (tile row, tile column, y, x)."""
    tile_counts = -(-np.array(values.shape) // max_side)
    height, width = sides = -(-np.array(values.shape) // tile_counts)
    padded = np.full(tile_counts * sides + 2 * halo, np.nan)
    padded[halo : halo + values.shape[0], halo : halo + values.shape[1]] = values
    return sliding_window_view(padded, tuple(sides + 2 * halo))[::height, ::width]


@cache
def _get_unbounded_model() -> AutoModel:
    """Return a model of any finite values: reading through it checks the data as a fit does."""
    return mixed_gaussian()
