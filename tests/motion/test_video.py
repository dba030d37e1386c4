import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import automodels as am
from automodels.motion import decoding

from .scenes import add_noise, make_texture, write_video

FRAMES = add_noise([np.roll(make_texture((48, 64), blur=2.5), 2 * t, axis=1) for t in range(30)], 0)
GROUPS = {"g": "10", "crf": "12"}


def assert_same_frames(video, frames=FRAMES):
    # Consecutive frames differ by about 17 levels, so a frame out of place cannot pass.
    assert video.shape == frames.shape
    assert np.abs(np.asarray(video) - frames).mean(axis=(1, 2)).max() < 3


def test_indexing_forms(tmp_path):
    video = am.read_video(write_video(tmp_path / "a.mp4", FRAMES, options=GROUPS))
    assert video.dims == ("time", "y", "x")
    whole = video.values
    assert_same_frames(whole)
    for key in (np.s_[::-3, 5, 2:9], np.s_[[7, 2, 2]], np.s_[4:4]):
        np.testing.assert_array_equal(video[key], whole[key])


@pytest.mark.parametrize("color_range", [1, 2])
def test_ten_bits_keep_their_depth_in_either_range(tmp_path, color_range):
    ramp = np.tile(np.linspace(0, 65535, 1024).astype(np.uint16), (2, 16, 1))
    path = tmp_path / "a.mkv"
    write_video(path, ramp, "ffv1", pixels="yuv420p10le", color_range=color_range)
    values = am.read_video(path).values
    np.testing.assert_allclose(values, ramp / 257, atol=0.8)
    assert len(np.unique(values)) > 800


@pytest.mark.parametrize(("turns", "mirror"), [(1, 0), (2, 0), (3, 0), (0, 1), (1, 1)])
def test_a_rotated_clip_gives_the_parameters_of_its_upright_copy(tmp_path, turns, mirror):
    frames = am.motion.synthetic_scene(5, (48, 64)).values.astype(np.uint8)
    stored = np.rot90(frames[..., ::-1] if mirror else frames, -turns, axes=(1, 2))
    lossless = {"qp": "0"}
    upright = write_video(tmp_path / "a.mp4", frames, options=lossless)
    turned = write_video(
        tmp_path / "b.mp4", stored, options=lossless, rotation=90 * turns, mirror=bool(mirror)
    )
    maps = [am.motion.residual_flow(path) for path in (upright, turned)]
    np.testing.assert_array_equal(*maps)
    first, second = (am.positive_gaussian().fit(element).params for element in maps)
    assert first.equals(second)


def test_selection(tmp_path):
    path = write_video(tmp_path / "a.mp4", FRAMES)
    part = am.read_video(path, region=np.s_[8:40, 4:], time_range=(0.2, 0.8), stride=3, scale=0.5)
    expected = am.read_video(path)[5:20:3, 8:40, 4:].coarsen(y=2, x=2).mean()
    np.testing.assert_allclose(part, expected, atol=1e-3)
    np.testing.assert_array_equal(part.time, expected.time)


@pytest.mark.parametrize(
    "keywords",
    [
        {"region": ((0, 49), (0, 10))},
        {"region": ((5, 5), (0, 10))},
        {"region": (0, 5, 0, 5)},
        {"stride": 0},
        {"scale": 0},
        {"time_range": (40, 50)},
        {"time_range": 3},
    ],
)
def test_invalid_selection_is_rejected(keywords):
    with pytest.raises(ValueError, match=next(iter(keywords))):
        am.read_video(FRAMES, **keywords)


def test_directory_in_natural_order(tmp_path):
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).convert("RGB").save(tmp_path / f"frame{index}.png")
    (tmp_path / "notes.txt").write_text("not an image")
    np.testing.assert_array_equal(am.read_video(tmp_path), FRAMES)
    Image.fromarray(FRAMES[0, :9]).save(tmp_path / "frame30.png")
    with pytest.raises(ValueError, match="frame 30 .* has shape"):
        am.read_video(tmp_path).load()


def test_directory_uses_only_the_listed_image_decoders(tmp_path):
    for index, frame in enumerate(FRAMES[:2]):
        Image.fromarray(frame).save(tmp_path / f"{index}.png", format="PCX")
    with pytest.raises(ValueError, match="0.png' cannot be read as an image"):
        am.read_video(tmp_path)


@pytest.mark.parametrize("max_value", [1023, 4095, 65535])
def test_16_bit_images_are_normalized_to_one_scale(tmp_path, max_value):
    for index, frame in enumerate(FRAMES[:3]):
        Image.fromarray((frame / 255 * max_value).astype(np.uint16)).save(tmp_path / f"{index}.png")
    np.testing.assert_allclose(am.read_video(tmp_path), FRAMES[:3], atol=0.3)


@pytest.mark.parametrize(
    "array", [FRAMES / 255, FRAMES.astype(np.uint16) * 257, np.stack([FRAMES] * 3, axis=-1)]
)
def test_arrays_are_normalized_to_one_scale(array):
    np.testing.assert_allclose(am.read_video(array), FRAMES, atol=1e-3)


def test_non_video_input_is_rejected(tmp_path):
    write_video(tmp_path / "one.mp4", FRAMES[:1])
    (tmp_path / "text.txt").write_text("some words\n" * 2000)
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile one.mp4\nfile one.mp4\n")
    for name, cause in [
        ("one.mp4", "only one frame"),
        ("text.txt", "not a video"),
        ("empty.mp4", "not a video"),
        ("list.mp4", "not a video"),
        ("absent.mp4", "does not exist"),
    ]:
        with pytest.raises(ValueError, match=cause):
            am.read_video(tmp_path / name)
    with pytest.raises(ValueError, match="local file"):
        am.read_video(f"file:{tmp_path / 'one.mp4'}")


def test_maps_read_in_chunks_decode_each_frame_once(tmp_path, monkeypatch):
    maps = am.motion.residual_flow(write_video(tmp_path / "a.mp4", FRAMES), "static")
    decoded, decode = [], decoding._Playback.advance_to
    monkeypatch.setattr(
        decoding._Playback, "advance_to", lambda *a: decoded.append(a) or decode(*a)
    )
    for start in range(0, 29, 4):
        assert np.isfinite(maps.isel(time=slice(start, start + 4)).values).all()
    assert decoded == [(decoded[0][0], index) for index in range(30)]


def test_threads_and_pickles_read_the_same_frames(tmp_path):
    video = am.read_video(write_video(tmp_path / "a.mp4", FRAMES, options=GROUPS))
    with ThreadPoolExecutor(3) as pool:
        assert_same_frames(np.array(list(pool.map(lambda t: video[t].values, range(30)))))
    assert len(pickled := pickle.dumps(video)) < FRAMES.nbytes / 10
    assert_same_frames(pickle.loads(pickled))


def test_a_wrong_frame_count_is_ignored(data_dir):
    assert am.read_video(data_dir / "video/tree.avi").values.shape == (68, 240, 320)
