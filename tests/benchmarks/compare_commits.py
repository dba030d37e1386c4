"""Time the public calls in this checkout and in another, alternating between two processes.

Usage: ``compare_commits.py OTHER_CHECKOUT [PART_OF_A_NAME ...]``. Each figure is the minimum CPU
time on one thread. Alternating exposes both checkouts to the same variation of the host's speed.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import format_duration, measure_cpu_time, print_heading, print_row

SECONDS_PER_CALL = 1.0
MIN_REPEATS, MAX_REPEATS = 3, 60


def list_calls(directory):
    import speed_gibbs
    import speed_scaling

    import automodels as am

    calls = {
        f"100 sweeps, {work}": call
        for work, peer, _, call, _ in speed_gibbs.list_comparisons()
        if peer != "one thread"
    }
    model, truth = speed_scaling.MODEL, speed_scaling.TRUTH
    for shape in speed_scaling.SHAPES:
        field = model.simulate(truth, shape, random_seed=0).values
        scaling_calls = speed_scaling.list_calls(field) | speed_scaling.list_texture_calls(field)
        scaling_calls |= speed_scaling.list_file_calls(field, directory)
        calls |= {f"{name}, {shape[0]}x{shape[1]}": call for name, call in scaling_calls.items()}
    options = {"draws": 300, "tune": 300, "chains": 1, "progressbar": False, "random_seed": 0}
    for name, (preset, params) in {
        "four parameters": (model, truth),
        "Beta": (am.cooperative_beta(), {"a": 12, "b": 16, "d": [-1, -3]}),
        "mixed Gamma": (am.mixed_gamma(), {"a": -0.5, "b": 2, "s": 0.5, "c": 0.6}),
        "auto-normal": (am.autonormal(centered=False), {"a": 0, "b": 0.5, "c": 0.2}),
    }.items():
        for side in (128, 512):
            field = preset.simulate(params, (side, side), sweeps=20, random_seed=0)
            calls[f"`fit`, {name}, {side}x{side}"] = partial(preset.fit, field)
        calls[f"`sample`, {name}, 512x512"] = partial(preset.sample, field, **options)
    calls["`fit`, exact auto-normal"] = partial(preset.fit, field[:40, :40], likelihood="exact")
    calls["`fit(blocks=16)`"] = partial(preset.fit, field, blocks=16)
    video = am.motion.synthetic_scene(8, (360, 640))
    for camera in ("static", "affine"):
        calls[f"`residual_flow`, {camera}"] = partial(am.motion.residual_flow, video, camera)
    return calls


def serve_timings():
    """Print the names of the calls, then the CPU time of each call that stdin names."""
    with tempfile.TemporaryDirectory() as directory:
        calls = list_calls(Path(directory))
        print("\t".join(calls), flush=True)
        for line in sys.stdin:
            print(measure_cpu_time(calls[line.rstrip("\n")])[0], flush=True)


def start_worker(checkout):
    threads = dict.fromkeys(["AUTOMODELS_NUM_THREADS", "OMP_NUM_THREADS"], "1")
    return subprocess.Popen(
        [sys.executable, "-W", "ignore", __file__, "--worker"],
        env=os.environ | threads | {"PYTHONPATH": str(checkout)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def time_call(worker, name):
    print(name, file=worker.stdin, flush=True)
    return float(worker.stdout.readline())


def main(other_checkout, *name_parts):
    with start_worker(other_checkout) as other, start_worker(Path(__file__).parents[2]) as current:
        workers = (other, current)
        names, _ = (worker.stdout.readline().rstrip("\n").split("\t") for worker in workers)
        print_heading("Call", "Other", "This", "Ratio")
        for name in names:
            if not any(part in name for part in name_parts or [""]):
                continue
            # The first call may compile.
            seconds = min(time_call(worker, name) for worker in workers)
            repeats = min(max(int(SECONDS_PER_CALL / seconds), MIN_REPEATS), MAX_REPEATS)
            times = [[time_call(worker, name) for worker in workers] for _ in range(repeats)]
            before, after = map(min, zip(*times, strict=True))
            print_row(name, *map(format_duration, (before, after)), f"{after / before:.2f}")


if __name__ == "__main__":
    serve_timings() if sys.argv[1:] == ["--worker"] else main(*sys.argv[1:])
