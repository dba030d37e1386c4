"""Conversion of pixel formats, bit depths and transfer functions to one grey scale.

The scale is that of 8-bit SDR video in full range: 0 is black and 255 is reference white.
"""

from functools import cache
from typing import Any

import cv2
import numpy as np

from automodels.exceptions import Argument, InputError
from automodels.utils.images import compute_luminance

# Code points of ITU-T H.273, and FFmpeg's colour ranges.
TRANSFER_NAMES = {16: "pq", 18: "hlg"}
_BT709_MATRIX, _UNSPECIFIED, _BT2020_PRIMARIES = 1, 2, 9
_LIMITED_RANGE, _FULL_RANGE = 1, 2
# ITU-R BT.2408 maps SDR white to this luminance, with a nominal HLG peak of 1000 cd/m².
_REFERENCE_WHITE_NITS = 203
_MAX_HDR_INTENSITY = 1400
_BT2020_LUMA = np.array([[0.2627, 0.6780, 0.0593]])
_BT709_LUMA = np.array([[0.2126, 0.7152, 0.0722]])
_BT2020_TO_BT709 = np.array(
    [[1.6605, -0.5876, -0.0729], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1188]]
)


def convert_to_grey(frame: Any) -> np.ndarray:
    """Return the luma of a decoded frame as float32, at the precision of its bit depth."""
    if frame.color_trc in TRANSFER_NAMES:
        return _convert_hdr(frame)
    layout, luma = frame.format, frame.format.components[0]
    if layout.is_rgb or layout.has_palette:
        is_high_depth = luma.bits > 8
        colors = frame.to_ndarray(format="rgb48le" if is_high_depth else "rgb24")
        return compute_luminance(colors) / np.float32(257 if is_high_depth else 1)
    is_planar = layout.name.startswith("gray") or (layout.name[:3] == "yuv" and layout.is_planar)
    if not is_planar or layout.is_big_endian or luma.bits > 16 or "msb" in layout.name:
        return frame.to_ndarray(format="gray16le") / np.float32(257)
    grey = _view_plane(frame.planes[0], np.uint8 if luma.bits == 8 else "<u2").astype(np.float32)
    if frame.color_range == _FULL_RANGE or (
        frame.color_range != _LIMITED_RANGE and layout.name.startswith(("yuvj", "gray"))
    ):
        grey *= np.float32(255 / (2**luma.bits - 1))
        return grey
    step = 2 ** (luma.bits - 8)
    grey -= np.float32(16 * step)
    grey *= np.float32(255 / (219 * step))
    return np.clip(grey, 0, 255, out=grey)


def _convert_hdr(frame: Any) -> np.ndarray:
    """Return the BT.709 luma of a PQ or HLG frame. Highlights exceed 255 and are not clipped."""
    transfer = TRANSFER_NAMES[frame.color_trc]
    light = _build_linear_table(transfer).take(_convert_to_rgb48(frame))
    if transfer == "hlg":
        # The system gamma of 1.2 applies to the luminance.
        light *= cv2.pow(cv2.transform(light, _BT2020_LUMA), 0.2)[..., None]
        light *= np.float32(1000 / _REFERENCE_WHITE_NITS)
    if frame.color_primaries in (_BT2020_PRIMARIES, _UNSPECIFIED):
        light = np.maximum(cv2.transform(light, _BT2020_TO_BT709), 0)
    return cv2.transform(np.power(light, np.float32(1 / 2.4), out=light), 255 * _BT709_LUMA)


def _convert_to_rgb48(frame: Any) -> np.ndarray:
    if frame.format.is_rgb:
        return frame.to_ndarray(format="rgb48le")
    # FFmpeg's own conversion to RGB is 0.4% too dark, which PQ amplifies to 3% of the light.
    planes = frame.reformat(format="yuv444p16le", dst_color_range=_LIMITED_RANGE).planes
    codes = cv2.merge([_view_plane(plane, "<u2") for plane in planes])
    weights = (_BT709_LUMA if frame.colorspace == _BT709_MATRIX else _BT2020_LUMA)[0]
    blue_difference, red_difference = (np.eye(3)[k] - weights for k in (2, 0))
    rgb_to_yuv = np.array([
        219 * weights,
        112 * blue_difference / blue_difference[2],
        112 * red_difference / red_difference[0],
    ])  # fmt: skip
    matrix = np.linalg.inv(256 / 65535 * rgb_to_yuv)
    return cv2.transform(codes, np.column_stack([matrix, matrix @ [-4096, -32768, -32768]]))


def _view_plane(plane: Any, dtype: Any) -> np.ndarray:
    return np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width]


@cache
def _build_linear_table(transfer: str) -> np.ndarray:
    """Return the linear light of each 16-bit code, by the formulas of ITU-R BT.2100.

    PQ gives display light relative to reference white, and HLG gives scene light from 0 to 1.
    """
    signal = np.linspace(0, 1, 2**16)
    if transfer == "pq":
        power = signal ** (32 / 2523)
        ratio = np.maximum(power - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * power)
        light = 10_000 / _REFERENCE_WHITE_NITS * ratio ** (8192 / 1305)
    else:
        logarithmic_part = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        light = np.where(signal <= 0.5, signal**2 / 3, logarithmic_part)
    return light.astype(np.float32)


def infer_grey_level(frames: np.ndarray, is_converted: bool = False) -> float:
    """Return one step of the 0-255 scale in the units of `frames`, which declare no bit depth.

    With `is_converted`, they come from `read_video`, but may have been rescaled since.
    """
    peak = float(np.max(frames, initial=0, where=np.isfinite(frames)))
    if is_converted and 1 < peak <= _MAX_HDR_INTENSITY:
        return 1.0
    if 0 < peak <= 1.5:
        return 1 / 255
    # Noise may take a rendered 8-bit frame somewhat past 255.
    if peak < 512:
        return 1.0
    if peak > 2**14 - 1:
        return max(peak, 2**16 - 1) / 255
    # 8-bit values that were widened to 16 bits are multiples of 256 or 257.
    divisor = np.gcd.reduce(frames[np.isfinite(frames)].astype(np.int64))
    if peak > divisor and (divisor % 256 == 0 or divisor % 257 == 0):
        return 257.0
    if 2**12 <= peak < 2**14 - 1:
        raise InputError(
            t"the maximum intensity is {peak:g}, which fits 14-bit data and a dark 16-bit scene",
            "ambiguous_bit_depth",
            [t"read the video with {Argument('bit_depth', 14)} or {Argument('bit_depth', 16)}"],
            max_intensity=peak,
        )
    return next(2**bits - 1 for bits in (10, 12, 14) if peak < 2**bits) / 255
