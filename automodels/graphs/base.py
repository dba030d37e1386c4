"""The base class of graph types, with general algorithms that need only a list of edges."""

import inspect
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from automodels.exceptions import InputError, UnsupportedError
from automodels.graphs.conversion import select_forward_edges
from automodels.graphs.eigenvalues import (
    EigenvalueBound,
    bound_combination,
    bound_separately,
    compute_extreme_eigenvalues,
)
from automodels.graphs.labels import align_numbered_sites, convert_to_tuples
from automodels.utils.registry import list_subclasses
from automodels.utils.validation import is_integer

type Shape = tuple[int, ...]
type Edges = tuple[np.ndarray, np.ndarray, np.ndarray]


class NeighborSumPlan(NamedTuple):
    """The terms of `output_count` sums over neighbours, with one entry per term in each array.

    A term adds ``coefficient * weight * statistics[statistic]``, read at every neighbour in
    `direction`, to the sum with index `output`. Its `side` is +1 for the targets of a site's
    forward edges, -1 for the sources of its backward edges, and 0 for the site itself.

    `edge_weights` is empty, or has one entry per term: None, or an additional factor of either sign
    for every edge of the direction, in the order of `Neighborhood.list_edges`.
    """

    output_count: int
    output: ArrayLike
    statistic: ArrayLike
    direction: ArrayLike
    side: ArrayLike
    coefficient: ArrayLike
    edge_weights: Sequence[np.ndarray | None] = ()

    def to_arrays(self) -> tuple[np.ndarray, ...]:
        """Return the five arrays in the types that the kernels are compiled for."""
        indices = (self.output, self.statistic, self.direction, self.side)
        return (
            *(np.ascontiguousarray(index, np.int64) for index in indices),
            np.ascontiguousarray(self.coefficient, np.float64),
        )


