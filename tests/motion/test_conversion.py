"""One scene gives the same frames and parameters however it is stored."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import automodels as am
from automodels.motion import residual_flow
from automodels.motion.timing import remove_rounding

from .scenes import TEXTURED_CLIPS, add_noise, make_texture, pan_frames, write_video

LOSSLESS = {"qp": "0", "preset": "ultrafast"}


def render_isotropic_scene(frame_count, shape=(144, 192)):
    """Warp a static texture by independent isotropic displacements in each frame."""
    rng = np.random.default_rng(0)
    rows, columns = np.indices(shape, np.float32)
    image, frames = make_texture(shape, blur=2, contrast=35).astype(np.float32), []
    for _ in range(frame_count):
        noise = gaussian_filter(
            rng.standard_normal((3, *shape), np.float32), (0, 4, 4), mode="wrap"
        )
        amplitude, right, down = noise / noise.std()
        amplitude = np.maximum(amplitude - 0.5, 0)
        coordinates = columns + amplitude * right, rows + amplitude * down
        frames.append(cv2.remap(image, *coordinates, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP))
    return add_noise(frames, 1)


SCENE = render_isotropic_scene(12)


def interlace_frames(frames):
    interlaced = frames[::2].copy()
    interlaced[:, 1::2] = frames[1::2, 1::2]
    return interlaced


def estimate_anisotropy(video):
    """Return c[horizontal] - c[vertical] and an upper bound on its standard error."""
    fit = am.positive_gaussian().fit(residual_flow(video, "static"))
    return np.subtract(*fit.params.c.values), fit.stderr.c.values.sum()


@pytest.mark.parametrize(
    ("stored_shape", "rotation"), [((144, 128), 0), ((96, 192), 0), ((144, 128), 90)]
)
def test_anamorphic_clip_is_isotropic(tmp_path, stored_shape, rotation):
    stored = np.array(
        [cv2.resize(f, stored_shape[::-1], interpolation=cv2.INTER_AREA) for f in SCENE]
    )
    ratio = Fraction(192 * stored_shape[0], 144 * stored_shape[1])
    path = write_video(
        tmp_path / "a.mp4", stored, options=LOSSLESS, sample_aspect_ratio=ratio, rotation=rotation
    )
    video = am.read_video(path)
    assert video.shape[1:] == ((128, 96) if rotation else (96, 128))
    difference, standard_error = estimate_anisotropy(video)
    assert abs(difference) < 3 * standard_error < abs(estimate_anisotropy(stored)[0])
    region = np.s_[10:60, 20:80]
    np.testing.assert_array_equal(am.read_video(path, region=region), video[:, *region])


def test_mild_aspect_ratio_adds_no_blur(tmp_path):
    def sample_pattern(row_count):
        # The vertical period is 5 stored rows, which area averaging would attenuate.
        rows = (np.arange(row_count) + 0.5) * 96 / row_count
        return np.tile(128 + 100 * np.sin(2 * np.pi * rows / 5)[:, None], (2, 1, 32))

    stored = add_noise(sample_pattern(96), 0)
    path = write_video(
        tmp_path / "a.mp4", stored, options=LOSSLESS, sample_aspect_ratio=Fraction(12, 11)
    )
    np.testing.assert_allclose(am.read_video(path)[:, 4:-4], sample_pattern(88)[:, 4:-4], atol=3)


@pytest.mark.parametrize("storage", ["array", "resized array", "file", "flagged file"])
def test_interlaced_clip_gives_the_progressive_parameters(tmp_path, storage):
    video, progressive = interlace_frames(SCENE), SCENE[::2]
    if storage == "resized array":
        video, progressive = (am.read_video(clip, scale=0.75) for clip in (video, progressive))
    elif storage != "array":
        flags = {"x264-params": "interlaced=1"} if storage == "flagged file" else {}
        video = write_video(tmp_path / "a.mp4", video, options={"crf": "4"} | flags)
    settings = am.motion.shared_settings([progressive])
    maps, expected_maps = (residual_flow(clip, **settings) for clip in (video, progressive))
    assert (maps.deinterlaced, expected_maps.deinterlaced) == (1, 0)
    fit, expected = (am.positive_gaussian().fit(m) for m in (maps, expected_maps))
    assert (abs(fit.params.c - expected.params.c) < 3 * expected.stderr.c).all()
    assert float(maps.mean()) == pytest.approx(float(expected_maps.mean()), rel=0.05)


def test_interlacing_is_detected_from_steady_motion_in_either_field_order():
    frames = add_noise(pan_frames([make_texture((96, 128))] * 12, (0.3, 0.1)), 1)
    interlaced = interlace_frames(frames)
    for clip in (interlaced, interlaced[::-1]):
        assert residual_flow(clip, "static").deinterlaced == 1
    assert residual_flow(am.read_video(interlaced, deinterlace=False), "static").deinterlaced == 0
    assert residual_flow(am.read_video(frames, deinterlace=True), "static").deinterlaced == 1


def test_stripes_dither_and_noise_are_not_interlacing():
    rng, (rows, columns) = np.random.default_rng(0), np.indices(SCENE.shape[1:])
    flicker = rng.uniform(-6, 6, (len(SCENE), 1, 1))
    for clip in (
        SCENE + 20.0 * (rows % 2) + 3 * np.arange(len(SCENE))[:, None, None],
        SCENE + flicker * ((rows + columns) % 2),
        rng.integers(0, 256, (9, 32, 32), np.uint8),
        pan_frames([make_texture((96, 128), blur=0.5)] * 9, (0, 1)),
    ):
        assert residual_flow(clip, "static").deinterlaced == 0


@pytest.mark.parametrize("name", TEXTURED_CLIPS)
def test_real_progressive_clips_are_not_deinterlaced(data_dir, name):
    frames = am.read_video(data_dir / "video" / name)[:18].chunk()
    assert residual_flow(frames, "static").deinterlaced == 0


FALSE_NEGATIVE = pytest.mark.xfail(
    reason="interlacing is not detected when the fields are 0.4 s apart",
    raises=AssertionError,
    strict=True,
)


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=FALSE_NEGATIVE) if n == "tree.avi" else n for n in TEXTURED_CLIPS],
)
def test_interlaced_copies_of_real_clips_are_detected(data_dir, name):
    frames = am.read_video(data_dir / "video" / name)[:18]
    interlaced = xr.DataArray(interlace_frames(frames.values)).chunk()
    assert residual_flow(interlaced, "static").deinterlaced == 1


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv444p12le", "yuv420p16be", "nv12", "uyvy422"])
def test_limited_range_is_stretched_in_every_pixel_format(tmp_path, pixels):
    is_deep = pixels.endswith(("le", "be"))
    expected = np.tile(np.arange(0, 256, 0.25 if is_deep else 1).clip(0, 255), (2, 16, 1))
    ramp = (257 * expected).astype(np.uint16) if is_deep else expected.astype(np.uint8)
    values = am.read_video(write_video(tmp_path / "a.nut", ramp, "rawvideo", pixels=pixels)).values
    # The tolerance is one 8-bit or two 12-bit codes of the limited range, for the writer.
    np.testing.assert_allclose(values, expected, atol=255 / 219 / (8 if is_deep else 1))


@pytest.mark.parametrize("suffix", ["png", "tif", "ppm"])
def test_16_bit_colour_images_keep_their_precision(tmp_path, suffix):
    rgb = np.random.default_rng(0).integers(0, 2**16, (2, 8, 12, 3), np.uint16)
    for index, frame in enumerate(rgb):
        cv2.imwrite(tmp_path / f"{index}.{suffix}", frame[..., ::-1])
    expected = rgb @ [0.299, 0.587, 0.114] / 257
    np.testing.assert_allclose(am.read_video(tmp_path), expected, atol=1e-3)
    np.testing.assert_allclose(am.read_data(tmp_path / f"1.{suffix}").data, expected[1], atol=1e-3)


def test_dark_16_bit_frames_are_not_brightened():
    dark = SCENE[:3] // 5
    np.testing.assert_allclose(am.read_video(dark.astype(np.uint16) * 257), dark)
    ambiguous = (SCENE[:3] / 5 * 257).astype(np.uint16)
    for read in (am.read_video, residual_flow):
        with pytest.raises(ValueError, match="bit_depth=14 or bit_depth=16"):
            read(ambiguous)
    for bit_depth in (14, 16):
        expected = ambiguous / (2**bit_depth - 1) * 255
        video = am.read_video(ambiguous, bit_depth=bit_depth)
        np.testing.assert_allclose(video, expected, rtol=1e-6)
        assert residual_flow(video).grey_level == (2**bit_depth - 1) / 255


def test_optical_flow_uses_precision_beyond_8_bits():
    frames = 100 + pan_frames([make_texture((64, 64), blur=3)] * 2, (1, 0)) / 200
    maps = am.motion.optical_flow(frames, "static", threshold=0, eta=0.01)
    assert np.median(maps) == pytest.approx(1, abs=0.05)


def write_hdr_video(path, sdr_rgb, transfer):
    """Encode BT.709 values as 10-bit BT.2100, with SDR white at 203 cd/m² (ITU-R BT.2408)."""
    bt709_to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]
    weights = np.array([0.2627, 0.678, 0.0593])
    nits = 203 * (sdr_rgb / 255) ** 2.4 @ np.transpose(bt709_to_bt2020)
    if transfer == "pq":
        power = (nits / 10_000) ** 0.1593017578125
        signal = ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    else:
        light = nits / 1000 * (nits @ weights / 1000)[..., None] ** (-0.2 / 1.2)
        logarithm = np.log(np.maximum(12 * light - 0.28466892, 1e-9))
        signal = np.where(light <= 1 / 12, np.sqrt(3 * light), 0.17883277 * logarithm + 0.55991073)
    luma = signal @ weights
    blue, red = (signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746
    codes = np.stack([64 + 876 * luma, 512 + 896 * blue, 512 + 896 * red], axis=1)
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", rate=25, options=LOSSLESS)
        encoder = stream.codec_context
        encoder.height, encoder.width = sdr_rgb.shape[1:3]
        encoder.pix_fmt, encoder.color_trc = "yuv444p10le", {"pq": 16, "hlg": 18}[transfer]
        encoder.color_primaries, encoder.colorspace, encoder.color_range = 9, 9, 1
        for planes in codes.round().astype("<u2"):
            frame = av.VideoFrame(encoder.width, encoder.height, encoder.pix_fmt)
            for plane, values in zip(frame.planes, planes, strict=True):
                plane.update(values)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("transfer", ["pq", "hlg"])
@pytest.mark.parametrize("tint", [(1, 1, 1), (0.4, 0.7, 1)])
def test_hdr_clip_gives_the_sdr_result(tmp_path, transfer, tint):
    rgb = SCENE[:4, ..., None].clip(20) * np.array(tint, float)
    expected = rgb @ [0.2126, 0.7152, 0.0722]
    video = am.read_video(write_hdr_video(tmp_path / "a.mp4", rgb, transfer))
    # One 10-bit PQ code is 1.15 grey levels at white, and less below it.
    np.testing.assert_allclose(video, expected, atol=1.15)
    maps, expected_maps = residual_flow(video), residual_flow(expected)
    assert maps.transfer == transfer
    assert float(maps.mean()) == pytest.approx(float(expected_maps.mean()), rel=0.02)


def test_hdr_highlights_are_neither_clipped_nor_rescaled(tmp_path):
    rgb = 3.0 * SCENE[:2, ..., None].repeat(3, axis=-1)
    video = am.read_video(write_hdr_video(tmp_path / "a.mp4", rgb, "pq"))
    np.testing.assert_allclose(video, rgb[..., 0], rtol=0.01, atol=0.5)
    assert residual_flow(video).grey_level == 1


def test_rounded_time_coordinate_gives_constant_speed():
    frames = pan_frames([make_texture((32, 32), blur=3)] * 14, (0.5, 0))
    times = np.datetime64("2020-01-01", "ms") + np.round(np.arange(14) * 1000 / 120).astype(int)
    maps = residual_flow(xr.DataArray(frames, {"time": times}, ("time", "y", "x")), "static")
    np.testing.assert_array_equal(maps, residual_flow(frames, "static"))
    assert maps.frame_interval == pytest.approx(1 / 120, rel=1e-5)


def test_rounding_is_removed_on_each_side_of_a_rate_change():
    intervals = np.repeat([1000 / 30, 1000 / 240], [30, 120])
    ticks = np.round(np.cumulative_sum(intervals, include_initial=True)).astype(int)
    np.testing.assert_allclose(np.diff(remove_rounding(ticks, 1e-3)), intervals, rtol=1e-6)


@pytest.mark.parametrize(
    ("read_options", "measure_options", "name"),
    [
        ({"scale": 0.5}, {}, "scale"),
        ({"stride": 2}, {}, "stride"),
        ({"bit_depth": 9}, {}, "grey_level"),
        ({"deinterlace": True}, {}, "deinterlaced"),
        ({}, {"camera": "static"}, "camera_setting"),
        ({}, {"screen": False}, "screened"),
    ],
)
def test_attrs_record_each_option(read_options, measure_options, name):
    default = residual_flow(am.read_video(SCENE[:3]))
    video = am.read_video(SCENE[:3], **read_options)
    for same_video in (video, am.read_video(video)):
        assert residual_flow(same_video, **measure_options).attrs[name] != default.attrs[name]
