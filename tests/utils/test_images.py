"""16-bit color is read at full depth, however the file arranges its samples."""

import numpy as np
import pytest
import tifffile

import automodels as am

COLORS = np.random.default_rng(0).integers(2**16, size=(2, 20, 30, 3), dtype=np.uint16)
LUMINANCE = COLORS @ [0.299, 0.587, 0.114] / 257
ORIENTATION_TAG = 274


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
@pytest.mark.parametrize(
    ("options", "rotation_count"),
    [
        ({}, 0),
        ({"compression": "zlib", "predictor": True}, 0),
        ({"byteorder": ">", "tile": (16, 16)}, 0),
        ({"extratags": [(ORIENTATION_TAG, "H", 1, 6, False)]}, -1),
    ],
)
def test_tiff_matches_the_written_values(tmp_path, planarconfig, options, rotation_count):
    samples = np.moveaxis(COLORS, -1, 1) if planarconfig == "separate" else COLORS
    options = options | {"photometric": "rgb", "planarconfig": planarconfig}
    (directory := tmp_path / "frames").mkdir()
    for index, frame in enumerate(samples):
        tifffile.imwrite(directory / f"{index}.tif", frame, **options)
    tifffile.imwrite(tmp_path / "pages.tif", samples, **options)
    expected = np.rot90(LUMINANCE, rotation_count, axes=(1, 2))
    np.testing.assert_allclose(am.read_video(directory), expected, rtol=1e-5)
    np.testing.assert_allclose(am.read_data(tmp_path / "pages.tif").data, expected, rtol=1e-5)
