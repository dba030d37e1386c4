"""Compiled steps of a general sweep: gather natural parameters, draw, and store."""

from typing import NamedTuple

import numpy as np

from automodels.compiler.codegen import BLOCK_SIZE
from automodels.compiler.rejection import RejectionSampler, allocate_workspace, draw_block
from automodels.simulation.memory_layout import FROZEN, SparsePhases
from automodels.utils.kernel_cache import jit_with_cache


class Stencil(NamedTuple):
    """The terms of the natural parameters in a dense phase, in groups of four per memory pass.

    Parameter k has the groups `bounds[k]:bounds[k + 1]`. A term is its weight times the statistic
    `sources` at the cell offset `shifts`.
    """

    bounds: np.ndarray
    sources: np.ndarray
    shifts: np.ndarray
    weights: np.ndarray


def build_stencils(weights: np.ndarray, shifts: np.ndarray) -> list[Stencil]:
    """Return the stencil of each dense phase, for weights (parameter, statistic, link)."""
    terms: list[tuple[int, int, float]] = []
    bounds = [0]
    for matrix in weights:
        terms += [(source, link, matrix[source, link]) for source, link in np.argwhere(matrix)]
        while len(terms) % 4:
            terms.append((*terms[-1][:2], 0.0))
        bounds.append(len(terms) // 4)
    sources, links, factors = np.reshape(terms, (-1, 3)).T.copy().reshape(3, len(terms) // 4, 4)
    # The last link leads to the cell itself.
    return [
        Stencil(
            np.array(bounds), sources.astype(int), np.append(row, 0)[links.astype(int)], factors
        )
        for row in shifts
    ]


@jit_with_cache(nogil=True)
def update_dense(
    sampler: RejectionSampler,
    key: np.uint64,
    first: int,
    last: int,
    stencil: Stencil,
    mean_alpha: np.ndarray,
    alpha: np.ndarray,
    statistics: np.ndarray,
    skipped: np.ndarray,
    state: np.ndarray,
    rows: np.ndarray,
) -> bool:
    """Gather, draw and store in blocks that fit the L1 cache; return whether all succeeded."""
    # Restoring the few skipped cells is several times faster than a masked store.
    saved = np.empty((len(rows), len(skipped)))
    for index, row in enumerate(rows):
        for i in range(len(skipped) if row >= 0 else 0):
            saved[index, i] = state[row, skipped[i]]
    workspace, skipped_stop, failed = allocate_workspace(sampler), 0, -1
    theta = workspace.work[0]
    for start in range(first, last, BLOCK_SIZE):
        count, skipped_start = min(BLOCK_SIZE, last - start), skipped_stop
        while skipped_stop < len(skipped) and skipped[skipped_stop] < start + count:
            skipped_stop += 1
        block_skipped = skipped[skipped_start:skipped_stop]
        gather_dense(
            theta,
            start,
            count,
            stencil,
            mean_alpha,
            alpha,
            statistics,
            block_skipped,
            start == first,
        )
        failed = draw_block(sampler, workspace, key, np.intp(0), start, last, state, rows)
        if failed >= 0:
            break
    for index, row in enumerate(rows):
        for i in range(len(skipped) if row >= 0 else 0):
            state[row, skipped[i]] = saved[index, i]
    return failed < 0


@jit_with_cache(nogil=True, _nrt=False, fastmath={"contract"})
def gather_dense(
    theta: np.ndarray,
    first: int,
    count: int,
    stencil: Stencil,
    mean_alpha: np.ndarray,
    alpha: np.ndarray,
    statistics: np.ndarray,
    skipped: np.ndarray,
    is_new: bool,
) -> None:
    """Fill theta with the natural parameters of `count` cells from `first` on.

    Unless theta is new, its constant rows are left as the previous call wrote them.
    """
    for target in range(len(mean_alpha)):
        total, constant = theta[target], mean_alpha[target]
        groups = range(stencil.bounds[target], stencil.bounds[target + 1])
        if alpha.shape[1]:
            cell_alpha = alpha[target, first:]
            for i in range(count):
                total[i] = cell_alpha[i]
        elif is_new and len(groups) == 0:
            for i in range(count):
                total[i] = constant
        for group in groups:
            sources, shifts = stencil.sources[group], stencil.shifts[group]
            a = statistics[sources[0], first + shifts[0] :]
            b = statistics[sources[1], first + shifts[1] :]
            c = statistics[sources[2], first + shifts[2] :]
            d = statistics[sources[3], first + shifts[3] :]
            weights = stencil.weights[group]
            w_a, w_b, w_c, w_d = weights[0], weights[1], weights[2], weights[3]
            is_first = group == groups.start and alpha.shape[1] == 0
            for i in range(count):
                before = constant if is_first else total[i]
                total[i] = before + w_a * a[i] + w_b * b[i] + w_c * c[i] + w_d * d[i]
        for cell in skipped:
            total[cell - first] = constant


@jit_with_cache(nogil=True)
def gather_sparse(
    theta: np.ndarray,
    first: int,
    sparse: SparsePhases,
    weights: np.ndarray,
    mean_alpha: np.ndarray,
    alpha: np.ndarray,
    statistics: np.ndarray,
    roles: np.ndarray,
) -> None:
    """Fill theta with the natural parameters of the rows from `first` on."""
    cells, pointers = sparse.cells[first:], sparse.pointers[first:]
    neighbors, links, edge_weights = sparse.neighbors, sparse.links, sparse.weights
    for target in range(len(theta)):
        total = theta[target]
        for i in range(len(total)):
            total[i] = alpha[target, cells[i]] if alpha.shape[1] else mean_alpha[target]
        for source in range(len(statistics)):
            by_link, values = weights[target, source], statistics[source]
            if not by_link.any():
                continue
            coupling = by_link[-1]
            for i in range(len(total)):
                added = coupling * values[cells[i]] if coupling else 0.0
                for edge in range(np.uint64(pointers[i]), np.uint64(pointers[i + 1])):
                    term = by_link[links[edge]] * values[neighbors[edge]]
                    added += term * edge_weights[edge] if len(edge_weights) else term
                total[i] += added
        for i in range(len(total)):
            if roles[cells[i]] == FROZEN:
                total[i] = mean_alpha[target]


@jit_with_cache(nogil=True)
def store_draws(
    drawn: np.ndarray,
    state: np.ndarray,
    rows: np.ndarray,
    cells: np.ndarray,
    roles: np.ndarray,
    role: int,
) -> None:
    """Write draws and their statistics into `rows` of the state, at the cells with `role`."""
    for index, row in enumerate(rows):
        if row >= 0:
            for i, cell in enumerate(cells):
                if roles[cell] == role:
                    state[row, cell] = drawn[index, i]
