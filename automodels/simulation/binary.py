"""Gibbs and perfect sampling of fields that interact only through a 0/1 statistic.

Only that indicator is swept. The values are conditionally independent, and are drawn on reading.
"""

from itertools import pairwise

import numpy as np

from automodels.exceptions import InputError
from automodels.simulation.batch import FieldBatch, Init, draw_key
from automodels.simulation.binary_kernels import UpdateRule, sweep_indicators
from automodels.simulation.chain import Chain
from automodels.simulation.memory_layout import ALIGNMENT, MemoryLayout, copy_aligned, split_range
from automodels.utils.threads import get_thread_count, run_threaded

_MAX_TABLE_SIZE = 256
_SITES_PER_THREAD = 1 << 17
# Python handles interrupts only between calls of the kernel, so the work of one call is limited.
_UPDATES_PER_CALL = 1 << 27
_COALESCENCE_SWEEP_LIMITS = (8, 4096)
# Below this many updates, stopping a pilot run early saves little time.
_EARLY_STOP_UPDATES = 1 << 22


class BinarySampler:
    """The transitions of a batch's indicators, on states of shape (chains, cells)."""

    def __init__(self, batch: FieldBatch) -> None:
        if not batch.law.is_indicator_only:
            message = "this sampler needs sites that interact by an indicator alone"
            raise InputError(message, "unsupported_model")
        self.batch, self.family, self.roles = batch, batch.law.families[0], batch.compute_roles(0)
        logits = self.family.indicator_logit(batch.alpha)
        logits = logits.ravel() if logits.size == 1 else batch.layout.scatter_sites(logits[None])[0]
        self.rule = _build_update_rule(logits, batch.law.beta[:, 0, 0].copy(), batch.layout)

    def create_state(self, init: Init, rng: np.random.Generator) -> np.ndarray:
        """Return the initial state of one chain."""
        batch, roles = self.batch, self.batch.layout.roles
        if isinstance(init, np.ndarray):
            state = self._scatter_indicators(init)
        elif init == "random":
            words = rng.bit_generator.random_raw(len(roles) // 64 + 1)
            state = np.unpackbits(words.view(np.uint8), count=len(roles))[None] & (roles > 0)
        else:
            state = np.minimum(roles, np.uint8(init == "full"))[None]
        if batch.fixed is not None or batch.excluded_mask is not None:
            state &= self.roles > 0
        if batch.fixed is not None:
            state |= self._scatter_indicators(batch.fixed)
        return copy_aligned(state)

    def _scatter_indicators(self, values: np.ndarray) -> np.ndarray:
        indicators = self.family.evaluate_statistics(values)[0] == 1
        return self.batch.layout.scatter_sites(indicators.view(np.uint8))

    def run_sweeps(self, state: np.ndarray, key: np.uint64, first: int, sweeps: int) -> None:
        """Run the sweeps numbered from `first`; `key` and the number determine the random bits."""
        layout, site_count = self.batch.layout, self.batch.site_count
        length, halo = layout.dense.length, layout.halo_width
        thread_count = 1
        if site_count >= 2 * _SITES_PER_THREAD:
            thread_count = min(get_thread_count(), site_count // _SITES_PER_THREAD)
        stride = max(1, _UPDATES_PER_CALL * layout.phase_count // site_count)
        inputs = (state, self.roles, layout.dense, layout.sparse, self.rule, key)
        start, stop = first * layout.phase_count, (first + sweeps) * layout.phase_count
        if thread_count == 1:
            for phase in range(start, stop, stride):
                sweep_indicators(*inputs, phase, min(stride, stop - phase), 0, length, 0)
            return
        # Trapezoid tiling: each thread runs many phases on a range that shrinks by the halo, so it
        # needs nothing from the others. Then the remaining triangles around the cuts are filled.
        cuts = [low - low % ALIGNMENT for low, _ in split_range(0, length, thread_count)]
        ranges = list(pairwise([*cuts, length]))
        stride = min(stride, 1 + min(high - low for low, high in ranges) // (2 * halo))
        for phase in range(start, stop, stride):
            task = (*inputs, phase, min(stride, stop - phase))
            run_threaded(sweep_indicators, [(*task, low, high, halo) for low, high in ranges])
            if stride > 1:
                run_threaded(sweep_indicators, [(*task, cut, cut, -halo) for cut in cuts])

    def draw_values(self, state: np.ndarray, key: np.uint64, values: np.ndarray) -> None:
        """Draw values (1, fields, sites) conditionally on the first chain's indicators."""
        cells, alpha = self.batch.layout.cells, self.batch.alpha
        if alpha[0].size > 1:
            alpha = np.broadcast_to(alpha, (len(alpha), *cells.shape))
        alpha, cells = alpha.reshape(len(alpha), -1), cells.ravel()
        flat = values.reshape(-1, copy=False)

        def draw_block(first: int) -> None:
            block = slice(first, first + _SITES_PER_THREAD)
            theta = alpha if alpha.shape[1] == 1 else alpha[:, block]
            indicators = state[0].take(cells[block], mode="clip")
            flat[block] = self.family.sample_given_indicator(indicators, theta, int(key), first)

        run_threaded(draw_block, [(first,) for first in range(0, len(flat), _SITES_PER_THREAD)])

    def draw_perfectly(self, sweeps: int, rng: np.random.Generator, values: np.ndarray) -> int:
        """Draw exact `values` by coupling from the past (Propp and Wilson, 1996).

        Two chains bound all others from below and above, for interactions of either sign. If they
        coalesce by time 0, every start in the infinite past leads to that state. The start time
        doubles from `sweeps`, and the final one is returned.
        """
        initial_bounds, key = self._create_bounds(rng), draw_key(rng)
        while True:
            bounds = copy_aligned(initial_bounds)
            self.run_sweeps(bounds, key, -sweeps, sweeps)
            if np.array_equal(bounds[0], bounds[1]):
                self.draw_values(bounds, draw_key(rng), values)
                self.batch.apply_conditions(values)
                return sweeps
            sweeps *= 2

    def estimate_coalescence_time(self, rng: np.random.Generator) -> int | None:
        """Return the sweeps after which the bounding chains coalesced; None if they stalled.

        Its random numbers are not reused: abandoning the run that is returned would favour
        the states that coalesce quickly.
        """
        bounds, key = self._create_bounds(rng), draw_key(rng)
        sweeps, max_sweeps = _COALESCENCE_SWEEP_LIMITS
        completed, distance = 0, self.batch.site_count
        while sweeps <= max_sweeps:
            self.run_sweeps(bounds, key, completed, sweeps - completed)
            previous, distance = distance, int(np.count_nonzero(bounds[0] != bounds[1]))
            if distance == 0:
                return sweeps
            if distance > 0.9 * previous and sweeps * self.batch.site_count > _EARLY_STOP_UPDATES:
                break
            completed, sweeps = sweeps, 2 * sweeps
        return None

    def _create_bounds(self, rng: np.random.Generator) -> np.ndarray:
        lower = self.create_state("empty", rng)
        return copy_aligned(np.concatenate([lower, lower | (self.roles > 0)]))


class BinaryChain(Chain):
    """A Gibbs chain on the indicators."""

    def __init__(self, batch: FieldBatch, seed: np.uint64) -> None:
        super().__init__(batch, seed)
        self._sampler, self._sweep_count = BinarySampler(batch), 0
        self._key, self._value_key = draw_key(self._rng), draw_key(self._rng)
        self._state = self._sampler.create_state(batch.init, self._rng)

    def _run_steps(self, steps: int) -> None:
        self._sampler.run_sweeps(self._state, self._key, self._sweep_count, steps)
        self._sweep_count += steps

    def compute_statistics(self) -> np.ndarray:
        """Return the indicator of each site, shape (1, fields, sites)."""
        return self._state.take(self.batch.layout.cells, axis=1).astype(np.float64)

    def _load_parameters(self, batch: FieldBatch) -> None:
        self._sampler = BinarySampler(batch)

    def _write_values(self, values: np.ndarray) -> None:
        self._sampler.draw_values(self._state, self._value_key, values)
        self._value_key = draw_key(self._rng)


def _build_update_rule(
    logits: np.ndarray, coefficients: np.ndarray, layout: MemoryLayout
) -> UpdateRule:
    """Tabulate the probabilities if they are few; directions of equal strength share a count."""
    strengths = coefficients.tolist()
    is_uniform = len(set(strengths)) == 1 and len(layout.sparse.weights) == 0
    is_lattice = len(layout.dense.starts) > 0
    code_steps = np.zeros(len(strengths), np.uint8)
    rule = UpdateRule(logits, coefficients, is_uniform, code_steps, np.empty(0))
    if len(logits) > 1 or not (is_lattice or is_uniform):
        return rule
    table = logits
    for strength in sorted(set(strengths) - {0.0} if is_lattice else set(strengths)):
        max_count = 2 * strengths.count(strength) if is_lattice else layout.max_degree
        if (max_count + 1) * len(table) > _MAX_TABLE_SIZE:
            return rule
        code_steps[coefficients == strength] = len(table)
        table = (strength * np.arange(max_count + 1)[:, None] + table).ravel()
    return rule._replace(table=np.exp(-np.logaddexp(0.0, -table)))
