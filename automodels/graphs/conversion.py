"""Convert edge lists and other libraries' graphs to validated sparse matrices."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from scipy import sparse

from automodels.exceptions import InputError
from automodels.graphs.labels import (
    convert_to_index,
    fill_masked,
    match_labels,
    reject_masked,
    validate_labels,
)

MAX_SITES = 100_000_000
_WEIGHT_TOLERANCE = 1e-10


def read_adjacency(adjacency: Any) -> tuple[sparse.csr_array, pd.Index | None]:
    """Return a private CSR copy of any supported input, and its labels if it has any."""
    libraries = {kind.__module__.partition(".")[0] for kind in type(adjacency).__mro__}
    if "networkx" in libraries:
        edges = list(adjacency.edges(data="weight", default=1))
        return _read_weighted_edges(edges, list(adjacency), adjacency.is_directed())
    if "libpysal" in libraries:
        return _read_libpysal(adjacency)
    if isinstance(adjacency, xr.DataArray) and len(adjacency.indexes) == adjacency.ndim == 2:
        adjacency = adjacency.to_pandas()
    if isinstance(adjacency, pd.DataFrame):
        labels = validate_labels(adjacency.index, "the adjacency table")
        order = match_labels(labels, adjacency.columns, "its header")
        return _read_matrix(adjacency.to_numpy(np.float64, na_value=np.nan)[:, order]), labels
    return _read_matrix(adjacency), None


def _read_libpysal(weights: Any) -> tuple[sparse.csr_array, pd.Index | None]:
    """Read neighbour lists, since libpysal's own matrix adds up a neighbour that is repeated."""
    if hasattr(weights, "unique_ids"):
        labels, table = validate_labels(weights.unique_ids, "the graph"), weights.adjacency
        ends = (convert_to_index(table.index.get_level_values(level)) for level in (0, 1))
        pairs = np.transpose([labels.get_indexer(end) for end in ends])
        return build_edge_matrix(pairs, table.to_numpy(np.float64), True, labels), labels
    if hasattr(weights, "neighbors"):
        edges = [
            (site, *pair)
            for site, neighbors in weights.neighbors.items()
            for pair in zip(neighbors, weights.weights[site], strict=True)
        ]
        return _read_weighted_edges(edges, weights.id_order, True)
    ids = weights.id_order
    return _read_matrix(weights.sparse), None if ids is None else validate_labels(ids, "the graph")


def _read_weighted_edges(
    edges: list[tuple], sites: Iterable, oriented: bool
) -> tuple[sparse.csr_array, pd.Index]:
    """Read triples (source, target, weight), in which parallel edges count once."""
    labels = validate_labels(sites, "the graph")
    _validate_shape((len(labels),) * 2)
    indices = {site: index for index, site in enumerate(sites)}
    pairs = np.fromiter((indices[end] for edge in edges for end in edge[:2]), np.int64)
    weights = np.array([edge[2] for edge in edges], np.float64)
    return build_edge_matrix(pairs.reshape(-1, 2), weights, oriented, labels), labels


def _read_matrix(adjacency: Any) -> sparse.csr_array:
    """Copy a dense, masked or sparse matrix. A masked entry is no edge, as in SciPy's csgraph."""
    if not sparse.issparse(adjacency):
        adjacency = np.asarray(fill_masked(adjacency, 0))
    _validate_shape(adjacency.shape)
    if adjacency.dtype.kind not in "biuf":
        message = f"edge weights must be real numbers, not {adjacency.dtype}"
        raise InputError(message, "invalid_graph", dtype=adjacency.dtype)
    if not sparse.issparse(adjacency):
        coords = adjacency.nonzero()
        return sparse.csr_array((adjacency[coords].astype(np.float64), coords), adjacency.shape)
    entries = sparse.coo_array(adjacency, copy=True)
    entries.eliminate_zeros()
    matrix = entries.tocsr()
    if matrix.nnz < entries.nnz and matrix.dtype != bool:
        counts = sparse.csr_array((np.ones(entries.nnz), entries.coords))
        row, column = divmod(int(counts.argmax()), counts.shape[1])
        message = (
            f"the sparse matrix stores the entry ({row}, {column}) more than once, which may be a "
            "repeated edge or a sum of weights; list the entries in Graph.from_edges to count "
            "each edge once, or call sum_duplicates() on the matrix to add them"
        )
        raise InputError(message, "invalid_graph", edge=(row, column))
    return matrix.astype(np.float64, copy=False)


