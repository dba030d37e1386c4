"""The dominant motion between two frames, and whether it is the camera's."""

import cv2
import numpy as np

from automodels.motion.kernels import (
    MOMENT_FACTORS,
    PATCH_SIDE,
    TILE_SIDE,
    compute_patch_moments,
    compute_tile_means,
    warp_image,
)

COEFFICIENT_COUNTS = {"static": 0, "affine": 6, "quadratic": 8}
MIN_SIDE = 24

_MAX_TRACKING_PIXELS = 120_000
_TRACK_COUNT = 200
_PATCH_COUNT = 600
# A patch is an inlier if its shift differs from the motion by less than this many pixels.
_ALIGNMENT_TOLERANCE = 0.1
# Smoothing reflects the frame into this many pixels at its edge.
_BORDER_WIDTH = 2
# The camera is static if this fraction of the frame's periphery is.
_MIN_STATIC_FRACTION = 0.12


def estimate_dominant_motion(
    first: np.ndarray,
    second: np.ndarray,
    model: str,
    may_be_static: bool = False,
    refine_densely: bool = False,
) -> np.ndarray:
    """Return a1..a8 of the motion that most of the frame follows; unused ones are 0.

    RANSAC on pyramidal tracks of a grid gives the start, weighting area and not contrast.
    Gauss-Newton steps on the intensities refine it, with Tukey weights on patches. With
    `may_be_static`, a motion that is not the camera's gives zeros. With `refine_densely`, a last
    step on every pixel gains thousandths of a pixel, which no motion map would show.
    """
    if model == "static" or (may_be_static and _has_static_periphery(first, second)):
        return np.zeros(8)
    count = COEFFICIENT_COUNTS[model]
    motion = _fit_ransac(*_track_grid_points(first, second), count)
    first, second = _smooth_frame(first), _smooth_frame(second)
    corners = _make_patch_corners(first)
    centers = corners + (PATCH_SIDE - 1) / 2
    moments = compute_patch_moments(first, second, corners, motion)
    # Coarse tracks blend motions that differ by a pixel, so RANSAC is repeated on the patches.
    contrast, shifts = _estimate_patch_motion(moments)
    is_linear = (contrast > 1e-3) & (np.hypot(*shifts.T) < 2)
    correction = _fit_ransac(centers[is_linear], shifts[is_linear], _ALIGNMENT_TOLERANCE, count)
    candidate = motion + correction
    candidate_moments = compute_patch_moments(first, second, corners, candidate)
    # The margin keeps one plane of a scene with depth from replacing the best overall fit.
    if _count_aligned(candidate_moments) > 1.5 * _count_aligned(moments):
        motion, moments = candidate, candidate_moments
    basis = _build_motion_basis(centers, count)
    for _ in range(12):
        step = _compute_gauss_newton_step(moments, basis)
        motion[:count] += step
        if np.abs(basis @ step).mean() < 3e-3:
            break
        moments = compute_patch_moments(first, second, corners, motion)
    if may_be_static and not _is_camera_motion(first, second, motion):
        return np.zeros(8)
    if refine_densely:
        motion[:count] += _compute_dense_step(first, second, motion, count)
    return motion


def translate_origin(motion: np.ndarray, top: int, left: int) -> np.ndarray:
    """Return the coefficients of the same motion with its origin at row `top`, column `left`."""
    translated = motion.copy()
    translated[[0, 3]] = _build_motion_basis(np.array([[left, top]]), 8)[:, 0] @ motion
    a7, a8 = motion[6:]
    translated[[1, 2, 4, 5]] += [
        2 * a7 * left + a8 * top,
        a8 * left,
        a7 * top,
        a7 * left + 2 * a8 * top,
    ]
    return translated


def compute_log_residual_variance(
    first: np.ndarray, second: np.ndarray, motion: np.ndarray
) -> float:
    """Return the mean log residual variance of the patches under a motion."""
    first, second = _smooth_frame(first), _smooth_frame(second)
    variances = compute_patch_moments(first, second, _make_patch_corners(first), motion)[5]
    variances = variances[np.isfinite(variances)]
    return float(np.log(variances + 0.05).mean()) if variances.size else 0.0


