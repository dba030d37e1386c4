"""The motion map of one pair of frames."""

from collections.abc import Callable

import cv2
import numpy as np

from automodels.motion import kernels
from automodels.motion.clip import Pair
from automodels.motion.framing import Window
from automodels.motion.settings import FlowSettings

# Replaces the non-zero values of a residual flow map, given the aligned pair and eta.
type Refinement = Callable[[Pair, float], np.ndarray]

MIN_DENSE_SIDE = 16
# Smoothing reduces true motion in a fine texture by up to half, and aliasing by far more.
_SMOOTHED_THRESHOLD_FRACTION = 0.48
# A value depends on the pixels this far away: one for the window, and one for the gradient.
_MARGIN = 2


def write_map(
    settings: FlowSettings,
    refinement: Refinement | None,
    origin: tuple[int, int],
    pair: Pair,
    interval: float,
    out: np.ndarray,
) -> None:
    """Write the part of the frame's map that starts at `origin`, with NaN beyond the frame."""
    frame_shape = pair[0].shape
    # The dense flow is found on a pyramid, so it depends on the whole frame.
    margin = max(frame_shape) if refinement is compute_dense_speed else _MARGIN
    rows, columns = _intersect_window(origin, out.shape, frame_shape, margin)
    corner, shape = (rows.start, columns.start), pair[0][rows, columns].shape
    if corner == origin and shape == out.shape:
        _write_window(settings, refinement, (rows, columns), pair, interval, out)
        return
    out[...] = np.nan
    covered = _intersect_window((-origin[0], -origin[1]), frame_shape, out.shape)
    if out[covered].size:
        padded = np.empty(shape, np.float32)
        _write_window(settings, refinement, (rows, columns), pair, interval, padded)
        offset = origin[0] - corner[0], origin[1] - corner[1]
        out[covered] = padded[_intersect_window(offset, out.shape, shape)]


def compute_signed_flow(pair: Pair, eta: float) -> np.ndarray:
    """Return the motion along the gradient, positive towards the brighter side."""
    first, second = pair
    norm = np.maximum(np.hypot(*np.gradient(first)), np.float32(eta / 3))
    return np.divide(first - second, norm, out=np.zeros_like(first), where=norm > 0)


def compute_dense_speed(pair: Pair, eta: float) -> np.ndarray:
    """Return the length of the optical flow, by dense inverse search."""
    first = np.nan_to_num(pair[0])
    second = np.where(np.isnan(pair[1]), first, pair[1])
    search = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    search.setFinestScale(0)
    # The search takes bytes. A gain keeps the precision of dark frames, and HDR highlights.
    darkest = min(first.min(), second.min())
    headroom = 255 / max(max(first.max(), second.max()) - darkest, 1)
    gain = headroom if headroom < 1 else np.floor(headroom)
    frames = [((frame - darkest) * gain).round().astype(np.uint8) for frame in (first, second)]
    flow = search.calc(*frames, None)
    return np.hypot(flow[..., 0], flow[..., 1])


def _intersect_window(
    origin: tuple[int, int], shape: tuple[int, ...], frame_shape: tuple[int, ...], margin: int = 0
) -> Window:
    """Return the part of a frame within `margin` of a rectangle with its top left at `origin`."""
    rows, columns = (
        slice(min(max(start - margin, 0), limit), min(max(start + size + margin, 0), limit))
        for start, size, limit in zip(origin, shape, frame_shape, strict=True)
    )
    return rows, columns


def _write_window(
    settings: FlowSettings,
    refinement: Refinement | None,
    window: Window,
    pair: Pair,
    interval: float,
    out: np.ndarray,
) -> None:
    """Write the map of a window, taking the camera's motion from the whole frames."""
    motion = settings.camera.estimate_motion(pair)
    first, second = (np.ascontiguousarray(frame[window]) for frame in pair)
    if motion.any():
        second = kernels.warp_image(pair[1], motion, window[0].start, window[1].start, *out.shape)
    # Dividing by a short interval magnifies the noise, so the threshold rises with it.
    threshold = settings.threshold * max(1.0, 1 / interval)
    shift = settings.threshold if settings.threshold_mode == "shift" else 0.0
    kernels.write_normal_flow(first, second, settings.eta, 1 / interval, threshold, shift, out)
    if threshold and motion.any():
        out *= ~_is_interpolation_error(first, second, settings)
    if refinement is not None:
        values = refinement((first, second), settings.eta) / np.float32(interval)
        np.copyto(out, values, where=out > 0)


def _is_interpolation_error(
    first: np.ndarray, second: np.ndarray, settings: FlowSettings
) -> np.ndarray:
    """Mark where two aligned frames differ only in the finest detail, which no warp restores."""
    difference = second - first
    cv2.patchNaNs(difference, 0)
    smoothed = cv2.GaussianBlur(difference, (3, 3), 0)
    smoothed += first
    threshold = _SMOOTHED_THRESHOLD_FRACTION * settings.threshold
    kernels.write_normal_flow(first, smoothed, settings.eta, 1.0, threshold, 0.0, difference)
    return difference == 0
