"""Random access and truncation, in every container and codec that PyAV can write."""

from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import automodels as am
from automodels.motion import decoding
from automodels.motion.intensity import convert_to_grey

from .scenes import add_noise, make_texture, write_video

FRAMES = add_noise([np.roll(make_texture((64, 96), blur=2.5), 2 * t, axis=1) for t in range(30)], 2)
GOP = {"g": "9"}
B_FRAMES = GOP | {"bf": "2"}
H264_SUFFIXES = "mp4 mov mkv avi mpg ts flv wmv mxf nut h264"
OPEN_GOP = {"x264-params": "keyint=9:open-gop=1:b-adapt=0:scenecut=0"}
HEVC_OPTIONS = {"preset": "ultrafast", "x265-params": "keyint=9:pools=none:log-level=none"}
# The codec, its pixel format and options, and the containers that take it.
ENCODINGS = {
    "h264": ("libx264", "yuv420p", GOP, H264_SUFFIXES),
    "h264-open-gop": ("libx264", "yuv420p", OPEN_GOP, H264_SUFFIXES),
    "h264-intra-refresh": ("libx264", "yuv420p", GOP | {"intra-refresh": "1"}, H264_SUFFIXES),
    "hevc": ("libx265", "yuv420p", HEVC_OPTIONS, "mp4 mov mkv mpg ts flv nut hevc"),
    "vp8": ("libvpx", "yuv420p", GOP, "webm mkv avi ogv ivf"),
    "vp9": ("libvpx-vp9", "yuv420p", GOP | {"cpu-used": "8"}, "webm mkv mp4 avi ivf"),
    "av1": ("libsvtav1", "yuv420p", GOP | {"preset": "11"}, "webm mkv mp4 ivf"),
    "mpeg1": ("mpeg1video", "yuv420p", GOP, "mpg ts mp4 mkv avi"),
    "mpeg2": ("mpeg2video", "yuv420p", B_FRAMES, "mpg ts mp4 mov mkv avi mxf m2v"),
    "mpeg4": ("mpeg4", "yuv420p", B_FRAMES, "avi mp4 mov mkv mpg ts wmv"),
    "mjpeg": ("mjpeg", "yuvj420p", {}, "avi mov mkv mjpeg"),
    "ffv1": ("ffv1", "yuv420p", GOP, "mkv avi mxf nut"),
    "prores": ("prores", "yuv422p10le", {}, "mov"),
    "wmv2": ("wmv2", "yuv420p", GOP, "wmv avi"),
    "flv": ("flv", "yuv420p", GOP, "flv"),
    "qtrle": ("qtrle", "gray", GOP, "mov"),
    "raw": ("rawvideo", "yuv420p", {}, "avi mkv y4m"),
    "gif": ("gif", "gray", {}, "gif"),
    "apng": ("apng", "gray", {}, "apng"),
}


def encode_clip(directory, encoding, suffix, frames=FRAMES, **keywords):
    codec, pixels, options, _ = ENCODINGS[encoding]
    path = directory / f"clip.{suffix}"
    return write_video(path, frames, codec, pixels=pixels, options=options, **keywords)


def decode_sequentially(path):
    with av.open(path) as container:
        return np.array([convert_to_grey(frame) for frame in container.decode(video=0)])


def assert_random_access(path):
    expected, video = decode_sequentially(path), am.read_video(path)
    np.testing.assert_array_equal(video, expected)
    # Descending indices force a seek for each frame, and the last two seek forwards.
    for index in [*range(len(expected) - 1, -1, -1), len(expected) - 2, 0, len(expected) - 1]:
        np.testing.assert_array_equal(video.variable[index].values, expected[index])
    return video


