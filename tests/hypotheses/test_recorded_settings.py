import numpy as np
import pytest
import xarray as xr

import automodels as am

MODEL = am.positive_gaussian()


@pytest.fixture(scope="module")
def scene():
    return am.motion.synthetic_scene(4, (64, 80))


@pytest.mark.parametrize(
    ("read_options", "motion_options", "name"),
    [
        ({}, {"threshold": 0.3}, "threshold"),
        ({}, {"eta": 50}, "eta"),
        ({}, {"threshold_mode": "shift"}, "threshold_mode"),
        ({}, {"camera": "affine"}, "camera"),
        ({"scale": 0.5}, {}, "scale"),
        ({"stride": 2}, {}, "stride"),
        ({"deinterlace": True}, {}, "deinterlace"),
    ],
)
def test_different_motion_settings_are_rejected(scene, read_options, motion_options, name):
    settings = {"threshold": 0.1, "eta": 20, "threshold_mode": "cut", "camera": "static"}
    first = am.motion.residual_flow(am.read_video(scene), **settings)
    second = am.motion.residual_flow(
        am.read_video(scene, **read_options), **settings | motion_options
    )
    with pytest.raises(ValueError, match=f"has {name}="):
        am.equality_test(MODEL, first, MODEL.fit(second))
    with pytest.raises(ValueError, match=f"has {name}="):
        am.compare({"first": MODEL.fit(first), "second": MODEL.fit(second)})


def test_shared_settings_are_accepted_for_different_frame_rates_and_cameras(scene):
    panned = np.array([np.roll(frame, 2 * k, axis=1) for k, frame in enumerate(scene.values)])
    clips = [
        xr.DataArray(frames, {"time": np.arange(4) / rate}, scene.dims)
        for frames, rate in ((scene.values, 25), (panned, 30))
    ]
    settings = am.motion.shared_settings(clips)
    first, second = (am.motion.residual_flow(clip, **settings) for clip in clips)
    assert first.camera != second.camera
    assert 0 <= am.equality_test(MODEL, first, second).pvalue <= 1
    assert am.textures.divergence(MODEL.fit(first), MODEL.fit(second)) > 0


@pytest.mark.parametrize("read_options", [{"scale": 0.5}, {"stride": 2}, {"deinterlace": True}])
def test_read_options_may_differ_only_between_files(scene, read_options):
    clips = [am.read_video(scene), am.read_video(scene, **read_options)]
    with pytest.raises(ValueError, match=f"read both with the same {next(iter(read_options))}="):
        am.motion.shared_settings(clips)
    clips = [clip.assign_attrs(source=f"day{k}/clip.mp4") for k, clip in enumerate(clips)]
    settings = am.motion.shared_settings(clips)
    maps = [am.motion.residual_flow(clip, **settings) for clip in clips]
    assert 0 <= am.equality_test(MODEL, *maps).pvalue <= 1


def test_one_file_in_two_time_units_is_rejected(scene):
    video = am.read_video(scene).assign_attrs(source="clip.mp4")
    settings = am.motion.shared_settings([video])
    maps = [am.motion.residual_flow(clip, **settings) for clip in (video, video[::2])]
    with pytest.raises(ValueError, match=r"has frame_interval=0\.04 .* consecutive frames"):
        am.equality_test(MODEL, *maps)


def test_the_recommended_settings_are_accepted(scene):
    clips = [scene[:3], scene[1:] + np.random.default_rng(0).normal(0, 12, scene[1:].shape)]
    with pytest.raises(ValueError, match="shared_settings"):
        am.equality_test(MODEL, *map(am.motion.residual_flow, clips))
    settings = am.motion.shared_settings(clips)
    maps = [am.motion.residual_flow(clip, **settings) for clip in clips]
    assert 0 <= am.equality_test(MODEL, *maps).pvalue <= 1
