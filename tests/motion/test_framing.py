import pickle

import numpy as np
import pytest
import xarray as xr

import automodels as am
from automodels.motion import camera_motion, kernels, normal_flow, optical_flow, residual_flow

from . import scenes

IMAGE = (scenes.make_texture((120, 160)) + scenes.make_texture((120, 160), 1, blur=6)) / 2
RIVER = scenes.add_moving_patch([IMAGE] * 6, scenes.make_texture((50, 80), 2), 36, 40)
PANNING_VIDEO = scenes.add_noise(scenes.pan_frames(RIVER, (1.2, -0.7)), 1)
WATER = np.s_[40:78, 50:116]


@pytest.mark.parametrize("measure", [residual_flow, normal_flow, optical_flow])
def test_measuring_a_region_is_cropping_the_maps(measure):
    maps = measure(am.read_video(PANNING_VIDEO, region=WATER))
    xr.testing.assert_identical(maps, measure(am.read_video(PANNING_VIDEO))[:, *WATER])
    assert (maps != 0).mean() > 0.9


def test_region_keeps_full_frames_when_scaled_sliced_or_stored():
    water = am.read_video(PANNING_VIDEO, region=WATER)
    whole = residual_flow(PANNING_VIDEO)[:, *WATER]
    for same in (water.chunk(time=2), water.compute(), pickle.loads(pickle.dumps(water))):
        np.testing.assert_array_equal(residual_flow(same), whole)
    assert residual_flow(water.chunk(time=2)).chunks is not None
    np.testing.assert_array_equal(residual_flow(water[:, 5:30, 9:]), whole[:, 5:30, 9:])
    np.testing.assert_array_equal(
        residual_flow(am.read_video(PANNING_VIDEO, region=WATER, scale=0.5)),
        residual_flow(am.read_video(PANNING_VIDEO, scale=0.5))[:, 20:39, 25:58],
    )


@pytest.mark.parametrize("region", [np.s_[:3, :3], np.s_[1:4, 157:], np.s_[100:, :], WATER])
def test_only_the_region_is_computed(region, monkeypatch):
    whole, shapes, kernel = residual_flow(PANNING_VIDEO), [], kernels.write_normal_flow
    maps = residual_flow(am.read_video(PANNING_VIDEO, region=region))
    monkeypatch.setattr(
        kernels, "write_normal_flow", lambda *a: shapes.append(a[0].shape) or kernel(*a)
    )
    np.testing.assert_array_equal(maps, whole[:, *region])
    assert (np.max(shapes, axis=0) <= np.add(maps.shape[1:], 4)).all()


def test_changes_to_a_region_are_measured():
    water = am.read_video(PANNING_VIDEO, region=WATER).compute()
    mirrored = water[..., ::-1]
    np.testing.assert_array_equal(residual_flow(mirrored), residual_flow(mirrored.to_numpy()))
    water[:, 10:20, 10:20] = np.nan
    maps = residual_flow(water)
    assert maps[:, 10:20, 10:20].isnull().all()
    assert (maps[:, :, 30:] > 0).mean() > 0.9


def test_the_cameras_motion_is_counted_from_the_regions_corner():
    rng = np.random.default_rng(0)
    pair = scenes.make_camera_pair(IMAGE, scenes.draw_motion("bend", IMAGE.shape, 4, rng), rng)
    whole = camera_motion(pair, "quadratic").values[0]
    part = camera_motion(am.read_video(pair, region=WATER), "quadratic").values[0]
    expected = scenes.compute_displacement(whole, IMAGE.shape)[:, *WATER]
    np.testing.assert_allclose(
        scenes.compute_displacement(part, expected.shape[1:]), expected, atol=1e-9
    )


@pytest.mark.parametrize("jitter", [0, 1.2])
def test_flow_of_real_rapids_is_not_compensated(data_dir, jitter):
    rng, region = np.random.default_rng(0), np.s_[70:140, 110:230]
    video = am.read_video(data_dir / "video" / "brink_30_320x180.mp4")[:14].values
    shaken = [scenes.pan_frames([frame] * 2, rng.normal(0, jitter, 2))[1] for frame in video]
    maps = residual_flow(am.read_video(np.array(shaken), region=region))
    assert (maps.camera == "static") == (jitter == 0)
    assert (maps == 0).mean() < 0.2
    # In pair 11 the water keeps pace with the camera, which must still be seen to move.
    rest = (residual_flow(np.array(shaken)) == 0).mean(("y", "x"))
    assert rest.min() > 0.7 * rest.median()


@pytest.mark.parametrize(
    ("bars", "black", "said"),
    [
        (((14, 14), (0, 0)), 0, "top 14, bottom 14"),
        (((0, 0), (90, 91)), 16, "left 90, right 91"),
        (((70, 0), (90, 90)), 0, "top 70, left 90, right 90"),
    ],
)
def test_black_bars_are_missing(bars, black, said):
    boxed = np.pad(PANNING_VIDEO, ((0, 0), *bars), constant_values=black)
    expected = np.pad(residual_flow(PANNING_VIDEO), ((0, 0), *bars), constant_values=np.nan)
    maps = residual_flow(boxed)
    np.testing.assert_array_equal(maps, expected)
    assert maps.black_bars == said
    corner = am.read_video(boxed, region=np.s_[5:100, 3:120])
    np.testing.assert_array_equal(residual_flow(corner), expected[:, 5:100, 3:120])
    assert "black_bars" not in residual_flow(boxed, screen=False).attrs


@pytest.mark.parametrize("quality", ["18", "28"])
def test_compressed_bars_cause_no_anisotropy(tmp_path, quality):
    frames = am.motion.synthetic_scene(6).values.astype(np.uint8)
    boxed = np.pad(frames, ((0, 0), (21, 21), (0, 0)))
    path = scenes.write_video(tmp_path / "a.mp4", boxed, options={"crf": quality})
    maps = residual_flow(path).load()
    assert maps.black_bars == "top 21, bottom 21"
    inner = am.read_video(path).values[:, 21:-21]
    fits = [am.positive_gaussian().fit(flow) for flow in (maps, residual_flow(inner))]
    np.testing.assert_allclose(fits[0].vector, fits[1].vector, rtol=0.05)


def test_a_night_sky_is_not_a_bar():
    y, x = np.indices(IMAGE.shape)
    skyline = np.where(y < 30 + 15 * np.sin(x / 9), 0, RIVER)
    dusk = RIVER * np.clip((y - 20) / 80, 0, 1)
    for frames in (skyline, dusk):
        assert not residual_flow(frames).isnull().any()


def test_every_measure_takes_the_shared_settings():
    settings = am.motion.shared_settings([PANNING_VIDEO])
    for measure in (normal_flow, optical_flow):
        xr.testing.assert_identical(measure(PANNING_VIDEO, **settings), measure(PANNING_VIDEO))


def test_a_time_range_past_the_end_names_the_length(tmp_path):
    path = scenes.write_video(tmp_path / "a.mp4", PANNING_VIDEO)
    with pytest.raises(ValueError, match=r"6 frames, from 0 to 0\.2 seconds.*keeps none"):
        am.read_video(path, time_range=(3, 4))
