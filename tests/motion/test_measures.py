import pickle

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, stats

import automodels as am
from automodels.motion import normal_flow, optical_flow, residual_flow, shared_settings

from .scenes import add_moving_patch, add_noise, make_texture, pan_frames, write_video

SCENE = add_moving_patch([make_texture((120, 160))] * 14, make_texture((50, 50), seed=1))
STILL, PATCH_SIDE = np.s_[:, 80:], np.s_[:, 24:60, 38:66]


def compute_zero_fraction(maps):
    return np.mean(np.asarray(maps) == 0) / np.isfinite(np.asarray(maps)).mean()


def find_nan_pairs(maps):
    return np.flatnonzero(np.isnan(maps.values).all(axis=(1, 2))).tolist()


@pytest.mark.parametrize("eta", [1e-3, 20.0])
@pytest.mark.parametrize("shape", [(3, 3), (17, 45)])
def test_raw_formula_has_exact_zeros(shape, eta):
    frames = np.random.default_rng(0).integers(0, 256, (4, *shape)).astype(np.uint8)
    frames[1, :, 20:] = frames[0, :, 20:]
    frames[3] = frames[2]
    grey, window = frames.astype(float), np.ones((1, 3, 3))
    slope = np.hypot(*np.gradient(grey[:-1], axis=(1, 2)))
    above = ndimage.correlate(slope * np.abs(np.diff(grey, axis=0)), window, mode="nearest")
    below = np.maximum(eta**2, ndimage.correlate(slope**2, window, mode="nearest"))
    maps = residual_flow(np.asfortranarray(frames), "static", threshold=0, eta=eta)
    np.testing.assert_allclose(maps, above / below, rtol=1e-5)


@pytest.mark.parametrize("sd", [0.5, 2])
@pytest.mark.parametrize("step", [(0, 0), (1.3, -0.6)])
@pytest.mark.parametrize("compressed", [False, True])
def test_zeros_mean_no_motion(tmp_path, sd, step, compressed):
    video = add_noise(pan_frames(SCENE[:10], step), sd)
    maps = residual_flow(write_video(tmp_path / "a.mp4", video) if compressed else video)
    assert (maps.attrs["camera"] == "static") == (step == (0, 0))
    assert find_nan_pairs(maps) == []
    assert compute_zero_fraction(maps[STILL]) > 0.9
    assert compute_zero_fraction(maps[PATCH_SIDE]) < 0.1


@pytest.mark.parametrize("sd", [1, 2, 6])
def test_the_noise_is_measured(sd):
    maps = residual_flow(add_noise(SCENE, sd))
    assert maps.attrs["noise"] == pytest.approx(sd, rel=0.1)
    assert compute_zero_fraction(maps[STILL]) > 0.9


def test_maps_are_invariant_to_the_grey_scale():
    video = add_noise(SCENE[:4], 1)
    np.testing.assert_allclose(residual_flow(video / 255), residual_flow(video), atol=1e-4)


def test_the_threshold_mode_is_the_better_fit_and_settings_reproduce_maps():
    video = am.motion.synthetic_scene(5)
    maps = {mode: residual_flow(video, threshold_mode=mode) for mode in ("auto", "cut", "shift")}
    used = maps["auto"].attrs
    assert {type(value) for value in used.values()} <= {str, int, float}
    np.testing.assert_allclose((maps["cut"] - used["threshold"]).clip(0), maps["shift"], atol=1e-6)

    def distance(mode):
        values = maps[mode].values[maps[mode].values > 0]
        return stats.kstest(values, stats.halfnorm(0, np.sqrt(np.mean(values**2))).cdf).statistic

    assert used["threshold_mode"] == min(("cut", "shift"), key=distance)
    keywords = {key: used[key] for key in ("camera", "threshold", "eta", "threshold_mode")}
    np.testing.assert_array_equal(residual_flow(video, **keywords), maps["auto"])


def test_noisiest_clip_sets_the_shared_threshold():
    quiet, noisy = add_noise(SCENE[:4], 0.5), add_noise(SCENE[:4], 2)
    shared = residual_flow(quiet, **shared_settings([quiet, noisy]))
    assert shared.threshold == residual_flow(noisy).threshold > residual_flow(quiet).threshold


@pytest.mark.parametrize("clip", ["river.mp4", np.zeros((4, 32, 32))])
def test_shared_settings_requires_a_list_of_clips(clip):
    with pytest.raises(ValueError, match="a single clip"):
        shared_settings(clip)


def test_cuts_and_repeats_are_dropped(tmp_path):
    other = add_moving_patch([make_texture((120, 160), seed=5)] * 6, make_texture((50, 50), seed=6))
    video = add_noise([*SCENE[:9], *other], 1)[[0, 1, 2, 3, 3, *range(4, 15)]]
    assert find_nan_pairs(residual_flow(video)) == [3, 9]
    assert find_nan_pairs(residual_flow(write_video(tmp_path / "a.mp4", video))) == [3, 9]
    assert find_nan_pairs(residual_flow(video, threshold=0)) == []
    assert find_nan_pairs(residual_flow(np.repeat(SCENE[:6], 2, axis=0))) == [0, 2, 4, 6, 8, 10]


