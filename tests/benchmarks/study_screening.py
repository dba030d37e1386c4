"""Detection of interlacing and repeats in the clips of AUTOMODELS_DATA_DIR.

Most thresholds were chosen on every second clip, so the other clips are reported separately.
"""

import os
from collections import Counter
from pathlib import Path

import numpy as np
from timing import print_heading, print_row

import automodels as am
from automodels.motion.clip import open_clip

# Each texture clip stores every distinct frame this many times.
COPY_COUNT = 6


def find_dropped_pairs(frames):
    return np.isnan(am.motion.residual_flow(frames, "static").values).all(axis=(1, 2))


def count_detections(paths):
    counts = Counter()
    for path in paths:
        frames = am.read_video(path)[:72].values
        if path.parent.name == "textures":
            is_dropped = find_dropped_pairs(frames)
            is_repeat = np.arange(1, len(frames)) % COPY_COUNT > 0
            counts["repeats"] += is_repeat.sum()
            counts["repeats dropped"] += is_dropped[is_repeat].sum()
            counts["distinct pairs"] += (~is_repeat).sum()
            counts["distinct pairs dropped"] += is_dropped[~is_repeat].sum()
            frames = frames[::COPY_COUNT]
        interlaced = frames[:-1:2].copy()
        interlaced[:, 1::2] = frames[1::2, 1::2]
        counts["clips"] += 1
        counts["progressive, deinterlaced"] += open_clip(frames).deinterlace
        counts["interlaced, deinterlaced"] += open_clip(interlaced).deinterlace
    return counts


if __name__ == "__main__":
    data_directory = Path(os.environ["AUTOMODELS_DATA_DIR"])
    paths = [
        path for name in ("video", "textures") for path in sorted(data_directory.glob(f"{name}/*"))
    ]
    tuning, held_out = count_detections(paths[::2]), count_detections(paths[1::2])
    print_heading("Count", "Tuning clips", "Held-out clips")
    for name, count in tuning.items():
        print_row(name, count, held_out[name])
