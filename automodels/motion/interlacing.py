"""Detection and removal of interlacing, in which alternate rows are recorded at different times."""

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.ndimage import convolve1d

# Progressive clips give ratios up to about 1.1, and field lags up to about 0.03.
_MIN_NYQUIST_RATIO = 2.0
_MIN_FIELD_LAG, _MIN_FIELD_LAG_SCORE = 0.1, 4.5
_MIN_SIDE = 32
_SAMPLED_COLUMN_COUNT = 64
_LOW_PASS_KERNEL = np.array([1, 6, 15, 20, 15, 6, 1], np.float32) / 64
# Lanczos interpolation (a = 3) of the odd samples, which are 0; even samples are kept.
_HALF_BAND_KERNEL = np.array([9, 0, -50, 0, 225, 368, 225, 0, -50, 0, 9], np.float32) / 368


def is_interlaced(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> bool:
    """Return whether pairs of consecutive frames show that their two fields differ in time."""
    if not pairs or min(pairs[0][0].shape) < _MIN_SIDE:
        return False
    columns = _sample_columns(pairs)
    if len(pairs) > 1 and _has_field_lag(*columns):
        return True
    if (vertical_ratio := _compute_nyquist_ratio(columns[1])) <= _MIN_NYQUIST_RATIO:
        return False
    # Dithering and aliased detail also alternate between columns, and combing does not.
    rows = _sample_columns([(first.T, second.T) for first, second in pairs])
    return vertical_ratio > _MIN_NYQUIST_RATIO * _compute_nyquist_ratio(rows[1])


def _sample_columns(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Return the sums and the differences of the pairs, each as (pair, column, row)."""
    step = max(pairs[0][0].shape[1] // _SAMPLED_COLUMN_COUNT, 1)
    sampled = np.array([[frame[:, ::step] for frame in pair] for pair in pairs])
    first, second = sampled.swapaxes(0, 1)
    columns = np.array([first + second, second - first])
    columns[np.isnan(columns)] = 0
    return columns.swapaxes(2, 3)


def _has_field_lag(sums: np.ndarray, differences: np.ndarray) -> bool:
    """Detect steady motion, in which odd minus even rows is half the difference of two frames.

    In a progressive clip the two are uncorrelated, since row parity has no meaning there.
    """
    signs = np.resize(np.array([1, -1], np.float32), sums.shape[-1])
    combs, changes = (
        convolve1d(values, _LOW_PASS_KERNEL)[..., 3:-3] for values in (sums * signs, differences)
    )
    combs -= combs.mean(axis=0)  # Static stripes are not combing.
    products = (combs * changes).sum(axis=-1, dtype=float)
    # Adjacent columns are dependent, so the standard error comes from groups of them.
    groups = np.add.reduceat(products, np.arange(0, products.shape[1], 8), axis=1)
    covariance = abs(groups.sum())
    return bool(
        2 * covariance > _MIN_FIELD_LAG * np.square(changes).sum()
        and covariance > _MIN_FIELD_LAG_SCORE * np.linalg.norm(groups)
    )


def _compute_nyquist_ratio(differences: np.ndarray) -> float:
    """Return the power of `differences` at the Nyquist frequency divided by that just below it.

    Erratic motion changes the two fields independently, which raises the ratio above the 1 of
    white noise.
    """
    length = differences.shape[-1]
    spectra = np.fft.rfft(differences * np.hanning(length).astype(np.float32))
    power, frequencies = np.square(np.abs(spectra)).sum(axis=(0, 1)), np.fft.rfftfreq(length)
    is_below = (frequencies >= 0.33) & (frequencies < 0.42)
    # The floor is the power of rounding to 8 bits, so a smooth synthetic clip cannot exceed it.
    floor = differences.size / 16
    return float(power[frequencies >= 0.46].mean() / (power[is_below].mean() + floor))


def deinterlace_frame(frame: np.ndarray) -> np.ndarray:
    """Return a float32 frame interpolated from its even rows and even columns.

    The even rows are one field. Interpolating only the rows would make the frame smoother
    vertically than horizontally, which a model would report as anisotropy.
    """
    samples = np.zeros(frame.shape, np.float32)
    samples[::2, ::2] = frame[::2, ::2]
    # Reflection about the outermost pixel keeps the parity of rows and columns.
    return cv2.sepFilter2D(
        samples, -1, _HALF_BAND_KERNEL, _HALF_BAND_KERNEL, borderType=cv2.BORDER_REFLECT_101
    )