def test_static_scene_gives_zeros():
    assert (residual_flow(SCENE[[0] * 6]) == 0).all()
    assert (residual_flow(np.zeros((3, 30, 30))) == 0).all()
    assert (residual_flow(SCENE[[0] * 12 + list(range(8))])[:12] == 0).all()


def test_uneven_times_are_normalised(tmp_path):
    ticks = np.array([0, 1, 2, 4, 5, 8, 9])
    frames = add_noise(pan_frames([make_texture((64, 64), blur=4)] * 10, (0.5, 0))[ticks], 0)
    path = write_video(tmp_path / "a.mp4", frames, options={"qp": "0"}, ticks=ticks)
    speeds = residual_flow(path, "static").mean(["y", "x"])
    np.testing.assert_allclose(speeds.time, ticks[:-1] / 25)
    np.testing.assert_allclose(speeds, speeds[0].item(), rtol=0.1)


def test_normal_flow_is_signed():
    ramp = 6.0 * (np.arange(30) - 0.5 * np.array([0, 1, 0])[:, None, None]) + np.zeros((20, 1))
    maps = normal_flow(ramp, "static", threshold=0, eta=1)
    np.testing.assert_allclose(maps[0], 0.5)
    np.testing.assert_allclose(maps[1], -0.5)


def test_optical_flow_is_the_total_speed():
    maps = optical_flow(add_noise(SCENE[:3], 1))
    assert np.median(maps[PATCH_SIDE]) == pytest.approx(1, abs=0.05)
    assert compute_zero_fraction(maps[STILL]) > 0.9


@pytest.mark.parametrize("chunk", [1, 6, 20])
def test_lazy_dask_and_eager_agree(tmp_path, chunk):
    frames = add_noise(SCENE, 1)[[0, 1, 2, 3, 4, 5, 5, *range(6, 14)]]
    video = am.read_video(write_video(tmp_path / "a.mp4", frames))
    eager = residual_flow(video.compute())
    chunked = residual_flow(video.chunk(time=chunk))
    assert chunked.chunks is not None
    assert find_nan_pairs(eager) == [5]
    lazy = pickle.loads(pickle.dumps(residual_flow(video)))
    for maps in (chunked, lazy, lazy.chunk(time=chunk)):
        xr.testing.assert_identical(maps.compute(), eager)


def test_missing_pixels_stay_local():
    video = add_noise(SCENE[:3], 1).astype(float)
    video[2, 100, 100] = np.nan
    assert np.isnan(residual_flow(video)).sum() == 9


@pytest.mark.parametrize(
    ("video", "keywords", "cause"),
    [
        (SCENE[:1], {}, "only one frame"),
        (SCENE[0], {}, r"shape \(120, 160\)"),
        (np.where(SCENE > 250, np.inf, SCENE), {}, "is inf at time 0"),
        (SCENE, {"camera": "pan"}, "camera='pan'"),
        (SCENE, {"threshold": -1}, "threshold=-1"),
        (SCENE, {"eta": np.nan}, "eta=nan"),
        (SCENE[:, :9], {"camera": "affine"}, "24 pixels"),
    ],
)
def test_invalid_input_is_rejected(video, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        residual_flow(video, **keywords)


def test_the_synthetic_scene_mixes_zeros_and_motion():
    maps = residual_flow(am.motion.synthetic_scene(random_seed=3))
    assert (maps.attrs["synthetic"], maps.attrs["camera"]) == (1, "static")
    shares = (maps == 0).coarsen(y=40, x=40).mean().mean("time")
    assert 0.3 < shares.min() < shares.max() < 0.7
    assert np.diff(maps.values > 0, axis=2).mean() < np.diff(maps.values > 0, axis=1).mean()


@pytest.mark.parametrize(
    ("name", "region", "camera"),
    [
        ("brink_30_320x180.mp4", None, "static"),
        ("palmtrees_loop_256.mp4", None, "static"),
        ("cherries_30_320x180.mp4", None, "quadratic"),
        ("boats_input.mp4", None, "static"),
        ("boats_input.mp4", np.s_[128:238, 20:300], "static"),
        ("tree.avi", None, "static"),
        ("tree.avi", np.s_[90:220, 50:220], "static"),
    ],
)
def test_real_clips(data_dir, name, region, camera):
    maps = residual_flow(am.read_video(data_dir / "video" / name, region=region))[:20].load()
    assert maps.attrs["camera"] == camera
    assert find_nan_pairs(maps) == []
    assert 0.2 < compute_zero_fraction(maps) < (0.8 if region else 0.9)
