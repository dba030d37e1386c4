"""Reading images as gray levels."""

import warnings
from dataclasses import replace

import numpy as np
import xarray as xr
from PIL import Image, ImageOps, ImageSequence

from automodels.exceptions import InputError
from automodels.files.arrays import read_dataset
from automodels.files.base import ReadRequest, SpatialData
from automodels.utils.images import read_16_bit_luminance
from automodels.utils.truncation import is_truncated

MAX_PIXELS = 50_000_000
# Naming the decoders excludes those that start another program, such as PostScript's.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "GIF", "PPM", "WEBP")
_SINGLE_CHANNEL_MODES = ("1", "L", "I", "F", "I;16", "I;16B", "I;16L")
# Pillow reads a truncated animation in these formats as a shorter one.
_DEMUXER_NAMES = {"GIF": "gif", "PNG": "apng"}


def read_image(request: ReadRequest) -> SpatialData:
    """Read an image, with its frames as time if it has several."""
    name = request.path.name
    message = f"{name} has more than the limit of {MAX_PIXELS:,} pixels"
    size_error = InputError(message, "size_limit", path=request.path, limit=MAX_PIXELS)
    try:
        with (
            warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
            Image.open(request.path, formats=_FORMATS) as image,
        ):
            if is_truncated(request.path, _DEMUXER_NAMES.get(image.format or "", "")):
                raise OSError("the end marker is missing")
            if image.width * image.height * getattr(image, "n_frames", 1) > MAX_PIXELS:
                raise size_error
            frames = [_convert_to_gray(frame, request) for frame in ImageSequence.Iterator(image)]
            is_measurement = image.mode in ("I", "F")
    except Image.DecompressionBombError:
        raise size_error from None
    except (OSError, SyntaxError) as error:
        message = f"{name} is not a complete image ({', '.join(_FORMATS)})"
        raise InputError(message, "invalid_file", path=request.path) from error
    if len({frame.shape for frame in frames}) > 1:
        raise InputError(f"the frames of {name} differ in size", "invalid_file", path=request.path)
    values = np.stack(frames)
    outside = np.isnan(values).all(axis=0) & (not is_measurement)
    is_binary = (values == 255).any() and not ((values % 255 > 0) | (values > 255)).any()
    if is_binary and not is_measurement:
        request.log_info("The image is black and white, read as 0 and 1.")
        values /= 255
    variable = (("time", "y", "x"), values) if len(values) > 1 else (("y", "x"), values[0])
    dataset = xr.Dataset({request.variable or "value": variable})
    # White is not a fill value.
    check_fill = request.check_fill and is_measurement
    result = read_dataset(dataset, replace(request, check_fill=check_fill))
    if not outside.any():
        return result
    request.log_info(f"Transparent pixels ({outside.sum():,}) are outside the study area.")
    return replace(result, outside=xr.DataArray(outside, {dim: result.data[dim] for dim in "yx"}))


def _convert_to_gray(frame: Image.Image, request: ReadRequest) -> np.ndarray:
    luminance = read_16_bit_luminance(frame, request.path)
    frame = ImageOps.exif_transpose(frame)
    if frame.mode in _SINGLE_CHANNEL_MODES and not frame.has_transparency_data:
        return np.array(frame, np.float64 if frame.mode == "I" else np.float32)
    if frame.mode in _SINGLE_CHANNEL_MODES[2:]:
        values = np.array(frame, np.float32)
        return np.where(values == frame.info["transparency"], np.nan, values)
    if frame.mode not in ("1", "L", "LA"):
        request.log_info("Colors are read as gray levels from 0 to 255.")
    gray, opacity = np.moveaxis(np.array(frame.convert("RGBA").convert("LA"), np.float32), -1, 0)
    if luminance is not None:
        gray = luminance / np.float32(257)
    return np.where(opacity == 0, np.nan, gray)
