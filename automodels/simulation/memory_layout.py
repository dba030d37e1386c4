"""The storage order of sites, and the order in which a sweep updates them.

The fields of a batch are stored in one array of *cells*. A sweep is a sequence of *phases*, each a
set of sites that are not neighbours. There are two kinds:

- A *dense phase* is a contiguous range of cells whose neighbours are at constant shifts. A lattice
  is padded with ghost cells until its flat index modulo m is a proper colouring, and each of the m
  colours is stored contiguously. Ghost cells have B = 0, like an absent neighbour.
- A *sparse phase* lists each site's neighbours. It serves graphs and the border of a torus.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from automodels.graphs import Lattice, Neighborhood

# A cell's role is the kind of phase that updates it. Ghost, fixed and excluded cells are frozen.
FROZEN, DENSE, SPARSE = 0, 1, 2

# Dense phases start at multiples of this many cells, so no byte vector straddles a cache line.
ALIGNMENT = 32

_CACHE_LINE = 64
_MAX_CACHED_CELLS = 1 << 21


class DensePhases(NamedTuple):
    """The dense phases of a sweep; `shifts[phase, link]` is the offset to a cell's neighbour."""

    starts: np.ndarray
    shifts: np.ndarray
    length: int


class SparsePhases(NamedTuple):
    """The sparse phases of a sweep, one row per site, in compressed sparse row form.

    Phase p has the rows `bounds[p]:bounds[p + 1]`. Their `positions` increase from 0 to the length
    of a dense phase, so one partition among threads fits both kinds. `weights` is empty if all
    are 1.
    """

    bounds: np.ndarray
    cells: np.ndarray
    positions: np.ndarray
    pointers: np.ndarray
    neighbors: np.ndarray
    links: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class MemoryLayout:
    """The storage of a batch of fields.

    Attributes
    ----------
    cells
        The cell of each site, shape (fields, sites).
    roles
        For each cell, FROZEN, DENSE or SPARSE.
    halo_width
        The largest distance between the positions of two neighbours, modulo `dense.length`.
    """

    cells: np.ndarray
    roles: np.ndarray
    dense: DensePhases
    sparse: SparsePhases
    halo_width: int

    @property
    def phase_count(self) -> int:
        """The number of phases in a sweep; the dense phases come first."""
        return len(self.dense.starts) + len(self.sparse.bounds) - 1

    @cached_property
    def max_degree(self) -> int:
        """The largest number of neighbours of a site in a sparse phase."""
        return int(np.diff(self.sparse.pointers).max(initial=0))

    def scatter_sites(self, values: np.ndarray) -> np.ndarray:
        """Map values (k, 1 or fields, 1 or sites) to (k, cells), with zeros in the ghost cells."""
        stored = np.zeros((len(values), len(self.roles)), values.dtype)
        for row, row_values in zip(stored, values, strict=True):
            row[self.cells] = row_values
        return stored

    def freeze_sites(self, mask: np.ndarray) -> np.ndarray:
        """Return a copy of `roles` in which the sites in `mask` are frozen."""
        roles = copy_aligned(self.roles)
        roles[self.cells[np.broadcast_to(mask, self.cells.shape)]] = FROZEN
        return roles


def get_layout(graph: Neighborhood, shape: tuple[int, ...], field_count: int) -> MemoryLayout:
    """Return the layout of `field_count` fields, reusing a recent one unless it is huge."""
    is_small = field_count <= count_fitting_fields(_MAX_CACHED_CELLS, graph, shape)
    build = _build_layout if is_small else _build_layout.__wrapped__
    return build(graph, shape, field_count)


@lru_cache(maxsize=8)
def _build_layout(graph: Neighborhood, shape: tuple[int, ...], field_count: int) -> MemoryLayout:
    if isinstance(graph, Lattice):
        return _build_lattice_layout(graph, shape, field_count)
    return _build_graph_layout(graph, shape, field_count)