def _validate_shape(shape: tuple[int, ...]) -> None:
    if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
        message = (
            f"an adjacency must be a square matrix with at least one site, not of shape "
            f"{shape}; for a list of edges use Graph.from_edges"
        )
        raise InputError(message, "invalid_graph", shape=shape)


def select_forward_edges(
    matrix: sparse.csr_array, oriented: bool, sites: pd.Index
) -> sparse.csr_array:
    """Validate the weights, and keep each unoriented edge only from its lower site index."""
    entries = matrix.tocoo(copy=False)
    rules = {
        "weights must be finite": ~np.isfinite(entries.data),
        "weights cannot be negative (the sign belongs to beta)": entries.data < 0,
        "a site cannot be its own neighbour": entries.row == entries.col,
    }
    for rule, is_violated in rules.items():
        if is_violated.any():
            index = is_violated.argmax()
            edge = _format_edge(sites, entries.row[index], entries.col[index])
            message = f"the edge {edge} has weight {entries.data[index]:g}, but {rule}"
            raise InputError(message, "invalid_graph", edge=edge, weight=entries.data[index])
    if not oriented:
        upper = sparse.triu(entries, format="csr")
        _validate_symmetry(matrix, upper, sites)
        matrix = upper
    # One index type means one compiled kernel.
    indices, indptr = sparse.safely_cast_index_arrays(matrix, np.int32)
    return sparse.csr_array((matrix.data, indices, indptr), shape=matrix.shape)


def _validate_symmetry(matrix: sparse.csr_array, upper: sparse.csr_array, sites: pd.Index) -> None:
    errors = (upper - sparse.tril(matrix).T).tocoo()
    if errors.nnz == 0:
        return
    is_unequal = np.abs(errors.data) > _WEIGHT_TOLERANCE * upper[errors.row, errors.col]
    if not is_unequal.any():
        return
    row, column = errors.row[is_unequal.argmax()], errors.col[is_unequal.argmax()]
    totals = matrix.sum(axis=1)
    is_standardized = np.allclose(totals[totals > 0], 1) and (matrix.data != 1).any()
    hint = (
        "the weights appear row-standardised: use the binary weights"
        if is_standardized
        else "make them symmetric, or pass oriented=True if each entry is a separate edge"
    )
    edge = _format_edge(sites, row, column)
    raise InputError(
        f"the edge {edge} has weight {matrix[row, column]:g} one way and "
        f"{matrix[column, row]:g} the other, and asymmetric weights give no joint "
        f"distribution; {hint}",
        "invalid_graph",
        edge=edge,
        weights=(matrix[row, column], matrix[column, row]),
    )


def _format_edge(sites: pd.Index, source: int, target: int) -> str:
    return str(tuple(sites[[source, target]].tolist()))


