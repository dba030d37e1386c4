"""Frame pairs that carry no information on motion: scene cuts and repeated frames."""

from typing import NamedTuple

import cv2
import numpy as np

from automodels.motion.kernels import compute_block_means

# The maximum number of consecutive repeats of a frame, and so of pairs read on each side of a pair.
MAX_REPEAT_COUNT = 7
# A cut is compared with this many pairs on each side.
_CUT_CONTEXT = 4
_MIN_CUT_MISMATCH = 0.2
# A smaller background change, in grey levels, is a codec refining a copied frame.
_MIN_NOISE = 0.02
_MIN_ACTIVITY = 0.02


class FrameDifference(NamedTuple):
    """How two consecutive frames differ."""

    mismatch: float  # Squared difference over summed variances: near 1 for unrelated frames.
    energy: float  # Mean square of the difference.
    activity: float  # Mean square of the difference that noise cannot explain.
    is_identical: bool
    background_change: float = 0.0  # Median over blocks of the mean absolute difference.
    is_one_signed: bool = False  # The changed pixels all get brighter, or all darker.
    keeps_structure: bool = False  # Most of the frame is unchanged, and edges stay in position.


def make_thumbnail(frame: np.ndarray) -> np.ndarray:
    """Average a frame over blocks, which leaves its content and little of its noise."""
    return compute_block_means(frame, _get_block_side(frame.shape))


def compute_tolerance(shape: tuple[int, ...], noise: float) -> float:
    """Return a bound on the difference of two thumbnails that noise and compression stay below."""
    return 1.5 + 5 * noise / _get_block_side(shape)


def _get_block_side(shape: tuple[int, ...]) -> int:
    return max(2, min(shape) // 90)


def compare_thumbnails(first: np.ndarray, second: np.ndarray, tolerance: float) -> FrameDifference:
    """Summarize the difference of two thumbnails, whose noise is below `tolerance`."""
    if (missing := np.isnan(first + second)).all():
        return FrameDifference(0.0, 0.0, 0.0, False)
    if missing.any():
        fill_value = first[~missing].mean()
        first, second = np.where(missing, fill_value, first), np.where(missing, fill_value, second)
    difference = np.abs(first - second)
    mismatch = _compute_mismatch(first, second, tolerance)
    if mismatch > 0.1 and min(first.shape) >= 8:
        mismatch = min(mismatch, _compute_mismatch(*_align_thumbnails(first, second), tolerance))
    excess = np.maximum(difference - tolerance, 0)
    signed_total = np.copysign(excess, second - first).sum()
    return FrameDifference(
        mismatch,
        float(np.square(difference).mean()),
        float(np.square(excess).mean()),
        not difference.any(),
        float(np.median(compute_block_means(difference, 6))),
        bool(abs(signed_total) > 0.9 * excess.sum()),
        bool(
            mismatch > _MIN_CUT_MISMATCH
            and np.count_nonzero(excess) < excess.size / 2
            and _correlate_structure(first, second, tolerance) > 0.3
        ),
    )


def _correlate_structure(first: np.ndarray, second: np.ndarray, tolerance: float) -> float:
    """Return the correlation of two thumbnails' detail, normalised so that lighting cancels."""
    details = []
    for image in (first, second):
        detail = image - cv2.GaussianBlur(image, (0, 0), 2)
        details.append(detail / np.sqrt(cv2.GaussianBlur(detail**2, (0, 0), 2) + tolerance**2))
    first, second = details
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-9))


def _compute_mismatch(first: np.ndarray, second: np.ndarray, tolerance: float) -> float:
    return float(np.square(first - second).mean() / (first.var() + second.var() + tolerance**2))


def _align_thumbnails(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the overlap of two thumbnails at their best shift, so camera shake is not a cut."""
    height, width = first.shape
    rows, columns = height // 5, width // 5
    center = first[rows : height - rows, columns : width - columns]
    top, left = np.unravel_index(
        cv2.matchTemplate(second, center, cv2.TM_SQDIFF).argmin(), (2 * rows + 1, 2 * columns + 1)
    )
    down, right = int(top) - rows, int(left) - columns
    return (
        first[max(-down, 0) : height - max(down, 0), max(-right, 0) : width - max(right, 0)],
        second[max(down, 0) : height - max(-down, 0), max(right, 0) : width - max(-right, 0)],
    )


def is_cut(pair: FrameDifference, others: list[FrameDifference]) -> bool:
    """Return whether two frames match far worse than `others`, other than by a lighting change."""
    if pair.mismatch <= _MIN_CUT_MISMATCH or pair.keeps_structure:
        return False
    # The worst of the others is skipped, as it may be a second cut.
    descending = sorted((other.mismatch for other in others), reverse=True)
    typical = descending[len(descending) > 2] if descending else 0.25
    return pair.mismatch > min(3 * typical, typical + 0.4)


def is_uninformative(
    pair: FrameDifference,
    sides: tuple[list[FrameDifference], list[FrameDifference]],
    has_noise_in_every_pair: bool,
) -> bool:
    """Return whether a pair is a cut or a repeat.

    `sides` holds up to `MAX_REPEAT_COUNT` preceding and following pairs, each from the nearest.
    """
    # Repeats between this pair and the next change carry no information on the typical mismatch.
    starts = [
        next((k for k, other in enumerate(side) if not _is_copy(other, pair)), None)
        for side in sides
    ]
    context = []
    for side, start in zip(sides, starts, strict=True):
        is_clip_end = start is None and len(side) < MAX_REPEAT_COUNT and any(starts)
        context += [] if is_clip_end else side[start:][:_CUT_CONTEXT]
    return (
        is_cut(pair, context)
        or (pair.is_identical and has_noise_in_every_pair)
        or _is_repeat(pair, sides)
    )


def _is_repeat(
    pair: FrameDifference, sides: tuple[list[FrameDifference], list[FrameDifference]]
) -> bool:
    """Return whether a pair is in a short run of copies, between motion or the ends of the clip."""
    run_length, bounds = 1, []
    for side in sides:
        distance = next((k for k, other in enumerate(side) if _is_copy(pair, other)), len(side))
        run_length += distance
        bounds += side[distance : distance + 1]
    # Motion conserves brightness. A switched light does not, and is constant between switches.
    return run_length <= MAX_REPEAT_COUNT and any(not bound.is_one_signed for bound in bounds)


def _is_copy(pair: FrameDifference, reference: FrameDifference) -> bool:
    """Return whether a pair lacks both the motion and the noise that `reference` has."""
    if reference.mismatch >= 0.5:
        # Beside what may be a cut, any motion is small by comparison, so the limits are absolute.
        return pair.background_change <= _MIN_NOISE and pair.activity < _MIN_ACTIVITY
    has_noise = pair.background_change > max(_MIN_NOISE, reference.background_change / 2)
    return (
        not has_noise
        and reference.activity > max(_MIN_ACTIVITY, 100 * pair.activity)
        and reference.energy > 25 * pair.energy
    )
