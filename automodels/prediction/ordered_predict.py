"""The distribution of each site of an ordered model given all other observed sites.

It is proportional to the site's conditional given its parents, times those of its children. A
quadrature rule on the normal scores of the first integrates that product. Where a missing site
enters it, the result is a mixture over draws of the missing sites.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from automodels.compiler.intrinsics import LANE_COUNT
from automodels.data.chunks import split_range
from automodels.data.dimensions import Index, slice_broadcastable
from automodels.data.model_data import ModelData
from automodels.families import Family, Normal
from automodels.families.support import Interval
from automodels.graphs.kernels import color_greedily
from automodels.prediction.factor_graph import FactorGraph, list_entries
from automodels.prediction.factor_kernels import Pairs, sum_rows
from automodels.prediction.missing_sampler import SamplingOptions
from automodels.prediction.missing_sites import group_indices
from automodels.prediction.mixtures import (
    MIN_EFFECTIVE_FRACTION,
    count_summary_rows,
    summarize_samples,
)
from automodels.prediction.ordered_imputation import warn_if_unconverged
from automodels.prediction.ordered_series import Outage, iter_windows
from automodels.prediction.ordered_windows import LatentStates, Window

# Each state of the missing sites takes a whole quadrature, so it counts as this many draws.
_DRAWS_PER_STATE = 6
_EXACT_NODE_COUNT, _MIXTURE_NODE_COUNT = 40, 14
_MAX_SCORE, _MAX_REFINEMENTS = 6.5, 6
# A node is negligible if its log weight is this far below the largest.
_LOG_WEIGHT_RANGE = 12.0
_GRAPH_SITES, _BATCH_SIZE = 1 << 17, 1 << 18
_MAX_RESAMPLED_GROUPS = 4


def iter_ordered_summaries(
    data: ModelData, vector: np.ndarray, levels: np.ndarray, options: SamplingOptions
) -> Iterator[tuple[Index, np.ndarray, int]]:
    """Yield each chunk's index, summaries (rows, 1, ...) and number of undefined sites."""
    state_count = LANE_COUNT * max(options.draws // (_DRAWS_PER_STATE * LANE_COUNT), 1)
    options, counts = options._replace(draws=state_count, is_averaged=True), data.count_missing()
    row_count, unconverged_count = count_summary_rows(data.structure.families[0], levels), 0
    for window in iter_windows(data, vector[None], options, counts, np.ones(counts.shape, bool)):
        shape = counts[window.index].shape + data.dimensions.site_shape
        is_requested = np.ones(shape, bool)
        if data.likelihood_mask is not None:
            is_requested &= slice_broadcastable(data.likelihood_mask, window.index)
        if data.excluded_mask is not None:
            is_requested &= ~data.excluded_mask[0]
        for column in data.covariate_columns:
            is_requested &= ~np.isnan(slice_broadcastable(column, window.index))
        mask = is_requested & (window.is_latent | ~np.isnan(window.values)).reshape(shape)
        summaries = np.full((row_count, 1, *shape), np.nan)
        if isinstance(window, Outage):
            draws = window.draws[mask.ravel()[window.is_latent.ravel()]]
            weights = np.full(draws.shape, 1 / state_count)
            summaries[:, 0, mask] = summarize_samples(
                data.structure.families[0], draws, weights, levels
            )
        else:
            summaries[:, 0, mask] = _summarize_window(
                window, window.sites.reshape(shape)[mask], levels
            )
        unconverged_count += window.unconverged_count
        yield window.index, summaries, int(np.sum(is_requested & np.isnan(summaries[0, 0])))
    warn_if_unconverged(unconverged_count)


def _summarize_window(window: Window, targets: np.ndarray, levels: np.ndarray) -> np.ndarray:
    summaries, is_unreliable = _summarize_targets(window, window.states, targets, levels)
    # Sites with unreliable importance weights are held out instead, in groups that are spread out.
    if len(unreliable := np.flatnonzero(is_unreliable)):
        graph = window.build_graph(targets[:0], targets[unreliable])
        conflicts = graph.incidence @ graph.incidence.T
        colors = color_greedily(conflicts.indptr, conflicts.indices) % _MAX_RESAMPLED_GROUPS
        for group in group_indices(colors):
            states = window.draw_states(
                np.union1d(window.latent, sites := targets[unreliable[group]])
            )
            summaries[:, unreliable[group]] = _summarize_targets(window, states, sites, levels)[0]
    return summaries


def _summarize_targets(
    window: Window, states: LatentStates, targets: np.ndarray, levels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the summaries (rows, targets), and where the importance weights are unreliable."""
    (family,), is_unreliable = window.data.structure.families, np.zeros(len(targets), bool)
    summaries = np.full((count_summary_rows(family, levels), len(targets)), np.nan)
    statistics = np.ascontiguousarray(window.space.family.evaluate_statistics(states.scores))
    for part in split_range(range(len(targets)), 1, _GRAPH_SITES):
        graph = window.build_graph(states.sites, targets[part])
        # The conditionals of missing sites without observed descendants integrate to 1.
        children = graph.children.copy()
        children.data &= ~np.isin(graph.sites, states.barren)[children.indices]
        children.eliminate_zeros()
        nodes = graph.target_nodes
        latent_counts = graph.incidence[: graph.latent_count].sum(axis=0)
        is_latent = nodes < graph.latent_count
        other_counts = children[nodes] @ latent_counts + latent_counts[graph.node_factors[nodes]]
        is_mixture = other_counts > is_latent * (1 + np.diff(children.indptr)[nodes])
        for mask, latent in (
            (~is_mixture, statistics[:, :0, :LANE_COUNT].copy()),
            (is_mixture, statistics),
        ):
            indices = np.flatnonzero(mask & (graph.node_factors[nodes] >= 0))
            quadrature = _Quadrature(window, graph, children, latent)
            size = quadrature.node_count * quadrature.state_count
            for batch in split_range(
                range(len(indices)), size * (1 + 7 * (size < 64)), _BATCH_SIZE
            ):
                scores, weights = quadrature.weigh_values(nodes[indices[batch]])
                values, rows = window.space.to_values(scores), part.start + indices[batch]
                values, flat_weights = values.reshape(len(rows), -1), weights.reshape(len(rows), -1)
                summaries[:, rows] = summarize_samples(family, values, flat_weights, levels)
                sizes = 1 / np.sum(weights.sum(axis=1) ** 2, axis=1)
                is_unreliable[rows] = sizes < MIN_EFFECTIVE_FRACTION * quadrature.state_count
    return summaries, is_unreliable


class _Rule(NamedTuple):
    """Nodes of a quadrature rule, as arrays (sites, nodes, states)."""

    values: np.ndarray
    log_weights: np.ndarray


class _Quadrature:
    """The distributions of target nodes in each state of `latent`, which may have no site."""

    def __init__(
        self, window: Window, graph: FactorGraph, children: sparse.csr_array, latent: np.ndarray
    ) -> None:
        self._graph, self._children, self._latent, self._rng = (
            graph,
            children,
            latent,
            window.options.rng,
        )
        self._conditionals, self._family = (
            window.get_conditionals(np.arange(1)),
            window.space.family,
        )
        self.state_count = latent.shape[2] if latent.size else 1
        self.node_count = _MIXTURE_NODE_COUNT if latent.size else _EXACT_NODE_COUNT

    def weigh_values(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return values (sites, nodes, states), and weights that add up to 1 at each site."""
        family, graph = self._family, self._graph
        theta = graph.compute_theta(self._conditionals, nodes, self._latent)
        theta = theta[:, :, None, : self.state_count]
        is_enumerated = family.is_finite and (
            family.measurement_scale == "nominal" or np.ptp(family.support.grid()) < self.node_count
        )
        points = np.union1d(family.support.grid() if is_enumerated else [], family.atoms)[:, None]
        values = np.broadcast_to(points, (len(nodes), len(points), self.state_count))
        log_weights = family.logp(values, theta) + self._sum_children(nodes, values)
        if not is_enumerated:
            rule = self._integrate_off_atoms(nodes, theta)
            values = np.concatenate([values, rule.values], axis=1)
            log_weights = np.concatenate([log_weights, rule.log_weights], axis=1)
        if self.state_count > 1:
            # The states are conditional on an observed site; dividing by its factors undoes that.
            pairs = Pairs(nodes, graph.node_factors[nodes], np.arange(len(nodes)))
            divisors = graph.compute_log_factors(self._conditionals, pairs, self._latent)
            pairs = Pairs(nodes, *list_entries(self._children, nodes)[:2])
            terms = graph.compute_log_factors(self._conditionals, pairs, self._latent)
            divisors += sum_rows(terms, pairs.owners, len(nodes))
            is_latent = nodes < graph.latent_count
            divisors[is_latent] = special.logsumexp(log_weights[is_latent], axis=1)
            log_weights -= divisors[:, None]
        return values, special.softmax(log_weights, axis=(1, 2))

    def _integrate_off_atoms(self, nodes: np.ndarray, theta: np.ndarray) -> _Rule:
        """Narrow a grid of normal scores until it resolves each site's distribution."""
        family, count = self._family, self.node_count
        shape = len(nodes), count, self.state_count
        values, child_terms, log_weights = np.empty((3, *shape))
        lower = np.full((len(nodes), 1, self.state_count), -_MAX_SCORE)
        spacing, pending = -2 * lower / count, np.arange(len(nodes))
        # The grids of the states interleave.
        steps = np.arange(count)[:, None] + (self._rng.permutation(shape[2]) + 0.5) / shape[2]
        for _ in range(_MAX_REFINEMENTS):
            scores = lower[pending] + spacing[pending] * steps
            values[pending] = x = _compute_quantiles(
                *family.exclude_atoms(theta[:, pending]), scores
            )
            child_terms[pending] = terms = self._sum_children(nodes[pending], x)
            log_weights[pending] = terms = terms - scores**2 / 2 + np.log(spacing[pending])
            is_relevant = terms >= terms.max(axis=1, keepdims=True) - _LOG_WEIGHT_RANGE
            first = np.where(is_relevant, scores, np.inf).min(axis=1, keepdims=True)
            last = np.where(is_relevant, scores, -np.inf).max(axis=1, keepdims=True)
            fractions = np.mean((last - first) / spacing[pending] + 1, axis=(1, 2)) / count
            lower[pending] = np.maximum(first - spacing[pending], -_MAX_SCORE)
            spacing[pending] = (
                np.minimum(last + spacing[pending], _MAX_SCORE) - lower[pending]
            ) / count
            if not len(pending := pending[fractions < 0.4]):
                break
        if step := family.step or family.is_discrete:
            # The trapezoidal rule counts each distinct value once, and those between two nodes.
            edges = np.concatenate([values[:, :1] - step, values, values[:, -1:] + step], axis=1)
            with np.errstate(divide="ignore"):
                log_counts = np.log((edges[:, 2:] - edges[:, :-2]) / (2 * step))
            return _Rule(values, family.logp(values, theta) + log_counts + child_terms)
        off_atom_mass = np.maximum(
            1 - sum(family.mass(atom, theta) for atom in family.atoms), 1e-16
        )
        return _Rule(values, log_weights + np.log(off_atom_mass / np.sqrt(2 * np.pi)))

    def _sum_children(self, nodes: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the sum of the children's log factors at `values` (sites, nodes, states)."""
        pairs = Pairs(nodes, *list_entries(self._children, nodes)[:2])

        def sum_factors(columns: np.ndarray) -> np.ndarray:
            candidates = self._family.evaluate_statistics(columns)
            terms = self._graph.compute_log_factors(
                self._conditionals, pairs, self._latent, candidates
            )
            return sum_rows(terms, pairs.owners, len(nodes))

        sums, count = np.empty(values.shape), values.shape[1]
        if self.state_count > 1:
            for index in range(count):
                sums[:, index] = sum_factors(values[:, index])
        elif count:
            padded = np.pad(values[..., 0], [(0, 0), (0, -count % LANE_COUNT)], "edge")
            sums[..., 0] = sum_factors(padded)[:, :count]
        return np.where(np.isnan(sums), -np.inf, sums)


def _compute_quantiles(family: Family, theta: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the quantiles at normal `scores`."""
    if type(family) is Normal:
        mean, std = family.familiar(theta).values()
        return mean + std * scores
    values = family.quantile(special.ndtr(scores), theta)
    if isinstance(family.support, Interval) and not family.step:
        return np.clip(values, *family.support.inner)
    return values
