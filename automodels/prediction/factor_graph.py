"""The conditionals of an ordered model that involve some sites, as functions of those sites.

The features of a site are linear in its parents' statistics. They are therefore computed once, at
the reference values in a state, and updated by sparse sums for all chains at once.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from automodels.compiler.intrinsics import LANE_COUNT
from automodels.data.ordered_state import OrderedState
from automodels.exceptions import InputError
from automodels.families import Family
from automodels.prediction.factor_kernels import (
    FactorArrays,
    Pairs,
    TermWorkspace,
    fill_rows,
    find_children,
    list_weights,
)


class Conditionals(NamedTuple):
    """A family, and the coefficients of each chain.

    Chain c has the matrix ``matrices[class_offsets[c] + k]`` at the sites of class k.
    """

    family: Family
    matrices: np.ndarray
    class_offsets: np.ndarray


class FactorGraph:
    """The conditionals of some target sites and of their children.

    Sites are flat indices into the planes, rows and columns of `state`. The *nodes* are the sites
    whose values vary: the `latent` sites, followed by the observed targets. A *factor* is the
    conditional of one site given its parents; it involves no node if a covariate is missing.

    Parameters
    ----------
    statistics
        Shape (K, fields, sites of a field), from field 0 of the state on.
    plane_links
        The sparse derivative of the derived planes' sites with respect to all sites, or None.

    Attributes
    ----------
    sites, stages, site_nodes
        The site of each factor, its stage, and its node or -1.
    target_nodes
        The node of each target.
    node_factors
        The factor of each node's own site, or -1.
    is_defined
        Whether each factor has all its covariates.
    parents, children
        The sparse pattern (factors, nodes) of the dependence on parents, and its transpose.
    incidence
        The pattern `children`, with each node's own factor.
    interpolation_weights
        A sparse array (parent, child) of the weights of the nodes in the slot of nearest parents.
    """

    def __init__(
        self,
        state: OrderedState,
        statistics: np.ndarray,
        latent: np.ndarray,
        targets: np.ndarray,
        plane_links: Any = None,
    ) -> None:
        structure, flat = state.structure, state.array.reshape(-1, state.array.shape[-1])
        self.layout, self.latent_count = structure.layout, len(latent)
        nodes = np.concatenate([latent, targets[~np.isin(targets, latent, kind="table")]])
        node_indices = np.full(len(flat), -1)
        node_indices[nodes] = np.arange(len(nodes))
        entries = np.ones(len(nodes)), (nodes, np.arange(len(nodes)))
        dependence = sparse.csr_array(entries, (len(flat), len(nodes)))
        if plane_links is not None:
            dependence = dependence + plane_links @ dependence
        self.target_nodes, is_target = node_indices[targets], np.zeros(len(nodes))
        is_target[self.target_nodes] = 1
        self.sites, weights = _link_children(
            state, abs(dependence) @ is_target > 0, np.diff(dependence.indptr) > 0
        )
        planes, positions = np.divmod(self.sites, statistics.shape[2])
        fields = np.searchsorted(state.planes, planes)
        self.stages = structure.graph.get_stages(state.site_shape)[positions]
        features, classes = state.compute_features(fields, positions)
        self.is_defined = ~np.isnan(features.sum(axis=0))
        self.site_nodes, self.node_factors = node_indices[self.sites], np.full(len(nodes), -1)
        has_node = (self.site_nodes >= 0) & self.is_defined
        self.node_factors[self.site_nodes[has_node]] = np.flatnonzero(has_node)

        links, slot_count = (weights @ dependence).tocoo(), len(self.layout.fallbacks)
        factors, slots = np.divmod(links.row, slot_count)
        entries = self.is_defined[factors], (factors, links.col)
        self.parents = sparse.csr_array(entries, (len(self.sites), len(nodes)))
        self.parents.eliminate_zeros()
        regime_count, is_root = self.layout.regime_count, classes == self.layout.root_class
        self._factors = FactorArrays(
            np.ascontiguousarray(features.T),
            np.where(is_root, -1, classes // regime_count * regime_count),
            np.ascontiguousarray(statistics[:, fields, positions].T),
            self.site_nodes,
            np.searchsorted(factors, np.arange(len(self.sites) + 1)),
            links.col.astype(np.int64),
            self.layout.starts[slots],
            links.data,
            np.ascontiguousarray(flat[nodes, 1 : 1 + len(structure.source_statistics)]),
            structure.source_statistics,
        )
        link_count = np.diff(self._factors.link_bounds).max(initial=0)
        self._term_count = (1 + link_count) * len(statistics)
        self.children = sparse.csr_array(self.parents.T)
        entries = has_node[has_node], (self.site_nodes[has_node], np.flatnonzero(has_node))
        self.incidence = self.children + sparse.csr_array(entries, self.children.shape)
        mask = (slots == 0) & has_node[factors]
        entries = links.data[mask], (links.col[mask], self.site_nodes[factors[mask]])
        self.interpolation_weights = sparse.csr_array(entries, (len(nodes), len(nodes)))

    def compute_theta(
        self, conditionals: Conditionals, nodes: np.ndarray, latent: np.ndarray
    ) -> np.ndarray:
        """Return theta (K, nodes, chains) at the statistics `latent` (K, latent sites, chains)."""
        pairs = Pairs(nodes, self.node_factors[nodes], np.arange(len(nodes)))
        return self._evaluate_pairs(conditionals, pairs, latent, None)[:-2]

    def compute_log_factors(
        self,
        conditionals: Conditionals,
        pairs: Pairs,
        latent: np.ndarray,
        candidates: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the log density (entries, chains) of each entry, without the base measure.

        The statistics `candidates` (K, nodes, chains) replace those of each entry's own node only.
        """
        rows = self._evaluate_pairs(conditionals, pairs, latent, candidates)
        densities = rows[-1]
        for index, (family, factor_rows) in enumerate(_get_factors(conditionals.family)):
            (psi,) = family.cumulants(rows[factor_rows], 0)
            # The second factor of a hurdle applies to non-zero values only.
            densities -= np.multiply(psi, rows[-2], out=psi) if index else psi
        return densities

    def _evaluate_pairs(
        self,
        conditionals: Conditionals,
        pairs: Pairs,
        latent: np.ndarray,
        candidates: np.ndarray | None,
    ) -> np.ndarray:
        """Return the rows theta, statistic 0 of the site, and the product with all statistics."""
        _, matrices, offsets = conditionals
        replaced = np.full(len(pairs.nodes), -2) if candidates is None else pairs.nodes
        candidates = latent if candidates is None else np.ascontiguousarray(candidates)
        chain_count, (class_count, size, _) = candidates.shape[2], matrices.shape
        rows = np.empty((size + 2, len(pairs.factors), chain_count))
        if chain_count % LANE_COUNT or not latent.flags.c_contiguous:
            message = f"latent must be contiguous, with a multiple of {LANE_COUNT} chains"
            raise InputError(message, "shape_mismatch", expected=LANE_COUNT, actual=chain_count)
        work = TermWorkspace.allocate_arrays(self._term_count, chain_count, class_count)
        arrays = matrices, np.resize(offsets, chain_count), latent, candidates
        fill_rows(rows, work, self._factors, self.layout, pairs._replace(nodes=replaced), *arrays)
        return rows