def remux_video(source, target, edit_packets):
    with av.open(source) as reader, av.open(target, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in edit_packets([packet for packet in reader.demux() if packet.size]):
            packet.stream = stream
            writer.mux(packet)
    return target


@pytest.mark.parametrize(
    ("encoding", "suffix"),
    [(name, suffix) for name, row in ENCODINGS.items() for suffix in row[-1].split()],
)
def test_indexed_frames_equal_sequential_frames(tmp_path, encoding, suffix):
    video = assert_random_access(encode_clip(tmp_path, encoding, suffix, FRAMES[:22]))
    np.testing.assert_allclose(video.time, np.arange(22) / 25)


@pytest.mark.parametrize("encoding", ["mpeg1", "mpeg2"])
def test_program_stream_with_frames_that_span_packs(tmp_path, encoding):
    frames = add_noise([np.roll(make_texture((144, 192)), t, axis=1) for t in range(40)], 2)
    video = assert_random_access(encode_clip(tmp_path, encoding, "mpg", frames))
    np.testing.assert_allclose(video.time, np.arange(40) / 25)


@pytest.mark.parametrize("encoding", ["apng", "h264", "mjpeg"])
def test_identical_packets_are_not_confused(tmp_path, encoding):
    frames = np.concatenate([0 * FRAMES[:2], FRAMES[[0] * 20], FRAMES[:6]])
    suffix = {"apng": "apng", "h264": "ts", "mjpeg": "avi"}[encoding]
    assert_random_access(encode_clip(tmp_path, encoding, suffix, frames))


def test_stream_that_starts_inside_an_open_gop(tmp_path):
    source = encode_clip(tmp_path, "mpeg2", "mkv")
    video = assert_random_access(
        remux_video(source, tmp_path / "a.ts", lambda packets: packets[7:])
    )
    np.testing.assert_array_equal(video, decode_sequentially(source)[9:])


def test_reordered_frames_without_presentation_times(tmp_path):
    def drop_presentation_times(packets):
        for packet in packets:
            packet.pts = packet.dts
            yield packet

    source = encode_clip(tmp_path, "h264", "mp4")
    assert (
        len(assert_random_access(remux_video(source, tmp_path / "a.ts", drop_presentation_times)))
        == 30
    )


def test_concatenated_transport_streams(tmp_path):
    muxer = {"mpegts_flags": "initial_discontinuity"}
    path = encode_clip(tmp_path, "h264", "ts", FRAMES[:12], muxer=muxer)
    path.write_bytes(path.read_bytes() * 2)
    np.testing.assert_allclose(assert_random_access(path).time, np.arange(24) / 25)


@pytest.mark.parametrize(
    ("encoding", "suffix"), [("h264", "mp4"), ("h264-open-gop", "ts"), ("mpeg2", "mpg")]
)
def test_random_access_decodes_one_gop(tmp_path, monkeypatch, encoding, suffix):
    video = am.read_video(encode_clip(tmp_path, encoding, suffix, np.tile(FRAMES, (3, 1, 1))))
    start_frames, playback = [], decoding._Playback
    monkeypatch.setattr(decoding, "_Playback", lambda *a: start_frames.append(a[3]) or playback(*a))
    video[80].load()
    assert len(start_frames) == 1
    assert 70 < start_frames[0] <= 80


@pytest.mark.parametrize(
    ("encoding", "suffix", "muxer"),
    [
        *(("h264", suffix, {}) for suffix in ("mp4", "mkv", "flv", "wmv", "mxf")),
        ("h264", "mp4", {"movflags": "faststart"}),
        ("mpeg4", "avi", {}),
        ("vp8", "webm", {}),
        ("vp8", "ogv", {}),
        ("vp8", "ivf", {}),
        ("apng", "apng", {}),
    ],
)
def test_truncation_is_detected_from_the_declared_length(tmp_path, encoding, suffix, muxer):
    path = encode_clip(tmp_path, encoding, suffix, muxer=muxer)
    content = path.read_bytes()
    with av.open(path) as container:
        last_packet_offset = max(packet.pos or 0 for packet in container.demux())
    for size in (3 * len(content) // 4, last_packet_offset, last_packet_offset + 9):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"^[^\n]*truncated[^\n]*$"):
            am.read_video(path)


@pytest.mark.parametrize(
    ("encoding", "suffix"),
    [("h264", "ts"), ("hevc", "hevc"), ("mpeg2", "mpg"), ("mjpeg", "mjpeg"), ("raw", "y4m")],
)
def test_truncation_inside_a_frame_is_detected_without_a_length(tmp_path, encoding, suffix):
    frames = np.concatenate([FRAMES[:8], [add_noise(make_texture((64, 96), seed=1), 20)]])
    path = encode_clip(tmp_path, encoding, suffix, frames)
    with av.open(path) as container:
        largest_packet = max(list(container.demux())[1:], key=lambda packet: packet.size)
    content = path.read_bytes()
    middle = bytes(largest_packet)[largest_packet.size // 2 :][:12]
    path.write_bytes(content[: content.index(middle)])
    with pytest.raises(ValueError, match="truncated"):
        am.read_video(path).load()


@pytest.mark.parametrize("writer", ["FFmpeg", "Pillow"])
@pytest.mark.parametrize("read", [am.read_video, lambda path: am.read_data(path).data])
def test_truncated_gif_is_rejected(tmp_path, writer, read):
    path = tmp_path / "clip.gif"
    if writer == "FFmpeg":
        encode_clip(tmp_path, "gif", "gif", FRAMES[:4])
    else:
        first, *others = map(Image.fromarray, FRAMES[:4])
        first.save(path, save_all=True, append_images=others, duration=40, comment=b"; ;")
    content = path.read_bytes()
    path.write_bytes(content + b"padding")
    np.testing.assert_allclose(read(path), FRAMES[:4], atol=1)
    frame_boundary = content.rindex(b"\x00!\xf9") + 1
    after_false_trailer = content.rindex(b";", 0, -1) + 1
    for size in (len(content) // 2, frame_boundary, after_false_trailer, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match=r"truncated|not a complete image"):
            read(path)


@pytest.mark.parametrize(
    ("encoding", "suffix", "rate"),
    [
        ("h264", "mkv", 120),
        ("h264", "mkv", 240),
        ("h264", "flv", Fraction(30000, 1001)),
        ("vp8", "webm", 60),
        ("gif", "gif", 30),
        ("gif", "gif", 24),
    ],
)
@pytest.mark.parametrize("dropped_frames", [[], [7, 15, 16]])
def test_rounded_timestamps_give_constant_speed(tmp_path, encoding, suffix, rate, dropped_frames):
    ticks = np.delete(np.arange(30), dropped_frames)
    path = encode_clip(tmp_path, encoding, suffix, FRAMES[ticks], ticks=ticks, rate=rate)
    times = am.read_video(path).time.values
    np.testing.assert_allclose(times / times[1], ticks, atol=1e-6)
    # A clip this short cannot distinguish 30 from 29.97 frames a second.
    assert times[1] == pytest.approx(float(1 / rate), rel=1.1e-3)


@pytest.mark.parametrize(
    ("encoding", "suffix", "rate"), [("gif", "gif", 100), ("h264", "mkv", 1000)]
)
def test_uneven_timestamps_are_kept(tmp_path, encoding, suffix, rate):
    ticks = np.cumsum([0, *np.random.default_rng(0).integers(20, 24, 29)])
    path = encode_clip(tmp_path, encoding, suffix, ticks=ticks, rate=rate)
    np.testing.assert_allclose(am.read_video(path).time, ticks / rate)


def test_dropped_frame_in_fast_avi_is_not_rounding(tmp_path):
    ticks = np.delete(np.arange(21), 10)
    path = encode_clip(tmp_path, "mjpeg", "avi", FRAMES[ticks], ticks=ticks, rate=200)
    np.testing.assert_allclose(am.read_video(path).time, ticks / 200)


def test_real_uneven_timestamps_are_kept(data_dir):
    with av.open(path := data_dir / "video" / "tree.avi") as container:
        expected = [frame.time for frame in container.decode()]
    np.testing.assert_allclose(am.read_video(path).time, expected)
