"""Drawing the missing values of a series conditional on later times too.

With lagged terms, the full conditional of a missing site is its conditional times those of its
dependents one step later. That is not in the family, so Metropolis steps propose from the first
factor and accept by the others. The chains start from draws conditional on the past.

If the sites of one time also interact, the normalizing constant of the later field is intractable,
and the same product of conditionals, its pseudo-likelihood, replaces its likelihood.
"""

import math

import numpy as np
from scipy import sparse

from automodels.conditionals.numeric import compute_log_density
from automodels.exceptions import ConvergenceError
from automodels.graphs import Graph
from automodels.prediction.missing_sampler import (
    MissingSiteSampler,
    SamplingOptions,
    collect_states,
)
from automodels.prediction.missing_sites import MissingSites, group_indices
from automodels.simulation.convergence import estimate_burn_in
from automodels.utils.kernel_cache import jit_with_cache

_MIN_BURN_IN, _MAX_BURN_IN = 16, 2048
_STATES_PER_BURN_IN = 8
# A mean change is drift if it exceeds both this z-score and this fraction of the typical change.
_DRIFT_Z_SCORE, _DRIFT_FRACTION = 3.0, 0.01


def draw_missing_values(
    missing: MissingSites, vector: np.ndarray, options: SamplingOptions
) -> np.ndarray:
    """Return values (layers, missing sites, draws), conditional on all observed sites."""
    if (
        not missing.structure.is_autoregressive
        or np.isnan(missing.values[:, missing.lagged_dependents.nonzero()[0]]).all()
    ):
        return MissingSiteSampler(missing, vector, options).draw_sites()[0]
    sampler = MissingSiteSampler(missing, vector, options._replace(draws=options.chain_count))
    chain = SmoothingChain(sampler)
    if (burn_in := options.sweeps) is None:
        chain.advance(_MIN_BURN_IN)
        try:
            burn_in = estimate_burn_in(chain.advance_and_test, _MIN_BURN_IN, _MAX_BURN_IN)
        except ConvergenceError:
            if options.is_averaged:
                return np.full((*missing.is_missing.shape, options.draws), np.nan)
            raise

    def advance_state(_: np.ndarray) -> np.ndarray:
        chain.advance(math.ceil(burn_in / _STATES_PER_BURN_IN))
        return chain.read_values()

    # The chains continue after the test, so that the stopping rule does not bias the draws.
    chain.advance(burn_in)
    return collect_states(chain.read_values(), advance_state, options.draws, axis=2)


