"""Videos as labelled arrays that are decoded on demand."""

import math
import os
from numbers import Real
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import xarray as xr
from PIL import Image

from automodels.data.labels import DEGREES_PER_TURN
from automodels.exceptions import Argument, InputError
from automodels.motion.decoding import VideoFile
from automodels.motion.framing import UNCROPPED
from automodels.motion.images import FrameArray, ImageDirectory
from automodels.motion.interlacing import deinterlace_frame, is_interlaced
from automodels.motion.lazy import make_lazy_variable
from automodels.motion.timing import SOURCE_TIMES, sample_pair_indices
from automodels.utils.validation import validate_choice, validate_integer

type _Source = VideoFile | ImageDirectory | FrameArray
type Span = slice | tuple[int | None, int | None]

# The attrs that record how frames were converted, with their values for unconverted frames.
CONVERSION_DEFAULTS: dict[str, Any] = {
    "scale": 1.0,
    "stride": 1,
    "grey_level": 1.0,
    "pixel_aspect_ratio": 1.0,
    "transfer": "sdr",
    "deinterlace_setting": "auto",
}
_MIN_AREA_RATIO = 1.25


def read_video(
    path: Any,
    *,
    region: tuple[Span, Span] | None = None,
    time_range: tuple[float | None, float | None] | None = None,
    stride: int = 1,
    scale: float = 1.0,
    bit_depth: int | None = None,
    deinterlace: bool | None = None,
) -> xr.DataArray:
    """Open a video as grey frames on the 0-255 scale, decoded only when needed.

    Parameters
    ----------
    path
        A local video file (mp4, mov, avi, webm, gif and others), a directory of images, or an array
        (time, y, x) or (time, y, x, 3).
    region
        The rows and the columns to keep, in the upright frame with square pixels, before `scale`:
        ``np.s_[90:220, 50:220]`` or ``((90, 220), (50, 220))``. Its motion is that of the whole
        frames, cropped: they still give the camera's motion and the noise.
    time_range
        Keep the frames with ``start <= time < stop``; either end may be None. Time is in seconds
        from a file's first frame, and counts frames in a directory or a plain array.
    stride
        Keep every `stride`-th frame of that range.
    scale
        Shrink the frames by this factor, at most 1, averaging over areas.
    bit_depth
        The number of bits that the values of an array or of 16-bit images span, from 8 to 32. By
        default it follows from their maximum. A video file declares its own.
    deinterlace
        Whether to interpolate each frame from one field. By default a file that is flagged as
        interlaced is deinterlaced, and so is any clip whose motion shows interlacing: here if the
        frames are resized, and otherwise by the motion measures.

    Returns
    -------
    xarray.DataArray
        float32, with dimensions (time, y, x) and each frame's own time as coordinate.
        Pixels are square: the more finely sampled axis of an anamorphic file is shrunk.

    Raises
    ------
    ValueError
        If the file is missing, truncated or not a video, or fewer than two frames are left.
    """
    stride = validate_integer("stride", stride, 1)
    if not isinstance(scale, Real) or not 0 < scale <= 1:
        message = t"{Argument('scale', scale)} is invalid; it must be above 0 and at most 1"
        raise InputError(message, "invalid_argument", name="scale", value=scale)
    if bit_depth is not None:
        bit_depth = validate_integer("bit_depth", bit_depth, 8, 32)
    validate_choice("deinterlace", deinterlace, (True, False, None))
    source = _open_source(path, None if bit_depth is None else (2**bit_depth - 1) / 255)
    validate_frame_count(len(source.times), source.name)
    frame_indices = _select_time_range(source.times, time_range)[::stride]
    if len(frame_indices) < 2:
        unit = " seconds" if isinstance(source, VideoFile) else ""
        first, last = (f"{t:g}" if isinstance(t, Real) else t for t in source.times[[0, -1]])
        selection = t"{Argument('stride', stride)}"
        if time_range is not None:
            selection = t"{Argument('time_range', time_range)} with {selection}"
        raise InputError(
            t"{source.name} has {len(source.times)} frames, from {first} to {last}{unit}, and "
            t"{selection} keeps {'only one' if len(frame_indices) else 'none'}; motion needs at "
            t"least two frames",
            "too_few_frames",
            frame_count=len(frame_indices),
        )
    attrs = _describe_source(source)
    attrs["scale"] *= float(scale)
    attrs["stride"] *= stride
    is_deinterlaced = attrs.get("deinterlaced")
    frames = _FrameReader(source, frame_indices, scale, None if is_deinterlaced else deinterlace)
    if deinterlace is not None:
        attrs["deinterlace_setting"] = str(bool(deinterlace))
    if frames.deinterlace is not None:
        attrs["deinterlaced"] = int(is_deinterlaced or frames.deinterlace)
    if isinstance(path, str | os.PathLike):
        attrs["source"] = os.fspath(path)
    units = {"units": "s"} if isinstance(source, VideoFile) else {}
    video = xr.DataArray(
        make_lazy_variable(frames.fill, (len(frame_indices), *frames.shape)),
        coords={"time": ("time", source.times[frame_indices], units)},
        name="intensity",
        attrs=attrs,
    )
    if isinstance(source, FrameArray):
        video = video.assign_coords(_resample_coords(source.coords, frames.shape))
    video.encoding[SOURCE_TIMES] = source.times, stride
    if region is None:
        return video
    spans = _parse_region(region, frames.square_shape)
    axes = zip(spans, frames.square_shape, frames.shape, strict=True)
    window = tuple(_scale_span(span, scale, old, new) for span, old, new in axes)
    cropped = video[:, *window]
    cropped.encoding = video.encoding | {UNCROPPED: (video, window)}
    return cropped


