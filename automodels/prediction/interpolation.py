"""Interpolating missing sites: copies of the nearest observed values, then a few Gibbs sweeps.

A fit to real data has good conditionals but often a poor joint distribution, which dominates a
large component that is sampled to convergence. A few sweeps depend only on the conditionals. The
mirrored boundary weights are asymmetric and define no joint distribution, so these sweeps cannot
use the samplers of `automodels.simulation`.
"""

import numpy as np
from scipy import sparse

from automodels.conditionals.numeric import compute_site_alpha
from automodels.graphs import Graph, Lattice
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.missing_sites import (
    MissingSites,
    build_interaction_matrix,
    group_indices,
)
from automodels.specification.structure import SAME_SITE

DEFAULT_SWEEPS = 6


def copy_nearest_values(missing: MissingSites, options: SamplingOptions) -> np.ndarray:
    """Return values (layers, missing sites, draws) copied along random shortest paths."""
    sites, draws = missing.sites, options.draws
    adjacency = missing.sum_adjacencies().T
    if missing.structure.is_autoregressive:
        members = np.flatnonzero(missing.has_previous[missing.field_indices])
        entries = np.ones(len(members)), (members, sites[members] - missing.field_size)
        adjacency = adjacency + missing.get_adjacency(0, SAME_SITE, lag=1).T
        adjacency = adjacency + sparse.coo_array(entries, adjacency.shape)
    adjacency = sparse.csr_array(adjacency)
    copies = np.repeat(missing.values[:, sites, None], draws, axis=2)
    for layer, values, is_missing in zip(copies, missing.values, missing.is_missing, strict=True):
        is_known = ~np.isnan(values)
        while len(
            frontier := np.flatnonzero(is_missing & ~is_known[sites] & (adjacency @ is_known > 0))
        ):
            candidates = sparse.csr_array(adjacency[frontier] * is_known)
            candidates.eliminate_zeros()
            ranks = options.rng.random((len(frontier), draws)) * np.diff(candidates.indptr)[:, None]
            sources = candidates.indices[candidates.indptr[:-1, None] + ranks.astype(int)]
            source_members = np.searchsorted(sites, sources).clip(max=len(sites) - 1)
            copied = layer[source_members, np.arange(draws)]
            layer[frontier] = np.where(np.isnan(values[sources]), copied, values[sources])
            is_known[sites[frontier]] = True
    return copies


def interpolate_values(
    missing: MissingSites, vector: np.ndarray, options: SamplingOptions
) -> np.ndarray:
    """Return values (layers, missing sites, draws), for a model without lagged terms."""
    structure, sites = missing.structure, missing.sites
    values = copy_nearest_values(missing, options)
    statistics = np.nan_to_num(structure.evaluate_statistics(values))
    shape = missing.data.dimensions.shape
    site_alpha = compute_site_alpha(missing.data, vector)
    alpha = np.array([np.broadcast_to(row, shape).flat[sites] for row in site_alpha])
    is_undefined = missing.find_undefined(vector, alpha)
    values[is_undefined] = np.nan
    matrix = _build_mirrored_matrix(missing, vector)
    known_theta = alpha.ravel() + matrix @ missing.compute_known_statistics().ravel()
    rows = np.arange(len(alpha))[:, None]
    matrix = matrix[:, (rows * missing.values.shape[1] + sites).ravel()]

    updates, is_free = [], missing.is_missing & ~is_undefined
    colors = Graph(missing.all_edges, oriented=True).compute_colors(sites.shape)
    for color_class in group_indices(colors):
        for layer, layer_values, mask in zip(structure.layers, values, is_free, strict=True):
            if len(members := color_class[mask[color_class]]):
                index = (rows[layer.rows] * len(sites) + members).ravel()
                updates.append((layer, layer_values, members, known_theta[index], matrix[index]))
    for _ in range(DEFAULT_SWEEPS if options.sweeps is None else options.sweeps):
        for layer, layer_values, members, offset, weights in updates:
            theta = offset[:, None] + weights @ statistics.reshape(-1, options.draws)
            key = int(options.rng.integers(1 << 63))
            drawn, drawn_statistics = layer.family.sample(theta.reshape(layer.family.size, -1), key)
            layer_values[members] = drawn.reshape(len(members), -1)
            statistics[layer.rows, members] = drawn_statistics.reshape(
                -1, len(members), options.draws
            )
    return values


def _build_mirrored_matrix(missing: MissingSites, vector: np.ndarray) -> sparse.csr_array:
    """Return the map from the statistics of all sites to theta at the missing sites."""
    structure, exists = missing.structure, ~missing.excluded_mask.all(axis=0)
    # A field continues beyond its boundary, so the opposite neighbor replaces an absent one.
    # A centered model already treats an absent neighbor as having the mean statistics.
    is_mirrored = isinstance(structure.graph, Lattice) and not structure.centered

    def build_adjacency(direction: int, side: int, lag: int) -> sparse.csr_array:
        neighbors = missing.get_adjacency(direction, -side).T
        if not (is_mirrored and side):
            return neighbors
        is_absent = neighbors @ exists == 0
        opposite = missing.get_adjacency(direction, side).T
        return neighbors + sparse.diags_array(is_absent * 1.0) @ opposite

    shape = (len(missing.sites), len(exists))
    return build_interaction_matrix(structure, vector, build_adjacency, shape)
