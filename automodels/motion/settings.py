"""Settings estimated from a clip: its camera model, its noise and the threshold of zero motion."""

import os
from collections.abc import Iterable
from itertools import combinations
from numbers import Real
from typing import Any, NamedTuple

import cv2
import numpy as np
from scipy.special import erf

from automodels.exceptions import Argument, InputError
from automodels.hypotheses.recorded_settings import check_same_settings
from automodels.motion import alignment
from automodels.motion.clip import Clip, Pair, describe_conversions, open_clip, validate_frame_size
from automodels.motion.kernels import compute_block_means, warp_image, write_normal_flow
from automodels.motion.timing import compute_intervals
from automodels.utils.threads import run_threaded
from automodels.utils.validation import validate_choice

MIN_NOISE = 0.5
_MAX_COLORED_NOISE = 2.0
_BLOCK_SIDE = 8
_BLUR_SIGMA = 1.5
# The gain of that blur on white noise, corrected for the bias of the lower quartile.
_BLURRED_NOISE = 0.92 / (2 * np.sqrt(np.pi) * _BLUR_SIGMA)


class CameraModel(NamedTuple):
    """The model of a clip's camera motion."""

    name: str  # The model that was declared, or detected in the sampled pairs.
    model: str  # The model that is fitted to each pair.
    may_be_static: bool  # Motion was neither declared nor detected in nearly all pairs.

    def estimate_motion(self, pair: Pair) -> np.ndarray:
        """Return the eight coefficients of the camera's motion in one pair."""
        return alignment.estimate_dominant_motion(*pair, self.model, self.may_be_static)


class FlowSettings(NamedTuple):
    """The parameters of a flow measure, for frames on the 0-255 scale."""

    camera: CameraModel
    noise: float
    eta: float
    threshold: float
    threshold_mode: str


def shared_settings(videos: Iterable[Any], camera: str = "auto") -> dict[str, Any]:
    """Choose one threshold, eta and threshold mode for clips that are to be compared.

    Parameters
    ----------
    videos
        Paths or arrays on one grey scale. The noisiest sets the threshold.
    camera
        As in `residual_flow`.

    Returns
    -------
    dict
        Keywords for any of the measures: ``residual_flow(video, **settings)``.
    """
    validate_settings(camera)
    if isinstance(videos, str | os.PathLike) or getattr(videos, "ndim", None) == 3:
        raise InputError(
            "videos is a single clip; it must be a list of clips", "invalid_type", name="videos"
        )
    clips = [open_clip(video) for video in videos]
    levels = {clip.grey_level for clip in clips}
    if len(levels) != 1:
        raise InputError(
            f"videos has {len(clips)} clips on {len(levels)} grey scales; "
            "it must have one or more on one scale, as read_video returns them",
            "invalid_argument",
            name="videos",
        )
    # No keyword of a measure can compensate for one clip that was read in two ways.
    conversions = [
        describe_conversions(clip) | {"frame_interval": compute_intervals(clip.input_video)[1]}
        for clip in clips
    ]
    for first, second in combinations(conversions, 2):
        check_same_settings(first, second)
    cameras = [_choose_camera(clip, camera) for clip in clips]
    noise = max(_estimate_noise(pairs, choice.name != "static") for choice, pairs in cameras)
    eta, threshold = _compute_noise_limits(noise)
    mode = _select_threshold_mode([pair for _, pairs in cameras for pair in pairs], eta, threshold)
    return {"threshold": threshold, "eta": eta * levels.pop(), "threshold_mode": mode}


def validate_settings(
    camera: Any, threshold: Any = "auto", eta: Any = "auto", threshold_mode: Any = "auto"
) -> None:
    """Raise a ValueError for a setting that is not allowed."""
    validate_choice("camera", camera, ("auto", *alignment.COEFFICIENT_COUNTS))
    validate_choice("threshold_mode", threshold_mode, ("auto", "cut", "shift"))
    for name, value in (("threshold", threshold), ("eta", eta)):
        if not (0 <= float(value) < np.inf if isinstance(value, Real) else value == "auto"):
            message = t"{Argument(name, repr(value))} must be 'auto' or a finite number >= 0"
            raise InputError(message, "invalid_argument", name=name, value=value)


def choose_settings(clip: Clip, camera: str, threshold: Any, eta: Any, mode: str) -> FlowSettings:
    """Replace each "auto" by a value estimated from the clip's sampled pairs."""
    choice, pairs = _choose_camera(clip, camera)
    noise = _estimate_noise(pairs, choice.name != "static")
    default_eta, default_threshold = _compute_noise_limits(noise)
    eta = default_eta if eta == "auto" else float(eta) / clip.grey_level
    threshold = default_threshold if threshold == "auto" else float(threshold)
    if mode == "auto":
        mode = _select_threshold_mode(pairs, eta, threshold) if threshold else "cut"
    return FlowSettings(choice, noise, eta, threshold, mode)


def _choose_camera(clip: Clip, camera: str) -> tuple[CameraModel, list[Pair]]:
    """Return the camera model, and the sampled pairs with its motion compensated."""
    if camera == "auto" and min(clip.video.shape[1:]) < alignment.MIN_SIDE:
        camera = "static"
    if camera == "auto":
        choice = _detect_camera(clip.pairs)
    else:
        choice = CameraModel(camera, camera, may_be_static=False)
    if choice.name == "static":
        return choice, clip.pairs
    validate_frame_size(clip, alignment.MIN_SIDE, f"{camera} camera motion")
    return choice, run_threaded(_align_pair, [(choice, pair) for pair in clip.pairs])


