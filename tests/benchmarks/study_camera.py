"""Accuracy of the camera's motion beside OpenCV's, and the zeros of still scenes, on real frames.

Needs AUTOMODELS_DATA_DIR. The optional argument is the number of pairs per frame and motion.
"""

import os
import sys
import tempfile
from itertools import product
from pathlib import Path

import cv2
import numpy as np
from timing import print_heading, print_row

import automodels as am

sys.path.insert(0, str(Path(__file__).parents[1] / "motion"))
import scenes


def camera_table(images, repeats):
    methods = {
        "automodels": lambda *pair: am.motion.camera_motion(np.array(pair)).values[0],
        "ECC": scenes.estimate_by_ecc,
        "Lucas-Kanade, RANSAC": scenes.estimate_by_tracks,
    }
    rng = np.random.default_rng(0)
    print("Endpoint error in pixels: mean (worst)")
    print_heading("Motion", "Moving on its own", *methods)
    for fraction, kind in product((0.3, 0), ("pan", "zoom", "rotation")):
        errors = []
        for image in images * repeats:
            truth = scenes.draw_motion(kind, image.shape, rng.uniform(1, 15), rng)
            pair = scenes.make_camera_pair(image, truth, rng, fraction + 1e-4)
            errors.append(
                [
                    scenes.compute_endpoint_error(f(*pair), truth, image.shape)
                    for f in methods.values()
                ]
            )
        cells = (f"{column.mean():.3f} ({column.max():.3f})" for column in np.transpose(errors))
        print_row(kind, f"{fraction:.0%}", *cells)


def clean_table(images, repeats):
    """Motions so small that ECC converges, and nothing that moves on its own."""
    rng = np.random.default_rng(1)
    textures = {
        "real frames": images,
        "720p, fine to soft": [scenes.make_texture((720, 1280), 7, blur) for blur in (1.2, 3, 8)],
    }
    print("\nClean pairs: mean endpoint error in pixels")
    print_heading("Pictures", "Noise", "automodels", "ECC", "Pairs in which ours is the smaller")
    for (name, some), noise in product(textures.items(), (1, 4)):
        errors = []
        count = repeats if some is images else 1
        for image, kind in product(some * count, ("pan", "zoom", "rotation")):
            truth = scenes.draw_motion(kind, image.shape, rng.uniform(0.3, 2), rng)
            pair = scenes.make_camera_pair(image, truth, rng, 1e-4, noise)
            actual = am.motion.camera_motion(pair).values[0], scenes.estimate_by_ecc(*pair)
            errors.append(
                [scenes.compute_endpoint_error(estimate, truth, image.shape) for estimate in actual]
            )
        ours, ecc = np.transpose(errors)
        wins = f"{np.sum(ours < ecc)} of {len(ours)}"
        print_row(name, noise, f"{ours.mean():.4f}", f"{ecc.mean():.4f}", wins)


def zeros_table(images, directory):
    print("\nLowest share over the scenes, with default settings")
    print_heading("Camera", "Stored as", "Still: zeros", "Patch: non-zero")
    patch = scenes.make_texture((60, 60), seed=1)
    for name, step in {"fixed": (0, 0), "panned": (1.3, -0.6)}.items():
        clean = [scenes.pan_frames(scenes.add_moving_patch([p] * 10, patch), step) for p in images]
        for quality in (None, 18, 23, 28):
            shares = []
            for frames, sd in product(clean, (0.5, 1, 2)):
                video = scenes.add_noise(frames, sd)
                if quality:
                    video = scenes.write_video(
                        directory / "a.mp4", video, options={"crf": f"{quality}"}
                    )
                maps = am.motion.residual_flow(video).values
                still, moving = maps[:, 90:], maps[:, 24:70, 36:76]
                shares.append(
                    [np.mean(still == 0) / np.isfinite(still).mean(), np.mean(moving > 0)]
                )
            stored = f"H.264, CRF {quality}" if quality else "array"
            print_row(name, stored, *(f"{fraction:.1%}" for fraction in np.min(shares, 0)))


if __name__ == "__main__":
    cv2.setNumThreads(1)
    files = [Path(os.environ["AUTOMODELS_DATA_DIR"], "video", n) for n in scenes.TEXTURED_CLIPS]
    images = [am.read_video(file)[0].values.astype(float) for file in files]
    repeats = int(sys.argv[1]) if sys.argv[1:] else 10
    camera_table(images, repeats)
    clean_table(images, repeats)
    with tempfile.TemporaryDirectory() as directory:
        zeros_table(images, Path(directory))
