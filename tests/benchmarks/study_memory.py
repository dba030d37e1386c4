"""Time and peak memory from a file to its fit, for a short and a long file, each in a new process.

Run ``python tests/benchmarks/study_memory.py [clips] [archives]``.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
import xarray as xr

import automodels as am

sys.path.insert(0, str(Path(__file__).parents[1] / "motion"))
import scenes

SHAPE, PERIOD = (720, 1280), 30
# A child's ru_maxrss starts from its parent's, whereas Linux resets VmHWM.
MEASURE = """
import pathlib, re, sys, time
import automodels as am

model, read = am.{model}, lambda path: {read}
model.fit(read(sys.argv[2])[:200])
start = time.process_time()
fit = model.fit(read(sys.argv[1]))
peak = re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]
print(int(fit.n_sites), int(peak) / 1024, time.process_time() - start)
"""


def write_loop(path):
    """A still bank above water that returns to its start after one period."""
    frames = np.array([scenes.make_texture(SHAPE, blur=2)] * PERIOD, np.float32)
    for t, frame in enumerate(frames):
        frame[400:] = np.roll(frame[400:], min(t, PERIOD - t), axis=1)
    frames = [scenes.add_noise(frame, 1.5, t) for t, frame in enumerate(frames)]
    return scenes.write_video(path, frames, options={"preset": "veryfast", "bf": "0"})


def repeat(loop, path, count):
    with av.open(loop) as source, av.open(path, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        packets = [packet for packet in source.demux() if packet.size]
        for index in range(count):
            original = packets[index % PERIOD]
            packet = av.Packet(bytes(original))
            packet.pts = packet.dts = index * packets[0].duration
            packet.duration, packet.time_base = packets[0].duration, original.time_base
            packet.is_keyframe, packet.stream = original.is_keyframe, stream
            target.mux(packet)
    return path


def measure(path, warm_up, model, read):
    """Return the number of sites, the peak memory in MiB and the CPU seconds."""
    command = [sys.executable, "-c", MEASURE.format(model=model, read=read), path, warm_up]
    return list(map(float, subprocess.check_output(command, text=True).split()))


def clips(directory):
    loop = write_loop(directory / "loop.mp4")
    job = (loop, "positive_gaussian()", "am.motion.residual_flow(path)")
    measure(loop, *job)  # Compiling would raise the first peak.
    print("| Frames | Sites fitted | Peak memory, MiB | CPU seconds |\n|---|---|---|---|")
    for count in (300, 3000):
        sites, peak, seconds = measure(repeat(loop, directory / "long.mp4", count), *job)
        print(f"| {count:,} | {sites:,.0f} | {peak:.0f} | {seconds:.0f} |", flush=True)


def write_archive(packed, path, copies):
    times = packed.time.values[0] + np.arange(copies * len(packed)) * np.timedelta64(5, "m")
    longer = xr.concat([packed] * copies, "time").assign_coords(time=times)
    longer.to_netcdf(path, encoding={"R": {"zlib": True, "chunksizes": (1, *packed.shape[1:])}})
    return path


def archives(directory):
    with xr.open_dataset(am.datasets.path("openmrg_rad_8d.nc"), mask_and_scale=False) as source:
        rain = source.R.load()
    # Without zeros no two rows are equal.
    noisy = rain.copy(data=np.random.default_rng(0).integers(1, 300, rain.shape, rain.dtype))
    files = {
        name: [write_archive(packed, directory / f"{name}{n}.nc", n) for n in (1, 10)]
        for name, packed in {"radar": rain, "noise": noisy}.items()
    }
    print(
        "| Data | Model | CPU s | Ten times | Ratio | Peak MiB | Ten times |\n" + "|---" * 7 + "|"
    )
    for name, model in [
        ("radar", "mixed_gamma(step=0.01)"),
        ("radar", "mixed_gaussian()"),
        ("noise", "autonormal()"),
    ]:
        job = (files[name][0], model, "am.read_data(path).data")
        measure(files[name][0], *job)
        (_, low, short), (_, high, long) = (measure(path, *job) for path in files[name])
        figures = f"{short:.2f} | {long:.1f} | {long / short:.1f} | {low:.0f} | {high:.0f}"
        print(f"| {name} | `{model}` | {figures} |", flush=True)


if __name__ == "__main__":
    studies = {study.__name__: study for study in (clips, archives)}
    for chosen in sys.argv[1:] or studies:
        with tempfile.TemporaryDirectory() as temporary:
            studies[chosen](Path(temporary))
