"""Coloured Gibbs sweeps for any families on any graph."""

from itertools import pairwise

import numpy as np

from automodels.compiler.rejection import RejectionSampler
from automodels.families.compiled import get_random_function
from automodels.simulation import gibbs_kernels as kernels
from automodels.simulation.batch import SITES_PER_CALL, FieldBatch, draw_key
from automodels.simulation.chain import Chain
from automodels.simulation.memory_layout import DENSE, SPARSE, allocate_aligned, split_range
from automodels.utils.threads import get_thread_count, run_threaded

# A family's sampler is selected for the natural parameters of a few cells, at regular intervals.
_PROBE_CELL_COUNT = 256
_SWEEPS_PER_PROBE = 32

type Blocks = list[tuple[int, int]]


class GibbsChain(Chain):
    """A Gibbs chain on the values."""

    def __init__(self, batch: FieldBatch, seed: np.uint64) -> None:
        super().__init__(batch, seed)
        values = np.empty((len(batch.law.families), *batch.layout.cells.shape))
        values[:] = batch.draw_initial_values(np.random.default_rng(draw_key(self._rng)))
        batch.apply_conditions(values)
        self._allocate_state(batch, values)

    def _allocate_state(self, batch: FieldBatch, values: np.ndarray) -> None:
        # The rows are the values, then the statistics that interact. With one array, a sampler can
        # write both directly.
        self._is_stored = batch.law.link_matrices.any(axis=(0, 1))
        shape = len(values) + sum(self._is_stored), len(batch.layout.roles)
        self._state = allocate_aligned(shape, np.float64)
        self._create_layers(batch)
        for layer, layer_values in zip(self._layers, values, strict=True):
            layer.load_values(layer_values.ravel())

    def _create_layers(self, batch: FieldBatch) -> None:
        rows = np.where(self._is_stored, len(batch.law.families) - 1 + self._is_stored.cumsum(), -1)
        self._layers = [
            _LayerSampler(batch, index, self._state, np.array([index, *rows[layer]]))
            for index, layer in enumerate(batch.law.layers)
        ]
        self._sweep_count = 0

    def _load_parameters(self, batch: FieldBatch) -> None:
        if np.array_equal(self._is_stored, batch.law.link_matrices.any(axis=(0, 1))):
            self._create_layers(batch)
        else:
            self._allocate_state(batch, self.read_values())

    def _run_steps(self, steps: int) -> None:
        dense, sparse = self.batch.layout.dense, self.batch.layout.sparse
        phases: list[tuple[int | None, list[Blocks]]] = [
            (phase, _partition_range(start, start + dense.length))
            for phase, start in enumerate(dense.starts.tolist())
        ]
        phases += [(None, _partition_range(*bounds)) for bounds in pairwise(sparse.bounds.tolist())]
        for step in range(steps):
            if self._sweep_count % _SWEEPS_PER_PROBE == 0:
                for layer in self._layers:
                    layer.select_sampler()
            self._sweep_count += 1
            for phase, partition in phases:
                keys = [draw_key(self._rng) for _ in self._layers]
                tasks = [(phase, blocks, keys, step == steps - 1) for blocks in partition]
                run_threaded(self._update_layers, tasks)

    def _update_layers(
        self, phase: int | None, blocks: Blocks, keys: list[np.uint64], is_last: bool
    ) -> None:
        for layer, key in zip(self._layers, keys, strict=True):
            layer.update_blocks(phase, blocks, key, is_last)

    def compute_statistics(self) -> np.ndarray:
        """Return the statistics of each site, shape (K, fields, sites)."""
        cells = self.batch.layout.cells
        if self._is_stored.all():
            return self._state[len(self._layers) :].take(cells, axis=1)
        pairs = zip(self._layers, self._state, strict=False)
        return np.concatenate([layer.compute_statistics(row.take(cells)) for layer, row in pairs])

    def _write_values(self, values: np.ndarray) -> None:
        for row, layer_values in zip(self._state, values, strict=False):
            row.take(self.batch.layout.cells, out=layer_values, mode="clip")


