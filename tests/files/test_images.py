"""Reading images as gray levels."""

import numpy as np
import pytest
from PIL import Image

from automodels.files import images, read_data

from .samples import RAIN


def test_image_modes_are_read_as_gray_levels(tmp_path):
    def read_pixels(pixels, name="image.png", **options):
        Image.fromarray(pixels).save(tmp_path / name, **options)
        return read_data(tmp_path / name)

    mask = np.eye(2, 3, dtype=np.uint8)
    for pixels in (mask.astype(bool), mask * 255, np.dstack([mask * 255] * 3)):
        np.testing.assert_array_equal(read_pixels(pixels).data, mask)
    np.testing.assert_array_equal(read_pixels(mask * np.uint16(65535)).data, mask * 65535.0)
    masked = read_pixels(np.dstack([mask + 7, 255 - 255 * mask]))
    np.testing.assert_array_equal(masked.outside, mask)
    np.testing.assert_array_equal(masked.data, np.where(mask, np.nan, 7))
    frames = RAIN.astype(np.float32)
    stack = read_pixels(
        frames[0], "stack.tif", save_all=True, append_images=[Image.fromarray(frames[1])]
    )
    np.testing.assert_array_equal(stack.data, RAIN)
    with pytest.raises(ValueError, match="undeclared fill value"):
        read_pixels(mask * np.float32(-9999), "heights.tif")


def test_image_above_the_pixel_limit_is_rejected(tmp_path):
    Image.new("1", (images.MAX_PIXELS // 1000 + 1, 1000)).save(tmp_path / "huge.png")
    with pytest.raises(ValueError, match="limit"):
        read_data(tmp_path / "huge.png")
