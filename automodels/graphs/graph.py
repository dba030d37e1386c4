"""Sparse graphs on any set of sites."""

# ruff: noqa: D102 (Neighborhood documents these methods)

import json
from collections.abc import Collection, Iterable, Mapping
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from automodels.exceptions import InputError
from automodels.graphs.base import Edges, Neighborhood, Shape, validate_direction_name
from automodels.graphs.conversion import (
    broadcast_to_edges,
    build_edge_matrix,
    index_edges,
    read_adjacency,
    select_forward_edges,
)
from automodels.graphs.coordinates import Coordinates, read_coordinates
from automodels.graphs.distance import find_nearest_pairs, find_pairs_within
from automodels.graphs.eigenvalues import EigenvalueBound
from automodels.graphs.labels import (
    convert_to_index,
    decode_labels,
    encode_labels,
    format_labels,
    is_permuted_range,
    is_positional,
    match_labels,
    reject_masked,
    validate_labels,
)
from automodels.graphs.lattice import Lattice
from automodels.utils.validation import validate_integer

MAX_CLASSES = 220
_DEFAULT_CLASS = "neighbors"


class Graph(Neighborhood, kind="graph"):
    """Sites joined by weighted edges. Data on a graph has the dimension ``site``.

    Parameters
    ----------
    adjacency
        A SciPy sparse matrix, a square array or DataFrame, a NetworkX graph, or a libpysal ``W``
        or ``Graph``. A dict of these makes one edge class, with a separate beta, per key. Weights
        must be symmetric, finite and non-negative, with none on the diagonal.
    labels
        The name of each site. Labelled inputs are put in this order; the default identifiers
        0 to n - 1 are replaced.
    oriented
        True, or the names of the classes, whose entry (i, j) is an edge from i to j: site i gets
        beta and site j its transpose. Such an adjacency need not be symmetric.
    coordinates
        The position of each site, in any form that `nearest_neighbors` takes.
    lonlat
        Whether `coordinates` are longitude and latitude; detected as in `nearest_neighbors`.
    held
        A mask of the sites that are only conditioned on, like those of a fixed boundary.

    Examples
    --------
    >>> graph = Graph.from_edges([("a", "b"), ("b", "c")], labels=["a", "b", "c", "island"])
    >>> graph.n_sites, graph.n_edges
    (4, 2)
    """

    _has_explicit_labels: bool = False
    _conditioning_mask: np.ndarray | None = None
    _source_lattice: tuple[Lattice, Shape] | None = None
    _forward: list[sparse.csr_array]

    def __init__(
        self,
        adjacency: Any,
        *,
        labels: Iterable | None = None,
        oriented: bool | Collection[str] = False,
        coordinates: Any = None,
        lonlat: bool | None = None,
        held: ArrayLike | None = None,
    ) -> None:
        # A DOK matrix is a dict too.
        has_classes = isinstance(adjacency, Mapping) and not sparse.issparse(adjacency)
        classes = adjacency if has_classes else {_DEFAULT_CLASS: adjacency}
        self.directions, self.oriented = _parse_classes(classes, oriented)
        inputs = [read_adjacency(matrix) for matrix in classes.values()]
        self._has_explicit_labels = labels is not None
        if labels is None:
            labels = next((index for _, index in inputs if index is not None), None)
        self.labels = None if labels is None else validate_labels(labels, "the graph")
        self.n_sites = inputs[0][0].shape[0] if self.labels is None else len(self.labels)
        self._forward = []
        for name, is_oriented in zip(self.directions, self.oriented, strict=True):
            matrix = self._align_adjacency(*inputs.pop(0), f"the adjacency {name!r}")
            self._forward.append(select_forward_edges(matrix, is_oriented, self._sites))
        if coordinates is not None:
            points, self.lonlat, index = read_coordinates(coordinates, lonlat)
            self._check_site_count(len(points), "coordinates")
            self.coordinates = points if index is None else points[self.align(index, "coordinates")]
        if held is not None:
            reject_masked(held, "held")
            self._conditioning_mask = np.array(held, bool).ravel()
            self._check_site_count(len(self._conditioning_mask), "held")
            if isinstance(held, xr.DataArray) and held.ndim == len(held.indexes) == 1:
                held = held.to_series()
            if isinstance(held, pd.Series):
                self._conditioning_mask = self._conditioning_mask[self.align(held.index, "held")]

    def _align_adjacency(
        self, matrix: sparse.csr_array, labels: pd.Index | None, owner: str
    ) -> sparse.csr_array:
        """Reorder a matrix with `labels` to the graph's order."""
        if labels is not None and not labels.equals(self.labels):
            if is_positional(labels) and is_permuted_range(self._sites):
                message = (
                    f"{owner} has the default identifiers 0 to {len(labels) - 1}, so the labels "
                    f"{format_labels(self._sites)} could rename its rows or reorder them; to "
                    "rename them, pass its matrix (libpysal: .sparse) with labels=, and to reorder "
                    "them, use Graph(adjacency).subgraph(labels)"
                )
                raise InputError(message, "label_mismatch", labels=self._sites)
            if not (is_positional(labels) and self._has_explicit_labels):
                order = self.align(labels, owner)
                matrix = matrix[order][:, order].sorted_indices()
        self._check_site_count(matrix.shape[0], owner)
        return matrix

    @classmethod
    def from_edges(
        cls,
        edges: Any,
        weights: ArrayLike = 1.0,
        *,
        classes: ArrayLike = _DEFAULT_CLASS,
        oriented: bool | Collection[str] = False,
        labels: Iterable | None = None,
        n_sites: int | None = None,
    ) -> Graph:
        """Build a graph from pairs (source, target). An edge that is listed again counts once.

        Parameters
        ----------
        edges
            Pairs of labels or, without `labels`, of positions counted from 0.
        weights, classes
            One for all edges or one for each. Classes become directions in order of appearance.
        oriented
            True, or the names of the classes, in which source and target differ.
        labels, n_sites
            All the sites, or their number. Either adds isolated sites, which are in no edge.
        """
        pairs, index, site_count = index_edges(edges, labels, n_sites)
        sites = pd.RangeIndex(site_count) if index is None else index
        weights = broadcast_to_edges(weights, len(pairs), "weights").astype(np.float64)
        reject_masked(classes, "classes")
        codes, names = pd.factorize(np.atleast_1d(classes), use_na_sentinel=False)
        codes = broadcast_to_edges(codes if np.ndim(classes) else 0, len(pairs), "classes")
        matrices, parsed = {}, _parse_classes(names.tolist(), oriented)
        for code, (name, is_oriented) in enumerate(zip(*parsed, strict=True)):
            mask = codes == code
            matrices[name] = build_edge_matrix(pairs[mask], weights[mask], is_oriented, sites)
        return cls(matrices, labels=index, oriented=oriented)

    @classmethod
    def nearest_neighbors(
        cls, coordinates: Any, k: int, *, lonlat: bool | None = None, labels: Iterable | None = None
    ) -> Graph:
        """Join two sites when either is among the `k` nearest to the other.

        Sites as near as the k-th are all included, so the order of the rows never matters.

        Parameters
        ----------
        coordinates
            One row per site: an array, a DataFrame, a Dataset, or a GeoDataFrame or GeoSeries,
            whose centroids are used. Its index gives the labels, unless `labels` does.
        lonlat
            Whether the columns are longitude and latitude in degrees, on a sphere. By default they
            are if their names, their CF attributes or a geographic CRS indicate it.
        """
        sites = read_coordinates(coordinates, lonlat)
        return cls._from_points(find_nearest_pairs(sites.points, k, sites.lonlat), sites, labels)

    @classmethod
    def distance_band(
        cls,
        coordinates: Any,
        distance: float,
        *,
        lonlat: bool | None = None,
        labels: Iterable | None = None,
    ) -> Graph:
        """Join the sites that are at most `distance` apart: in kilometres on a sphere.

        The other arguments are those of `nearest_neighbors`.
        """
        sites = read_coordinates(coordinates, lonlat)
        pairs = find_pairs_within(sites.points, distance, sites.lonlat)
        if sites.lonlat and lonlat is None and not len(pairs):
            message = (
                f"no two sites are within distance={distance:g}, which is in kilometres because "
                "the coordinates are longitude and latitude"
            )
            raise InputError(message, "invalid_argument", name="distance", value=distance)
        return cls._from_points(pairs, sites, labels)

    @classmethod
    def _from_points(cls, pairs: np.ndarray, sites: Coordinates, labels: Iterable | None) -> Graph:
        shape = (len(sites.points),) * 2
        matrix = sparse.csr_array((np.ones(len(pairs), bool), pairs.T), shape=shape)
        labels = sites.labels if labels is None else labels
        return cls(matrix + matrix.T, labels=labels, coordinates=sites.points, lonlat=sites.lonlat)

    @classmethod
    def from_lattice(cls, lattice: Lattice, shape: Shape) -> Graph:
        """List the edges of a lattice of one size, with its directions and its sites in C order."""
        lattice.check_shape(shape)
        shape = tuple(map(int, shape))
        matrices = {
            name: lattice.to_sparse(index, shape) for index, name in enumerate(lattice.directions)
        }
        points = np.indices(shape).reshape(len(shape), -1).T
        mask = lattice.get_conditioning_mask(shape)
        graph = cls(matrices, oriented=True, coordinates=points, held=mask)
        graph._source_lattice = lattice, shape
        return graph

    @classmethod
    def isolated(cls, n_sites: int | None = None) -> Graph:
        """Make independent sites, as for replicated pairs: any number of them if None."""
        graph = cls.__new__(cls)
        graph.n_sites = None if n_sites is None else validate_integer("n_sites", n_sites, 1)
        graph.directions, graph.oriented, graph._forward = (), (), []
        return graph

    def subgraph(self, labels: Iterable) -> Graph:
        """Return the graph of these sites, in this order, with the edges among them."""
        index = validate_labels(labels, "the subgraph")
        if not self.directions:
            return Graph.isolated(len(index))
        positions = self._sites.get_indexer(index)
        if (positions < 0).any():
            unknown = index[positions < 0]
            message = f"these labels are not in the graph: {format_labels(unknown)}"
            raise InputError(message, "label_mismatch", extra=unknown.tolist())
        matrices = {name: self.adjacency(name)[positions][:, positions] for name in self.directions}
        return Graph(
            matrices,
            labels=index,
            oriented=list(compress(self.directions, self.oriented)),
            coordinates=None if self.coordinates is None else self.coordinates[positions],
            lonlat=self.lonlat,
            held=None if self._conditioning_mask is None else self._conditioning_mask[positions],
        )

    def replace_edges(self, adjacency: Any) -> Graph:
        """Return a graph on the same sites, with the unoriented edges of unlabelled matrices."""
        graph = Graph(
            adjacency,
            labels=self.labels,
            coordinates=self.coordinates,
            lonlat=self.lonlat,
            held=self._conditioning_mask,
        )
        graph._has_explicit_labels = self._has_explicit_labels
        return graph

    def align(self, labels: Iterable, owner: str = "the data") -> np.ndarray:
        """Return the `positions` for which ``data[..., positions]`` is in the graph's order.

        Labels that are missing, extra or duplicated raise ValueError, which names `owner`.
        Isolated sites take any labels, in the order given. A graph whose sites are only numbered
        0 to n - 1 by default takes these numbers in another order only from an index named
        ``site``: any other may be the stale index of a sorted table.
        """
        if not self.directions:
            count = len(convert_to_index(labels))
            self.check_shape((count,))
            return np.arange(count)
        if self._has_explicit_labels or not is_positional(self._sites):
            return match_labels(self._sites, labels, owner)
        return super().align(labels, owner)

    def adjacency(self, direction: str | None = None) -> sparse.csr_array:
        """Return one class's matrix as `Graph` takes it, or the symmetric sum of all classes."""
        if direction is None:
            return self.to_adjacency((self.n_sites or 0,))
        if direction not in self.directions:
            message = f"direction={direction!r} is not one of {self.directions}"
            raise InputError(message, "unknown_name", name=direction, available=self.directions)
        index = self.directions.index(direction)
        forward = self._forward[index]
        return forward.copy() if self.oriented[index] else forward + forward.T

    @property
    def n_edges(self) -> int:
        """The number of edges in all classes."""
        return sum(matrix.nnz for matrix in self._forward)

    @property
    def _sites(self) -> pd.Index:
        return pd.RangeIndex(self.n_sites) if self.labels is None else self.labels

    def list_edges(self, shape: Shape | None = None) -> list[Edges]:
        if shape is not None:
            self.check_shape(shape)
        return [
            (entries.row.astype(np.int64), entries.col.astype(np.int64), entries.data.copy())
            for entries in (matrix.tocoo(copy=False) for matrix in self._forward)
        ]

    def to_sparse(self, direction: int, shape: Shape) -> sparse.csr_array:
        self.check_shape(shape)
        return self._forward[direction]

    def count_edges(self, shape: Shape) -> int:
        return self.n_edges

    def get_conditioning_mask(self, shape: Shape | None = None) -> np.ndarray | None:
        return None if self._conditioning_mask is None else self._conditioning_mask.copy()

    def spectrum(self, shape: Shape | None = None) -> list[np.ndarray]:
        if self._source_lattice:
            lattice, shape = self._source_lattice
            return lattice.spectrum(shape)
        return super().spectrum(shape)

    def bound_largest_eigenvalue(
        self, loadings: np.ndarray, shape: Shape | None
    ) -> EigenvalueBound:
        if self._source_lattice:
            lattice, shape = self._source_lattice
            return lattice.bound_largest_eigenvalue(loadings, shape)
        return super().bound_largest_eigenvalue(loadings, shape)

    @property
    def description(self) -> str:
        if not self.directions:
            return "isolated sites" if self.n_sites is None else f"{self.n_sites:,} isolated sites"
        edges = "edges" if self.has_unit_weights else "weighted edges"
        classes = "" if self.directions == (_DEFAULT_CLASS,) else f" ({', '.join(self.directions)})"
        return f"graph, {self.n_sites:,} sites, {self.n_edges:,} {edges}{classes}"

    def __repr__(self) -> str:
        return f"<Graph: {self.description.removeprefix('graph, ')}>"

    @property
    def _key(self) -> tuple:
        return self.n_sites, self.n_edges, self.directions, self.oriented

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Graph) or self._key != other._key:
            return False
        return not self.directions or (
            self._sites.equals(other._sites)
            and np.array_equal(self._conditioning_mask, other._conditioning_mask)  # type: ignore[arg-type]
            and not any((a != b).nnz for a, b in zip(self._forward, other._forward, strict=True))
        )

    def to_dataset(self) -> xr.Dataset:
        oriented = json.dumps(dict(zip(self.directions, self.oriented, strict=True)))
        attrs = {"kind": "graph", "oriented": oriented, "n_sites": self.n_sites or 0}
        dataset = xr.Dataset(attrs=attrs)
        for index, (source, target, weight) in enumerate(self.list_edges()):
            dataset[f"ends_{index}"] = ("end", f"edge_{index}"), np.stack([source, target])
            dataset[f"weight_{index}"] = f"edge_{index}", weight
        if self.labels is not None:
            dataset.update(encode_labels(self.labels))
            dataset.attrs["explicit_labels"] = int(self._has_explicit_labels)
        if self.coordinates is not None:
            dataset["position"] = ("node", "position_axis"), self.coordinates
            dataset.attrs["lonlat"] = int(self.lonlat)
        if self._conditioning_mask is not None:
            dataset["held"] = "node", self._conditioning_mask.astype(np.int8)
        if self._source_lattice:
            lattice, shape = self._source_lattice
            attrs = lattice.to_dataset().attrs | {"shape": shape}
            dataset.attrs["source_lattice"] = json.dumps(attrs)
        return dataset

    @classmethod
    def _restore_instance(cls, dataset: xr.Dataset) -> Graph:
        attrs = dataset.attrs
        oriented, n_sites = json.loads(attrs["oriented"]), int(attrs["n_sites"])
        if not oriented:
            return cls.isolated(n_sites or None)
        matrices = {}
        for index, name in enumerate(oriented):
            entries = dataset[f"weight_{index}"].values, dataset[f"ends_{index}"].values
            forward = sparse.csr_array(entries, shape=(n_sites, n_sites))
            matrices[name] = forward if oriented[name] else forward + forward.T
        graph = cls(
            matrices,
            labels=decode_labels(dataset),
            oriented=[name for name in oriented if oriented[name]],
            coordinates=dataset["position"].values if "position" in dataset else None,
            lonlat=bool(attrs.get("lonlat")),
            held=dataset.get("held"),
        )
        graph._has_explicit_labels = bool(attrs.get("explicit_labels"))
        if "source_lattice" in attrs:
            source = json.loads(attrs["source_lattice"])
            lattice = Lattice._restore_instance(xr.Dataset(attrs=source))
            graph._source_lattice = lattice, tuple(source["shape"])
        return graph


def _parse_classes(
    names: Collection, oriented: bool | Collection[str]
) -> tuple[tuple[str, ...], tuple[bool, ...]]:
    """Return the validated names of the edge classes, and whether each is oriented."""
    if not 1 <= len(names) <= MAX_CLASSES:
        message = f"a graph takes 1 to {MAX_CLASSES} edge classes, not {len(names):,}"
        raise InputError(message, "invalid_graph", class_count=len(names), limit=MAX_CLASSES)
    directions = tuple(validate_direction_name(str(name)) for name in names)
    if isinstance(oriented, bool | np.bool_):
        return directions, (bool(oriented),) * len(directions)
    selected = [oriented] if isinstance(oriented, str) else [str(name) for name in oriented]
    for name in selected:
        if name not in directions:
            message = f"oriented names {name!r}, which is not one of {directions}"
            raise InputError(message, "unknown_name", name=name, available=directions)
    return directions, tuple(name in selected for name in directions)
