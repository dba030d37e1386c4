"""The active area of a frame: around a cropped region, and between black bars."""

from functools import partial

import cv2
import numpy as np
import xarray as xr

from automodels.motion.lazy import make_lazy_variable

type Window = tuple[slice, slice]

# The key of `encoding` under which a cropped video keeps its whole frames and its window.
UNCROPPED = "uncropped"
# Black is 16 where a limited range was not stretched.
_MAX_BAR_INTENSITY = 20


def get_uncropped_video(video: xr.DataArray) -> tuple[xr.DataArray, tuple[int, int]]:
    """Return the frames that `read_video` cropped a region from, and the region's top and left.

    Any other video is returned unchanged, as is a region that no longer matches those frames.
    """
    uncropped, window = video.encoding.get(UNCROPPED, (None, None))
    if uncropped is None or not uncropped.indexes["time"].is_unique:
        return video, (0, 0)
    positions = uncropped.indexes["time"].get_indexer(video.indexes["time"])
    if (positions < 0).any():
        return video, (0, 0)
    uncropped = uncropped[positions]
    probes = [0, len(video) // 2]
    offset = _find_offset(video[probes].to_numpy(), uncropped[probes, *window].to_numpy())
    if offset is None:
        return video, (0, 0)
    top, left = window[0].start + offset[0], window[1].start + offset[1]
    window = np.s_[top : top + video.shape[1], left : left + video.shape[2]]
    # The region's pixels are pasted in, since some may have been masked.
    fill = partial(_paste_region, uncropped.variable, video.variable, window)
    variable = make_lazy_variable(fill, uncropped.shape)
    if video.chunks is not None:
        variable = uncropped.variable.chunk({"time": video.chunks[0]})
        variable.data[:, *window] = video.data
    return xr.DataArray(variable, uncropped.coords, attrs=video.attrs), (top, left)


def _find_offset(region: np.ndarray, frames: np.ndarray) -> tuple[int, int] | None:
    """Find the top and left of a slice of some frames."""
    _, height, width = region.shape
    if height > frames.shape[1] or width > frames.shape[2]:
        return None
    distance = sum(
        cv2.matchTemplate(np.nan_to_num(frame), np.nan_to_num(template), cv2.TM_SQDIFF)
        for frame, template in zip(frames, region.astype(np.float32), strict=True)
    )
    top, left = map(int, np.unravel_index(np.argmin(distance), np.shape(distance)))
    is_same = (frames[:, top : top + height, left : left + width] == region) | np.isnan(region)
    return (top, left) if is_same.all() else None


def _paste_region(
    uncropped: xr.Variable,
    region: xr.Variable,
    window: Window,
    indices: np.ndarray,
    out: np.ndarray,
) -> None:
    # Frame by frame, so that both are read from one decoded frame.
    for index, target in zip(indices, out, strict=True):
        target[...] = uncropped[index].to_numpy()
        target[window] = region[index].to_numpy()


def find_bars(frames: list[np.ndarray]) -> tuple[int, int, int, int]:
    """Return the thickness of the black bars at the top, bottom, left and right of 0-255 frames."""
    stack = np.array([frame for frame in frames[::2] if (frame > _MAX_BAR_INTENSITY).any()])
    if not len(stack):
        return 0, 0, 0, 0
    sides = stack, stack[:, ::-1], stack.swapaxes(1, 2), stack.swapaxes(1, 2)[:, ::-1]
    top, bottom, left, right = map(_count_black_rows, sides)
    height, width = stack.shape[1:]
    if min(height - top - bottom, width - left - right) < 3:
        return 0, 0, 0, 0
    rows, columns = slice(top, height - bottom), slice(left, width - right)
    # A night sky is black too, but only a bar ends along a straight line.
    top, bottom, left, right = (
        count if count and _is_edge(side[:, 0], side[:, count : count + 2, span]) else 0
        for side, count, span in zip(
            sides, (top, bottom, left, right), (columns, columns, rows, rows), strict=True
        )
    )
    return top, bottom, left, right


def _count_black_rows(stack: np.ndarray) -> int:
    """Count the first rows that are uniformly black, except for a codec's ringing."""
    black = np.median(stack[:, 0])
    if not (black <= _MAX_BAR_INTENSITY and np.abs(stack[:, 0] - black).mean() < 0.5):
        return 0
    levels = np.abs(stack - black).mean(axis=(0, 2))
    count = int(np.argmin(levels < 2.5))
    # Ringing is strongest in the last row, which is still far darker than the active area.
    is_ringing = count + 1 < len(levels) and levels[count] < levels[count + 1] / 2
    return count + int(is_ringing)


def _is_edge(outermost: np.ndarray, lines: np.ndarray) -> bool:
    return bool((lines > np.median(outermost) + 8).mean(axis=(0, 2)).max() > 0.5)