class _LayerSampler:
    """Updates one layer of a chain's state.

    `rows` are the rows of the state for its value and its statistics, or -1 if one is not stored.
    """

    def __init__(self, batch: FieldBatch, index: int, state: np.ndarray, rows: np.ndarray) -> None:
        law, layout = batch.law, batch.layout
        self._rows, self._state, self._layout = rows, state, layout
        # No site reads a value, so only the last sweep stores them.
        self._statistic_rows = np.array([-1, *rows[1:]])
        self._family, self._roles = law.families[index], batch.compute_roles(index)
        self._has_excluded_sites = batch.excluded_mask is not None
        dense_count = len(layout.roles) if len(layout.dense.starts) else 0
        self._skipped = np.flatnonzero(self._roles[:dense_count] != DENSE)

        alpha, matrices = batch.alpha[law.layers[index]], law.link_matrices
        is_constant = (alpha == alpha[:, :1, :1]).all(axis=(1, 2))
        # Frozen cells are drawn too, at parameters known to be valid, and the draws discarded.
        mean_alpha = np.where(is_constant, alpha[:, 0, 0], alpha.mean(axis=(1, 2)))
        by_cell = np.empty((len(alpha), 0)) if is_constant.all() else layout.scatter_sites(alpha)
        self._terms = (mean_alpha, by_cell, state[len(law.families) :])
        weights = matrices[:, law.layers[index]][:, :, matrices.any(axis=(0, 1))]
        self._weights = np.ascontiguousarray(weights.transpose(1, 2, 0))
        self._stencils = kernels.build_stencils(self._weights, layout.dense.shifts)
        is_constant &= ~weights.any(axis=(0, 2))
        self._constant_rows = tuple(np.flatnonzero(is_constant).tolist())
        self._sampler: RejectionSampler | None = None

    def load_values(self, values: np.ndarray) -> None:
        """Write the value of each site, and its statistics, into the state."""
        for first in range(0, len(values), SITES_PER_CALL):
            block = slice(first, first + SITES_PER_CALL)
            cells = self._layout.cells.reshape(-1)[block]
            new = [values[block], *self.compute_statistics(values[block])]
            for row, row_values in zip(self._rows, new, strict=True):
                if row >= 0:
                    self._state[row][cells] = row_values

    def compute_statistics(self, values: np.ndarray) -> np.ndarray:
        """Return the statistics of values, with zeros at excluded sites."""
        statistics = self._family.evaluate_statistics(values)
        if self._has_excluded_sites:
            statistics[np.isnan(statistics)] = 0.0
        return statistics

    def select_sampler(self) -> None:
        """Select the family's fastest sampler for the current state."""
        if not self._family.has_draw:
            return
        dense, sparse = self._layout.dense, self._layout.sparse
        phase, start = (0, int(dense.starts[0])) if len(dense.starts) else (None, 0)
        length = len(sparse.cells) if phase is None else dense.length
        count = min(length, _PROBE_CELL_COUNT)
        first = start + (length - count) // 2
        theta = self._gather_theta(phase, first, first + count)
        unused_outputs = tuple(np.flatnonzero(self._rows < 0).tolist())
        function = get_random_function(self._family)
        self._sampler = function.compile_sampler(theta, self._constant_rows, unused_outputs)

    def update_blocks(
        self, phase: int | None, blocks: Blocks, key: np.uint64, is_last: bool
    ) -> None:
        """Redraw blocks of the cells of a dense phase, or of sparse rows if `phase` is None."""
        rows = self._rows if is_last else self._statistic_rows
        if phase is not None and self._sampler is not None:
            first, last = blocks[0][0], blocks[-1][1]
            inputs = (self._stencils[phase], *self._terms, self._find_skipped(first, last))
            if kernels.update_dense(self._sampler, key, first, last, *inputs, self._state, rows):
                return
        # The general path gives the same draws, and raises a descriptive error if one fails.
        for first, last in blocks:
            if phase is None:
                cells, role = self._layout.sparse.cells[first:last], SPARSE
            else:
                cells, role = np.arange(first, last, dtype=np.uint32), DENSE
            drawn = self._draw_values(self._gather_theta(phase, first, last), key, first)
            kernels.store_draws(drawn, self._state, rows, cells, self._roles, role)

    def _draw_values(self, theta: np.ndarray, key: np.uint64, first: int) -> np.ndarray:
        """Return a row of values, and a row for each statistic."""
        if self._sampler is not None:
            drawn, failed = self._sampler.draw(theta, key, first)
            if failed < 0:
                return drawn
        return np.vstack(self._family.sample(theta, int(key), first))

    def _gather_theta(self, phase: int | None, first: int, last: int) -> np.ndarray:
        theta = np.empty((self._family.size, last - first))
        if phase is None:
            kernels.gather_sparse(
                theta, first, self._layout.sparse, self._weights, *self._terms, self._roles
            )
        else:
            inputs = (self._stencils[phase], *self._terms, self._find_skipped(first, last))
            kernels.gather_dense(theta, first, last - first, *inputs, True)
        return theta

    def _find_skipped(self, first: int, last: int) -> np.ndarray:
        return self._skipped[self._skipped.searchsorted(first) : self._skipped.searchsorted(last)]


def _partition_range(start: int, stop: int) -> list[Blocks]:
    """Split a range into blocks that do not depend on the thread count; group them by thread."""
    blocks = split_range(start, stop, -((start - stop) // SITES_PER_CALL))
    thread_count = max(1, min(get_thread_count(), len(blocks) // 2))
    return [blocks[first:last] for first, last in split_range(0, len(blocks), thread_count)]
