"""Motion measures at 720p beside OpenCV on one thread, and from file to fit on all threads."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np
from timing import (
    format_duration,
    format_target,
    measure_cpu_time,
    measure_elapsed_time,
    print_comparison,
    print_heading,
    print_peer_heading,
    print_row,
)

import automodels as am

sys.path.insert(0, str(Path(__file__).parents[1] / "motion"))
import scenes

SHAPE, ETA = (720, 1280), 20.0
IMAGE = (scenes.make_texture(SHAPE, blur=2) + scenes.make_texture(SHAPE, 1, blur=12)) / 2


def opencv_flow(frames):
    maps = np.empty((len(frames) - 1, *SHAPE), np.float32)
    edge = {"borderType": cv2.BORDER_REPLICATE}
    for first, second, out in zip(frames, frames[1:], maps, strict=False):
        across = cv2.Sobel(first, cv2.CV_32F, 1, 0, ksize=1, scale=0.5, **edge)
        down = cv2.Sobel(first, cv2.CV_32F, 0, 1, ksize=1, scale=0.5, **edge)
        slope = cv2.magnitude(across, down)
        flow = cv2.boxFilter(
            slope * cv2.absdiff(first, second), -1, (3, 3), normalize=False, **edge
        )
        weight = cv2.boxFilter(slope * slope, -1, (3, 3), normalize=False, **edge)
        cv2.divide(flow, cv2.max(weight, ETA**2), out)
    return maps


def time_interleaved(ours, theirs, repeats):
    """Return the best times of two calls that alternate, and their results."""
    times = [[measure_cpu_time(call)[0] for call in (ours, theirs)] for _ in range(repeats)]
    return zip(np.min(times, axis=0), (ours(), theirs()), strict=True)


def compare_with_opencv():
    print_peer_heading()
    frames = scenes.add_noise([np.roll(IMAGE, t, axis=1) for t in range(21)], 1)
    for name, video in (("8-bit", frames), ("float32", frames.astype(np.float32))):
        (ours, maps), (theirs, expected) = time_interleaved(
            partial(am.motion.residual_flow, video, "static", 0, ETA),
            partial(opencv_flow, video),
            8,
        )
        inner = np.s_[:, 2:-2, 2:-2]
        agree = np.allclose(maps.values[inner], expected[inner], rtol=1e-3, atol=1e-5)
        work = f"equation (2), a pair of {name} frames"
        print_comparison(work, "OpenCV calls", ours / 20, theirs / 20, 3, agree)

    rng = np.random.default_rng(0)
    truth = scenes.draw_motion("zoom", SHAPE, 3, rng) + scenes.draw_motion("pan", SHAPE, 3, rng)
    pair = scenes.make_camera_pair(IMAGE, truth, rng, fraction=1e-4)
    (ours, motion), (theirs, ecc) = time_interleaved(
        lambda: am.motion.camera_motion(pair).values[0], lambda: scenes.estimate_by_ecc(*pair), 5
    )
    error, their_error = (
        scenes.compute_endpoint_error(estimate, truth, SHAPE) for estimate in (motion, ecc)
    )
    work = f"affine camera motion, errors of {error:.4f} and {their_error:.4f} pixel"
    print_comparison(work, "`findTransformECC`", ours, theirs, 5, error <= their_error < 0.01)


def measure_and_fit(path, region):
    maps = am.motion.residual_flow(am.read_video(path, region=region))
    am.positive_gaussian().fit(maps)
    return maps.camera


def time_from_file(directory, count):
    print_heading(f"{count} frames from file to fit", "Frames a second", "CPU a frame", "Target")
    for speed, camera, target in ((0, "static", 60), (2, "affine", 30)):
        base = scenes.add_noise([IMAGE] * 7, 1.5)
        frames = [np.roll(base[t % 7], speed * t, axis=1) for t in range(count)]
        for t, frame in enumerate(frames):
            frame[400:] = np.roll(frame[400:], t, axis=1)
        path = scenes.write_video(directory / "a.mp4", frames, options={"preset": "veryfast"})
        am.positive_gaussian().fit(am.motion.residual_flow(np.array(frames[:2])))
        for name, region in (("whole", None), ("a region of 200x200", np.s_[300:500, 500:700])):
            timed = partial(measure_elapsed_time, partial(measure_and_fit, path, region), 1)
            cpu, (seconds, chosen) = measure_cpu_time(timed)
            assert chosen == camera
            rate = count / seconds
            verdict = format_target(target, rate >= target)
            print_row(
                f"{camera} camera, {name}", f"{rate:.0f}", format_duration(cpu / count), verdict
            )


if __name__ == "__main__":
    cv2.setNumThreads(1)
    with patch.dict(os.environ, AUTOMODELS_NUM_THREADS="1"):
        compare_with_opencv()
    with tempfile.TemporaryDirectory() as directory:
        time_from_file(Path(directory), int(sys.argv[1]) if sys.argv[1:] else 300)
