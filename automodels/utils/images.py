"""The luminance of color images, at their full bit depth."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps


def compute_luminance(colors: np.ndarray) -> np.ndarray:
    """Return the Rec. 601 luma of RGB or RGBA values on the last axis, as float32."""
    red, green, blue = (colors[..., channel].astype(np.float32) for channel in range(3))
    # Written as differences so that a gray pixel keeps its value exactly.
    return green + np.float32(0.299) * (red - green) + np.float32(0.114) * (blue - green)


def read_16_bit_luminance(image: Any, path: Path) -> np.ndarray | None:
    """Return the upright luminance of an unloaded Pillow image with 16-bit color, or else None.

    Pillow would reduce the channels to 8 bits, so the current page is decoded again from `path`.
    """
    if image.mode not in ("RGB", "RGBA", "LA") or not image.tile or image.format == "BMP":
        return None
    tags, arguments = getattr(image, "tag_v2", {}), image.tile[0].args
    if tags.get(ExifTags.Base.PlanarConfiguration) == 2:
        is_16_bit = tags[ExifTags.Base.BitsPerSample][0] == 16
        return _read_planar_tiff(image, path) if is_16_bit else None
    is_16_bit_ppm = image.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] > 255
    if ";16" not in str(arguments) and not is_16_bit_ppm:
        return None
    import cv2

    flags, page_index = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH, image.tell()
    content = np.fromfile(path, np.uint8)
    is_read, pages = cv2.imdecodemulti(content, flags, range=(page_index, page_index + 1))
    if not is_read:
        raise OSError(f"page {page_index} cannot be decoded")
    return compute_luminance(pages[0])


def _read_planar_tiff(image: Any, path: Path) -> np.ndarray:
    # OpenCV misreads separate 16-bit planes.
    import tifffile

    planes = tifffile.imread(path, key=image.tell())
    luminance = Image.fromarray(compute_luminance(np.moveaxis(planes, 0, -1)))
    orientation = ExifTags.Base.Orientation
    luminance.getexif()[orientation] = image.tag_v2.get(orientation, 1)
    return np.asarray(ImageOps.exif_transpose(luminance))
