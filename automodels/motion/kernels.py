"""Loops over the pixels of one frame or pair, in float32."""

from typing import Any

import cv2
import numba
import numpy as np

from automodels.utils.kernel_cache import jit_with_cache

# NaN marks missing pixels, so the compiler may fuse and reorder but not assume finite values.
_kernel = jit_with_cache(nogil=True, error_model="numpy", fastmath={"contract"})
_summing_kernel = jit_with_cache(nogil=True, error_model="numpy", fastmath={"contract", "reassoc"})
_SIXTH, _HALF, _ONE = np.float32(1 / 6), np.float32(0.5), np.float32(1)

PATCH_SIDE, TILE_SIDE = 8, 12
MOMENT_FACTORS = ((0, 0), (0, 1), (1, 1), (0, 2), (1, 2), (2, 2))


def compute_block_means(image: np.ndarray, side: int) -> np.ndarray:
    """Average over square blocks, leaving out the rows and columns that fill none."""
    height, width = (max(size // side, 1) for size in image.shape)
    blocks = np.asarray(image[: height * side, : width * side], np.float32)
    return cv2.resize(blocks, (width, height), interpolation=cv2.INTER_AREA)


@numba.njit(inline="always")
def _subtract_floats(a: Any, b: Any) -> Any:
    return np.float32(a) - np.float32(b)


@_kernel
def _add_row(
    first: np.ndarray, second: np.ndarray, y: int, terms: np.ndarray, oldest: int, sums: np.ndarray
) -> None:
    """Sum |grad I| |I_t| and |grad I|^2 over row y and the two in `terms`, replacing the oldest.

    The rows are offset so that column 1, where the loop starts, lies on a vector's boundary. The
    sums of the end columns are repeated outside.
    """
    height, width = first.shape
    up, down = max(y - 1, 0), min(y + 1, height - 1)
    above, center, below, next_row = first[up], first[y], first[down], second[y]
    flow, weight = terms[oldest, 0, 7:], terms[oldest, 1, 7:]
    last_flow, last_weight = terms[1 - oldest, 0, 7:], terms[1 - oldest, 1, 7:]
    flows, weights = sums[0, 6:], sums[1, 6:]
    step = _ONE / np.float32(down - up)

    def add_pixel(x: int, dx: Any) -> None:
        dy = _subtract_floats(below[x], above[x]) * step
        square = dx * dx + dy * dy
        product = np.sqrt(square) * abs(_subtract_floats(center[x], next_row[x]))
        flows[x + 1] = flow[x] + last_flow[x] + product
        weights[x + 1] = weight[x] + last_weight[x] + square
        flow[x], weight[x] = product, square

    for x in range(width - 2):
        add_pixel(x + 1, _subtract_floats(center[x + 2], center[x]) * _HALF)
    for x, inner, padding in ((0, 1, 0), (width - 1, width - 2, width + 1)):
        add_pixel(x, _subtract_floats(center[x], center[inner]))
        flows[padding], weights[padding] = flows[x + 1], weights[x + 1]


@_kernel
def write_normal_flow(
    first: np.ndarray,
    second: np.ndarray,
    eta: float,
    gain: float,
    threshold: float,
    shift: float,
    out: np.ndarray,
) -> None:
    """Write gain * v - shift where gain * v exceeds the threshold, and 0 elsewhere.

    The frames may be bytes. Each 3x3 window is summed separately: a running sum would leave
    rounding error in place of zeros.
    """
    height, width = first.shape
    padded_width = (width + 24) // 16 * 16
    terms = np.zeros((2, 2, padded_width), np.float32)
    sums = np.empty((2, padded_width), np.float32)
    flows, weights = sums[0, 6:], sums[1, 6:]
    floor = np.float32(max(eta * eta, 1e-30))
    factor, cutoff, offset = np.float32(gain), np.float32(threshold), np.float32(shift)
    for y in range(-1, height + 1):
        _add_row(first, second, min(max(y, 0), height - 1), terms, y % 2, sums)
        if y < 1:
            continue
        row = out[y - 1]
        for x in range(width):
            total = weights[x] + weights[x + 1] + weights[x + 2]
            value = factor * (flows[x] + flows[x + 1] + flows[x + 2]) / max(floor, total)
            row[x] = np.float32(0) if value <= cutoff else value - offset


@numba.njit(inline="always")
def _interpolate_cubic(a: Any, b: Any, c: Any, d: Any, t: Any) -> Any:
    """Lagrange interpolation between b and c, which shifts smooth detail with hardly any bias."""
    quadratic = _HALF * (a + c) - b
    cubic = _SIXTH * (d - a) + _HALF * (b - c)
    return b + t * (c - b - quadratic - cubic + t * (quadratic + t * cubic))


@numba.njit(inline="always")
def _interpolate_point(image: np.ndarray, x: float, y: float) -> float:
    """Interpolate at any point; NaN more than half a pixel beyond the outermost centres."""
    height, width = image.shape
    is_inside = (x >= -0.5) & (x <= width - 0.5) & (y >= -0.5) & (y <= height - 0.5)
    column, row = int(np.floor(x)), int(np.floor(y))
    t = np.float32(x - column)
    i, j, k, m = _get_tap_indices(column, width)
    p, q, r, s = _get_tap_indices(row, height)
    value = _interpolate_cubic(
        _interpolate_cubic(image[p, i], image[p, j], image[p, k], image[p, m], t),
        _interpolate_cubic(image[q, i], image[q, j], image[q, k], image[q, m], t),
        _interpolate_cubic(image[r, i], image[r, j], image[r, k], image[r, m], t),
        _interpolate_cubic(image[s, i], image[s, j], image[s, k], image[s, m], t),
        np.float32(y - row),
    )
    return value + (np.float32(0) if is_inside else np.float32(np.nan))


@numba.njit(inline="always")
def _get_tap_indices(index: int, size: int) -> tuple[np.uint64, ...]:
    """Return the four indices around a point, kept in range; unsigned ones need no wrapping."""
    return (
        np.uint64(min(max(index - 1, 0), size - 1)),
        np.uint64(min(max(index, 0), size - 1)),
        np.uint64(min(max(index + 1, 0), size - 1)),
        np.uint64(min(max(index + 2, 0), size - 1)),
    )


@_kernel
def _interpolate_row_segment(
    image: np.ndarray, top: int, left: int, dx: np.ndarray, dy: np.ndarray, out: np.ndarray
) -> None:
    """Interpolate consecutive pixels that share an integer displacement, with contiguous loads."""
    p, q = image[top, left:], image[top + 1, left:]
    r, s = image[top + 2, left:], image[top + 3, left:]
    for x in range(out.size):
        t = dx[x] - np.floor(dx[x])
        out[x] = _interpolate_cubic(
            _interpolate_cubic(p[x], p[x + 1], p[x + 2], p[x + 3], t),
            _interpolate_cubic(q[x], q[x + 1], q[x + 2], q[x + 3], t),
            _interpolate_cubic(r[x], r[x + 1], r[x + 2], r[x + 3], t),
            _interpolate_cubic(s[x], s[x + 1], s[x + 2], s[x + 3], t),
            dy[x] - np.floor(dy[x]),
        )


@numba.njit(inline="always")
def _compute_displacement(a: np.ndarray, x: float, y: float) -> tuple[float, float]:
    quadratic_term = a[6] * x + a[7] * y
    dx = a[0] + a[1] * x + a[2] * y + quadratic_term * x
    dy = a[3] + a[4] * x + a[5] * y + quadratic_term * y
    return dx, dy


@_kernel
def warp_image(
    image: np.ndarray, motion: np.ndarray, top: int, left: int, height: int, width: int
) -> np.ndarray:
    """Return image(p + w(p)) over a rectangle; NaN where that leaves the frame."""
    out = np.empty((height, width), np.float32)
    dx, dy = np.empty(width, np.float32), np.empty(width, np.float32)
    shift_ids = np.empty(width, np.float32)
    for y in range(top, top + height):
        line = out[y - top]
        for x in range(width):
            dx[x], dy[x] = _compute_displacement(motion, float(np.int32(left + x)), float(y))
        for x in range(width):
            shift_ids[x] = np.floor(dx[x]) + np.float32(1024) * np.floor(dy[x])
        x = 0
        while x < width:
            column, row = left + x + int(np.floor(dx[x])) - 1, y + int(np.floor(dy[x])) - 1
            stop = x + 1
            if 0 <= column < image.shape[1] - 3 and 0 <= row < image.shape[0] - 3:
                limit = min(width, x + image.shape[1] - 3 - column)
                while stop < limit and shift_ids[np.uint64(stop)] == shift_ids[np.uint64(x)]:
                    stop += 1
                _interpolate_row_segment(image, row, column, dx[x:stop], dy[x:stop], line[x:stop])
            else:
                line[x] = _interpolate_point(image, left + x + float(dx[x]), y + float(dy[x]))
            x = stop
    return out


@_summing_kernel
def compute_patch_moments(
    first: np.ndarray, second: np.ndarray, corners: np.ndarray, motion: np.ndarray
) -> np.ndarray:
    """Return, per patch, the covariances xx, xy, yy, xr, yr, rr of the gradient and the residual.

    Patches lie at least a pixel inside the frame. Centring makes them invariant to exposure.
    """
    moments = np.empty((6, len(corners)))
    terms = np.empty((3, PATCH_SIDE * PATCH_SIDE), np.float32)
    for patch in range(len(corners)):
        for i in range(PATCH_SIDE):
            for j in range(PATCH_SIDE):
                x, y = corners[patch, 0] + j, corners[patch, 1] + i
                dx, dy = _compute_displacement(motion, float(x), float(y))
                k = i * PATCH_SIDE + j
                terms[0, k] = (first[y, x + 1] - first[y, x - 1]) * _HALF
                terms[1, k] = (first[y + 1, x] - first[y - 1, x]) * _HALF
                terms[2, k] = first[y, x] - _interpolate_point(second, x + dx, y + dy)
        for term in range(3):
            mean = np.float32(0)
            for k in range(PATCH_SIDE * PATCH_SIDE):
                mean += terms[term, k]
            for k in range(PATCH_SIDE * PATCH_SIDE):
                terms[term, k] -= mean / np.float32(PATCH_SIDE * PATCH_SIDE)
        for moment, (u, v) in enumerate(MOMENT_FACTORS):
            total = np.float32(0)
            for k in range(PATCH_SIDE * PATCH_SIDE):
                total += terms[u, k] * terms[v, k]
            moments[moment, patch] = total / (PATCH_SIDE * PATCH_SIDE)
    return moments


@numba.njit(inline="always")
def _compute_derivative(a: Any, b: Any, c: Any, d: Any) -> Any:
    """The derivative at the point between b and c, from two values on each side of it."""
    return np.float32(1 / 12) * (a - d) + np.float32(2 / 3) * (c - b)


@_summing_kernel
def compute_tile_means(first: np.ndarray, second: np.ndarray, margin: int) -> np.ndarray:
    """Return means (9, rows, columns) over the tiles that cover two aligned frames.

    They are of xx, xy, yy, xr, yr and rr as in `compute_patch_moments`, then of x, y and r. The
    gradient is of fourth order, so that one step suffices, and of the frames' mean, whose noise is
    independent of the residual's. It needs a margin of two pixels.
    """
    rows = (first.shape[0] - 2 * margin) // TILE_SIDE
    columns = (first.shape[1] - 2 * margin) // TILE_SIDE
    width = columns * TILE_SIDE
    means = np.empty((9, rows, columns))
    terms, sums = np.empty((3, width), np.float32), np.empty((9, width), np.float32)
    for row in range(rows):
        sums[:] = 0
        for y in range(margin + row * TILE_SIDE, margin + (row + 1) * TILE_SIDE):
            terms[:] = 0
            for frame, sign in ((first, _ONE), (second, -_ONE)):
                line, p, q = frame[y, margin - 2 :], frame[y - 2, margin:], frame[y - 1, margin:]
                r, s = frame[y + 1, margin:], frame[y + 2, margin:]
                for x in range(width):
                    terms[0, x] += _HALF * _compute_derivative(
                        line[x], line[x + 1], line[x + 3], line[x + 4]
                    )
                for x in range(width):
                    terms[1, x] += _HALF * _compute_derivative(p[x], q[x], r[x], s[x])
                for x in range(width):
                    terms[2, x] += sign * line[x + 2]
            for moment, (u, v) in enumerate(MOMENT_FACTORS):
                for x in range(width):
                    sums[moment, x] += terms[u, x] * terms[v, x]
            for term in range(3):
                for x in range(width):
                    sums[6 + term, x] += terms[term, x]
        for column in range(columns):
            for k in range(9):
                total = 0.0
                for x in range(TILE_SIDE):
                    total += sums[k, column * TILE_SIDE + x]
                means[k, row, column] = total / TILE_SIDE**2
    return means
