"""Blurring and advection of images, and their velocity by pyramidal Lucas-Kanade optical flow.

Images have the shape (channels, rows, columns). A velocity has two channels, in rows and in columns
per time step.
"""

import numpy as np

from automodels.compiler.intrinsics import inlined
from automodels.utils.kernel_cache import jit_with_cache

# The pyramid ends when the shorter side is below twice this number of sites.
_MIN_PYRAMID_SIDE = 16
_SEARCH_RADIUS = 4
# The normal equations are summed over squares of this side, and smoothed over this many squares.
_BLOCK_SIDE = 3
_WINDOW_BLOCKS = 2.0
# The weight of the mean normal equations of a window that is four times as wide.
_SMOOTHING_WEIGHT = 0.2
# The information of the prior velocity, relative to the sum of squared gradients of a unit step.
_PRIOR_WEIGHT = 1.0
_ITERATION_COUNT = 2


@jit_with_cache(nogil=True, fastmath=True)
def blur_images(images: np.ndarray, sigma: float) -> np.ndarray:
    """Convolve with a Gaussian, repeating the boundary; several times faster than SciPy's."""
    channel_count, row_count, column_count = images.shape
    radius = int(3 * sigma + 0.5)
    kernel = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    kernel /= kernel.sum()
    result, padded = np.zeros(images.shape), np.empty(column_count + 2 * radius)
    line = padded[radius : radius + column_count]
    for channel in range(channel_count):
        for row in range(row_count):
            line[:] = 0.0
            for tap, weight in enumerate(kernel):
                source = images[channel, min(max(row + tap - radius, 0), row_count - 1)]
                for column in range(column_count):
                    line[column] += weight * source[column]
            padded[:radius], padded[radius + column_count :] = line[0], line[-1]
            target = result[channel, row]
            for tap, weight in enumerate(kernel):
                source = padded[tap:]
                for column in range(column_count):
                    target[column] += weight * source[column]
    return result


@inlined
def _interpolate_image(images: np.ndarray, channel: int, row: float, column: float) -> float:
    """Interpolate bilinearly; a point beyond the boundary is moved onto it."""
    last_row, last_column = images.shape[1] - 1, images.shape[2] - 1
    row, column = min(max(row, 0.0), last_row), min(max(column, 0.0), last_column)
    top, left = np.uintp(row), np.uintp(column)
    bottom, right = np.uintp(min(row + 1, last_row)), np.uintp(min(column + 1, last_column))
    upper, lower = images[channel, top, left], images[channel, bottom, left]
    upper += (column - left) * (images[channel, top, right] - upper)
    lower += (column - left) * (images[channel, bottom, right] - lower)
    return upper + (row - top) * (lower - upper)


@jit_with_cache(nogil=True, fastmath={"contract"})
def advect_images(images: np.ndarray, velocity: np.ndarray, steps: float) -> np.ndarray:
    """Return the images after `steps` time steps: each site takes the value that was upstream."""
    result = np.empty(images.shape)
    for channel in range(len(images)):
        for row in range(images.shape[1]):
            for column in range(images.shape[2]):
                y = row - steps * velocity[0, row, column]
                x = column - steps * velocity[1, row, column]
                result[channel, row, column] = _interpolate_image(images, channel, y, x)
    return result


@jit_with_cache(nogil=True, fastmath=True)
def _enlarge_images(images: np.ndarray, factor: int, shape: tuple[int, int]) -> np.ndarray:
    """Interpolate values at the centers of squares of side `factor` to all sites."""
    result = np.empty((len(images), *shape))
    for channel in range(len(images)):
        for row in range(shape[0]):
            for column in range(shape[1]):
                y, x = (row + 0.5) / factor - 0.5, (column + 0.5) / factor - 0.5
                result[channel, row, column] = _interpolate_image(images, channel, y, x)
    return result


