"""Frames that are not in a video file: directories of images, and arrays."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from natsort import natsorted, ns
from PIL import Image, ImageOps

from automodels.data.axis_names import find_axis, find_time_dim
from automodels.exceptions import InputError
from automodels.motion.intensity import infer_grey_level
from automodels.motion.lazy import DIMS
from automodels.motion.packets import check_pixels
from automodels.utils.images import compute_luminance, read_16_bit_luminance

_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
# Pillow selects a decoder by content, and some, such as PostScript's, start another program.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP", "AVIF")


class ImageDirectory:
    """The images of a directory in natural order, so that 2.png comes before 10.png."""

    def __init__(self, path: Path, grey_level: float | None = None) -> None:
        self.name = repr(str(path))
        files = [
            file
            for file in path.resolve().iterdir()
            if file.suffix.lower() in _SUFFIXES and not file.name.startswith(".")
        ]
        self.files = natsorted(files, key=lambda file: file.stem, alg=ns.IGNORECASE)
        self.times = np.arange(len(files))
        self._is_high_depth = bool(files) and self._read_image(0)[1]
        self.grey_level = grey_level or 1.0
        # Cameras store 10 or 12 bits in 16, so the scale is inferred from the maximum.
        if self._is_high_depth and grey_level is None:
            sampled = range(0, len(files), max(1, len(files) // 8))
            values = np.concatenate([self._read_image(k)[0].ravel() for k in sampled])
            self.grey_level = infer_grey_level(values)

    def read_frame(self, index: int) -> np.ndarray:
        """Return one image, upright, grey and on the 0-255 scale."""
        values, is_high_depth = self._read_image(index)
        if is_high_depth != self._is_high_depth:
            raise InputError(
                f"{self.files[index].name} and {self.files[0].name} in {self.name} differ in bit "
                "depth; all frames must have the same",
                "invalid_file",
                path=self.files[index],
            )
        return np.divide(values, self.grey_level, dtype=np.float32)

    def _read_image(self, index: int) -> tuple[np.ndarray, bool]:
        """Return an image's grey values as stored, and whether they have more than 8 bits."""
        file = self.files[index]
        try:
            with Image.open(file, formats=_FORMATS) as stored:
                check_pixels(repr(str(file)), stored.height, stored.width)
                if (luminance := read_16_bit_luminance(stored, file)) is not None:
                    return luminance, True
                image = ImageOps.exif_transpose(stored)
                if image.mode == "L" or image.mode.startswith(("I", "F")):
                    return np.asarray(image), image.mode != "L"
                return compute_luminance(np.asarray(image.convert("RGB"))), False
        except (OSError, Image.DecompressionBombError) as error:
            raise InputError(
                f"{str(file)!r} cannot be read as an image: {error}", "invalid_file", path=file
            ) from error


class FrameArray:
    """The frames of a (time, y, x) array."""

    name = "the array"

    def __init__(self, frames: Any, grey_level: float | None = None) -> None:
        video = convert_to_frames(frames)
        self.frames, self.times = video.variable, video.indexes["time"]
        self.attrs, self.coords = video.attrs, video.coords
        self.grey_level = grey_level or infer_grey_level(
            self.frames[:: max(1, len(video) // 8)].to_numpy(), "grey_level" in video.attrs
        )

    def read_frame(self, index: int) -> np.ndarray:
        """Return one frame on the 0-255 scale."""
        return self.frames[index].to_numpy().astype(np.float32) / np.float32(self.grey_level)


def convert_to_frames(frames: Any) -> xr.DataArray:
    """Label an array (time, y, x), converting colour to grey; values are not rescaled."""
    if isinstance(frames, np.ma.MaskedArray):
        frames = np.ma.filled(frames.astype(np.float32), np.nan)
    if not isinstance(frames, xr.DataArray):
        frames = xr.DataArray(frames if hasattr(frames, "shape") else np.asarray(frames))
    if frames.dtype.kind not in "buif":
        message = f"the video has type {frames.dtype}; it must contain real numbers"
        raise InputError(message, "invalid_type", dtype=frames.dtype)
    if frames.ndim == 4 and frames.shape[-1] in (3, 4):
        frames = xr.apply_ufunc(
            compute_luminance,
            frames,
            input_core_dims=[frames.dims[-1:]],
            dask="allowed",
            keep_attrs=True,
        )
    if frames.ndim != 3:
        raise InputError(
            f"the video has shape {frames.shape}; it must be (time, y, x) or (time, y, x, 3) "
            "with at least two frames",
            "shape_mismatch",
            expected=DIMS,
            actual=frames.shape,
        )
    dims = _find_frame_dims(frames)
    renames = {old: new for old, new in zip(dims, DIMS, strict=True) if old != new}
    frames = frames.transpose(*dims).rename(renames)
    if "time" not in frames.coords:
        return frames.assign_coords(time=np.arange(len(frames)))
    return frames if "time" in frames.indexes else frames.set_xindex("time")


def _find_frame_dims(frames: xr.DataArray) -> list[Any]:
    """Return the dimensions of time, rows and columns; unidentified ones keep their order."""
    dims: list[Any] = list(frames.dims)
    time = find_time_dim(dims, frames.coords)
    y = find_axis([dim for dim in dims if dim != time], frames.coords, "Y")
    x = find_axis([dim for dim in dims if dim not in (time, y)], frames.coords, "X")
    unidentified = [dim for dim in dims if dim not in (time, y, x)]
    return [unidentified.pop(0) if dim is None else dim for dim in (time, y, x)]
