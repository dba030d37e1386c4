"""Repeats and cuts, told apart from changes of lighting."""

import numpy as np
import pytest

import automodels as am

from .scenes import add_moving_patch, add_noise, make_texture, write_video

SHAPE = (96, 128)


def find_dropped_pairs(video):
    maps = am.motion.residual_flow(video, "static").values
    return np.flatnonzero(np.isnan(maps).all(axis=(1, 2))).tolist()


def render_lamps(*states):
    """Render a dark textured wall with one lamp for each sequence of on/off states."""
    rows, columns = np.indices(SHAPE)
    gain = 0.1
    for center, is_on in zip((32, 96), states, strict=False):
        glow = np.exp(-((np.hypot(rows - 48, columns - center) / 16) ** 4))
        gain = gain + np.multiply.outer(is_on, glow)
    return gain * make_texture(SHAPE)


@pytest.mark.parametrize("half_period", [2, 3, 6])
@pytest.mark.parametrize("storage", ["noise-free", "noisy", "compressed"])
def test_blinking_lamp_drops_no_pair(tmp_path, half_period, storage):
    frames = render_lamps(np.arange(26) // half_period % 2)
    video = add_noise(frames, 0 if storage == "noise-free" else 1)
    if storage == "compressed":
        video = write_video(tmp_path / "a.mp4", video)
    assert find_dropped_pairs(video) == []


def test_alternating_lamps_with_a_repeat_and_a_cut():
    is_on = np.arange(20) // 3 % 2
    frames = add_noise([*render_lamps(is_on, 1 - is_on), *[make_texture(SHAPE, seed=3)] * 6], 1)
    assert find_dropped_pairs(np.insert(frames, 7, frames[7], axis=0)) == [7, 20]


@pytest.mark.parametrize("copy_count", [2, 6, 8])
@pytest.mark.parametrize("motion", ["local", "uncorrelated"])
def test_every_repeat_is_dropped(copy_count, motion):
    frames = [make_texture(SHAPE, seed) for seed in range(6)]
    if motion == "local":
        frames = add_moving_patch([frames[0]] * 6, make_texture((40, 40), seed=1))
    dropped = find_dropped_pairs(np.repeat(frames, copy_count, axis=0))
    repeats = [k for k in range(6 * copy_count - 1) if (k + 1) % copy_count]
    # Unrelated pictures that are each shown for 8 frames are a slide show, with cuts.
    is_slide_show = motion == "uncorrelated" and copy_count == 8
    assert dropped == (list(range(47)) if is_slide_show else repeats)


def test_real_lamps_drop_no_pair(data_dir):
    assert find_dropped_pairs(am.read_video(data_dir / "video" / "flashing_light.avi")[:60]) == []


@pytest.mark.parametrize("name", ["ants", "flames", "tv_static"])
def test_real_repeats_are_dropped(data_dir, name):
    dropped = find_dropped_pairs(data_dir / "textures" / f"{name}.mp4")
    assert dropped == [k for k in range(71) if k % 6 != 5]