def _has_static_periphery(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether enough peripheral patches are static, without estimating the motion."""
    corners = _make_patch_corners(first, _PATCH_COUNT // 2)
    corners = corners[_is_peripheral(corners, first)]
    moments = compute_patch_moments(first, second, corners, np.zeros(8))
    contrast, shifts = _estimate_patch_motion(moments)
    is_static = (contrast > 1) & (moments[5] < contrast / 2) & (np.hypot(*shifts.T) < 0.06)
    return bool(is_static.sum() > _MIN_STATIC_FRACTION * is_static.size)


def _is_camera_motion(first: np.ndarray, second: np.ndarray, motion: np.ndarray) -> bool:
    """Return whether the dominant motion is the camera's, and not that of something in view.

    It must fit a fifth of the patches much better than zero motion does, and few peripheral patches
    may be static: between static banks, a river of any width is not camera motion.
    """
    corners = _make_patch_corners(first)
    static_variance = compute_patch_moments(first, second, corners, np.zeros(8))[5] + 0.05
    moving_variance = compute_patch_moments(first, second, corners, motion)[5] + 0.05
    is_peripheral = _is_peripheral(corners, first)
    is_moving = moving_variance < static_variance / 3
    static_count = (static_variance < moving_variance / 4)[is_peripheral].sum()
    has_static_periphery = static_count >= _MIN_STATIC_FRACTION * is_moving[is_peripheral].sum()
    return bool(is_moving.mean() > 0.2 and not has_static_periphery)


def _is_peripheral(corners: np.ndarray, frame: np.ndarray) -> np.ndarray:
    return (np.abs((corners + PATCH_SIDE / 2) / frame.shape[::-1] - 0.5) > 0.3).any(axis=1)


def _smooth_frame(frame: np.ndarray) -> np.ndarray:
    # Without the finest detail, interpolation no longer biases the estimate towards integer shifts.
    return cv2.GaussianBlur(frame, (2 * _BORDER_WIDTH + 1,) * 2, 1.0)


def _make_grid(shape: tuple[int, ...], count: int, margin: int, size: int = 1) -> np.ndarray:
    """Return about `count` evenly spread (x, y) corners of squares that avoid the margin."""
    spacing = max(np.sqrt(shape[0] * shape[1] / count), 4)
    rows, columns = (
        np.linspace(margin, side - margin - size, max(2, round(side / spacing))).astype(np.int64)
        for side in shape
    )
    return np.stack(np.meshgrid(columns, rows), axis=-1).reshape(-1, 2)


def _make_patch_corners(frame: np.ndarray, count: int = _PATCH_COUNT) -> np.ndarray:
    return _make_grid(frame.shape, count, _BORDER_WIDTH + 1, PATCH_SIDE)


def _build_motion_basis(points: np.ndarray, count: int) -> np.ndarray:
    """Return the derivatives (2, points, count) of the displacement by its coefficients."""
    x, y = points.T.astype(float)
    basis = np.zeros((2, 8, len(points)))
    basis[0, 0] = basis[1, 3] = 1
    basis[0, 1:3] = basis[1, 4:6] = x, y
    basis[:, 6:] = points.T[:, None] * [x, y]
    return basis[:, :count].transpose(0, 2, 1)


def _solve_normal_equations(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Solve normal equations, with 0 for the components that they do not determine."""
    scale = 1 / np.sqrt(np.diag(matrix) + 1e-12)
    return scale * np.linalg.lstsq(matrix * np.outer(scale, scale), vector * scale, 1e-7)[0]


def _track_grid_points(
    first: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return points of a grid, their shifts, and the error bound of a shift in pixels."""
    factor = 1
    while first.size > _MAX_TRACKING_PIXELS and min(first.shape) >= 4 * MIN_SIDE:
        first, second, factor = cv2.pyrDown(first), cv2.pyrDown(second), 2 * factor
    first, second = (np.where(np.isnan(frame), 128, frame) for frame in (first, second))
    # The tracker takes bytes: match the exposures and use the whole range.
    gain = 40 / max(float(first.std()), 1.0)
    first, second = (
        cv2.addWeighted(frame, gain, frame, 0, 128 - gain * float(frame.mean()), dtype=cv2.CV_8U)
        for frame in (first, second)
    )
    starts = _make_grid(first.shape, _TRACK_COUNT, 6).astype(np.float32)
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02)
    ends, is_tracked, _ = cv2.calcOpticalFlowPyrLK(
        first, second, starts, None, winSize=(11, 11), maxLevel=4, criteria=stop
    )
    is_tracked = is_tracked.ravel().astype(bool)
    shifts = ends.reshape(-1, 2) - starts
    return factor * starts[is_tracked], factor * shifts[is_tracked], 0.3 * factor


def _estimate_patch_motion(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each patch's squared gradient in its weakest direction, and its shift."""
    xx, xy, yy, xr, yr, _ = moments
    determinant = np.maximum(xx * yy - xy * xy, 1e-12)
    shifts = np.array([yy * xr - xy * yr, xx * yr - xy * xr]) / determinant
    return (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy), shifts.T


def _count_aligned(moments: np.ndarray) -> int:
    contrast, shifts = _estimate_patch_motion(moments)
    return int(np.sum((moments[5] < contrast) & (np.hypot(*shifts.T) < _ALIGNMENT_TOLERANCE)))


def _fit_ransac(points: np.ndarray, shifts: np.ndarray, tolerance: float, count: int) -> np.ndarray:
    """Return the motion that most of the shifts follow to within a tolerance, by RANSAC."""
    motion = np.zeros(8)
    if len(points) < 8:
        return motion
    fit = cv2.estimateAffine2D if count == 6 else cv2.findHomography
    matrix, is_inlier = fit(
        points, points + shifts, method=cv2.RANSAC, ransacReprojThreshold=tolerance, maxIters=500
    )
    if matrix is not None:
        is_inlier = is_inlier.ravel().astype(bool)
        design = _build_motion_basis(points[is_inlier], count).reshape(-1, count)
        targets = shifts[is_inlier].T.ravel()
        motion[:count] = _solve_normal_equations(design.T @ design, design.T @ targets)
    return motion


def _compute_dense_step(
    first: np.ndarray, second: np.ndarray, motion: np.ndarray, count: int
) -> np.ndarray:
    """Return the step from all pixels of two smoothed frames; their borders are set to NaN."""
    for frame in (first, second):
        frame[:_BORDER_WIDTH] = frame[-_BORDER_WIDTH:] = np.nan
        frame[:, :_BORDER_WIDTH] = frame[:, -_BORDER_WIDTH:] = np.nan
    margin = 2 * _BORDER_WIDTH
    tiles = compute_tile_means(first, warp_image(second, motion, 0, 0, *first.shape), margin)
    centers = margin + (TILE_SIDE - 1) / 2 + TILE_SIDE * np.indices(tiles.shape[1:])[::-1]
    if not (is_finite := np.isfinite(tiles[5])).any():
        return np.zeros(count)
    products, means = np.split(tiles[:, is_finite], [6])
    moments = products - [means[u] * means[v] for u, v in MOMENT_FACTORS]
    # A smooth texture's motion is in the tile means, which are used unless the lighting changed.
    # For smoothed white noise, the median squared mean is this fraction of a tile's variance.
    expected = 0.455 * 4 * np.pi / TILE_SIDE**2 * np.median(moments[5])
    means[2] -= np.median(means[2])
    mean_weight = min(1.0, expected / (np.median(means[2] ** 2) + 1e-12)) ** 2
    moments += mean_weight * np.array([means[u] * means[v] for u, v in MOMENT_FACTORS])
    return _compute_gauss_newton_step(moments, _build_motion_basis(centers[:, is_finite].T, count))


def _compute_gauss_newton_step(moments: np.ndarray, basis: np.ndarray) -> np.ndarray:
    usable = np.isfinite(moments[5]) & (moments[0] + moments[2] > 1e-3)
    if usable.sum() < 4:
        return np.zeros(basis.shape[-1])
    xx, xy, yy, xr, yr, rr = moments.compress(usable, axis=1)
    x_basis, y_basis = basis.transpose(0, 2, 1).compress(usable, axis=2)
    # A patch that follows the motion has a residual of noise and a small misalignment.
    contrast, quartile = xx + yy, len(rr) // 4
    noise, misalignment = np.partition([rr, rr / contrast], quartile)[:, quartile].clip(0)
    expected = noise + 1e-4 + misalignment * contrast
    weights = np.maximum(1 - rr / expected / 4, 0) ** 2 / expected
    xx, xy, yy = weights * xx, weights * xy, weights * yy
    matrix = x_basis @ (xx * x_basis + xy * y_basis).T + y_basis @ (xy * x_basis + yy * y_basis).T
    return _solve_normal_equations(matrix, x_basis @ (weights * xr) + y_basis @ (weights * yr))