class Neighborhood(ABC):
    """The edges of an auto-model, in classes called directions.

    An edge (i -> j) of weight w in direction d adds ``w beta_d B_j`` to the natural parameter of
    site i, and ``w beta_d' B_i`` to that of site j.

    A subclass defines `directions` and `list_edges`, and either `n_sites` or, if the data determine
    the size, `dims` and `max_degrees`. It stores each constructor argument, which must be JSON data
    or an array, in an attribute of the same name: equality, `repr` and saving use these. Instances
    must not change.

    Attributes
    ----------
    directions
        The names of the edge classes.
    dims
        The names of the axes of one field.
    n_sites
        The number of sites, or None if the data determine it.
    halo_width
        The number of slices along the first axis that a chunk needs on each side for its neighbour
        sums, or None if a field cannot be split into chunks.
    is_ordered
        Whether this is an `OrderedNeighborhood`, whose edges are directed and acyclic.
    labels, coordinates, lonlat
        The name and the position of each site, if known, and whether positions are on a sphere.
    """

    directions: tuple[str, ...]
    dims: tuple[str, ...] = ("site",)
    n_sites: int | None = None
    halo_width: int | None = None
    labels: pd.Index | None = None
    coordinates: np.ndarray | None = None
    lonlat: bool = False
    is_ordered: ClassVar[bool] = False
    _kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        cls._kind = kind or cls.__name__

    @abstractmethod
    def list_edges(self, shape: Shape) -> list[Edges]:
        """Return arrays (source, target, weight) per direction, with sites numbered in C order.

        An edge is listed once, from either end unless its direction is oriented.
        """

    @cached_property
    def oriented(self) -> tuple[bool, ...]:
        """Per direction, whether an edge's two ends differ. If not, its beta must be symmetric."""
        return (False,) * len(self.directions)

    @property
    def is_grid(self) -> bool:
        """Whether a field has spatial axes, instead of the single dimension ``site``."""
        return self.dims != ("site",)

    @cached_property
    def max_degrees(self) -> np.ndarray:
        """Per direction, the largest summed weights of a site's forward and backward edges.

        An unoriented direction has its largest total first, then 0.
        """
        degrees = np.zeros((len(self.directions), 2))
        for direction, is_oriented in enumerate(self.oriented):
            if self.n_sites is None:
                message = f"{type(self).__name__} must define n_sites or max_degrees"
                raise UnsupportedError(message, "invalid_graph", name=type(self).__name__)
            matrix = self.to_sparse(direction, (self.n_sites,))
            forward, backward = matrix.sum(axis=1), matrix.sum(axis=0)
            sums = [forward, backward] if is_oriented else [forward + backward]
            degrees[direction, : len(sums)] = np.max(sums, axis=1)
        return degrees

    @cached_property
    def has_unit_weights(self) -> bool:
        """Whether every edge is known to have weight 1, which enables faster algorithms."""
        if self.n_sites is None:
            return not self.directions
        return all((matrix.data == 1).all() for matrix in self._list_matrices((self.n_sites,)))

    @property
    def description(self) -> str:
        """One line for a printed model."""
        return repr(self)

    def check_shape(self, shape: Shape) -> None:
        """Raise ValueError unless a field can have this shape."""
        if len(shape) != len(self.dims) or not all(is_integer(size) and size > 0 for size in shape):
            message = (
                f"shape {tuple(shape)} must be {len(self.dims)} positive integer(s), "
                f"the sizes of ({', '.join(self.dims)})"
            )
            raise InputError(message, "shape_mismatch", expected=self.dims, actual=tuple(shape))
        self._check_site_count(math.prod(map(int, shape)), "the field")

    def _check_site_count(self, count: int, subject: str) -> None:
        if self.n_sites not in (None, count):
            message = f"{subject} has {count:,} sites, but the graph has {self.n_sites:,}"
            raise InputError(message, "shape_mismatch", expected=self.n_sites, actual=count)

    def align(self, labels: Iterable, owner: str = "the data") -> np.ndarray:
        """Return the `positions` for which ``data[..., positions]`` is in the order of sites."""
        positions = align_numbered_sites(labels, self.n_sites, owner)
        self._check_site_count(len(positions), owner)
        return positions

    def get_conditioning_mask(self, shape: Shape) -> np.ndarray | None:
        """Return the mask of the sites that are only conditioned on, or None if there are none."""
        return None

    def to_sparse(self, direction: int, shape: Shape) -> sparse.csr_array:
        """Return the matrix whose entry (i, j) is the weight of the edge i -> j; do not modify it.

        `direction` is an index into `directions`. The transpose has the backward edges.
        """
        self.check_shape(shape)
        if (key := ("matrices", *shape)) not in self._cache:
            sites = pd.RangeIndex(size := math.prod(shape))
            matrices = (
                sparse.csr_array((weight, tuple(ends)), (size, size), np.float64)
                for *ends, weight in self.list_edges(shape)
            )
            self._cache[key] = [select_forward_edges(matrix, True, sites) for matrix in matrices]
        return self._cache[key][direction]

    def count_edges(self, shape: Shape) -> int:
        """Return the number of edges in all directions."""
        return sum(matrix.nnz for matrix in self._list_matrices(shape))

    def to_adjacency(self, shape: Shape) -> sparse.csr_array:
        """Return the symmetric weighted adjacency matrix of all directions together."""
        total = sum(self._list_matrices(shape), sparse.csr_array((math.prod(shape),) * 2))
        return total + total.T

    def list_free_adjacencies(self, shape: Shape) -> list[sparse.csr_array]:
        """Return each direction's symmetric adjacency ``A_d``, without the conditioning sites."""
        matrices = self._list_matrices(shape)
        if (mask := self.get_conditioning_mask(shape)) is not None:
            matrices = [matrix[~mask.ravel()][:, ~mask.ravel()] for matrix in matrices]
        return [matrix + matrix.T for matrix in matrices]

    def _list_matrices(self, shape: Shape) -> list[sparse.csr_array]:
        return [self.to_sparse(direction, shape) for direction in range(len(self.directions))]

    def compute_colors(self, shape: Shape) -> np.ndarray:
        """Return an integer from 0 for each site, such that neighbours always differ."""
        self.check_shape(shape)
        if not self.directions:
            return np.zeros(shape, np.int64)
        if (key := ("colors", *shape)) not in self._cache:
            from automodels.graphs.kernels import color_greedily

            pattern = self.to_adjacency(shape)
            self._cache[key] = color_greedily(pattern.indptr, pattern.indices).reshape(shape)
        return self._cache[key].copy()

    def spectrum(self, shape: Shape | None = None) -> list[np.ndarray]:
        """Bound ``lambda_max(sum_d h[d] A_d)`` by ``sum(max(rows @ h) for rows in result)``.

        ``A_d`` are the `list_free_adjacencies`. Without a shape the bound is valid for every size.
        """
        if (shape := self._resolve_shape(shape)) is None:
            return bound_separately([(total, -total) for total in self.max_degrees.sum(axis=1)])
        return bound_separately(_compute_extremes(self, shape))

    def bound_largest_eigenvalue(
        self, loadings: np.ndarray, shape: Shape | None
    ) -> EigenvalueBound:
        """Bound ``lambda_max(sum_d (loadings @ h)[d] A_d)`` as a function of ``h``.

        Unlike `spectrum`, it accounts for the directions that share a coefficient or cancel.
        """
        if (shape := self._resolve_shape(shape)) is None:
            return [rows @ loadings for rows in self.spectrum()]
        return _bound_largest_eigenvalue(self, tuple(map(tuple, loadings.T.tolist())), shape)

    def _resolve_shape(self, shape: Shape | None) -> Shape | None:
        return (self.n_sites,) if self.n_sites is not None else shape and tuple(shape)

    def sum_neighbors(
        self, statistics: np.ndarray, plan: NeighborSumPlan, open_first_axis: bool = False
    ) -> np.ndarray:
        """Map statistics (K, fields, *shape) to the sums (plan.output_count, fields, *shape).

        NaN propagates, and an absent neighbour adds 0. `open_first_axis` stops a torus from
        wrapping along its first axis, for chunks with a halo. Edge weights need whole fields.
        """
        statistics = np.ascontiguousarray(statistics, np.float64)
        if all(weights is None for weights in plan.edge_weights):
            return self._sum_terms(statistics, plan, open_first_axis)
        from automodels.graphs.kernels import add_edge_sums

        if open_first_axis:
            message = "edge_weights refer to a whole field, so it cannot be a chunk"
            raise InputError(
                message, "conflicting_arguments", names=("edge_weights", "open_first_axis")
            )
        arrays = plan.to_arrays()
        is_unweighted = np.array([weights is None for weights in plan.edge_weights], bool)
        unweighted = NeighborSumPlan(plan.output_count, *(array[is_unweighted] for array in arrays))
        sums = self._sum_terms(statistics, unweighted, False)
        edges = self.list_edges(statistics.shape[2:])
        inputs, outputs = _flatten_sites(statistics, sums)
        for term in np.flatnonzero(~is_unweighted).tolist():
            output, statistic, direction, side, coefficient = (array[term] for array in arrays)
            factors = np.asarray(plan.edge_weights[term], np.float64)
            if side == 0 or factors.shape != np.shape(edges[direction][2]):
                raise InputError(
                    f"edge_weights[{term}] has shape {factors.shape} and side {side}; it needs "
                    "one value per edge of the term's direction, and a side of 1 or -1",
                    "invalid_argument",
                    name="edge_weights",
                    term=term,
                    shape=factors.shape,
                    side=side,
                )
            *ends, weights = edges[direction]
            weights = coefficient * factors * weights
            add_edge_sums(*ends[::side], weights, inputs[statistic], outputs[output])
        return sums

    def dilate_mask(self, mask: np.ndarray) -> np.ndarray:
        """Return the union of a mask ``(..., *shape)`` and the neighbours of its sites."""
        direction, is_backward = np.indices((len(self.directions), 2)).reshape(2, -1)
        zeros = np.zeros_like(direction)
        plan = NeighborSumPlan(1, zeros, zeros, direction, 1 - 2 * is_backward, zeros + 1)
        fields = mask.reshape(1, -1, *mask.shape[-len(self.dims) :])
        return mask | (self.sum_neighbors(fields, plan) > 0).reshape(mask.shape)

    def _sum_terms(
        self, statistics: np.ndarray, plan: NeighborSumPlan, open_first_axis: bool
    ) -> np.ndarray:
        """Compute `sum_neighbors` for a plan without edge weights."""
        from automodels.graphs.kernels import add_sparse_sums

        shape = statistics.shape[2:]
        self.check_shape(shape)
        sums = np.zeros((plan.output_count, *statistics.shape[1:]))
        inputs, outputs = _flatten_sites(statistics, sums)
        for output, statistic, direction, side, coefficient in zip(*plan.to_arrays(), strict=True):
            if side == 0:
                outputs[output] += coefficient * inputs[statistic]
                continue
            if (key := (direction, side, *shape)) not in self._cache:
                matrix = self.to_sparse(direction, shape)
                matrix = matrix if side > 0 else matrix.T.tocsr()
                self._cache[key] = matrix.indptr, matrix.indices, matrix.data
            add_sparse_sums(*self._cache[key], coefficient, inputs[statistic], outputs[output])
        return sums

    @cached_property
    def _cache(self) -> dict[tuple, Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        # The cache is faster to rebuild than to send to another process.
        return {name: value for name, value in vars(self).items() if name != "_cache"}

    @cached_property
    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    @cached_property
    def _key(self) -> Any:
        """A hashable value that is equal for equal instances of one type."""
        return json.dumps(self._arguments, default=lambda array: array.tolist())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key == other._key  # type: ignore[attr-defined]

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._arguments.items())
        return f"{type(self).__name__}({arguments})"

    def to_dataset(self) -> xr.Dataset:
        """Return the plain data from which `from_dataset` rebuilds the object."""
        return xr.Dataset(attrs={"kind": self._kind, "arguments": self._key})

    @staticmethod
    def from_dataset(dataset: xr.Dataset) -> Neighborhood:
        """Invert `to_dataset`. A custom class must be defined: no name in a file is imported."""
        types = {cls._kind: cls for cls in list_subclasses(Neighborhood)}  # type: ignore[type-abstract]
        if (kind := dataset.attrs.get("kind")) not in types:
            message = (
                f"the saved kind {kind!r} must be one of {sorted(types)}; for a custom graph type, "
                "import its class before loading"
            )
            raise InputError(message, "unknown_name", name=kind, available=sorted(types))
        return types[kind]._restore_instance(dataset)

    @classmethod
    def _restore_instance(cls, dataset: xr.Dataset) -> Neighborhood:
        arguments = json.loads(dataset.attrs["arguments"])
        return cls(**{name: convert_to_tuples(value) for name, value in arguments.items()})


def _flatten_sites(*arrays: np.ndarray) -> list[np.ndarray]:
    """Return views of shape (K, fields, sites)."""
    return [array.reshape(*array.shape[:2], math.prod(array.shape[2:])) for array in arrays]


@lru_cache(maxsize=16)
def _compute_extremes(graph: Neighborhood, shape: Shape) -> list[tuple[float, float]]:
    return list(map(compute_extreme_eigenvalues, graph.list_free_adjacencies(shape)))


@lru_cache(maxsize=16)
def _bound_largest_eigenvalue(
    graph: Neighborhood, columns: tuple[tuple[float, ...], ...], shape: Shape
) -> EigenvalueBound:
    matrices = graph.list_free_adjacencies(shape)
    return bound_combination(
        [
            sum(weight * matrix for weight, matrix in zip(column, matrices, strict=True) if weight)
            for column in columns
        ]
    )


def validate_direction_name(name: object) -> str:
    """Return the name of a direction, if it can label a parameter in tables and files."""
    if not isinstance(name, str) or not name or "," in name or "/" in name:
        message = f"the direction name {name!r} must be text with no comma or slash"
        raise InputError(message, "invalid_graph", name=name)
    return str(name)
