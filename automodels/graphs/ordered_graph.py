"""Scattered sites in an order, each with its nearest earlier sites as parents."""

import json
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from automodels.exceptions import InputError
from automodels.graphs.base import Shape
from automodels.graphs.coordinates import read_coordinates
from automodels.graphs.distance import compute_distances, embed_points
from automodels.graphs.kriging import DistanceCorrelation, solve_kriging_weights
from automodels.graphs.labels import (
    decode_labels,
    encode_labels,
    is_positional,
    match_labels,
    validate_labels,
)
from automodels.graphs.ordered import NO_FALLBACK, OrderedNeighborhood, ParentTable, Regimes, Slot
from automodels.utils.validation import validate_integer, validate_range, validate_size

# The order takes time quadratic in the number of sites.
MAX_SITES = 50_000
# The regional means read at most this many sites, the first in the order.
MAX_REGIONAL_SITES = 128
_MAX_KRIGING_VALUES = 1 << 26
_CLASS_ARGUMENTS = {"stage_starts", "regimes"}
_ARRAY_DIMS = {
    "coordinates": ("node", "position_axis"),
    "order": ("rank",),
    "correlation": ("node", "other_node"),
    "regional_weights": ("node",),
}


class OrderedGraph(OrderedNeighborhood):
    """Scattered sites, each of which depends on its nearest earlier sites.

    The parents act through a weighted mean of their statistics, the slot ``"parents"``. In the
    previous field, ``previous=`` acts on ``"same site"``, and ``previous_neighbors=`` on
    ``"previous parents"``.

    Parameters
    ----------
    coordinates
        One row for each site, as for ``Graph.nearest_neighbors``.
    parent_count
        The largest number of parents of a site.
    lonlat
        Whether the coordinates are longitude and latitude; by default, their names decide.
    labels
        The names of the sites; by default, the index of `coordinates`.
    order
        The indices of the sites, from the first to the last. The default is maximin: the most
        central site, then always the one farthest from all earlier sites.
    correlation
        A matrix (sites, sites), or the pair (sill, length) of ``sill * exp(-distance / length)``,
        in kilometres for longitude and latitude. The parents then have the weights of ordinary
        kriging from those that are present. By default the weights are inverse squared distances.
    regional_weights
        A positive weight for each site. It adds two weighted means over the first 128 sites of the
        order: ``"region"`` of the earlier ones, and ``"previous region"`` in the previous field.
    stage_starts
        The ranks in the order at which a further group of sites with its own parameters starts.
    has_positions
        False if the coordinates only represent the distances in a graph.
    has_nested_regimes
        Whether each of the `regimes` splits only the last bin of the one before it.
    regimes, parent_covariates, root_class, skip_missing
        As for ``MultiscaleLattice``.

    Examples
    --------
    >>> OrderedGraph([[0, 0], [1, 0], [3, 0]], parent_count=1).order.tolist()
    [1, 2, 0]
    """

    coordinates: np.ndarray
    n_sites: int
    # A graph with the same parents and weights, whose tables this one shares.
    _original: OrderedGraph | None = None

    def __init__(
        self,
        coordinates: Any,
        parent_count: int = 8,
        *,
        lonlat: bool | None = None,
        labels: Iterable | None = None,
        order: ArrayLike | None = None,
        correlation: ArrayLike | None = None,
        regional_weights: ArrayLike | None = None,
        stage_starts: Sequence[int] = (),
        has_positions: bool = True,
        has_nested_regimes: bool = False,
        regimes: Regimes = (),
        parent_covariates: Iterable[str] = (),
        root_class: bool = False,
        skip_missing: bool = True,
    ) -> None:
        self.coordinates, self.lonlat, index = read_coordinates(coordinates, lonlat)
        self.n_sites, self.has_positions = len(self.coordinates), bool(has_positions)
        validate_size("coordinates has", self.n_sites, MAX_SITES, "sites")
        self.parent_count = validate_integer("parent_count", parent_count, 1)
        if labels is None and index is not None and not is_positional(index):
            labels = index
        self.labels = None if labels is None else validate_labels(labels, "the graph")
        if self.labels is not None:
            self._check_site_count(len(self.labels), "labels")
        self.order = self._validate_order(order)
        self.correlation = None if correlation is None else self._validate_correlation(correlation)
        self.regional_weights = None
        self.slots = (Slot("parents", "beta", is_signed=correlation is not None),)
        if regional_weights is not None:
            self.regional_weights = validate_range(
                "regional_weights", regional_weights, 0
            ).flatten()
            self._check_site_count(len(self.regional_weights), "regional_weights")
            self.slots += Slot("region", "beta"), Slot("previous region", "previous")
        fallback = NO_FALLBACK if regional_weights is None else 2
        self.slots += (
            Slot("previous parents", "previous_neighbors", fallback),
            Slot("same site", "previous", NO_FALLBACK if fallback < 0 else len(self.slots)),
        )
        starts = {validate_integer("stage_starts", n, 1, self.n_sites - 1) for n in stage_starts}
        self.stage_starts = tuple(sorted(starts))
        if starts:
            bounds = pairwise([0, *self.stage_starts, self.n_sites])
            self.stage_labels = tuple(f"ranks {start}-{stop - 1}" for start, stop in bounds)
        self.has_nested_regimes = bool(has_nested_regimes)
        self._set_class_options(regimes, parent_covariates, root_class, skip_missing)

    def _validate_order(self, order: ArrayLike | None) -> np.ndarray:
        if order is None:
            return find_maximin_order(self.coordinates, self.lonlat)
        if not np.array_equal(np.sort(np.atleast_1d(order)), np.arange(self.n_sites)):
            message = f"order must have each of the integers 0 to {self.n_sites - 1} once"
            raise InputError(message, "invalid_graph", name="order")
        return np.array(order, np.int64)

    def _validate_correlation(self, correlation: ArrayLike) -> Any:
        size = self.n_sites * min(self.parent_count + 1, self.n_sites) ** 2
        subject = f"kriging with parent_count={self.parent_count} needs"
        validate_size(subject, size, _MAX_KRIGING_VALUES, "correlations")
        array = validate_range("correlation", correlation).copy()
        if array.shape == (2,) and 0 <= array[0] < 1 and array[1] > 0:
            return DistanceCorrelation(*array.tolist())
        is_symmetric = array.shape == (self.n_sites,) * 2 and np.allclose(array, array.T)
        if is_symmetric and np.linalg.eigvalsh(array)[0] > 0:
            return array
        message = (
            f"correlation must be a positive definite matrix of shape {(self.n_sites,) * 2}, or a "
            "pair (sill, length) with 0 <= sill < 1 and length > 0"
        )
        raise InputError(message, "invalid_graph", name="correlation")

    @property
    def description(self) -> str:
        """One line for a printed model."""
        kind = "parents" if self.correlation is None else "kriged parents"
        return f"ordered graph, {self.n_sites:,} sites, up to {self.parent_count} {kind}"

    def __repr__(self) -> str:
        return f"<OrderedGraph: {self.description.removeprefix('ordered graph, ')}>"

    def replace_arguments(self, **changes: Any) -> OrderedGraph:
        """Return the graph with other values of some arguments."""
        graph = super().replace_arguments(**changes)
        if changes.keys() <= _CLASS_ARGUMENTS:
            graph._original = self._original or self
        return graph

    def align(self, labels: Iterable, owner: str = "the data") -> np.ndarray:
        """Return the `positions` for which ``data[..., positions]`` is in the order of sites."""
        if self.labels is None:
            return super().align(labels, owner)
        return match_labels(self.labels, labels, owner)

    @cached_property
    def _parents(self) -> np.ndarray:
        """The parents (ranks, k), nearest first. A site with fewer is padded with itself."""
        points = embed_points(self.coordinates, self.lonlat)[self.order]
        count = max(min(self.parent_count, self.n_sites - 1), 1)
        ranks = np.arange(self.n_sites).repeat(count).reshape(-1, count)
        for rank, point in enumerate(points):
            distances = ((points[:rank] - point) ** 2).sum(axis=1)
            limit = np.partition(distances, count)[count] if rank > count else np.inf
            near = np.flatnonzero(distances <= limit)
            ranks[rank, :rank] = near[np.argsort(distances[near], kind="stable")[:count]]
        return self.order[ranks]

    @cached_property
    def _is_parent(self) -> np.ndarray:
        return self._parents != self.order[:, None]

    def _measure_distances(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        sources, targets = np.broadcast_arrays(sources, targets)
        distances = compute_distances(
            self.coordinates, sources.ravel(), targets.ravel(), self.lonlat
        )
        return distances.reshape(sources.shape)

    @cached_property
    def _kriging_systems(self) -> tuple[np.ndarray, np.ndarray]:
        """By rank, the correlations among the parents, and of the parents with the site."""
        sources = self._parents[:, :, None]
        targets = np.column_stack([self._parents, self.order])[:, None, :]
        if isinstance(self.correlation, DistanceCorrelation):
            blocks = self.correlation(self._measure_distances(sources, targets))
            blocks[sources == targets] = 1
        else:
            blocks = np.asarray(self.correlation)[sources, targets]
        return blocks[..., :-1], blocks[..., -1]

    def _compute_weights(self) -> np.ndarray:
        """Return the weights of `_parents`."""
        if self.correlation is not None:
            return solve_kriging_weights(*self._kriging_systems, self._is_parent)
        distances = self._measure_distances(self._parents, self.order[:, None])
        weights = np.maximum(distances / (distances.max() or 1), 1e-9) ** -2 * self._is_parent
        return weights / np.maximum(weights.sum(axis=1, keepdims=True), 1)

    def build_table(self, shape: Shape) -> ParentTable:
        """Return the parents and the order of the sites; each site is a stage."""
        stage_classes = np.searchsorted(self.stage_starts, np.arange(self.n_sites), "right")
        if self._original is not None:
            return self._original.get_table(shape)._replace(stage_classes=stage_classes)
        stages, all_weights, region = [], self._compute_weights(), self.order[:MAX_REGIONAL_SITES]
        for rank, site in enumerate(self.order):
            parents, weights = self._parents[rank, :rank], all_weights[rank, :rank]
            # The kernel rescales the weights of the present sites, which needs a positive sum.
            is_positive = weights > 0
            slots = [(0, parents, weights)]
            if self.regional_weights is not None:
                slots += [
                    (plane, sites, _normalize_weights(self.regional_weights[sites]))
                    for plane, sites in ((0, region[:rank]), (-1, region))
                ]
            slots += [
                (-1, parents[is_positive], _normalize_weights(weights[is_positive])),
                (-1, np.array([site]), np.ones(1)),
            ]
            stages.append(
                [
                    (np.outer(sites - site, [0, 0, 1]) + (plane, 0, 0), part)
                    for plane, sites, part in slots
                ]
            )
        batches = [(rank, 0, site, 0, 0, 1) for rank, site in enumerate(self.order)]
        return ParentTable.from_lists(stages, stage_classes, batches)

    def iter_tables(
        self, shape: Shape, presence: np.ndarray, fields: np.ndarray
    ) -> Iterator[tuple[ParentTable, np.ndarray]]:
        """Group `fields` by their absent sites, and solve the kriging systems of each group."""
        table, masks = self.get_table(shape), presence[fields, 0] != 0
        if self.correlation is None or masks.all():
            yield table, fields
            return
        groups: dict[bytes, list[int]] = {}
        for index, mask in enumerate(masks):
            groups.setdefault(mask.tobytes(), []).append(index)
        source = self._original or self
        (correlations, targets), is_parent = source._kriging_systems, source._is_parent
        entries = table.bounds[:, :1] + np.arange(is_parent.shape[1])
        weights, solved_mask = table.weights, is_parent
        for indices in groups.values():
            # Successive groups differ in few sites, so most solutions are reused.
            is_present = masks[indices[0]][source._parents] & is_parent
            ranks = np.flatnonzero((is_present != solved_mask).any(axis=1))
            solutions = solve_kriging_weights(
                correlations[ranks], targets[ranks], is_present[ranks]
            )
            weights, solved_mask = weights.copy(), is_present
            weights[entries[ranks][is_parent[ranks]]] = solutions[is_parent[ranks]]
            yield table._replace(weights=weights), fields[indices]

    def to_dataset(self) -> xr.Dataset:
        """Return the arrays as variables, and the other arguments as JSON."""
        arguments = {name: value for name, value in self._arguments.items() if name != "labels"}
        variables: dict[str, Any] = {} if self.labels is None else encode_labels(self.labels)
        for name, dims in _ARRAY_DIMS.items():
            if isinstance(arguments[name], np.ndarray):
                variables[name] = dims, arguments.pop(name)
        return xr.Dataset(variables, attrs={"kind": self._kind, "arguments": json.dumps(arguments)})

    @classmethod
    def _restore_instance(cls, dataset: xr.Dataset) -> OrderedGraph:
        arrays: Any = {name: dataset[name].values for name in _ARRAY_DIMS if name in dataset}
        return cls(
            **json.loads(dataset.attrs["arguments"]), **arrays, labels=decode_labels(dataset)
        )

    @cached_property
    def _key(self) -> Any:
        dataset, labels = self.to_dataset(), () if self.labels is None else tuple(self.labels)
        arrays = (dataset[name].values.tobytes() for name in _ARRAY_DIMS if name in dataset)
        return dataset.attrs["arguments"], labels, *arrays


def find_maximin_order(points: np.ndarray, lonlat: bool, tiers: ArrayLike = 0) -> np.ndarray:
    """Start at the most central site, and continue with the one farthest from all earlier sites.

    Every site precedes those with a higher entry in `tiers`.
    """
    points, tiers = embed_points(points, lonlat), np.broadcast_to(tiers, len(points))
    order: list[int] = []
    priorities = -((points - points.mean(axis=0)) ** 2).sum(axis=1)
    distances = np.full(len(points), np.inf)
    for tier in np.sort(tiers):
        order.append(int(np.where(tiers == tier, priorities, -np.inf).argmax()))
        priorities = np.minimum(
            distances, ((points - points[order[-1]]) ** 2).sum(axis=1), out=distances
        )
        distances[order[-1]] = -np.inf
    return np.array(order)


def _normalize_weights(weights: np.ndarray) -> np.ndarray:
    return weights / weights.sum()
