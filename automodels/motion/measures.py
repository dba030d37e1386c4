"""Motion measures for each pair of consecutive frames."""

from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from automodels.motion.alignment import (
    COEFFICIENT_COUNTS,
    MIN_SIDE,
    estimate_dominant_motion,
    translate_origin,
)
from automodels.motion.clip import Pair, describe_conversions, open_clip, validate_frame_size
from automodels.motion.flow import (
    MIN_DENSE_SIDE,
    Refinement,
    compute_dense_speed,
    compute_signed_flow,
    write_map,
)
from automodels.motion.settings import MIN_NOISE, choose_settings, validate_settings
from automodels.motion.streaming import PairJob, map_pairs
from automodels.motion.timing import compute_intervals
from automodels.utils.lazy import is_loaded
from automodels.utils.validation import validate_choice

type Camera = Literal["auto", "static", "affine", "quadratic"]
type Mode = Literal["auto", "cut", "shift"]
type Number = float | Literal["auto"]


def residual_flow(
    video: Any,
    camera: Camera = "auto",
    threshold: Number = "auto",
    eta: Number = "auto",
    *,
    threshold_mode: Mode = "auto",
    screen: bool | None = None,
) -> xr.DataArray:
    r"""Measure the motion that is left once camera motion is compensated.

    Over the 3x3 window around each pixel, with :math:`w` the camera's motion,

    .. math:: v = \frac{\sum_q \|\nabla I(q, t)\| \, |I(q, t) - I(q + w(q), t + 1)|}
                       {\max(\eta^2, \sum_q \|\nabla I(q, t)\|^2)}.

    Parameters
    ----------
    video
        The result of `read_video`, a path, or an array (time, y, x).
    camera
        The model of the camera's motion. "auto" selects the simplest that fits the clip, and
        still cancels a brief movement of a camera that it has found static.
    threshold
        Values up to this, in pixels a frame, become exactly 0. "auto" follows the clip's noise;
        0 gives the formula unchanged.
    eta
        The floor of the denominator, in the video's grey levels. "auto" follows the clip's noise.
    threshold_mode
        "cut" keeps the values above the threshold, "shift" subtracts it from them, and "auto"
        does whichever leaves them nearer to a half-normal distribution.
    screen
        Whether pairs across a scene cut, pairs of repeated frames and black bars become NaN. By
        default they do, unless `threshold` is 0.

    Returns
    -------
    xarray.DataArray
        float32 (time, y, x), in pixels per median frame interval, at the time of each pair's
        earlier frame; NaN where a pixel leaves the frame. It is lazy or Dask-backed if `video` is.
        The settings that were used are in ``attrs``.

    See Also
    --------
    shared_settings : One setting for several clips.
    """
    return _measure_flow(
        "residual_flow", None, video, camera, threshold, eta, threshold_mode, screen
    )


def normal_flow(
    video: Any,
    camera: Camera = "auto",
    threshold: Number = "auto",
    eta: Number = "auto",
    *,
    threshold_mode: Mode = "auto",
    screen: bool | None = None,
) -> xr.DataArray:
    r"""Measure the signed motion along the intensity gradient, positive towards the brighter side.

    The value is :math:`(I(q, t) - I(q + w(q), t + 1)) / \max(\eta / 3, \|\nabla I(q, t)\|)`, and 0
    wherever `residual_flow` is 0. The arguments and the result are as there, but no
    `threshold_mode` changes a value.
    """
    return _measure_flow(
        "normal_flow", compute_signed_flow, video, camera, threshold, eta, threshold_mode, screen
    )


def optical_flow(
    video: Any,
    camera: Camera = "auto",
    threshold: Number = "auto",
    eta: Number = "auto",
    *,
    threshold_mode: Mode = "auto",
    screen: bool | None = None,
) -> xr.DataArray:
    """Measure the length of the dense optical flow, by OpenCV's dense inverse search.

    The value is 0 wherever `residual_flow` is 0. The arguments and the result are as there, but no
    `threshold_mode` changes a value.
    """
    return _measure_flow(
        "optical_flow", compute_dense_speed, video, camera, threshold, eta, threshold_mode, screen
    )