class SmoothingChain:
    """One Metropolis chain per draw of `sampler`. Nodes are missing sites and dependents."""

    def __init__(self, sampler: MissingSiteSampler) -> None:
        missing, vector = sampler.missing, sampler.vector
        self._structure, self._rng = missing.structure, sampler.options.rng
        self._values, statistics = sampler.draw_sites()
        nodes = np.union1d(missing.sites, missing.lagged_dependents.nonzero()[0])
        self._missing_nodes = np.searchsorted(nodes, missing.sites)
        self._effects = [missing.build_effect_matrix(vector, nodes, lag).tocsc() for lag in (0, 1)]
        size, _, draws = statistics.shape
        effect = (self._effects[0] + self._effects[1]) @ statistics.reshape(-1, draws)
        self._theta = effect.reshape(size, -1, draws) + sampler.known_theta[:, nodes, None]
        observed = np.nan_to_num(self._structure.evaluate_statistics(missing.values[:, nodes]))
        self._statistics = np.repeat(observed[..., None], draws, axis=2)
        self._statistics[:, self._missing_nodes] = statistics

        # Theta is NaN without a covariate, and the statistics where no value could be drawn.
        is_defined = ~np.isnan(self._theta + self._statistics).any(axis=(0, 2))
        self._is_included = ~missing.excluded_mask[:, nodes] & is_defined
        if (mask := missing.data.likelihood_mask) is not None:
            is_in_likelihood = np.broadcast_to(mask, missing.data.dimensions.shape).flat[nodes]
            self._is_included &= is_in_likelihood | np.isnan(missing.values[:, nodes])
        self._dependents = missing.lagged_dependents[nodes].tocsc()

        # Sites are updated together unless they are neighbors or have a dependent in common.
        # Successive times have different colors, so conflicts arise only within one time.
        conflicts = self._dependents.T @ self._dependents + missing.all_edges + missing.all_edges.T
        conflict_graph = Graph(sparse.triu(conflicts, k=1), oriented=True)
        colors = conflict_graph.compute_colors(missing.sites.shape)
        is_free = self._is_included[:, self._missing_nodes] & missing.is_missing
        self._color_classes = [
            (layer_index, members[mask[members]])
            for members in group_indices(2 * colors + missing.field_indices % 2)
            for layer_index, mask in enumerate(is_free)
            if mask[members].any()
        ]

    def advance(self, steps: int) -> None:
        """Make `steps` proposals for every missing value."""
        for _ in range(steps):
            for layer_index, members in self._color_classes:
                self._update_sites(layer_index, members)

    def compute_statistics(self) -> np.ndarray:
        """Return the nodes' statistics and log conditionals, shape (K + 1, nodes, draws)."""
        density = self._sum_layers(self._theta, self._statistics, self._is_included[..., None])
        return np.nan_to_num(np.concatenate([self._statistics, density[None]]))

    def read_values(self) -> np.ndarray:
        """Return the current values, shape (layers, missing sites, draws)."""
        return self._values.copy()

    def advance_and_test(self, steps: int) -> str | None:
        """Advance by `steps`, and describe a significant mean change, if there is one."""
        before = self.compute_statistics()
        self.advance(steps)
        changes = self.compute_statistics() - before
        max_z_score = max(_DRIFT_Z_SCORE, _DRIFT_FRACTION * np.sqrt(changes[0].size))
        totals, norms = abs(changes.sum(axis=(1, 2))), np.linalg.norm(changes, axis=(1, 2))
        is_drifting = (totals > max_z_score * norms).any()
        return "the missing values still drift toward the later times" if is_drifting else None

    def _update_sites(self, layer_index: int, members: np.ndarray) -> None:
        layer = self._structure.layers[layer_index]
        theta = self._theta[layer.rows, self._missing_nodes[members]]
        key = int(self._rng.integers(1 << 63))
        proposals, statistics = layer.family.sample(theta.reshape(len(theta), -1), key)
        change = statistics.reshape(theta.shape)
        change -= self._statistics[layer.rows, self._missing_nodes[members]]
        # Most proposals for a site at an atom are that atom, and need no acceptance test.
        is_changed = change.any(axis=0)
        (indices, draws), change = is_changed.nonzero(), change[:, is_changed]
        changed, is_accepted = members[indices], ~is_changed

        nodes, proposal_indices = self._dependents[:, changed].nonzero()
        index, is_included = np.s_[:, nodes, draws[proposal_indices]], self._is_included[:, nodes]
        old_theta, dependent_statistics = self._theta[index], self._statistics[index]
        self._update_theta(1, layer.rows, changed, draws, change)
        log_ratios = self._sum_layers(self._theta[index], dependent_statistics, is_included)
        log_ratios -= self._sum_layers(old_theta, dependent_statistics, is_included)
        log_ratios = np.bincount(proposal_indices, log_ratios, len(changed))
        accepted = log_ratios > -self._rng.standard_exponential(len(changed))
        is_accepted[is_changed] = accepted

        self._theta[index] = np.where(accepted[proposal_indices], self._theta[index], old_theta)
        changed, draws, change = changed[accepted], draws[accepted], change[:, accepted]
        self._update_theta(0, layer.rows, changed, draws, change)
        self._statistics[layer.rows, self._missing_nodes[changed], draws] += change
        self._values[layer_index, members] = np.where(
            is_accepted, proposals.reshape(is_accepted.shape), self._values[layer_index, members]
        )

    def _update_theta(
        self, lag: int, rows: slice, members: np.ndarray, draws: np.ndarray, change: np.ndarray
    ) -> None:
        """Apply the terms of `lag` to a `change` (k, n) of the statistics at (members, draws)."""
        columns = np.arange(rows.start, rows.stop)[:, None] * len(self._missing_nodes) + members
        matrix = self._effects[lag]
        theta = self._theta.reshape(-1, self._theta.shape[-1], copy=False)
        _add_columns(matrix.indptr, matrix.indices, matrix.data, columns, draws, change, theta)

    def _sum_layers(
        self, theta: np.ndarray, statistics: np.ndarray, is_included: np.ndarray
    ) -> np.ndarray:
        """Return the sum of the included layers' log conditionals, without base measures."""
        total = np.zeros(theta.shape[1:])
        for layer, mask in zip(self._structure.layers, is_included, strict=True):
            density = compute_log_density(layer.family, theta[layer.rows], statistics[layer.rows])
            np.add(total, density, out=total, where=mask)
        return total


@jit_with_cache(nogil=True)
def _add_columns(
    indptr: np.ndarray,
    rows: np.ndarray,
    weights: np.ndarray,
    columns: np.ndarray,
    targets: np.ndarray,
    factors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add multiples of a CSC matrix's `columns` (k, n) to the columns `targets` of `out`."""
    for statistic, proposal in np.ndindex(columns.shape):
        column, factor = columns[statistic, proposal], factors[statistic, proposal]
        for entry in range(indptr[column], indptr[column + 1] if factor else 0):
            out[rows[entry], targets[proposal]] += weights[entry] * factor
