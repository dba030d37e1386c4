"""How long users wait in new processes, and how much memory the largest jobs take."""

import tempfile
from pathlib import Path

from timing import (
    format_duration,
    format_target,
    measure_elapsed_time,
    print_heading,
    print_row,
    run_python,
)

import automodels as am

TRUTH = {"a": 0.6, "b": 3.0, "c": [0.5, 0.5]}
SET_UP = f"import automodels as am; model = am.positive_gaussian(); truth = {TRUTH}"
GROWTH = """
import tracemalloc, numpy as np, automodels as am
model, truth = am.{model}(), {truth}
tile = model.simulate(truth, (512, 512), sweeps=20, random_seed=0).values
model.fit(tile)
field = np.tile(tile, (16, 16))
tracemalloc.start()
model.fit(field).stderr
print(f"{{tracemalloc.get_traced_memory()[1] / field.nbytes:.0%}} of the input")
"""
MILLION_SITES = """
import resource, time, numpy as np, automodels as am
start = time.perf_counter()
graph = am.Graph.nearest_neighbors(np.random.default_rng(0).random((10**6, 2)), 4)
model = am.positive_gaussian(graph=graph)
model.fit(model.simulate({"a": -0.5, "b": 3, "c": 0.4}, sweeps=100, random_seed=0)).stderr
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{peak:.0f} MB, {time.perf_counter() - start:.1f} s")
"""


def time_latency(work, target, function, repeats=3):
    seconds, _ = measure_elapsed_time(function, repeats)
    print_row(work, format_duration(seconds), format_target(f"{target} s", seconds < target))


def replicate_study():
    model = am.positive_gaussian()
    fields = model.simulate(TRUTH, (64, 64), draws=200, sweeps=100, random_seed=0)
    return model.fit(fields, by="draw").summary()


def main():
    print_heading("Waiting for", "Time", "Target")
    time_latency("`import automodels`", 1, lambda: run_python("-c", "import automodels"))
    time_latency("`automodels --help`", 1, lambda: run_python("-m", "automodels", "--help"))
    script = f"{SET_UP}; model.fit(model.simulate(truth, (128, 128))).summary()"
    time_latency("simulating and fitting in a new process", 3, lambda: run_python("-c", script))
    time_latency("the paper's study of 200 fields", 1, replicate_study)
    with tempfile.TemporaryDirectory() as directory:
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "AUTOMODELS_CACHE_DIR"), directory)
        caches["PYTENSOR_FLAGS"] = f"base_compiledir={directory}"
        demo = ["-m", "automodels", "demo", "--out", str(Path(directory, "demo"))]
        time_latency("the demo, nothing cached", 60, lambda: run_python(*demo, **caches), 1)
        time_latency("the demo again", 10, lambda: run_python(*demo, **caches), 2)

    print_heading("Job", "Peak memory")
    for model, truth in [("positive_gaussian", TRUTH), ("autopoisson", {"a": 1, "c": -0.1})]:
        print_scaling = run_python("-c", GROWTH.format(model=model, truth=truth))
        print_row(f"`{model}().fit`, 8192x8192", print_scaling)
    print_row("a million-site graph: build, 100 sweeps, fit", run_python("-c", MILLION_SITES))


if __name__ == "__main__":
    main()
