"""Exact simulation of an ordered model, in chunks of fields."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from automodels.conditionals.ordered import build_ordered_distribution
from automodels.data.chunks import CHUNK_SITES, split_range
from automodels.data.dimensions import Index
from automodels.data.masks import check_drawable
from automodels.data.model_data import ModelData
from automodels.data.ordered_state import OrderedState
from automodels.graphs import AdvectedLattice
from automodels.graphs.ordered import STRIP_SITES
from automodels.utils.threads import run_threaded
from automodels.utils.validation import validate_memory

# The burn-in has about this many sites, within these numbers of fields.
_BURN_IN_SITES = 1 << 20
_BURN_IN_RANGE = (16, 200)


def draw_ordered_values(
    data: ModelData,
    vector: np.ndarray,
    draws: int,
    rng: np.random.Generator,
    history: np.ndarray | None = None,
    *,
    burn_in: bool = False,
    velocities: np.ndarray | None = None,
) -> np.ndarray:
    """Draw values (draws, *data), each site given its parents.

    Observed sites of `data` keep their values and act on their children, but not on their parents.
    `history` (draws, *data) has the fields before the first time, of any number, along the time
    axis; by default they are absent. With `burn_in`, each series instead follows discarded fields
    that have the covariates of its first time. `velocities` has one for each series of each draw;
    if `data` has no values, the default is the `velocity` of an `AdvectedLattice`.
    """
    structure: Any = data.structure
    dimensions, key = data.dimensions, int(rng.integers(2**64, dtype=np.uint64))
    site_shape, site_count = dimensions.site_shape, math.prod(dimensions.site_shape)
    validate_memory(f"{draws:,} draws of shape {dimensions.shape}", 8 * draws * dimensions.size)
    values = np.empty((draws, *dimensions.shape))
    values[:] = data.load_values()[0] if data.variables else np.nan
    exists = np.broadcast_to(
        True if data.excluded_mask is None else ~data.excluded_mask[0], dimensions.shape
    )
    if any(np.isnan(column).any() for column in data.covariate_columns):
        is_undefined = np.isnan(sum(data.covariate_columns)) & np.isnan(values[:1])
        check_drawable(data, is_undefined, "a covariate is missing")
    exists = exists[(0,) * len(dimensions.batch_dims)]
    distribution = build_ordered_distribution(structure, vector)
    if velocities is None and not data.variables and isinstance(structure.graph, AdvectedLattice):
        # A velocity that is estimated from the draws themselves is a random walk.
        velocity = np.reshape(structure.graph.velocity, (2, 1, 1))
        velocities = np.broadcast_to(velocity, (*values.shape[:-3], 2, *site_shape))

    def draw_chunk(
        index: Index, earlier: OrderedState | np.ndarray | None, discarded: range | None = None
    ) -> OrderedState:
        fields, chunk_key = values[index].reshape(-1, *site_shape), key
        if discarded:
            fields = np.full((len(discarded), *site_shape), np.nan)
            chunk_key = key ^ discarded.stop
        state = OrderedState(structure, site_shape, len(fields))
        state.store_covariates(data, index[1:])
        statistics = structure.evaluate_statistics(fields[None]) if data.variables else None
        state.store_statistics(0, statistics, np.broadcast_to(exists, fields.shape))
        if isinstance(earlier, OrderedState):
            state.copy_history(earlier)
        elif earlier is not None:
            earlier = earlier.reshape(-1, *site_shape)[-structure.history_length :]
            statistics = structure.evaluate_statistics(earlier[None])
            state.store_statistics(-len(earlier), statistics, ~np.isnan(earlier))
        starts = [part.start for part in index]
        first = int(np.ravel_multi_index(starts, values.shape[: len(index)])) * site_count
        first *= len(discarded) if discarded else 1
        velocity = None if velocities is None else velocities[*starts[:-1]]
        # Derived planes are computed between two fields.
        step = 1 if structure.plane_count > 1 else len(fields)
        for start in range(0, len(fields), step):
            state.derive_planes([start], velocity)
            for table, part in state.iter_tables(np.arange(start, start + step)):
                target = fields[part[0] : part[-1] + 1].reshape(-1, *state.plane_shape)
                position = first + int(part[0]) * site_count
                distribution.draw_fields(
                    table, state.array, state.planes[part], target, chunk_key, position
                )
        return state

    def draw_strips(index: Index) -> None:
        field = values[index].reshape(site_shape)
        first = int(np.ravel_multi_index([part.start for part in index], values.shape[:-2]))
        for strip, (rows, table) in enumerate(structure.graph.iter_strips(site_shape)):
            window = field[None, rows]
            state = OrderedState(structure, window.shape[1:], 1)
            state.store_covariates(data, (*index[1:], rows))
            state.store_statistics(0, None, exists[None, rows])
            # Most of the window is not drawn yet.
            is_drawn = ~np.isnan(window)
            statistics = structure.evaluate_statistics(window[is_drawn][None])
            sources = statistics[structure.source_statistics]
            state.array[is_drawn, 1 : 1 + len(sources)] = sources.T
            distribution.draw_fields(
                table, state.array, state.planes, window, key ^ strip, first * site_count
            )

    def draw_series(*chunks: Index) -> None:
        is_first = history is not None and chunks[0][-1].start == 0
        earlier: Any = history[chunks[0][:-1]] if is_first else None  # type: ignore[index]
        if burn_in and structure.is_autoregressive:
            *prefix, times = chunks[0]
            first_index = (*prefix, slice(times.start, times.start + 1))
            steps = range(np.clip(_BURN_IN_SITES // site_count, *_BURN_IN_RANGE))
            for part in split_range(steps, site_count, CHUNK_SITES):
                earlier = draw_chunk(first_index, earlier, steps[part])
        for index in chunks:
            earlier = draw_chunk(index, earlier)

    has_strips = structure.graph.row_period and site_count > STRIP_SITES and not structure.max_lag
    run_threaded(draw_strips if has_strips else draw_series, _iter_series(data, draws))
    return values


def _iter_series(data: ModelData, draws: int) -> Iterator[list[Index]]:
    """Yield independent lists of chunks, each a slice for the draws and every batch axis."""
    dimensions = data.dimensions
    *outer_shape, length = (draws, *dimensions.shape[: len(dimensions.batch_dims)])
    is_autoregressive = data.structure.is_autoregressive
    starts: Any = np.flatnonzero(~dimensions.consecutive_mask[1:]) + 1 if is_autoregressive else []
    for position in np.ndindex(*outer_shape):
        prefix = tuple(slice(index, index + 1) for index in position)
        for start, stop in pairwise([0, *map(int, starts), length]):
            parts = split_range(range(start, stop), math.prod(dimensions.site_shape), CHUNK_SITES)
            chunks = [(*prefix, part) for part in parts]
            yield from [chunks] if is_autoregressive else ([chunk] for chunk in chunks)