def validate_frame_count(count: int, name: str) -> None:
    """Raise a ValueError if there is no pair of frames."""
    if count < 2:
        frames = "only one frame" if count else "no frames"
        message = f"{name} has {frames}; motion needs at least two frames"
        raise InputError(message, "too_few_frames", frame_count=count)


def _open_source(path: Any, grey_level: float | None) -> _Source:
    if not isinstance(path, str | os.PathLike):
        return FrameArray(path, grey_level)
    local = Path(path).expanduser()
    if local.is_dir():
        return ImageDirectory(local, grey_level)
    if not local.is_file():
        message = f"{os.fspath(path)!r} does not exist as a local file or directory"
        raise _MissingFileError(message, "file_not_found", path=path)
    if grey_level is not None:
        message = f"bit_depth does not apply to {os.fspath(path)!r}, which declares its own"
        raise InputError(message, "conflicting_arguments", names=["bit_depth", "path"])
    return VideoFile(local)


def _describe_source(source: _Source) -> dict[str, Any]:
    """Return the attrs for the conversions that `source` applies or has already undergone."""
    attrs = dict(CONVERSION_DEFAULTS)
    if isinstance(source, VideoFile):
        attrs.update(pixel_aspect_ratio=source.pixel_aspect_ratio, transfer=source.transfer)
    elif isinstance(source, FrameArray) and "grey_level" in source.attrs:
        attrs |= {key: source.attrs[key] for key in source.attrs.keys() & {*attrs, "deinterlaced"}}
    attrs["grey_level"] *= source.grey_level
    return attrs


class _MissingFileError(InputError, FileNotFoundError):
    """A missing file: a FileNotFoundError as for `open`, and an InputError as for other input."""


def _resample_coords(coords: Any, shape: tuple[int, ...]) -> dict[str, xr.Variable]:
    """Return an array's `y` and `x` for frames of `shape`; they define the axes' directions."""
    resampled = {}
    for dim, size in zip(("y", "x"), shape, strict=True):
        if dim in coords and coords[dim].size == size:
            resampled[dim] = coords[dim].variable
        elif dim in coords and coords[dim].dtype.kind in "iuf":
            labels = coords[dim].to_numpy().astype(float)
            if np.ptp(np.sign(np.diff(labels))):
                labels = np.unwrap(labels, period=DEGREES_PER_TURN)
            centers = (np.arange(size) + 0.5) * len(labels) / size - 0.5
            labels = np.interp(centers, np.arange(len(labels)), labels)
            resampled[dim] = xr.Variable(dim, labels, coords[dim].attrs)
    return resampled


def _select_time_range(times: Any, time_range: Any) -> np.ndarray:
    keep = np.ones(len(times), bool)
    try:
        start, stop = (None, None) if time_range is None else time_range
        if start is not None:
            keep &= times >= start
        if stop is not None:
            keep &= times < stop
    except TypeError, ValueError:
        message = f"time_range is {time_range!r}; it must be (start, stop)"
        raise InputError(message, "invalid_argument", name="time_range", value=time_range) from None
    return np.flatnonzero(keep)


