"""Blurring and advection against SciPy, and optical flow against known motion."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from automodels.graphs.optical_flow import advect_images, blur_images, estimate_velocity


def make_frames(velocity, shape):
    """Return three frames of a smooth field with zeros, which moves at `velocity`."""
    margin = 40
    noise = np.random.default_rng(0).normal(size=np.add(shape, 2 * margin))
    field = ndimage.gaussian_filter(noise, 2) + 2 * ndimage.gaussian_filter(noise, 6)
    sites = np.indices(shape) + margin
    frames = [ndimage.map_coordinates(field, sites - time * velocity) for time in range(3)]
    return np.maximum(frames, 0)


@pytest.mark.parametrize("shape", [(1, 1), (2, 9), (20, 13)])
def test_blur_and_advection_match_scipy(shape):
    rng = np.random.default_rng(0)
    images, velocity = rng.normal(size=(2, 2, *shape))
    expected = ndimage.gaussian_filter(images, 1.5, mode="nearest", truncate=3, axes=(1, 2))
    assert_allclose(blur_images(images, 1.5), expected, atol=1e-12)
    upstream = np.indices(shape) - 2 * velocity
    expected = [ndimage.map_coordinates(x, upstream, order=1, mode="nearest") for x in images]
    assert_allclose(advect_images(images, velocity, 2.0), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("shift", "shape"), [((0.4, -0.3), (30, 25)), ((-3.5, 2.2), (48, 37)), ((11, -14), (150, 130))]
)
@pytest.mark.parametrize("has_missing_values", [False, True])
def test_uniform_motion_is_recovered(shift, shape, has_missing_values):
    expected = np.full((2, *shape), np.reshape(shift, (2, 1, 1)))
    frames = 1e-6 * make_frames(expected, shape)
    if has_missing_values:
        frames[:, :8, :8] = frames[1, -5:] = np.nan
        frames[np.random.default_rng(1).random(frames.shape) < 0.02] = np.nan
    errors = estimate_velocity(frames, np.zeros(2)) - expected
    assert np.sqrt(np.mean(errors**2)) < 0.2


def test_shear_is_recovered():
    shape = (96, 96)
    expected = np.zeros((2, *shape))
    expected[1] = np.linspace(-2, 2, shape[0])[:, None]
    errors = estimate_velocity(make_frames(expected, shape), np.zeros(2)) - expected
    assert np.sqrt(np.mean(errors**2)) < 0.2


@pytest.mark.parametrize(
    "frames",
    [
        np.zeros((3, 9, 9)),
        np.full((3, 9, 9), np.nan),
        np.eye(9)[None],
        np.stack([np.eye(9), np.full((9, 9), np.nan)]),
        np.arange(27.0).reshape(3, 1, 9),
    ],
)
def test_frames_without_evidence_give_the_prior(frames):
    velocity = estimate_velocity(frames, np.array([1.5, -0.5]))
    assert_allclose(velocity.reshape(2, -1).T - [1.5, -0.5], 0, atol=1e-9)