def _detect_camera(pairs: list[Pair]) -> CameraModel:
    affine, quadratic = (
        run_threaded(alignment.estimate_dominant_motion, [(*pair, model, True) for pair in pairs])
        for model in ("affine", "quadratic")
    )
    gains = [
        alignment.compute_log_residual_variance(*pair, affine_motion)
        - alignment.compute_log_residual_variance(*pair, quadratic_motion)
        for pair, affine_motion, quadratic_motion in zip(pairs, affine, quadratic, strict=True)
        if affine_motion.any() or quadratic_motion.any()
    ]
    if not gains:
        # A brief pan may lie between the samples.
        return CameraModel("static", "affine", may_be_static=True)
    # Two more coefficients must reduce the residual variance by about a fifth.
    model, motions = ("quadratic", quadratic) if np.median(gains) > 0.2 else ("affine", affine)
    # Water that moves with a shaking camera would be classified as static background.
    moving_fraction = float(np.mean([motion.any() for motion in motions]))
    return CameraModel(model, model, may_be_static=moving_fraction <= 0.7)


def _align_pair(camera: CameraModel, pair: Pair) -> Pair:
    """Warp the second frame onto the first."""
    first, second = pair
    motion = camera.estimate_motion(pair)
    return (first, warp_image(second, motion, 0, 0, *first.shape)) if motion.any() else pair


def _select_threshold_mode(pairs: list[Pair], eta: float, threshold: float) -> str:
    """Return "cut" or "shift": whichever leaves the non-zero values nearer to a half-normal."""
    samples = [np.empty(0)]
    for first, second in pairs:
        flow = np.empty_like(first)
        write_normal_flow(first, second, eta, 1.0, threshold, 0.0, flow)
        flow = flow.ravel()[:: 1 + flow.size // 20_000]
        samples.append(flow[flow > 0])
    values = np.sort(np.concatenate(samples))
    if values.size < 20:
        return "shift"
    shifted = values - np.float32(threshold)
    return "cut" if _compute_ks_distance(values) < _compute_ks_distance(shifted) else "shift"


def _compute_ks_distance(sorted_values: np.ndarray) -> float:
    """Return the Kolmogorov-Smirnov distance to the best-fitting half-normal."""
    fitted = erf(sorted_values / np.sqrt(2 * np.mean(sorted_values**2)))
    return float(np.abs(fitted - (np.arange(sorted_values.size) + 0.5) / sorted_values.size).max())


def _estimate_noise(pairs: list[Pair], is_warped: bool) -> float:
    """Return the standard deviation of one frame's noise, from the blocks that change least."""
    if not pairs:
        return 0.0
    brightness = np.mean([compute_block_means(first, _BLOCK_SIDE) for first, _ in pairs], axis=0)
    # Black bars and saturated pixels have no noise because they are clipped.
    usable = np.abs(brightness - 127.5) < 122
    differences = [first - second for first, second in pairs]
    noise = _estimate_quartile_std(differences, usable)
    if is_warped:
        # A warp cannot restore the finest detail, and that error is not noise.
        blurred = [
            cv2.GaussianBlur(np.nan_to_num(d), (0, 0), _BLUR_SIGMA) + 0 * d for d in differences
        ]
        noise = float(np.fmin(noise, _estimate_quartile_std(blurred, usable) / _BLURRED_NOISE))
    if np.isnan(noise):
        return 0.0
    # Where all blocks move, only spatially white differences can be identified as noise.
    return noise if noise < _MAX_COLORED_NOISE or _is_white(pairs) else _MAX_COLORED_NOISE


def _estimate_quartile_std(differences: list[np.ndarray], usable: np.ndarray) -> float:
    """Return one frame's standard deviation at the lower quartile of the blocks, or NaN."""
    # Averaging each block over time evens out a codec that refreshes it only in some frames.
    total = sum(compute_block_means(cv2.patchNaNs(np.abs(d), 0), _BLOCK_SIDE) for d in differences)
    finite_count = sum(compute_block_means(np.isfinite(d), _BLOCK_SIDE) for d in differences)
    usable = usable & (finite_count > len(differences) / 2)
    change = np.asarray(total)[usable] / np.asarray(finite_count)[usable]
    return float(np.quantile(change, 0.25) * np.sqrt(np.pi) / 2) if change.size else np.nan


def _is_white(pairs: list[Pair]) -> bool:
    """Return whether the signs of the frame differences are unrelated between adjacent pixels."""
    signs = np.array([np.sign(np.nan_to_num(first - second)) for first, second in pairs[:3]])
    products = (signs[:, 1:] * signs[:, :-1]).mean(), (signs[..., 1:] * signs[..., :-1]).mean()
    # Strong noise leaves few pixels unchanged, unlike a codec that copies blocks.
    return bool(np.abs(products).max() < 0.1 and np.abs(signs).mean() > 0.75)


def _compute_noise_limits(noise: float) -> tuple[float, float]:
    """Return eta and the threshold for a level of noise.

    Noise of standard deviation s gives at most 3.4 s / eta on average, where the gradient is
    eta / 3. Their product is therefore kept at 4.6 s, and each grows as sqrt(s).
    """
    sqrt_noise = float(np.sqrt(max(noise, MIN_NOISE)))
    return 24 * sqrt_noise, 0.19 * sqrt_noise
