"""A validated video, with a sample of its frame pairs."""

import os
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from automodels.exceptions import InputError
from automodels.motion import framing, screening
from automodels.motion.images import convert_to_frames
from automodels.motion.intensity import infer_grey_level
from automodels.motion.interlacing import deinterlace_frame, is_interlaced
from automodels.motion.timing import compute_elapsed_times, sample_pair_indices
from automodels.motion.video import CONVERSION_DEFAULTS, read_video, validate_frame_count

type Pair = tuple[np.ndarray, np.ndarray]


class Clip(NamedTuple):
    """A video with a sample of its frame pairs, from which the settings are chosen."""

    video: xr.DataArray  # The uncropped frames, without black bars.
    grey_level: float  # One step of the 0-255 scale in the video's units.
    pairs: list[Pair]  # Spread over the clip, on the 0-255 scale, without cuts and repeats.
    is_always_changing: bool  # Nearly every sampled pair differs.
    input_video: xr.DataArray  # The caller's frames, in ascending time.
    origin: tuple[int, int]  # Their top and left within `video`.
    time_ranks: np.ndarray | None  # Each input frame's index in `input_video`, if they were sorted.
    bars: tuple[int, int, int, int] = (0, 0, 0, 0)  # Top, bottom, left and right.
    deinterlace: bool = False  # The frames of `video` are interlaced; `pairs` no longer are.

    def restore_time_order(self, result: xr.DataArray) -> xr.DataArray:
        """Put a result with one row for each pair in the order of the input's times."""
        ranks = self.time_ranks
        return result if ranks is None else result[ranks[ranks < len(result)]]


def open_clip(video: Any, sample: bool = True, trim: bool = True) -> Clip:
    """Validate a video; optionally sample pairs from all of it, and trim its black bars."""
    is_path = isinstance(video, str | os.PathLike)
    input_video, time_ranks = read_video(video) if is_path else convert_to_frames(video), None
    validate_frame_count(len(input_video), "the video")
    if min(input_video.shape[1:]) < 3:
        message = f"the frames have shape {input_video.shape[1:]}; motion needs 3x3 or more"
        raise InputError(message, "insufficient_data", shape=input_video.shape[1:])
    order = np.argsort(compute_elapsed_times(input_video["time"]))
    if (np.diff(order) < 0).any():
        input_video, time_ranks = input_video[order], np.argsort(order)
    video, origin = framing.get_uncropped_video(input_video)
    if not sample:
        return Clip(video, 1.0, [], False, input_video, origin, time_ranks)
    starts = sample_pair_indices(len(video) - 1)
    indices = np.union1d(starts, starts + 1)
    stack = video.variable[indices].to_numpy()
    grey_level = infer_grey_level(stack[:, ::4, ::4], "grey_level" in video.attrs)
    frames = {
        i: prepare_frame(frame, i, grey_level) for i, frame in zip(indices, stack, strict=True)
    }
    bars = framing.find_bars(list(frames.values())) if trim else (0, 0, 0, 0)
    if any(bars):
        top, bottom, left, right = bars
        active_area = np.s_[top : -bottom or None, left : -right or None]
        video, origin = video[:, *active_area], (origin[0] - top, origin[1] - left)
        frames = {i: frame[active_area].copy() for i, frame in frames.items()}
    pairs = [(frames[start], frames[start + 1]) for start in starts]
    if deinterlace := "deinterlaced" not in video.attrs and is_interlaced(pairs):
        pairs = [(deinterlace_frame(first), deinterlace_frame(second)) for first, second in pairs]
    return Clip(
        video,
        grey_level,
        *_select_informative_pairs(pairs),
        input_video,
        origin,
        time_ranks,
        bars,
        deinterlace,
    )


def describe_conversions(clip: Clip) -> dict[str, Any]:
    """Return the attrs that record the source of the frames, and how they were converted."""
    video = clip.video
    recorded = video.attrs if "grey_level" in video.attrs else {}
    attrs = {key: recorded.get(key, default) for key, default in CONVERSION_DEFAULTS.items()}
    attrs["grey_level"] *= clip.grey_level
    attrs |= {key: video.attrs[key] for key in ("source", "synthetic") if key in video.attrs}
    return attrs | {"deinterlaced": int(clip.deinterlace or recorded.get("deinterlaced", 0))}


def _select_informative_pairs(pairs: list[Pair]) -> tuple[list[Pair], bool]:
    tolerance = screening.compute_tolerance(pairs[0][0].shape, 1.0)
    thumbnails = [map(screening.make_thumbnail, pair) for pair in pairs]
    changes = [screening.compare_thumbnails(a, b, tolerance) for a, b in thumbnails]
    distinct = [k for k, change in enumerate(changes) if not change.is_identical]
    kept = [
        pairs[k]
        for k in distinct
        if not screening.is_cut(changes[k], [changes[j] for j in distinct if j != k])
    ]
    return kept, len(kept) >= 0.7 * len(pairs)


def prepare_frame(
    frame: np.ndarray, index: int, grey_level: float, keep_uint8: bool = False
) -> np.ndarray:
    """Return a frame as the kernels take it: contiguous float32 on the 0-255 scale, or bytes."""
    dtype = np.uint8 if keep_uint8 and frame.dtype == np.uint8 and grey_level == 1 else np.float32
    scaled = frame if grey_level == 1 else np.divide(frame, grey_level, dtype=np.float32)
    prepared: np.ndarray = np.require(scaled, dtype, ["C", "W"])
    if frame.dtype.kind == "f" and np.isinf(prepared).any():
        y, x = np.argwhere(np.isinf(prepared))[0]
        raise InputError(
            f"the video is {frame[y, x]} at time {index}, y {y}, x {x}; "
            "intensities must be finite, or NaN where missing",
            "invalid_values",
            position=(index, int(y), int(x)),
        )
    return prepared


def validate_frame_size(clip: Clip, side: int, purpose: str) -> None:
    """Raise a ValueError if a side of the frames is below `side`, which `purpose` requires."""
    if min(shape := clip.video.shape[1:]) < side:
        message = f"the frames have shape {shape}; {purpose} needs {side} pixels a side"
        raise InputError(message, "insufficient_data", shape=shape, minimum=side)
