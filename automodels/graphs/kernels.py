"""Compiled loops over lattices and sparse graphs."""

import numpy as np

from automodels.utils.kernel_cache import jit_with_cache

# Sites per block: a block's sums and their inputs stay in the first-level cache across all terms.
_BLOCK = 1024
_SHORTEST_VECTOR_ROW = 8


@jit_with_cache(nogil=True)
def sum_lattice_neighbors(
    statistics: np.ndarray,
    output_count: int,
    output: np.ndarray,
    statistic: np.ndarray,
    direction: np.ndarray,
    side: np.ndarray,
    coefficient: np.ndarray,
    offsets: np.ndarray,
    wraps: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` (output_count, fields, time, y, x) with sums of shifted `statistics`."""
    _, fields, times, rows, columns = statistics.shape
    plane = rows * columns
    volume = times * plane
    size = fields * volume
    if size == 0:
        return
    for term in range(len(output)):
        if not (0 <= output[term] < output_count and 0 <= statistic[term] < len(statistics)):
            raise IndexError("an output or statistic index of the plan is out of range")
    boxes = _split_into_boxes((times, rows, columns), direction, side, offsets, wraps)
    source, target = statistics.reshape(-1), out.reshape(-1)
    step_x = min(columns, _BLOCK)
    step_y = max(1, _BLOCK // columns)
    step_t = max(1, _BLOCK // plane)
    step_f = max(1, _BLOCK // volume)
    for f0 in range(0, fields, step_f):
        for t0 in range(0, times, step_t):
            for y0 in range(0, rows, step_y):
                for x0 in range(0, columns, step_x):
                    f1, t1 = min(f0 + step_f, fields), min(t0 + step_t, times)
                    y1, x1 = min(y0 + step_y, rows), min(x0 + step_x, columns)
                    # A block is contiguous: it covers an axis before extending along the next.
                    first = f0 * volume + t0 * plane + y0 * columns + x0
                    length = (f1 - f0) * (t1 - t0) * (y1 - y0) * (x1 - x0)
                    for row in range(output_count):
                        for i in range(length):
                            target[np.uint64(row * size + first + i)] = 0.0
                    for box in range(len(boxes)):
                        term, shift = boxes[box, 0], boxes[box, 1]
                        t, t_end = max(t0, boxes[box, 2]), min(t1, boxes[box, 3])
                        y, y_end = max(y0, boxes[box, 4]), min(y1, boxes[box, 5])
                        x, x_end = max(x0, boxes[box, 6]), min(x1, boxes[box, 7])
                        if t >= t_end or y >= y_end or x >= x_end:
                            continue
                        corner = f0 * volume + t * plane + y * columns + x
                        _add_box(
                            target,
                            output[term] * size + corner,
                            source,
                            statistic[term] * size + corner + shift,
                            coefficient[term],
                            (f1 - f0, volume),
                            (t_end - t, plane),
                            (y_end - y, columns),
                            (x_end - x, 1),
                        )


@jit_with_cache(nogil=True)
def _split_into_boxes(
    shape: tuple[int, int, int],
    direction: np.ndarray,
    side: np.ndarray,
    offsets: np.ndarray,
    wraps: np.ndarray,
) -> np.ndarray:
    """Split each term into boxes of sites whose neighbour lies at one flat distance.

    A row of the result is the term, that distance, and a start and stop for each axis.
    """
    boxes = np.empty((8 * len(side), 8), np.int64)
    used = 0
    for term in range(len(side)):
        if side[term] != 0 and not 0 <= direction[term] < len(offsets):
            raise IndexError("a direction index of the plan is out of range")
        for wrapped_axes in range(8):
            distance, occupied = 0, True
            for axis in range(3):
                length = shape[axis]
                shift = side[term] * offsets[direction[term], axis] if side[term] != 0 else 0
                if wraps[axis]:
                    shift %= length
                if wrapped_axes >> axis & 1:
                    shift = shift - length if wraps[axis] else length
                start, stop = max(0, -shift), min(length, length - shift)
                boxes[used, 2 + 2 * axis], boxes[used, 3 + 2 * axis] = start, stop
                distance = distance * length + shift
                occupied &= start < stop
            boxes[used, 0], boxes[used, 1] = term, distance
            used += occupied
    return boxes[:used]


@jit_with_cache(nogil=True, inline="always")
def _add_box(
    target: np.ndarray,
    target_corner: int,
    source: np.ndarray,
    source_corner: int,
    coefficient: float,
    outer: tuple[int, int],
    second: tuple[int, int],
    third: tuple[int, int],
    inner: tuple[int, int],
) -> None:
    """Add one box of `source` to `target`; each axis is a pair (length, stride)."""
    if inner[0] < _SHORTEST_VECTOR_ROW:
        # Starting a short loop costs more than striding, so the longest axis goes innermost.
        if third[0] > inner[0]:
            third, inner = inner, third
        if second[0] > inner[0]:
            second, inner = inner, second
        if outer[0] > inner[0]:
            outer, inner = inner, outer
    length, stride = inner
    for a in range(outer[0]):
        for b in range(second[0]):
            for c in range(third[0]):
                start = a * outer[1] + b * second[1] + c * third[1]
                # Unsigned indices skip the test for negative ones, which would stop vectorising.
                write_start = np.uint64(target_corner + start)
                read_start = np.uint64(source_corner + start)
                if stride == 1:
                    for i in range(np.uint64(length)):
                        target[write_start + i] += coefficient * source[read_start + i]
                else:
                    for i in range(length):
                        step = np.uint64(i * stride)
                        target[write_start + step] += coefficient * source[read_start + step]


@jit_with_cache(nogil=True)
def add_sparse_sums(
    indptr: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    coefficient: float,
    source: np.ndarray,
    target: np.ndarray,
) -> None:
    """Add ``coefficient * A @ field`` to each row of `target`, for A in CSR form."""
    for field in range(source.shape[0]):
        for site in range(source.shape[1]):
            total = 0.0
            for entry in range(np.uint64(indptr[site]), np.uint64(indptr[site + 1])):
                total += weights[entry] * source[field, np.uint64(indices[entry])]
            target[field, site] += coefficient * total


@jit_with_cache(nogil=True, boundscheck=True)
def add_edge_sums(
    sites: np.ndarray,
    neighbors: np.ndarray,
    weights: np.ndarray,
    source: np.ndarray,
    target: np.ndarray,
) -> None:
    """Add ``A @ field`` to each row of `target`, for A in coordinate form."""
    for field in range(source.shape[0]):
        for edge, weight in enumerate(weights):
            target[field, sites[edge]] += weight * source[field, neighbors[edge]]


@jit_with_cache(nogil=True)
def color_greedily(indptr: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Give each site of a symmetric CSR pattern the lowest colour unused by its neighbours."""
    n_sites = len(indptr) - 1
    colors = np.zeros(n_sites, np.int64)
    last_user = np.full(n_sites + 1, -1)
    for site in range(n_sites):
        for entry in range(indptr[site], indptr[site + 1]):
            if indices[entry] < site:
                last_user[colors[indices[entry]]] = site
        while last_user[colors[site]] == site:
            colors[site] += 1
    return colors


@jit_with_cache(nogil=True)
def advance_lanczos(
    indices: np.ndarray,
    indptr: np.ndarray,
    weights: np.ndarray,
    basis: np.ndarray,
    diagonal: np.ndarray,
    subdiagonal: np.ndarray,
    start: int,
    stop: int,
) -> int:
    """Run Lanczos steps `start` to `stop` on a CSR matrix whose largest absolute entry is 1.

    `basis` is a ring buffer of Lanczos vectors. Return the number of completed steps, which is
    below `stop` if the Krylov subspace is invariant.
    """
    for step in range(start, stop):
        current, next_vector = basis[step % len(basis)], basis[(step + 1) % len(basis)]
        previous = basis[max(step - 1, 0) % len(basis)]
        coefficient = subdiagonal[step - 1] if step else 0.0
        projection = squared_norm = 0.0
        for site in range(len(current)):
            total = -coefficient * previous[site]
            for entry in range(np.uint64(indptr[site]), np.uint64(indptr[site + 1])):
                total += weights[entry] * current[np.uint64(indices[entry])]
            next_vector[site] = total
            projection += total * current[site]
        for site in range(len(current)):
            next_vector[site] -= projection * current[site]
            squared_norm += next_vector[site] ** 2
        diagonal[step], subdiagonal[step] = projection, np.sqrt(squared_norm)
        if subdiagonal[step] < 1e-12:
            return step + 1
        next_vector *= 1 / subdiagonal[step]
    return stop
