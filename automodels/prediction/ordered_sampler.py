"""Draws of the latent sites of a factor graph, given all observed sites.

A site without observed descendants is drawn exactly, from its conditional given its parents. The
others take Metropolis steps. These move the coarse structure of a large missing region slowly, so
the sites enter level by level: the coarse sites first converge given the coarse observations alone,
and each finer level then adds a local correction. Besides single sites, a step moves a *block*: a
coarse site with the descendants that interpolate it, as in multigrid Monte Carlo.
"""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from automodels.data.chunks import split_range
from automodels.families import Family
from automodels.graphs.kernels import color_greedily
from automodels.prediction.factor_graph import Conditionals, FactorGraph, list_entries
from automodels.prediction.factor_kernels import Pairs, sum_rows
from automodels.prediction.missing_sampler import collect_states
from automodels.prediction.missing_sites import group_indices
from automodels.utils.kernel_cache import jit_with_cache

DEFAULT_SWEEPS = 16
MAX_SWEEPS = 256
# The test of convergence compares this many groups of chains.
GROUP_COUNT = 8
_BARREN = -1
_BATCH_SIZE = 1 << 16
# Blocks move in every second sweep. Their weights are truncated in depth and in magnitude.
_BLOCK_INTERVAL, _MAX_BLOCK_DEPTH, _MIN_BLOCK_WEIGHT = 2, 32, 0.02
# Each finer level adds at least 3 to the weights of a block in a missing region. A block with less
# than half of that is held in place by observed sites, and single steps suffice.
_MIN_WEIGHT_PER_LEVEL = 1.5
_TARGET_ACCEPTANCE = 0.4
# A drift counts if it is significant, and its square exceeds this fraction of the variance.
_DRIFT_TOLERANCE, _DRIFT_Z_SCORE = 0.02, 3.0


class Chains(NamedTuple):
    """The `values` (latent sites, chains) and their `statistics` (K, latent sites, chains)."""

    values: np.ndarray
    statistics: np.ndarray


class _Batch(NamedTuple):
    """Blocks of nodes that share no factor. A step moves the `members` in proportion to `weights`.

    `owners` has the block of each member, and `pairs` the first node and the factors of each block.
    """

    pairs: Pairs
    members: np.ndarray
    owners: np.ndarray
    weights: np.ndarray
    scales: np.ndarray
    is_single: bool


