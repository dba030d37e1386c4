"""Scenes with known motion, and a writer of video files, for the tests and benchmarks."""

from fractions import Fraction

import av
import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, map_coordinates

# The example clips with texture across the frame, so that a camera's motion is identifiable.
TEXTURED_CLIPS = (
    "boats_input.mp4",
    "brink_30_320x180.mp4",
    "cherries_30_320x180.mp4",
    "palmtrees_loop_256.mp4",
    "tree.avi",
)


def make_texture(shape, seed=0, blur=1.5, contrast=40):
    field = gaussian_filter(np.random.default_rng(seed).standard_normal(shape), blur, mode="wrap")
    return (128 + contrast * field / field.std()).clip(0, 255)


def add_noise(frames, sd, seed=0):
    noisy = np.asarray(frames) + np.random.default_rng(seed).normal(0, sd, np.shape(frames))
    return noisy.round().clip(0, 255).astype(np.uint8)


def pan_frames(frames, step):
    """Move the whole scene by a further step = (right, down) pixels in each frame."""
    y, x = np.indices(frames[0].shape)
    return np.array(
        [
            map_coordinates(frame, [y - t * step[1], x - t * step[0]], mode="mirror")
            for t, frame in enumerate(frames)
        ]
    )


def add_moving_patch(frames, patch, top=20, left=20):
    """Overlay a window in which a texture slides right by one pixel a frame."""
    frames = np.array(frames, float)
    for t, frame in enumerate(frames):
        frame[top : top + patch.shape[0], left : left + patch.shape[1]] = np.roll(patch, t, axis=1)
    return frames


def compute_displacement(coefficients, shape):
    a = np.concatenate([coefficients, np.zeros(8 - len(coefficients))])
    y, x = np.indices(shape)
    return np.array(
        [
            a[0] + a[1] * x + a[2] * y + a[6] * x * x + a[7] * x * y,
            a[3] + a[4] * x + a[5] * y + a[6] * x * y + a[7] * y * y,
        ]
    )


def compute_endpoint_error(estimate, truth, shape):
    return np.hypot(
        *(compute_displacement(estimate, shape) - compute_displacement(truth, shape))
    ).mean()


def draw_motion(kind, shape, largest, rng):
    """Coefficients of a pan, zoom, rotation or bend that moves no pixel further than `largest`."""
    y, x = (np.array(shape) - 1) / 2
    angle, sign = rng.uniform(0, 2 * np.pi), rng.choice([-1, 1])
    motion = {
        "pan": [np.cos(angle), 0, 0, np.sin(angle), 0, 0],
        "zoom": [-x, 1, 0, -y, 0, 1],
        "rotation": [y, 0, -1, -x, 1, 0],
        "bend": [x, -1, 0, y, 0, -1, np.cos(angle) / x, np.sin(angle) / x],
    }[kind]
    return sign * np.array(motion) * largest / np.hypot(*compute_displacement(motion, shape)).max()


def make_camera_pair(image, motion, rng, fraction=0.3, noise=1.0):
    """Two frames related by `motion`, but for a rectangle that moves on its own."""
    y, x = np.indices(image.shape)
    right, down = compute_displacement(motion, image.shape)
    height, width = (int(side * np.sqrt(fraction)) for side in image.shape)
    top, left = rng.integers(0, np.array(image.shape) - (height, width), endpoint=True)
    window = np.s_[top : top + height, left : left + width]
    angle, speed = rng.uniform(0, 2 * np.pi), rng.uniform(1, 8)
    right[window] = right[window].mean() + speed * np.cos(angle)
    down[window] = down[window].mean() + speed * np.sin(angle)
    first = map_coordinates(image, [y + down, x + right], mode="mirror")
    return add_noise([first, image], noise, rng)


def _convert_matrix(matrix):
    return (matrix - np.eye(2, 3))[:, [2, 0, 1]].ravel()


def estimate_by_ecc(first, second):
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-5)
    start = np.eye(2, 3, dtype=np.float32)
    try:
        return _convert_matrix(
            cv2.findTransformECC(first, second, start, cv2.MOTION_AFFINE, stop)[1]
        )
    except cv2.error:
        return np.zeros(6)


def estimate_by_tracks(first, second):
    starts = cv2.goodFeaturesToTrack(first, 500, 0.01, 8)
    ends, actual, _ = cv2.calcOpticalFlowPyrLK(first, second, starts, None)
    actual = actual.ravel() == 1
    matrix, _ = cv2.estimateAffine2D(starts[actual], ends[actual], ransacReprojThreshold=0.5)
    return _convert_matrix(matrix)


def write_video(
    path,
    frames,
    codec="libx264",
    *,
    pixels="yuv420p",
    options=None,
    muxer=None,
    ticks=None,
    rotation=0,
    mirror=False,
    color_range=None,
    rate=25,
    sample_aspect_ratio=None,
):
    """Encode grey frames at `rate` a second, or at the times `ticks / rate`."""
    with av.open(path, "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, rate=rate, options=options or {})
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape
        encoder.pix_fmt, encoder.thread_count = pixels, 1
        if rotation or mirror:
            stream.set_display_rotation(rotation, hflip=mirror)
        if sample_aspect_ratio:
            encoder.sample_aspect_ratio = sample_aspect_ratio
        if color_range:
            encoder.color_range = color_range
        for index, grey in enumerate(frames):
            deep = grey.dtype == np.uint16
            frame = av.VideoFrame.from_ndarray(
                np.ascontiguousarray(grey), format="gray16le" if deep else "gray"
            )
            if pixels.startswith(("yuv", "nv", "uyvy", "p0")):
                frame = frame.reformat(
                    format=pixels, src_color_range=2, dst_color_range=color_range or 1
                )
            frame.pts = index if ticks is None else int(ticks[index])
            frame.time_base = 1 / Fraction(rate)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
