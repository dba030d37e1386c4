"""The skill of radar forecasts, beside an advection ensemble and pysteps' STEPS.

Run ``python tests/benchmarks/study_nowcast.py [PYTHON]``. The optional argument is the interpreter
of an environment with pysteps 2, whose OpenCV conflicts with this project's. The generator is
fitted to the first four days of the OpenMRG radar, and forecasts start in the other four.
"""

import contextlib
import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import xarray as xr

TRAINING_LENGTH, HISTORY_LENGTH, MEMBER_COUNT = 1152, 3, 20
LEADS = np.array([1, 3, 6])
MINUTES_PER_STEP, KILOMETERS_PER_SITE = 5, 2
MIN_WET_FRACTION = 0.05
# The displacement of a member of the advection ensemble, in sites per step.
DISPLACEMENT_STD = 0.7
# Decibels of the rain rate: the smallest rate that the radar reports, and the code for 0.
THRESHOLD_DB, DRY_DB = -20.01, -25.0


def score_ensemble(members, observed):
    """Return the fair Brier score of rain, the fair CRPS, and the mean of the members."""
    scores = []
    for draws, truth in (1.0 * (members > 0), observed > 0), (members, observed):
        # The Brier score is the CRPS of the indicator.
        distances = sum(abs(draws - draw).mean() for draw in draws) / (len(draws) - 1)
        scores.append(abs(draws - truth).mean() - distances / 2)
    return *scores, members.mean()


def forecast_by_advection(history, rng):
    """Return members (leads, members, y, x): the last field at perturbed upstream sites."""
    images = np.uint8(72 * np.log10(1 + 100 * history).clip(0, 3.5))
    flows = [
        cv2.calcOpticalFlowFarneback(*images[i : i + 2], None, 0.5, 3, 21, 3, 5, 1.1, 0)
        for i in range(len(images) - 1)
    ]
    shape = history.shape[1:]
    velocity = np.moveaxis(np.mean(flows, axis=0), -1, 0)[::-1]
    noise = rng.normal(0, DISPLACEMENT_STD, (len(LEADS), MEMBER_COUNT, 2, *shape))
    sources = np.indices(shape) - LEADS.reshape(-1, 1, 1, 1, 1) * (velocity + noise)
    sources = np.moveaxis(sources.round().astype(int), 2, 0)
    return history[-1].ravel()[np.ravel_multi_index(tuple(sources), shape, mode="clip")]


def forecast_by_steps(history, seed):
    """Return the members of STEPS with its defaults; NaN where rain enters the domain."""
    import pysteps  # noqa: PLC0415 - only the other environment has it

    decibels = np.where(history > 0, 10 * np.log10(history.clip(1e-9)), DRY_DB)
    times = np.datetime64("2015", "ns") + np.arange(len(history)) * np.timedelta64(5, "m")
    attributes = {"transform": "dB", "threshold": THRESHOLD_DB, "zerovalue": DRY_DB}
    dataset = xr.Dataset(
        {"rain": (("time", "y", "x"), decibels, attributes)},
        {"time": ("time", times, {"stepsize": 60 * MINUTES_PER_STEP})},
        {"precip_var": "rain"},
    )
    members = pysteps.nowcasts.get_method("steps")(
        pysteps.motion.get_method("LK")(dataset),
        int(LEADS[-1]),
        MEMBER_COUNT,
        precip_thr=THRESHOLD_DB,
        kmperpixel=KILOMETERS_PER_SITE,
        timestep=MINUTES_PER_STEP,
        seed=seed,
    )["rain"].values.swapaxes(0, 1)[LEADS - 1]
    return np.where(members < THRESHOLD_DB, 0, 10 ** (members / 10))


def run_steps(python, histories):
    """Call `forecast_by_steps` for each history in the interpreter `python`."""
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "arrays.npy")
        np.save(path, histories)
        subprocess.run([python, __file__, "--steps", path], check=True)
        return np.load(path)


def print_scores(forecasts, observed):
    """Print the scores of each method, and their ratios to advection with standard errors."""
    scores = {
        name: np.array(
            [
                list(map(score_ensemble, *pair, strict=True))
                for pair in zip(members, observed, strict=True)
            ]
        )
        for name, members in forecasts.items()
    }
    reference = scores["advection"][..., :2]
    for index, lead in enumerate(LEADS):
        for name, table in scores.items():
            means, base = table[:, index].mean(axis=0), reference[:, index]
            ratios = means[:2] / base.mean(axis=0)
            residuals = (table[:, index, :2] - ratios * base) / base.mean(axis=0)
            errors = residuals.std(axis=0) / np.sqrt(len(table))
            print(
                f"{lead * MINUTES_PER_STEP:2} min  {name:24}"
                f"  Brier {means[0]:.4f} ({ratios[0]:.3f} +- {errors[0]:.3f})"
                f"  CRPS {means[1]:.4f} ({ratios[1]:.3f} +- {errors[1]:.3f})"
                f"  total {means[2] / observed[:, index].mean():.2f}"
            )


def run_study(python=None):
    """Fit the generator, and forecast from every 16th time at which it rains."""
    import automodels as am  # noqa: PLC0415 - the environment of pysteps does not have it

    radar = am.read_data(am.datasets.path("openmrg_rad_8d.nc")).data.load()
    values, rng = radar.values, np.random.default_rng(0)
    origins = [
        origin
        for origin in range(TRAINING_LENGTH + 8, len(values) - 14, 16)
        if np.isfinite(values[origin - 3 : origin + 7]).all()
        and (values[origin] > 0).mean() > MIN_WET_FRACTION
    ]
    histories = [radar[origin + 1 - HISTORY_LENGTH : origin + 1] for origin in origins]
    start = time.process_time()
    fit = am.fit_generator(radar[:TRAINING_LENGTH], temporal=True)
    fitted = time.process_time()
    generated = [
        fit.forecast(LEADS[-1], data=history, draws=MEMBER_COUNT, random_seed=rng).values
        for history in histories
    ]
    duration = (time.process_time() - fitted) / len(origins)
    print(f"{len(origins)} origins; CPU: fit {fitted - start:.0f} s, forecast {duration:.2f} s")
    forecasts = {
        "automodels": np.swapaxes(generated, 1, 2)[:, LEADS - 1],
        "advection": np.array([forecast_by_advection(h.values, rng) for h in histories]),
    }
    if python:
        members = run_steps(python, np.array(histories))
        forecasts["STEPS, dry inflow"] = np.nan_to_num(members)
        forecasts["STEPS, advected inflow"] = np.where(
            np.isnan(members), forecasts["advection"], members
        )
    print_scores(forecasts, values[np.add.outer(origins, LEADS)])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--steps"]:
        with contextlib.redirect_stdout(io.StringIO()):
            results = [forecast_by_steps(h, seed) for seed, h in enumerate(np.load(sys.argv[2]))]
        np.save(sys.argv[2], results)
    else:
        run_study(*sys.argv[1:])