def camera_motion(
    video: Any, model: Literal["affine", "quadratic"] = "affine", *, screen: bool = True
) -> xr.DataArray:
    """Estimate the dominant motion from each frame to the next, robustly.

    The pixel at column x and row y, counted from the top left, moves right by
    ``a1 + a2 x + a3 y + a7 x^2 + a8 x y`` and down by ``a4 + a5 x + a6 y + a7 x y + a8 y^2``.

    Parameters
    ----------
    video
        The result of `read_video`, a path, or an array (time, y, x).
    model
        "affine" has a1 to a6, and "quadratic" all eight.
    screen
        Whether pairs across a scene cut and pairs of repeated frames become NaN.

    Returns
    -------
    xarray.DataArray
        (time, coefficient), Dask-backed if `video` is. Each row is the whole displacement between
        two frames, however far apart they are in time.
    """
    validate_choice("model", model, ("affine", "quadratic"))
    clip = open_clip(video, trim=screen)
    validate_frame_size(clip, MIN_SIDE, f"{model} camera motion")
    count = COEFFICIENT_COUNTS[model]
    job = PairJob(
        partial(_write_motion, model, clip.origin),
        (1, count),
        compute_intervals(clip.input_video)[0],
        clip.grey_level,
        MIN_NOISE if screen else None,
        deinterlace=clip.deinterlace,
    )
    result = xr.DataArray(
        map_pairs(job, clip.video, np.float64).data[:, 0],
        dims=("time", "coefficient"),
        coords={
            "time": clip.video["time"].variable[:-1],
            "coefficient": [f"a{k + 1}" for k in range(count)],
        },
        name="camera_motion",
        attrs={"model": model, "screened": int(screen), **describe_conversions(clip)},
    )
    return clip.restore_time_order(result)


def _write_motion(
    model: str, origin: tuple[int, int], pair: Pair, interval: float, out: np.ndarray
) -> None:
    motion = estimate_dominant_motion(*pair, model, refine_densely=True)
    out[0] = translate_origin(motion, *origin)[: out.size]


def _measure_flow(
    name: str,
    refinement: Refinement | None,
    video: Any,
    camera: str,
    threshold: Number,
    eta: Number,
    mode: str,
    screen: bool | None,
) -> xr.DataArray:
    validate_settings(camera, threshold, eta, mode)
    screen = threshold != 0 if screen is None else screen
    is_raw_formula = camera == "static" and threshold == 0 and eta != "auto" and not screen
    is_dense = refinement is compute_dense_speed
    clip = open_clip(video, sample=is_dense or not is_raw_formula, trim=screen)
    if is_dense:
        validate_frame_size(clip, MIN_DENSE_SIDE, "dense optical flow")
    intervals, frame_interval = compute_intervals(clip.input_video)
    settings = choose_settings(clip, camera, threshold, eta, "cut" if refinement else mode)
    job = PairJob(
        partial(write_map, settings, refinement, clip.origin),
        clip.input_video.shape[1:],
        intervals,
        clip.grey_level,
        screening_noise=settings.noise if screen else None,
        has_noise_in_every_pair=clip.is_always_changing and settings.noise > 0.4,
        accepts_uint8=settings.camera.model == "static" and refinement is None,
        deinterlace=clip.deinterlace,
    )
    attrs = {
        "measure": name,
        "units": "pixels per frame",
        "camera": settings.camera.name,
        "threshold": settings.threshold,
        "threshold_mode": settings.threshold_mode,
        "eta": settings.eta * clip.grey_level if eta == "auto" else float(eta),
        "screened": int(screen),
        "camera_setting": camera,
        "frame_interval": frame_interval,
        **describe_conversions(clip),
    }
    if not is_raw_formula:
        attrs["noise"] = settings.noise * clip.grey_level
    if any(clip.bars):
        sides = zip(("top", "bottom", "left", "right"), clip.bars, strict=True)
        attrs["black_bars"] = ", ".join(f"{side} {size}" for side, size in sides if size)
    coords = clip.input_video.isel(time=slice(-1)).coords
    maps = map_pairs(job, clip.video, np.float32)
    maps = maps.load() if is_loaded(clip.input_video) else maps
    result = xr.DataArray(maps, coords=coords, name=name, attrs=attrs)
    return clip.restore_time_order(result)
