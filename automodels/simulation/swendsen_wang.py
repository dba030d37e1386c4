"""Swendsen-Wang cluster moves on indicators, with any alpha, fixed sites and either sign of beta.

With spins s = 2z - 1, an edge's energy c z z' is c (s s' + s + s' + 1) / 4. An edge whose spins
agree with the sign of c is bonded with probability 1 - exp(-|c| / 2), and each cluster is then
flipped by a Gibbs step in the remaining one-site terms, which include those of fixed neighbours.
"""

import math

import numpy as np

from automodels.compiler.intrinsics import inlined
from automodels.compiler.rng import random_stream, random_uniform
from automodels.compiler.special import sigmoid
from automodels.simulation.batch import FieldBatch, draw_key
from automodels.simulation.binary import BinaryChain
from automodels.simulation.binary_kernels import kernel, sweep_indicators
from automodels.simulation.memory_layout import (
    DENSE,
    FROZEN,
    DensePhases,
    SparsePhases,
    copy_aligned,
)

# These cost less than the cluster move, and mix the small scales, at which it is slow.
SWEEPS_PER_MOVE = 16
_FIRST_TEMPERED_MOVE = 128
_TEMPERATURES_PER_MOVE = 4


class ClusterChain(BinaryChain):
    """A chain whose step is a cluster move followed by Gibbs sweeps."""

    def __init__(self, batch: FieldBatch, seed: np.uint64) -> None:
        super().__init__(batch, seed)
        self._move_count = 0
        self._compute_one_site_terms(batch)

    def _load_parameters(self, batch: FieldBatch) -> None:
        super()._load_parameters(batch)
        self._compute_one_site_terms(batch)

    def _compute_one_site_terms(self, batch: FieldBatch) -> None:
        """Store the log-odds of each cell when every free neighbour is 1/2."""
        is_frozen = self._sampler.roles[batch.layout.cells] == FROZEN
        term = batch.law.compute_neighbor_term(np.where(is_frozen, self.compute_statistics(), 0.5))
        self._logits = self._sampler.rule.logits + batch.layout.scatter_sites(term)[0]

    def _run_steps(self, steps: int) -> None:
        """Run `steps` cluster moves, each with its Gibbs sweeps."""
        state, roles, layout = self._state[0], self._sampler.roles, self.batch.layout
        coefficients = self._sampler.rule.coefficients
        for _ in range(steps):
            parents = np.arange(len(state), dtype=np.uint32)
            stream = (~self._key, self._move_count)
            _bond_edges(parents, state, roles, layout.dense, layout.sparse, coefficients, *stream)
            _flip_clusters(parents, state, roles, self._logits * (1.0 - 2.0 * state), *stream)
            self._move_count += 1
            super()._run_steps(SWEEPS_PER_MOVE)
            # Only a long run needs this, and at powers of two it at most doubles the cost.
            if self._move_count >= _FIRST_TEMPERED_MOVE and self._move_count.bit_count() == 1:
                self.run_tempered_transition(_TEMPERATURES_PER_MOVE * self._move_count)

    def run_tempered_transition(self, level_count: int) -> None:
        """Propose each field's opposite phase by a tempered transition (Neal, 1996).

        Where the boundary favours one phase and the interior the other, no cluster move leads
        between them. Without one-site terms the two are symmetric. So those terms are scaled to 0
        in `level_count` steps, all spins flipped, and the terms restored, with the sweeps reversed.
        """
        sampler, layout = self._sampler, self.batch.layout
        rng = np.random.default_rng([int(self._key), self._move_count])
        key, phase_count = draw_key(rng), layout.phase_count
        proposal, logits = copy_aligned(self._state), np.empty_like(self._logits)
        rule = sampler.rule._replace(logits=logits, table=np.empty(0))
        inputs = (proposal, sampler.roles, layout.dense, layout.sparse, rule, key)

        def run_sweep(level: int, first_phase: int, count: int) -> None:
            np.multiply(self._logits, -level / level_count, out=logits)
            np.add(logits, sampler.rule.logits, out=logits)
            sweep_indicators(*inputs, first_phase, count, 0, layout.dense.length, 0)

        totals = np.zeros(len(logits), np.int32)
        for level in range(1, level_count + 1):
            totals -= proposal[0]
            run_sweep(level, level * phase_count, phase_count)
        proposal ^= sampler.roles != FROZEN
        for level in range(level_count, 0, -1):
            run_sweep(level, -level * phase_count - 1, -phase_count)
            totals += proposal[0]
        log_ratios = (self._logits[layout.cells] * totals[layout.cells]).sum(axis=1) / level_count
        accepted = layout.cells[log_ratios > -rng.exponential(size=len(log_ratios))]
        self._state[0, accepted] = proposal[0, accepted]