def index_edges(
    edges: Any, labels: Iterable | None, n_sites: int | None
) -> tuple[np.ndarray, pd.Index | None, int]:
    """Return the edges as pairs of positions, the sites' labels, and their number."""
    if isinstance(edges, np.ndarray | pd.DataFrame):
        if edges.ndim != 2 or edges.shape[1] != 2:
            message = f"edges of shape {edges.shape} must have two columns: source, target"
            raise InputError(message, "invalid_graph", shape=edges.shape)
        reject_masked(edges, "edges")
        ends = convert_to_index(np.asarray(edges).ravel()).infer_objects()
    else:
        edges = list(edges)
        for edge in edges:
            if isinstance(edge, str) or not hasattr(edge, "__len__") or len(edge) != 2:
                message = f"the edge {edge!r} must be a pair (source, target)"
                raise InputError(message, "invalid_graph", edge=edge)
        ends = convert_to_index(end for edge in edges for end in edge)
    # A numeric table or text file with a column of weights has floats for its indices too.
    if labels is None and ends.dtype.kind == "f" and (ends % 1 == 0).all():
        ends = ends.astype(np.int64)
    if labels is None and (ends.dtype.kind in "iu" or ends.empty):
        positions = ends.to_numpy(np.int64)
        n_sites = int(positions.max(initial=-1)) + 1 if n_sites is None else n_sites
        if not 0 < n_sites <= MAX_SITES:
            message = (
                f"the edges imply {n_sites:,} sites, and a graph has 1 to {MAX_SITES:,}; "
                "if these numbers are identifiers, list them in labels="
            )
            raise InputError(message, "invalid_graph", n_sites=n_sites, limit=MAX_SITES)
        index, unknown = None, (positions < 0) | (positions >= n_sites)
    else:
        index = validate_labels(ends.unique() if labels is None else labels, "the graph")
        if n_sites not in (None, len(index)):
            message = f"n_sites={n_sites} differs from the {len(index)} labels"
            raise InputError(message, "shape_mismatch", expected=len(index), actual=n_sites)
        positions, n_sites = index.get_indexer(ends), len(index)
        unknown = positions < 0
    if unknown.any():
        message = (
            f"edge {unknown.argmax() // 2} names {ends[unknown].tolist()[0]!r}, "
            f"which is not one of the {n_sites:,} sites"
        )
        raise InputError(message, "invalid_graph", site=ends[unknown].tolist()[0], n_sites=n_sites)
    return positions.reshape(-1, 2), index, n_sites


def broadcast_to_edges(values: ArrayLike, edge_count: int, name: str) -> np.ndarray:
    """Return one value per edge; a scalar is repeated."""
    reject_masked(values, name)
    array = np.asarray(values)
    if array.shape not in ((), (edge_count,)):
        message = f"{name} has shape {array.shape}, but there are {edge_count:,} edges"
        raise InputError(
            message, "shape_mismatch", name=name, expected=(edge_count,), actual=array.shape
        )
    return np.broadcast_to(array, edge_count)


def build_edge_matrix(
    pairs: np.ndarray, weights: np.ndarray, oriented: bool, sites: pd.Index
) -> sparse.csr_array:
    """Build an adjacency in which an edge that is listed again counts once."""
    source, target = pairs.T
    if not oriented:
        source, target = np.minimum(source, target), np.maximum(source, target)
    keys = source.astype(np.int64) * len(sites) + target
    order = np.argsort(keys)
    keys, weights = keys[order], weights[order]
    repeated = np.flatnonzero(keys[1:] == keys[:-1])
    first, second = weights[repeated], weights[repeated + 1]
    is_unequal = ~np.isclose(first, second, rtol=_WEIGHT_TOLERANCE, atol=0, equal_nan=True)
    if is_unequal.any():
        index = is_unequal.argmax()
        edge = _format_edge(sites, *divmod(keys[repeated[index]], len(sites)))
        message = (
            f"the edge {edge} is listed with weights {first[index]:g} and {second[index]:g}; "
            "a repeated edge counts once, so its weights must be equal"
        )
        raise InputError(message, "invalid_graph", edge=edge, weights=(first[index], second[index]))
    keys, weights = np.delete(keys, repeated), np.delete(weights, repeated)
    ends = tuple(end.astype(np.int32) for end in np.divmod(keys, len(sites)))
    matrix = sparse.csr_array((weights, ends), shape=(len(sites), len(sites)))
    matrix.eliminate_zeros()
    return matrix if oriented else matrix + sparse.triu(matrix, 1).T
