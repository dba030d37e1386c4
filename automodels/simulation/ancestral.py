"""Exact draws from an ordered model, by one pass over the sites in their order."""

from typing import NamedTuple

import numpy as np
from numba import uintp

from automodels.compiler.codegen import BLOCK_SIZE
from automodels.compiler.rejection import (
    RejectionSampler,
    Workspace,
    allocate_workspace,
    draw_block,
)
from automodels.exceptions import InputError
from automodels.families import Family
from automodels.families.compiled import get_random_function
from automodels.graphs.ordered import ParentTable
from automodels.graphs.ordered_kernels import FeatureLayout, SiteBlock, compute_features, fill_block
from automodels.utils.kernel_cache import jit_with_cache


class OrderedDistribution(NamedTuple):
    """The numeric conditionals of an ordered model: ``theta = matrices[class] @ features``.

    `source_statistics` has the index of the statistic in each channel of the state from 1 on.
    """

    family: Family
    layout: FeatureLayout
    matrices: np.ndarray
    source_statistics: np.ndarray

    def compute_theta(self, features: np.ndarray, classes: np.ndarray) -> np.ndarray:
        """Return theta (K, n) for features (F, n) and classes (n,)."""
        theta = np.empty((self.family.size, len(classes)))
        arrays = map(np.ascontiguousarray, (features, classes))
        _multiply_by_class(theta, self.matrices, *arrays, len(classes))
        return theta

    def draw_fields(
        self,
        table: ParentTable,
        state: np.ndarray,
        planes: np.ndarray,
        values: np.ndarray,
        key: int,
        first: int,
    ) -> None:
        """Draw the sites that are present and NaN in `values` (fields, rows, columns), in place.

        The fields are drawn one after the other, and their statistics are stored in the `planes` of
        `state`. `first` is the position of the first site in the random stream of `key`.
        """
        if not self.family.has_draw:
            self._draw_by_inversion(table, state, planes, values, key, first)
            return
        sampler = get_random_function(self.family).compile_sampler(np.empty((self.family.size, 0)))
        arguments = table, self.layout, self.matrices, self.source_statistics, state, planes, values
        workspace, size = allocate_workspace(sampler), self.family.size
        buffers = np.empty((1 + size, BLOCK_SIZE)), np.arange(1 + size)
        offsets = table.offsets[:, 0]
        first_plane = max(planes[0] + offsets.min(initial=0), 0)
        read_planes = state[first_plane : planes[-1] + offsets.max(initial=0) + 1]
        is_complete = state.shape[1] > 1 and bool(read_planes[..., 0].all())
        block = SiteBlock.allocate_arrays(self.layout)
        failed = _draw_fields(
            sampler, workspace, block, buffers, np.uint64(key), first, is_complete, *arguments
        )
        if failed >= 0:
            theta = workspace.work[0, :size, failed]
            message = (
                f"{self.family!r} gave no draw with finite statistics at theta = {theta.tolist()}; "
                "the values grow without bound at these parameters"
            )
            raise InputError(message, "numerical_failure", theta=theta)

    def _draw_by_inversion(
        self,
        table: ParentTable,
        state: np.ndarray,
        planes: np.ndarray,
        values: np.ndarray,
        key: int,
        first: int,
    ) -> None:
        """Implement `draw_fields` for a family without a compiled sampler."""
        batches = np.split(table.list_sites(), table.batches[:-1, 5].cumsum(), axis=1)
        # Independent fields are drawn together, which saves calls.
        are_independent = planes[0] == 0
        for fields in np.split(np.arange(len(planes)), 1 if are_independent else len(planes)):
            for batch in batches:
                stages, rows, columns = np.tile(batch, len(fields))
                field = fields.repeat(batch.shape[1])
                is_drawn = np.isnan(values[field, rows, columns])
                is_drawn &= state[planes[field], rows, columns, 0] != 0
                sites = np.stack([stages, planes[field], rows, columns])[:, is_drawn].copy()
                theta = self.compute_theta(*compute_features(table, self.layout, state, sites))
                x, statistics = self.family.sample(theta, key, first)
                values[field[is_drawn], *sites[2:]] = x
                sources = statistics[self.source_statistics]
                state[*sites[1:], 1 : 1 + len(sources)] = sources.T
                first += len(x)