@lru_cache(maxsize=16)
def _get_factors(family: Family) -> tuple[tuple[Family, slice], ...]:
    """Cache ``family.factors``, which constructs families."""
    return family.factors


def list_entries(matrix: sparse.csr_array, rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the column, the index into `rows` and the value of each entry of some rows."""
    starts, stops = matrix.indptr[rows], matrix.indptr[rows + 1]
    owners = np.arange(len(rows)).repeat(stops - starts)
    entries = np.arange(len(owners)) + (stops - (stops - starts).cumsum())[owners]
    return matrix.indices[entries].astype(np.int64), owners, matrix.data[entries]


def _link_children(
    state: OrderedState, is_target: np.ndarray, is_variable: np.ndarray
) -> tuple[np.ndarray, sparse.csr_array]:
    """Return the targets and their children, and their weights (sites * slots, all sites)."""
    layout, stages = state.structure.layout, state.structure.graph.get_stages(state.site_shape)
    all_sites, matrices = [], []
    for table, fields in state.iter_tables(np.arange(len(state.planes))):
        sites = find_children(table, layout, state.array, stages, state.planes[fields], is_target)
        arrays = list_weights(table, layout, state.array, stages, sites, is_variable)
        all_sites.append(sites)
        matrices.append(sparse.csr_array(arrays, (len(arrays[2]) - 1, len(is_target))))
    return np.concatenate(all_sites), sparse.vstack(matrices, format="csr")