def estimate_velocity(frames: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the velocity that carries each of `frames` (times, rows, columns) to the next.

    NaN is missing. Where the frames have no contrast the velocity is that of their surroundings,
    and without any contrast it is `prior` (2,).
    """
    is_present = ~np.isnan(frames)
    shape = frames.shape[1:]
    values = frames[is_present]
    if len(frames) < 2 or min(shape) < 3 or not len(values) or values.min() == values.max():
        return np.full((2, *shape), prior[:, None, None])
    weights = is_present.astype(float)
    sums = np.where(is_present, (frames - values.mean()) / np.ptp(values), 0.0)
    pyramid = [(blur_images(sums, 0.7), blur_images(weights, 0.7))]
    while min(pyramid[-1][0].shape[1:]) >= 2 * _MIN_PYRAMID_SIDE:
        pyramid.append(tuple(_halve_images(images) for images in pyramid[-1]))  # type: ignore[arg-type]
    velocity = None
    for level, (sums, weights) in reversed(list(enumerate(pyramid))):
        images = sums / np.maximum(weights, 1e-9)
        # Growth and decay change the large scales most, and would be mistaken for motion.
        images -= 0.8 * blur_images(sums, 4.0) / np.maximum(blur_images(weights, 4.0), 1e-9)
        images[weights < 0.9] = np.nan
        shape, level_prior = images.shape[1:], prior / 2**level
        if velocity is None:
            velocity = np.full((2, *shape), _search_shift(images, level_prior)[:, None, None])
        else:
            velocity = 2 * _enlarge_images(velocity, 2, shape)
        for _ in range(_ITERATION_COUNT):
            equations = _sum_normal_equations(images, velocity)
            blocks = _solve_normal_equations(equations, level_prior)
            velocity = _enlarge_images(blocks, _BLOCK_SIDE, shape)
    return velocity  # type: ignore[return-value]


def _halve_images(images: np.ndarray) -> np.ndarray:
    """Return the blurred means of squares of four sites."""
    rows = images[:, :-1:2] + images[:, 1::2]
    return blur_images((rows[..., :-1:2] + rows[..., 1::2]) / 4, 0.6)


@jit_with_cache(nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _search_shift(images: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the integer shift with the largest correlation between successive images."""
    count, row_count, column_count = images.shape
    radius = min(_SEARCH_RADIUS, min(row_count, column_count) // 4)
    weights, images = 1.0 - np.isnan(images), np.where(np.isnan(images), 0.0, images)
    best_shift, best_score = prior.copy(), 0.0
    for dy in range(-radius, radius + 1):
        for dx in range(-radius, radius + 1):
            product, squares = 0.0, 1e-12
            start, stop = max(dx, 0), column_count + min(dx, 0)
            for time in range(1, count):
                for row in range(max(dy, 0), row_count + min(dy, 0)):
                    new, new_weights = images[time, row, start:stop], weights[time, row, start:stop]
                    old = images[time - 1, row - dy, start - dx :]
                    old_weights = weights[time - 1, row - dy, start - dx :]
                    for i in range(len(new)):
                        product += 2 * new[i] * old[i]
                        squares += new[i] ** 2 * old_weights[i] + old[i] ** 2 * new_weights[i]
            # Along a straight edge all shifts match, and the penalty selects the least surprising.
            score = product / squares - 0.005 * ((dy - prior[0]) ** 2 + (dx - prior[1]) ** 2)
            if score > best_score:
                best_shift[0], best_shift[1], best_score = dy, dx, score
    return best_shift


@jit_with_cache(nogil=True, error_model="numpy")
def _sum_normal_equations(images: np.ndarray, velocity: np.ndarray) -> np.ndarray:
    """Linearize at `velocity`; return (A_yy, A_yx, A_xx, b_y, b_x) of A v = b for each block."""
    count, row_count, column_count = images.shape
    sums = np.zeros((5, -(-row_count // _BLOCK_SIDE), -(-column_count // _BLOCK_SIDE)))
    advected = advect_images(images[:-1], velocity, 1.0)
    for time in range(count - 1):
        old, new = advected[time], images[time + 1]
        for row in range(1, row_count - 1):
            for column in range(1, column_count - 1):
                vy, vx = velocity[0, row, column], velocity[1, row, column]
                if not (0 <= row - vy <= row_count - 1 and 0 <= column - vx <= column_count - 1):
                    continue
                gy = old[row + 1, column] - old[row - 1, column]
                gx = old[row, column + 1] - old[row, column - 1]
                gy = (gy + new[row + 1, column] - new[row - 1, column]) / 4
                gx = (gx + new[row, column + 1] - new[row, column - 1]) / 4
                target = old[row, column] - new[row, column] + gy * vy + gx * vx
                if not np.isnan(target):
                    y, x = row // _BLOCK_SIDE, column // _BLOCK_SIDE
                    sums[0, y, x] += gy * gy
                    sums[1, y, x] += gy * gx
                    sums[2, y, x] += gx * gx
                    sums[3, y, x] += gy * target
                    sums[4, y, x] += gx * target
    return sums


@jit_with_cache(nogil=True, error_model="numpy")
def _solve_normal_equations(equations: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Return the velocity of each block, shrunk to that of wider windows and to `prior`."""
    local, wide = blur_images(equations, _WINDOW_BLOCKS), blur_images(equations, 4 * _WINDOW_BLOCKS)
    _, row_count, column_count = equations.shape
    base = np.array([1.0, 0.0, 1.0, prior[0], prior[1]]) * _PRIOR_WEIGHT * 1e-3
    for index in range(5):
        base[index] = (base[index] + equations[index].sum()) / (row_count * column_count)
    velocity, terms = np.empty((2, row_count, column_count)), np.empty(5)
    for y in range(row_count):
        for x in range(column_count):
            for index in range(5):
                surroundings = wide[index, y, x] + _SMOOTHING_WEIGHT * base[index]
                terms[index] = local[index, y, x] + _SMOOTHING_WEIGHT * surroundings
            yy, yx, xx, by, bx = terms
            velocity[0, y, x] = (xx * by - yx * bx) / (yy * xx - yx * yx)
            velocity[1, y, x] = (yy * bx - yx * by) / (yy * xx - yx * yx)
    return velocity
