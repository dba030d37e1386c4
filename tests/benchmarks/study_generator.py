"""The errors and the speed of `fit_generator` on clips of dynamic textures.

Run ``python tests/benchmarks/study_generator.py [tuning] [held-out]`` with AUTOMODELS_DATA_DIR set.
The defaults were tuned on the clips of even index in alphabetical order; the others are held out.
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, special, stats

import automodels as am

TOLERANCES = {"zeros": 0.05, "correlation": 0.05, "quantile": 0.15}
LAGS = (1, 2, 4, 8, 16)
PATCH_SIDE = 16


def load_maps(path):
    # Each frame of these clips occurs six times.
    maps = am.motion.residual_flow(am.read_video(path)[::6], camera="static")
    return maps.dropna("time", how="all").fillna(0).values.astype(float)


def summarize_maps(maps):
    correlations = [
        stats.pearsonr(lines[..., lag:], lines[..., :-lag], axis=None).statistic
        for values in (np.sign(maps), np.cbrt(maps))
        for lines in (values, values.swapaxes(1, 2))
        for lag in LAGS
    ]
    return np.mean(maps == 0), np.nan_to_num(correlations), np.quantile(maps[maps > 0], [0.5, 0.99])


def measure_errors(generated, expected):
    zeros, correlations, quantiles = summarize_maps(generated)
    return {
        "zeros": abs(zeros - expected[0]),
        "correlation": abs(correlations - expected[1]).mean(),
        "quantile": abs(quantiles / expected[2] - 1).max(),
    }


def draw_surrogate(field, rng):
    """Return the values of `field` in the order of noise with the spectrum of its normal scores."""
    root = np.cbrt(field)
    # Zeros are ranked by their surroundings.
    keys = sum(w * ndimage.gaussian_filter(root, s) for w, s in [(1, 0), (1e-4, 1.5), (1e-8, 5)])
    scores = special.ndtri((stats.rankdata(keys, "ordinal") - 0.5) / field.size)
    amplitudes = abs(np.fft.fft2(scores.reshape(field.shape)))
    noise = np.fft.ifft2(amplitudes * np.fft.fft2(rng.normal(size=field.shape))).real
    return np.sort(field, None)[stats.rankdata(noise, "ordinal").astype(int) - 1].reshape(
        field.shape
    )


def find_closest_patch(generated, maps):
    """Return the highest correlation of a mostly non-zero patch with the data at its position."""
    side = PATCH_SIDE
    drawn, real = (
        sliding_window_view(np.cbrt(fields), (side, side), (1, 2))[:, ::side, ::side]
        for fields in (generated, maps)
    )
    drawn, real = (
        np.where((p > 0).mean((3, 4), keepdims=True) > 0.5, p, np.nan) for p in (drawn, real)
    )
    drawn, real = (stats.zscore(patches, axis=(3, 4)) for patches in (drawn, real))
    return np.nanmax(np.einsum("dyxij,fyxij->dfyx", drawn, real)) / side**2


def study_clip(path):
    maps, rng = load_maps(path), np.random.default_rng(0)
    start = time.perf_counter()
    fit = am.fit_generator(maps, quiet=True)
    fit_seconds = time.perf_counter() - start
    generated = fit.simulate(draws=len(maps), random_seed=0).values
    start = time.perf_counter()
    site_count = fit.simulate(draws=32, random_seed=1).size
    speed = site_count / (time.perf_counter() - start) / 1e6
    expected = summarize_maps(maps)
    surrogates = np.array([draw_surrogate(field, rng) for field in maps])
    return measure_errors(generated, expected) | {
        "at 512x512": measure_errors(
            fit.simulate((512, 512), draws=4, random_seed=2).values, expected
        )["correlation"],
        "surrogate": measure_errors(surrogates, expected)["correlation"],
        "closest patch": find_closest_patch(generated, maps),
        "fit, s": fit_seconds,
        "million sites/s": speed,
    }


if __name__ == "__main__":
    paths = sorted(Path(os.environ["AUTOMODELS_DATA_DIR"], "textures").glob("*.mp4"))
    for name in sys.argv[1:] or ["held-out"]:
        selected = paths[["tuning", "held-out"].index(name) :: 2]
        table = pd.DataFrame({path.stem: study_clip(path) for path in selected}).T
        is_close = (table[list(TOLERANCES)] <= pd.Series(TOLERANCES)).all(axis=1)
        print(pd.concat([table, table.agg(["min", "median", "max"])]).round(3).to_string())
        print(f"{name}: {is_close.sum()} of {len(table)} clips are within all tolerances")