def estimate_storage(graph: Neighborhood, shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the approximate numbers of cells and of sparse links of one field."""
    if not isinstance(graph, Lattice):
        return math.prod(shape), 2 * graph.count_edges(shape)
    sides = list(zip(shape, graph.reach, strict=True))
    border = math.prod(shape) - math.prod(max(0, n - 2 * reach) for n, reach in sides)
    link_count = 2 * len(graph.offsets) * border * (graph.boundary == "torus")
    return math.prod(n + min(n, reach) for n, reach in sides), link_count


def count_fitting_fields(limit: int, graph: Neighborhood, shape: tuple[int, ...]) -> int:
    """Return how many fields fit in `limit` cells, counting eight sparse links as one cell."""
    cells, link_count = estimate_storage(graph, shape)
    return limit // (cells + link_count // 8)


def split_range(start: int, stop: int, part_count: int) -> list[tuple[int, int]]:
    """Split a range into nearly equal parts."""
    cuts = (start + (stop - start) * part // part_count for part in range(part_count + 1))
    return list(itertools.pairwise(cuts))


def allocate_aligned(shape: tuple[int, ...], dtype: type) -> np.ndarray:
    """Return zeros that start on a cache line."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    buffer = np.zeros(size + _CACHE_LINE, np.uint8)
    return buffer[-buffer.ctypes.data % _CACHE_LINE :][:size].view(dtype).reshape(shape)


def copy_aligned(values: np.ndarray) -> np.ndarray:
    """Copy an array of bytes to the start of a cache line."""
    copy = allocate_aligned(values.shape, np.uint8)
    copy[:] = values
    return copy


def _round_up(count: int) -> int:
    return count + -count % ALIGNMENT


def _compute_strides(shape: tuple[int, ...]) -> np.ndarray:
    return np.array([math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def _pad_for_coloring(offsets: np.ndarray, min_shape: np.ndarray) -> tuple[int, tuple[int, ...]]:
    """Find the fewest colours m, and a padded shape in which no offset is a multiple of m."""
    for colors in itertools.count(2):
        for extra in itertools.product(range(colors), repeat=len(min_shape) - 1):
            padded = tuple((min_shape + np.array((0, *extra))).tolist())
            if (offsets @ _compute_strides(padded) % colors).all():
                return colors, padded
    raise AssertionError


def _build_lattice_layout(
    lattice: Lattice, shape: tuple[int, ...], field_count: int
) -> MemoryLayout:
    forward = np.array(lattice.offsets, dtype=np.int64)
    offsets = np.stack([forward, -forward], axis=1).reshape(-1, len(shape))
    # A step as long as the side leaves the lattice from every site, as any longer one does.
    clipped = np.clip(offsets, np.negative(shape), shape)
    colors, padded = _pad_for_coloring(clipped, shape + clipped.max(axis=0))
    strides = _compute_strides((field_count, *padded))
    steps = clipped @ strides[1:]

    indices = np.indices((field_count, *shape), sparse=True)
    flat = sum(index * stride for index, stride in zip(indices, strides, strict=True))
    positions, site_colors = np.divmod(np.reshape(flat, (field_count, -1)), colors)
    length = int(positions[-1, -1]) + 1
    halo = _round_up(int(steps.max()) // colors + 1)
    starts = halo + np.arange(colors) * (_round_up(length) + halo)
    carries, neighbor_colors = np.divmod(np.arange(colors)[:, None] + steps, colors)
    dense = DensePhases(starts, starts[neighbor_colors] + carries - starts[:, None], length)

    cells = starts[site_colors] + positions
    roles = allocate_aligned((int(starts[-1]) + _round_up(length) + halo,), np.uint8)
    roles[cells] = DENSE
    if lattice.boundary != "torus":
        return MemoryLayout(cells, roles, dense, _NO_SPARSE_PHASES, halo)

    border, neighbors = _find_torus_border(lattice, shape, offsets)
    roles[cells[:, border]] = SPARSE
    distances = np.abs(positions[0, neighbors] - positions[0, border, None])
    halo = max(halo, _round_up(int(np.minimum(distances, length - distances).max())))

    border_colors = np.tile(lattice.compute_colors(shape).ravel()[border], field_count)
    order = np.argsort(border_colors, kind="stable")
    sparse = SparsePhases(
        bounds=_compute_phase_bounds(border_colors),
        cells=cells[:, border].ravel()[order].astype(np.uint32),
        positions=positions[:, border].ravel()[order],
        pointers=np.arange(len(order) + 1) * len(offsets),
        neighbors=cells[:, neighbors].reshape(len(order), -1)[order].ravel().astype(np.uint32),
        links=np.tile(np.arange(len(offsets), dtype=np.uint32), len(order)),
        weights=np.empty(0),
    )
    return MemoryLayout(cells, roles, dense, sparse, halo)


def _find_torus_border(
    lattice: Lattice, shape: tuple[int, ...], offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sites with a neighbour across the periodic boundary, and their neighbours."""
    is_border = np.ones(shape, bool)
    inner = (slice(reach, max(0, n - reach)) for n, reach in zip(shape, lattice.reach, strict=True))
    is_border[tuple(inner)] = False
    neighbors = np.argwhere(is_border)[:, None] + offsets
    return np.flatnonzero(is_border), (neighbors % shape) @ _compute_strides(shape)


def _build_graph_layout(
    graph: Neighborhood, shape: tuple[int, ...], field_count: int
) -> MemoryLayout:
    site_count = math.prod(shape)
    ends = [
        end
        for source, target, weight in graph.list_edges(shape)
        for end in ((source, target, weight), (target, source, weight))
    ]
    no_edges = [np.empty(0, np.int32)]
    sites, neighbors, weights = (
        np.concatenate([end[part] for end in ends] or no_edges) for part in range(3)
    )
    links = np.repeat(np.arange(len(ends), dtype=np.uint32), [len(end[0]) for end in ends])
    weights = weights.astype(np.float64, copy=False)
    del ends

    # Rows of equal degree are adjacent, so that the length of the inner loop is predictable.
    degrees = np.tile(np.bincount(sites, minlength=site_count), field_count)
    site_colors = np.tile(graph.compute_colors(shape).ravel(), field_count)
    order = np.lexsort((degrees, site_colors))
    cells = np.empty((field_count, site_count), np.intp)
    cells.reshape(-1)[order] = np.arange(len(order))

    edges = np.argsort(cells[:, sites].ravel(), kind="stable")
    bounds = _compute_phase_bounds(site_colors)
    length = len(order)
    sparse = SparsePhases(
        bounds=bounds,
        cells=np.arange(length, dtype=np.uint32),
        positions=np.concatenate([np.arange(size) * length // size for size in np.diff(bounds)]),
        pointers=np.concatenate([[0], np.cumsum(degrees[order])]),
        neighbors=cells.astype(np.uint32)[:, neighbors].ravel()[edges],
        links=np.tile(links, field_count)[edges],
        weights=np.empty(0) if graph.has_unit_weights else np.tile(weights, field_count)[edges],
    )
    dense = DensePhases(np.empty(0, np.int64), np.empty((0, 0), np.int64), length)
    return MemoryLayout(cells, np.full(length, SPARSE, np.uint8), dense, sparse, length)


def _compute_phase_bounds(colors: np.ndarray) -> np.ndarray:
    sizes = np.bincount(colors)
    return np.concatenate([[0], np.cumsum(sizes[sizes > 0])])


_NO_SPARSE_PHASES = SparsePhases(
    bounds=np.zeros(1, np.int64),
    cells=np.empty(0, np.uint32),
    positions=np.empty(0, np.int64),
    pointers=np.zeros(1, np.int64),
    neighbors=np.empty(0, np.uint32),
    links=np.empty(0, np.uint32),
    weights=np.empty(0),
)
