"""Time each command, in a new process, on a small input and on one ten times larger."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from speed_scaling import MODEL, SHAPES, TRUTH
from timing import print_heading, print_scaling, run_python

import automodels as am

sys.path.insert(0, str(Path(__file__).parents[1] / "motion"))
import scenes

FRAMES = 24


def list_commands(directory, shape):
    directory.mkdir()
    field, clip = directory / "field.npy", directory / "clip.mp4"
    np.save(field, MODEL.simulate(TRUTH, shape, random_seed=0).values)
    even = [side + side % 2 for side in shape]  # H.264 takes no odd side.
    scenes.write_video(clip, am.motion.synthetic_scene(FRAMES, even).values.astype(np.uint8))
    size = "x".join(map(str, shape))
    return {
        "`simulate`": ["simulate", "--shape", size, "--out", directory / "simulated"],
        "`fit`, a field": ["fit", field],
        "`fit`, a field, with the report": ["fit", field, "--out", directory / "field"],
        "`fit`, a clip": ["fit", clip],
        "`fit`, a clip, with the report": ["fit", clip, "--out", directory / "clip"],
        "`motion`": ["motion", clip, "--out", directory / "motion"],
        "`segment`, a clip": ["segment", clip, "--out", directory / "regions"],
        "`generate`, a field": ["generate", field, "--out", directory / "generated"],
        "`synthesize`, a field": ["synthesize", field, "--out", directory / "synthetic"],
    }


def main():
    run = partial(run_python, "-m", "automodels")
    with tempfile.TemporaryDirectory() as directory:
        small, large = (list_commands(Path(directory, str(shape[0])), shape) for shape in SHAPES)
        print_heading(
            f"Command; clips have {FRAMES} frames", *(f"{y}x{x}" for y, x in SHAPES), "Growth"
        )
        for name in small:
            run(*small[name])  # Fills the caches on disk.
            print_scaling(name, partial(run, *small[name]), partial(run, *large[name]), 1)


if __name__ == "__main__":
    main()
