"""The exact likelihood on real motion maps: whether it finds a maximum, and how long it takes.

Run ``python tests/benchmarks/study_exact.py``. The clips are looked for in ``AUTOMODELS_DATA_DIR``.
"""

import time

import numpy as np
from study_fields import print_table

import automodels as am

CORNERS = {"tree.avi": (90, 50), "boats_input.mp4": (110, 20)}
MODEL = am.positive_gaussian()


def count_pairs(fields):
    moves = np.asarray(fields) != 0
    return np.sum(moves[..., 1:] & moves[..., :-1], axis=(-2, -1))


def row(file, field):
    name = "{}, {}x{}".format(file, *field.shape)
    pseudo, start = MODEL.fit(field).params.c.values.round(2), time.process_time()
    try:
        fit = MODEL.fit(field, likelihood="exact", random_seed=0)
    except am.ConvergenceError as error:
        return name, pseudo, str(error).split(". ")[0], "", f"{time.process_time() - start:.0f}"
    seconds = time.process_time() - start
    # At the maximum, the model's fields have as many moving pairs as the data on average.
    simulated = count_pairs(fit.simulate(draws=50, random_seed=1))
    distance = (simulated.mean() - count_pairs(field)) / simulated.std()
    return name, pseudo, fit.params.c.values.round(2), f"{distance:+.2f}", f"{seconds:.0f}"


def rows():
    for file, (top, left) in CORNERS.items():
        flow = am.motion.residual_flow(am.read_video(am.datasets.path(file))[:8], camera="static")
        for side in (32, 64, 128):
            yield row(file, flow[3, top : top + side, left : left + side].values)
        yield row(file, flow[3].values)


if __name__ == "__main__":
    header = ["Motion map", "Pseudo c", "Exact c", "Pairs: excess in sd", "CPU seconds"]
    print_table(header, rows())