@kernel
def _bond_edges(
    parents: np.ndarray,
    state: np.ndarray,
    roles: np.ndarray,
    dense: DensePhases,
    sparse: SparsePhases,
    coefficients: np.ndarray,
    key: np.uint64,
    move: int,
) -> None:
    """Join the ends of the bonded edges in a forest. Each edge is taken from its lower cell."""
    stream, counter = random_stream(key, 2 * move), 0
    bonded = np.empty(dense.length, np.bool_)
    for phase, start in enumerate(dense.starts):
        for link, shift in enumerate(dense.shifts[phase]):
            coefficient = coefficients[link // 2]
            if shift < 0 or coefficient == 0:
                continue
            probability = _compute_bond_probability(coefficient)
            sites, other = state[start:], state[start + shift :]
            site_roles, other_roles = roles[start:], roles[start + shift :]
            for i in range(dense.length):
                is_free = (site_roles[i] == DENSE) & (other_roles[i] != FROZEN)
                is_satisfied = (sites[i] == other[i]) == (coefficient > 0)
                bonded[i] = (
                    is_free & is_satisfied & (random_uniform(stream, counter + i) < probability)
                )
            counter += dense.length
            for i in range(dense.length):
                if bonded[i]:
                    _merge_trees(parents, start + i, start + shift + i)
    for row, cell in enumerate(sparse.cells):
        for edge in range(sparse.pointers[row], sparse.pointers[row + 1]):
            neighbor, coefficient = sparse.neighbors[edge], coefficients[sparse.links[edge] // 2]
            is_free = (roles[cell] != FROZEN) & (roles[neighbor] != FROZEN)
            is_satisfied = (state[cell] == state[neighbor]) == (coefficient > 0)
            if (neighbor > cell) & is_free & is_satisfied:
                weight = sparse.weights[edge] if len(sparse.weights) else 1.0
                probability = _compute_bond_probability(weight * coefficient)
                if random_uniform(stream, counter + edge) < probability:
                    _merge_trees(parents, cell, neighbor)


@kernel
def _flip_clusters(
    parents: np.ndarray,
    state: np.ndarray,
    roles: np.ndarray,
    logits: np.ndarray,
    key: np.uint64,
    move: int,
) -> None:
    """Flip each tree at random; `logits` are the sites' terms of the log-odds of a flip.

    A parent precedes its children, so a descending pass sums the log-odds at the roots, and an
    ascending pass propagates the decisions.
    """
    stream = random_stream(key, 2 * move + 1)
    for cell in range(len(state) - 1, -1, -1):
        logits[parents[cell]] += logits[cell] * (parents[cell] != cell)
    flips = np.empty(len(state), np.bool_)
    for cell in range(len(state)):
        flips[cell] = (roles[cell] != FROZEN) & (
            random_uniform(stream, cell) < sigmoid(logits[cell])
        )
    for cell in range(len(state)):
        flips[cell] = flips[parents[cell]]
        state[cell] ^= flips[cell]


@inlined
def _compute_bond_probability(coefficient: float) -> float:
    return -math.expm1(-abs(coefficient) / 2)


@inlined
def _merge_trees(parents: np.ndarray, first: int, second: int) -> None:
    """Merge two trees by Rem's algorithm, which keeps every parent at or below its child."""
    upper, lower = np.uint32(first), np.uint32(second)
    while parents[upper] != parents[lower]:
        if parents[upper] < parents[lower]:
            upper, lower = lower, upper
        parent = parents[upper]
        parents[upper] = parents[lower]
        if parent == upper:
            break
        upper = parent
