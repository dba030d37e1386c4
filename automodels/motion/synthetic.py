"""A small video that the package renders itself."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from automodels.exceptions import InputError
from automodels.motion.lazy import DIMS
from automodels.motion.video import validate_frame_count

_FRAME_RATE = 25
_MAX_VALUES = 2**27


def synthetic_scene(
    n_frames: int = 24,
    shape: tuple[int, int] = (120, 160),
    random_seed: int | np.random.Generator | None = 0,
) -> xr.DataArray:
    """Render wind-blown ripples over a still, pebbled bed, seen by a fixed and noisy camera.

    The ripples bend the view of the bed. They are longer than they are high, so the motion is more
    coherent along rows than along columns.

    Parameters
    ----------
    n_frames
        The number of frames, at 25 a second.
    shape
        Rows and columns of a frame.
    random_seed
        Seed or generator. The default gives the same scene each time.

    Returns
    -------
    xarray.DataArray
        Grey frames (time, y, x) on the 0-255 scale, with ``attrs["synthetic"]`` set to 1.
    """
    validate_frame_count(n_frames, "the scene")
    if len(shape) != 2 or min(shape) < 8 or n_frames * shape[0] * shape[1] > _MAX_VALUES:
        raise InputError(
            f"shape is {shape} with {n_frames} frames; it must be (rows, columns), each at least "
            f"8, with at most {_MAX_VALUES:,} pixels in all",
            "invalid_argument",
            name="shape",
            value=shape,
        )
    rng = np.random.default_rng(random_seed)

    def make_smooth_noise(size: tuple[int, ...], sigma: float | tuple[float, ...]) -> np.ndarray:
        field = gaussian_filter(rng.standard_normal(size, np.float32), sigma, mode="wrap")
        return field / field.std()

    bed = 125 + 26 * make_smooth_noise(shape, 1.0) + 16 * make_smooth_noise(shape, 4.0)
    surface = make_smooth_noise((n_frames, *shape), (1.0, 1.2, 4.0))
    frames = np.empty_like(surface)
    for index, ripples in enumerate(surface):
        downwind = np.roll(ripples, index // 2, axis=1)
        frames[index] = bed + 12 * downwind + rng.normal(0, 1.0, shape)
    return xr.DataArray(
        frames.round().clip(0, 255),
        dims=DIMS,
        coords={"time": ("time", np.arange(n_frames) / _FRAME_RATE, {"units": "s"})},
        name="intensity",
        attrs={"source": "synthetic scene: ripples over a pebbled bed", "synthetic": 1},
    )