class OrderedSampler:
    """Markov chains of the latent nodes of `graph`, except those without a factor.

    Attributes
    ----------
    factor_levels
        The coarsest level at which each factor is needed; the finest is 0. It is -1 for a latent
        site without observed descendants, whose factor integrates to 1.
    sweep_count
        The largest number of sweeps that the finest level took.
    is_unconverged
        The nodes that still drifted after `MAX_SWEEPS` sweeps.
    """

    def __init__(
        self, graph: FactorGraph, stage_levels: np.ndarray, rng: np.random.Generator
    ) -> None:
        self.graph, self._rng, self.sweep_count = graph, rng, 0
        self.factor_levels = np.where(graph.is_defined, stage_levels[graph.stages], _BARREN)
        patterns = [(part.indptr, part.indices) for part in (graph.parents, graph.children)]
        self._depths = _propagate_levels(
            self.factor_levels, graph.site_nodes, graph.node_factors, *patterns
        )
        has_factor = graph.node_factors >= 0
        self._node_levels = np.where(has_factor, self.factor_levels[graph.node_factors], -2)
        self._stage_levels = stage_levels[graph.stages][graph.node_factors]
        self.is_unconverged = np.zeros(graph.latent_count, bool)

    def draw_states(
        self, conditionals: Conditionals, initial: np.ndarray, sweeps: int | None, draws: int
    ) -> np.ndarray:
        """Return values (latent sites, draws): the end of each chain, then later states.

        `initial` (nodes without a factor, chains) has the values of those nodes.
        """
        self._conditionals, family = conditionals, conditionals.family
        self._has_steps = not (family.is_finite or family.step)
        values = np.zeros((self.graph.latent_count, len(conditionals.class_offsets)))
        self._chains = Chains(values, np.zeros((family.size, *values.shape)))
        self._log_factors = np.empty((len(self.factor_levels), values.shape[1]))
        values[: len(initial)] = initial
        self._chains.statistics[:, : len(initial)] = family.evaluate_statistics(initial)
        batches: list[_Batch] = []
        count = DEFAULT_SWEEPS if sweeps is None else sweeps
        for level in np.unique(self.factor_levels[self.factor_levels != _BARREN])[::-1]:
            self._draw_ancestrally(level)
            batches = self._list_batches(self._node_levels >= level, level)
            for pairs in (batch.pairs for batch in batches if batch.is_single):
                densities = self.graph.compute_log_factors(conditionals, pairs, self._statistics)
                self._log_factors[pairs.factors] = densities
            self.sweep_count = max(self.sweep_count, count)
            self._run_sweeps(batches, count // 2, adapts=True)
            if sweeps is None and level == self._finest_level:
                self._run_until_stationary(batches, count // 2)
            else:
                self._run_sweeps(batches, count - count // 2)

        def advance_state(_: np.ndarray, sweep_count: int = 1) -> np.ndarray:
            self._run_sweeps([batch for batch in batches if batch.is_single], sweep_count)
            self._draw_ancestrally(_BARREN)
            return values.copy()

        return collect_states(advance_state(values, 0), advance_state, draws, axis=1)

    @property
    def _statistics(self) -> np.ndarray:
        return self._chains.statistics

    @cached_property
    def _finest_level(self) -> int:
        return self.factor_levels[self.factor_levels != _BARREN].min()

    def _draw_ancestrally(self, level: int) -> None:
        """Draw the nodes of one level, each given its parents."""
        nodes, chain_count = np.flatnonzero(self._node_levels == level), self._statistics.shape[2]
        for group in group_indices(self._depths[nodes]):
            for part in split_range(range(len(group)), chain_count, _BATCH_SIZE):
                batch = nodes[group[part]]
                theta = self.graph.compute_theta(self._conditionals, batch, self._statistics)
                drawn = self._draw_values(self._conditionals.family, theta)
                self._chains.values[batch], self._statistics[:, batch] = drawn

    def _draw_values(self, family: Family, theta: np.ndarray) -> Chains:
        key = int(self._rng.integers(1 << 63))
        values, statistics = family.sample(theta.reshape(len(theta), -1), key)
        return Chains(values.reshape(theta.shape[1:]), statistics.reshape(theta.shape))

    def _list_batches(self, mask: np.ndarray, level: int) -> list[_Batch]:
        """Return a move of each node in `mask`, then of each coarse one with its descendants."""
        nodes = np.flatnonzero(mask)
        sites = sparse.eye_array(len(mask), format="csr")[nodes]
        batches = self._color_blocks(nodes, sites, level, is_single=True)
        if not self._has_steps:
            return batches
        pivots = nodes[self._stage_levels[nodes] > level]
        step = self.graph.interpolation_weights @ sparse.diags_array(mask * 1.0)
        blocks = change = sparse.eye_array(len(mask), format="csr")[pivots]
        for _ in range(_MAX_BLOCK_DEPTH):
            change = change @ step
            change.data[abs(change.data) < _MIN_BLOCK_WEIGHT] = 0
            change.eliminate_zeros()
            if not change.nnz:
                break
            blocks = blocks + change
        is_large = blocks.sum(axis=1) > 1 + _MIN_WEIGHT_PER_LEVEL * (
            self._stage_levels[pivots] - level
        )
        for rows in group_indices(self._stage_levels[pivots]):
            if len(rows := rows[is_large[rows]]):
                batches += self._color_blocks(pivots[rows], blocks[rows], level, is_single=False)
        return batches

    def _color_blocks(
        self, pivots: np.ndarray, blocks: sparse.csr_array, level: int, is_single: bool
    ) -> list[_Batch]:
        """Partition the rows of `blocks`, such that those of one batch share no factor."""
        incidence = self._build_incidence(blocks, level)
        conflicts, batches = incidence @ incidence.T, []
        sizes = np.diff(incidence.indptr) * self._chains.values.shape[1]
        for group in group_indices(color_greedily(conflicts.indptr, conflicts.indices)):
            for part in split_range(range(len(group)), int(sizes[group].mean()), _BATCH_SIZE):
                rows = group[part]
                pairs = Pairs(pivots[rows], *list_entries(incidence, rows)[:2])
                members, owners, weights = list_entries(blocks, rows)
                batches.append(
                    _Batch(pairs, members, owners, weights, np.ones(len(rows)), is_single)
                )
        return batches

    def _build_incidence(self, blocks: sparse.csr_array, level: int) -> sparse.csr_array:
        """Return the pattern (blocks, factors) of the factors that each row of `blocks` changes."""
        incidence = blocks.astype(bool) @ self.graph.incidence
        incidence.data &= self.factor_levels[incidence.indices] >= level
        incidence.eliminate_zeros()
        return incidence

    def _run_sweeps(self, batches: list[_Batch], count: int, adapts: bool = False) -> None:
        """Propose a draw given the parents at every node, and a step of every block."""
        family, (values, statistics) = self._conditionals.family, self._chains
        singles = [batch for batch in batches if batch.is_single]
        for batch in (
            batch
            for index in range(count)
            for batch in (singles if index % _BLOCK_INTERVAL else batches)
        ):
            theta = self.graph.compute_theta(self._conditionals, batch.pairs.nodes, statistics)
            if batch.is_single:
                self._accept_candidates(batch, self._draw_values(family, theta), None)
            if not self._has_steps:
                continue
            # The difference of two draws is symmetric, and has the scale of the conditional.
            current, arguments = values[batch.members], family.exclude_atoms(theta)
            steps = self._draw_values(*arguments).values - self._draw_values(*arguments).values
            steps = steps[batch.owners] * (batch.scales[batch.owners] * batch.weights)[:, None]
            steps *= (is_movable := ~_is_on_atom(family, current))
            moved = current + (steps.round() if family.is_discrete else steps)
            ratios = family.evaluate_base_measure(moved) - family.evaluate_base_measure(current)
            ratios[is_movable & _is_on_atom(family, moved)] = np.nan
            candidates = Chains(moved, family.evaluate_statistics(moved))
            is_accepted = self._accept_candidates(batch, candidates, ratios)
            if adapts:
                is_trial = sum_rows(is_movable * 1.0, batch.owners, len(is_accepted)) > 0
                errors = np.sum((is_accepted - _TARGET_ACCEPTANCE) * is_trial, axis=1)
                batch.scales[:] *= np.exp(2 * errors / (is_trial.sum(axis=1) + 2))

    def _accept_candidates(
        self, batch: _Batch, candidates: Chains, log_ratios: np.ndarray | None
    ) -> np.ndarray:
        """Take a Metropolis step, and return the mask (blocks, chains) of the accepted ones.

        `log_ratios` is the change of the base measure under a symmetric proposal, or None for a
        draw given the parents, whose own factor cancels.
        """
        shape = len(batch.scales), candidates.values.shape[1]
        _swap_values(self._chains, batch.members, candidates)
        with np.errstate(invalid="ignore", over="ignore"):
            densities = self.graph.compute_log_factors(
                self._conditionals, batch.pairs, self._statistics
            )
        margins = self._rng.standard_exponential(shape)
        cancelled = self.graph.node_factors[batch.pairs.nodes]
        if log_ratios is not None:
            margins += sum_rows(log_ratios, batch.owners, shape[0])
            cancelled[:] = -1
        arrays = self._chains, self._log_factors, candidates, densities, margins
        _restore_rejected(batch, cancelled, *arrays)
        return margins > 0

    def _run_until_stationary(self, batches: list[_Batch], count: int) -> None:
        """Double the run length in each connected component, until its means are stationary."""
        level, total, mask = self._finest_level, count, self._node_levels >= self._finest_level
        sites = sparse.eye_array(len(mask), format="csr")[nodes := np.flatnonzero(mask)]
        incidence = self._build_incidence(sites, level)
        components = connected_components(incidence @ incidence.T, directed=False)[1]
        while True:
            before = self._statistics[:, nodes]
            self._run_sweeps(batches, total, adapts=total > count)
            self.sweep_count = max(self.sweep_count, total := 2 * total)
            is_drifting = _find_drift(before, self._statistics[:, nodes], components)
            mask[nodes], nodes, components = (
                is_drifting,
                nodes[is_drifting],
                components[is_drifting],
            )
            if not len(nodes) or total >= MAX_SWEEPS:
                self.is_unconverged[nodes] = True
                return
            batches = self._list_batches(mask, level)


def _is_on_atom(family: Family, values: np.ndarray) -> np.ndarray:
    return reduce(np.logical_or, map(values.__eq__, family.atoms), np.zeros(values.shape, bool))


def _find_drift(before: np.ndarray, after: np.ndarray, components: np.ndarray) -> np.ndarray:
    """Return the nodes of the `components` whose mean statistics (K, nodes, chains) changed.

    Chains are independent, so the product of the changes in two groups of chains has the square of
    the drift as its mean, and is symmetric about 0 without one.
    """
    size = before.shape[2] // GROUP_COUNT
    scales = np.sqrt((before.var(axis=2) + after.var(axis=2)) / 2)[..., None]
    changes = (after - before)[..., : size * GROUP_COUNT] / np.where(scales > 1e-9, scales, np.inf)
    changes = changes.reshape(*before.shape[:2], GROUP_COUNT, size).mean(axis=3)
    products = np.array(
        [
            np.bincount(components, (changes[..., first] * changes[..., second]).mean(axis=0))
            for first in range(GROUP_COUNT)
            for second in range(first)
        ]
    )
    is_significant = products.sum(axis=0) > _DRIFT_Z_SCORE * np.linalg.norm(products, axis=0)
    is_large = products.mean(axis=0) > _DRIFT_TOLERANCE * np.bincount(components)
    return (is_significant & is_large)[components]


@jit_with_cache(nogil=True, _nrt=False)
def _swap_values(chains: Chains, members: np.ndarray, candidates: Chains) -> None:
    for index, node in enumerate(members):
        for row in range(-1, len(chains.statistics)):
            first = chains.values[node] if row < 0 else chains.statistics[row, node]
            second = candidates.values[index] if row < 0 else candidates.statistics[row, index]
            for chain in range(len(first)):
                first[chain], second[chain] = second[chain], first[chain]


@jit_with_cache(nogil=True, _nrt=False)
def _restore_rejected(
    batch: _Batch,
    cancelled: np.ndarray,
    chains: Chains,
    log_factors: np.ndarray,
    previous: Chains,
    densities: np.ndarray,
    margins: np.ndarray,
) -> None:
    """Add the change of the log factors to `margins`, and accept the blocks with a positive one."""
    factors, owners = batch.pairs.factors, batch.pairs.owners
    for pair, factor in enumerate(factors):
        if factor != cancelled[owners[pair]]:
            new, old, margin = densities[pair], log_factors[factor], margins[owners[pair]]
            for chain in range(len(margin)):
                margin[chain] += new[chain] - old[chain]
    for pair, factor in enumerate(factors):
        _copy_values(log_factors[factor], densities[pair], margins[owners[pair]], True)
    for index, node in enumerate(batch.members):
        margin = margins[batch.owners[index]]
        _copy_values(chains.values[node], previous.values[index], margin, False)
        for row in range(len(chains.statistics)):
            _copy_values(
                chains.statistics[row, node], previous.statistics[row, index], margin, False
            )


@jit_with_cache(nogil=True, _nrt=False, forceinline=True)
def _copy_values(
    target: np.ndarray, source: np.ndarray, margins: np.ndarray, is_accepted: bool
) -> None:
    for index in range(len(margins)):
        new, old = source[index], target[index]
        target[index] = new if (margins[index] > 0) == is_accepted else old


@jit_with_cache(nogil=True)
def _propagate_levels(
    levels: np.ndarray,
    site_nodes: np.ndarray,
    node_factors: np.ndarray,
    parents: tuple[np.ndarray, np.ndarray],
    children: tuple[np.ndarray, np.ndarray],
) -> np.ndarray:
    """Turn the `levels` of the factors' stages into `factor_levels`; return the nodes' depths."""
    waiting, depths = np.diff(parents[0]), np.zeros(len(node_factors), np.int64)
    # Kahn's topological sort; a factor is no coarser than any of its parents.
    order = [node for node, factor in enumerate(node_factors) if factor < 0 or not waiting[factor]]
    position = 0
    while position < len(order):
        node, position = order[position], position + 1
        for factor in children[1][children[0][node] : children[0][node + 1]]:
            if node_factors[node] >= 0:
                levels[factor] = min(levels[factor], levels[node_factors[node]])
            waiting[factor] -= 1
            if site_nodes[factor] >= 0 and not waiting[factor]:
                depths[site_nodes[factor]] = depths[node] + 1
                order.append(site_nodes[factor])
    # A latent site is needed with its first observed descendant.
    for node in order[::-1]:
        if node_factors[node] >= 0:
            level = _BARREN
            for factor in children[1][children[0][node] : children[0][node + 1]]:
                level = max(level, levels[factor])
            levels[node_factors[node]] = level
    return depths
