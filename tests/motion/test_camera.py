import numpy as np
import pytest

import automodels as am
from automodels.motion import camera_motion, kernels, residual_flow

from . import scenes

IMAGE = (scenes.make_texture((160, 200)) + scenes.make_texture((160, 200), 1, blur=6)) / 2


@pytest.mark.parametrize("kind", ["pan", "zoom", "rotation", "bend"])
def test_known_motion_despite_a_moving_foreground(kind):
    rng = np.random.default_rng(0)
    truth = scenes.draw_motion(kind, IMAGE.shape, 6 if kind == "bend" else 15, rng)
    model = "quadratic" if kind == "bend" else "affine"
    motion = camera_motion(scenes.make_camera_pair(IMAGE, truth, rng), model)
    assert motion.dims == ("time", "coefficient")
    assert scenes.compute_endpoint_error(motion.values[0], truth, IMAGE.shape) < 0.05


def test_real_frames_match_opencv_accuracy(data_dir):
    rng, errors = np.random.default_rng(1), []
    for name in scenes.TEXTURED_CLIPS:
        image = am.read_video(data_dir / "video" / name)[0].values
        for kind in ("pan", "zoom", "rotation"):
            truth = scenes.draw_motion(kind, image.shape, rng.uniform(5, 15), rng)
            pair = scenes.make_camera_pair(image, truth, rng)
            actual = camera_motion(pair).values[0], scenes.estimate_by_tracks(*pair)
            errors.append(
                [scenes.compute_endpoint_error(estimate, truth, image.shape) for estimate in actual]
            )
    ours, tracks = np.mean(errors, axis=0)
    assert ours < min(0.05, tracks)


def test_the_warp_is_exact_for_a_polynomial():
    def evaluate_surface(y, x):
        return 0.02 * x * x - 0.03 * x * y + 2 * y

    motion = np.array([3.3, 0.02, -0.05, -2.6, 0.04, 0.01, 1e-4, -2e-4])
    y, x = np.indices((50, 70))
    right, down = scenes.compute_displacement(motion, x.shape)
    warped = kernels.warp_image(evaluate_surface(y, x).astype(np.float32), motion, 0, 0, *x.shape)
    margin = np.minimum(34.5 - abs(x + right - 34.5), 24.5 - abs(y + down - 24.5))
    np.testing.assert_array_equal(np.isnan(warped), margin < -0.5)
    np.testing.assert_allclose(
        warped[margin > 1], evaluate_surface(y + down, x + right)[margin > 1], atol=1e-3
    )


def test_pixels_that_leave_the_frame_are_missing():
    maps = residual_flow(scenes.pan_frames([IMAGE] * 3, (5, 0)))
    assert np.isnan(maps[..., -5:]).all()
    assert (maps[..., :-6] == 0).all()


@pytest.mark.parametrize("bank", [16, 30])
def test_a_wide_river_is_not_camera_motion(bank):
    river = scenes.make_texture((160 - 2 * bank, 200), seed=2)
    video = scenes.add_noise(scenes.add_moving_patch([IMAGE] * 5, river, bank, 0), 1)
    assert residual_flow(video).attrs["camera"] == "static"


def test_camera_motion_through_dask():
    video = am.read_video(scenes.pan_frames([IMAGE] * 12, (1.5, 0)))
    motion = camera_motion(video.chunk(time=5))
    assert motion.chunks is not None
    np.testing.assert_allclose(motion.sel(coefficient="a1"), np.full(11, 1.5), atol=0.03)


def test_camera_of_a_region_is_estimated_from_the_full_frame():
    frames = scenes.add_moving_patch([IMAGE] * 6, scenes.make_texture((80, 120), 2), 40, 40)
    water = am.read_video(scenes.add_noise(frames, 1), region=np.s_[44:116, 44:156])
    assert residual_flow(water.to_numpy()).camera != "static"
    for video in (water, water[1:5], water.chunk(time=3), water.compute()):
        maps = residual_flow(video)
        assert maps.camera == "static"
        assert (maps > 0).mean() > 0.9


@pytest.mark.parametrize("has_blank_surroundings", [False, True])
def test_a_region_is_a_pan_only_if_its_surroundings_show_one(has_blank_surroundings):
    image, window = IMAGE.copy(), np.s_[55:105, 70:130]
    if has_blank_surroundings:
        image[:] = 128
        image[window] = IMAGE[window]
    frames = scenes.add_noise(scenes.pan_frames([image] * 4, (1.3, 0.4)), 1)
    camera = residual_flow(am.read_video(frames, region=window)).camera
    assert (camera == "static") == has_blank_surroundings


def test_a_region_of_real_rapids_is_not_camera_motion(data_dir):
    path = data_dir / "video" / "brink_30_320x180.mp4"
    assert residual_flow(am.read_video(path, region=np.s_[70:140, 110:230])).camera == "static"


@pytest.mark.parametrize("kind", ["pan", "zoom", "rotation"])
def test_clean_pairs_are_aligned_as_well_as_by_ecc(kind):
    rng, errors = np.random.default_rng(2), []
    for blur in (1, 2, 4):
        image = scenes.make_texture((200, 260), seed=blur, blur=blur)
        truth = scenes.draw_motion(kind, image.shape, rng.uniform(0.5, 2), rng)
        pair = scenes.make_camera_pair(image, truth, rng, fraction=1e-4)
        actual = camera_motion(pair).values[0], scenes.estimate_by_ecc(*pair)
        errors.append(
            [scenes.compute_endpoint_error(estimate, truth, image.shape) for estimate in actual]
        )
    ours, ecc = np.mean(errors, axis=0)
    assert ours < ecc


def test_a_slow_foreground_in_a_large_frame_is_not_blended_in():
    image = scenes.make_texture((720, 1280), blur=2)
    later = np.roll(image, 2, axis=1)
    later[400:] = np.roll(later[400:], 1, axis=1)
    motion = camera_motion(scenes.add_noise([image, later], 1)).values[0]
    assert scenes.compute_endpoint_error(motion, [2], image.shape) < 0.01


@pytest.mark.parametrize("step", [(0.4, 0), (0, -1.3), (5, 2)])
def test_a_pan_between_the_sampled_pairs_is_cancelled(step):
    scene = scenes.add_moving_patch([IMAGE] * 40, scenes.make_texture((40, 40), 2))
    scene[2:] = [scenes.pan_frames([frame] * 2, step)[1] for frame in scene[2:]]
    video = scenes.add_noise(scene, 1)
    maps = residual_flow(video)
    assert maps.camera == "static"
    assert (maps[1, 80:-8, 8:-8] == 0).mean() > 0.95
    assert (maps[1, 28:56, 28:56] > 0).mean() > 0.8
    uncancelled = residual_flow(video, "static")
    assert (uncancelled[1, 80:] == 0).mean() < 0.5
    np.testing.assert_array_equal(maps[2:], uncancelled[2:])


def test_illumination_change_is_not_motion():
    rng, image = np.random.default_rng(3), scenes.make_texture((240, 320), blur=5, contrast=25)
    truth = scenes.draw_motion("zoom", image.shape, 2, rng)
    pair = scenes.make_camera_pair(image, truth, rng, fraction=1e-4).astype(float)
    pair[1] += np.linspace(-4, 8, 320)
    assert scenes.compute_endpoint_error(camera_motion(pair).values[0], truth, image.shape) < 0.03


def test_a_scene_with_depth_is_aligned_evenly(data_dir):
    maps = residual_flow(data_dir / "video" / "cherries_30_320x180.mp4")
    shares = (maps == 0).mean(("y", "x"))
    assert shares.min() > 0.8 * shares.median()