@jit_with_cache(nogil=True, _nrt=False, fastmath={"contract"}, forceinline=True)
def _multiply_by_class(
    theta: np.ndarray, matrices: np.ndarray, features: np.ndarray, classes: np.ndarray, count: int
) -> None:
    size = matrices.shape[1]
    for i in range(count):
        matrix = matrices[uintp(classes[i])]
        # Three rows at a time, whose sums stay in registers; the last row may repeat.
        for first in range(0, size, 3):
            rows = uintp(first), uintp(min(first + 1, size - 1)), uintp(min(first + 2, size - 1))
            sum_0 = sum_1 = sum_2 = 0.0
            for feature in range(len(features)):
                sum_0 += matrix[rows[0], feature] * features[feature, i]
                sum_1 += matrix[rows[1], feature] * features[feature, i]
                sum_2 += matrix[rows[2], feature] * features[feature, i]
            theta[rows[0], i], theta[rows[1], i], theta[rows[2], i] = sum_0, sum_1, sum_2


@jit_with_cache(nogil=True, _nrt=False, forceinline=True)
def _find_interior(
    positions: np.ndarray, count: int, table: ParentTable, stage: int, state: np.ndarray
) -> tuple[int, int]:
    """Return the range of the sites of a straight line whose parents all lie within the field."""
    reach, start, stop = 0, count, 0
    for entry in range(table.bounds[stage, 0], table.bounds[stage, -1] if count else 0):
        reach = max(reach, abs(table.offsets[entry, 1]), abs(table.offsets[entry, 2]))
    for i in range(count):
        row, column = positions[1, i], positions[2, i]
        if min(row, column, state.shape[1] - 1 - row, state.shape[2] - 1 - column) >= reach:
            start, stop = min(start, i), i + 1
    return min(start, stop), stop


@jit_with_cache(nogil=True, _nrt=False, error_model="numpy", fastmath={"contract"})
def _draw_fields(
    sampler: RejectionSampler,
    workspace: Workspace,
    block: SiteBlock,
    buffers: tuple[np.ndarray, np.ndarray],
    key: np.uint64,
    first: int,
    is_complete: bool,
    table: ParentTable,
    layout: FeatureLayout,
    matrices: np.ndarray,
    source_statistics: np.ndarray,
    state: np.ndarray,
    planes: np.ndarray,
    values: np.ndarray,
) -> int:
    """Return the column of the workspace's theta at which a draw failed, or -1."""
    theta, (outputs, output_rows) = workspace.work[0], buffers
    positions, features, classes, _, _ = block
    for field in range(len(planes)):
        plane = planes[field]
        for batch in range(len(table.batches)):
            stage, first_row, first_column, row_step, column_step, length = table.batches[batch]
            for start in range(0, length, BLOCK_SIZE):
                count = 0
                for step in range(start, min(start + BLOCK_SIZE, length)):
                    row, column = first_row + step * row_step, first_column + step * column_step
                    is_present = state[uintp(plane), uintp(row), uintp(column), 0] != 0
                    positions[0, count], positions[1, count] = plane, row
                    positions[2, count] = column
                    count += is_present and np.isnan(values[field, uintp(row), uintp(column)])
                if count == 0:
                    continue
                interior_count = count * (is_complete and count > 1)
                interior = _find_interior(positions, interior_count, table, stage, state)
                fill_block(block, count, interior, stage, table, layout, state)
                _multiply_by_class(theta, matrices, features, classes, count)
                failed = draw_block(
                    sampler, workspace, key, first, np.intp(0), count, outputs, output_rows
                )
                if failed >= 0:
                    return failed
                first += count
                for i in range(count):
                    y, x = uintp(positions[1, i]), uintp(positions[2, i])
                    values[field, y, x] = outputs[0, i]
                    for channel in range(len(source_statistics)):
                        statistic = outputs[uintp(1 + source_statistics[channel]), i]
                        state[uintp(plane), y, x, 1 + channel] = statistic
    return -1