def _parse_region(region: Any, shape: tuple[int, ...]) -> tuple[slice, ...]:
    error = InputError(
        t"{Argument('region')} has the invalid value {region!r}; it must be a range of rows and "
        t"one of columns, both non-empty and within the frame of {shape[0]}x{shape[1]}",
        "invalid_argument",
        name="region",
        value=region,
    )
    window = []
    try:
        for span, size in zip(region, shape, strict=True):
            if not isinstance(span, slice):
                first, last = span
                span = slice(first, last)
            start, stop, step = span.indices(size)
            if step != 1 or start >= stop or max(abs(span.start or 0), abs(span.stop or 0)) > size:
                raise error
            window.append(slice(start, stop))
    except TypeError, ValueError:
        raise error from None
    return tuple(window)


def _scale_span(span: slice, scale: float, old_size: int, new_size: int) -> slice:
    """Map a span from an axis of `old_size` pixels to one of `new_size`."""
    size = math.ceil((span.stop - span.start) * scale - 1e-9)
    start = min(round(span.start * new_size / old_size), new_size - size)
    return slice(start, start + size)


def _resample_to_square_pixels(frame: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Shrink one axis of `frame` to give `shape`, leaving both axes about equally sharp."""
    if frame.size >= _MIN_AREA_RATIO * math.prod(shape):
        # A wide pixel is an average over its area, which this repeats along the other axis.
        return cv2.resize(frame, shape[::-1], interpolation=cv2.INTER_AREA)
    # Near a ratio of 1, area averaging is linear interpolation, whose blur exceeds the anisotropy.
    return np.asarray(Image.fromarray(frame).resize(list(shape[::-1]), Image.Resampling.LANCZOS))


class _FrameReader:
    """Selected frames of a source, deinterlaced and shrunk.

    `deinterlace` stays None if the motion measures can still decide it from the returned frames.
    """

    def __init__(
        self, source: _Source, frame_indices: np.ndarray, scale: float, deinterlace: bool | None
    ) -> None:
        self.source, self.frame_indices = source, frame_indices
        self.source_shape = height, width = source.read_frame(frame_indices[0]).shape
        ratio = source.pixel_aspect_ratio if isinstance(source, VideoFile) else 1
        # Stretching the coarser axis would leave it smoother than the other, a false anisotropy.
        square_sides = height / max(ratio, 1), width * min(ratio, 1)
        self.square_shape = tuple(max(round(side), 1) for side in square_sides)
        self.shape = tuple(math.ceil(side * scale - 1e-9) for side in self.square_shape)
        if deinterlace is None and isinstance(source, VideoFile) and source.is_flagged_interlaced:
            deinterlace = True
        if deinterlace is None and self.shape != self.source_shape:
            deinterlace = is_interlaced(self._sample_pairs())
        self.deinterlace = deinterlace

    def _sample_pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        first, last = self.frame_indices[[0, -1]]
        starts = first + sample_pair_indices(last - first)
        if isinstance(self.source, VideoFile):
            # Frames shortly after a key frame are the cheapest to decode.
            keys = np.maximum(self.source.find_key_frames(starts), first)
            starts = keys + (starts - keys) % 11
        return [(self._read_frame(k), self._read_frame(k + 1)) for k in np.unique(starts)]

    def _read_frame(self, index: int) -> np.ndarray:
        frame = self.source.read_frame(index)
        if frame.shape != self.source_shape:
            raise InputError(
                f"frame {index} of {self.source.name} has shape {frame.shape}; "
                f"all frames must have the first one's, {self.source_shape}",
                "shape_mismatch",
                expected=self.source_shape,
                actual=frame.shape,
            )
        return frame

    def fill(self, indices: np.ndarray, out: np.ndarray) -> None:
        for index, target in zip(self.frame_indices[indices], out, strict=True):
            frame = self._read_frame(index)
            if self.deinterlace:
                frame = deinterlace_frame(frame)
            if frame.shape != self.square_shape:
                frame = _resample_to_square_pixels(frame, self.square_shape)
            if frame.shape != self.shape:
                frame = cv2.resize(frame, self.shape[::-1], interpolation=cv2.INTER_AREA)
            target[...] = frame
