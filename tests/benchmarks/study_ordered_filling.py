"""The errors of a generator's `fill` on real maps, beside nearest and inverse-distance filling.

Run ``python tests/benchmarks/study_ordered_filling.py [textures] [radar]`` with AUTOMODELS_DATA_DIR
set. No generator is fitted to the maps that it fills.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.spatial import KDTree
from study_generator import load_maps

import automodels as am

# The side of a square, and its first rows and columns in a map.
SQUARES = {
    8: [(row, column) for row in (21, 226) for column in (19, 86, 153, 220)],
    16: [(50, 27), (50, 203), (187, 27), (187, 203)],
    32: [(101, 14), (123, 207)],
    64: [(93, 99)],
}
RADAR_TRAINING_LENGTH, RADAR_CASE_COUNT = 1152, 4


def interpolate_map(field):
    """Return the nearest value, and the inverse-distance mean of 12, at each missing site."""
    mask = np.isnan(field)
    distances, indices = KDTree(np.argwhere(~mask)).query(np.argwhere(mask), 12)
    values = field[~mask][indices]
    return {"nearest": values[:, 0], "distance": np.average(values, 1, distances**-2.0)}


def iter_texture_cases():
    paths = sorted(Path(os.environ["AUTOMODELS_DATA_DIR"], "textures").glob("*.mp4"))
    for path in paths[1::10]:
        maps = load_maps(path)
        fit, expected = am.fit_generator(maps[:-2], quiet=True), maps[-1]
        labels = np.zeros(expected.shape, int)
        for side, corners in SQUARES.items():
            for row, column in corners:
                labels[row : row + side, column : column + side] = side
        scattered = np.zeros(expected.shape, int)
        scattered[64:192, 64:192] = np.random.default_rng(0).random((128, 128)) < 0.2
        for cases in labels, scattered:
            mask = cases > 0
            field = np.where(mask, np.nan, expected)
            columns = {"fill": fit.fill(field, random_seed=0).values[mask], "true": expected[mask]}
            table = pd.DataFrame(columns | interpolate_map(field)) / maps.mean()
            yield table.assign(
                case=[f"texture {x}" if x > 1 else "texture 20%" for x in cases[mask]]
            )


def iter_radar_cases():
    radar = xr.load_dataset(Path(os.environ["AUTOMODELS_DATA_DIR"], "rain/openmrg_rad_8d.nc")).R
    fit = am.fit_generator(radar[:RADAR_TRAINING_LENGTH], temporal=True, quiet=True)
    times = [
        time
        for time in range(RADAR_TRAINING_LENGTH + 3, len(radar) - 1)
        if np.isfinite(radar.values[time - 3 : time + 2]).all() and radar.values[time].mean() > 0.1
    ]
    rows, columns = np.indices(radar.shape[1:])
    masks = {
        f"radar {side}": (rows // side == 1) & ((columns + 5) // side == 1) for side in (8, 16)
    }
    masks |= {
        "radar 20%": np.random.default_rng(0).random(rows.shape) < 0.2,
        "radar frame": rows >= 0,
    }
    for part in np.array_split(times, RADAR_CASE_COUNT):
        for case, mask in masks.items():
            series = radar[part[len(part) // 2] - 3 :][:5].copy()
            expected, series.values[3][mask] = series.values[3][mask], np.nan
            adjacent = series.values[[2, 4]][:, mask]
            table = {"nearest": adjacent[0], "distance": adjacent.mean(axis=0)}
            table = table if mask.all() else interpolate_map(series.values[3])
            table["fill"] = fit.fill(series, random_seed=0).values[3][mask]
            yield pd.DataFrame(table).assign(true=expected, case=case)


def score_fills(table):
    """Return each method's errors, relative to the mean, count or quantile of the true values."""
    expected, scores = table["true"], {}
    for name in "fill", "nearest", "distance":
        scores[name, "error"] = (table[name] - expected).abs().mean() / expected.mean()
        scores[name, "total"] = table[name].sum() / expected.sum()
        scores[name, "non-zero"] = (table[name] > 0).sum() / (expected > 0).sum()
        scores[name, "99%"] = table[name].quantile(0.99) / expected.quantile(0.99)
    return pd.Series(scores)


if __name__ == "__main__":
    studies = {"textures": iter_texture_cases, "radar": iter_radar_cases}
    for study in sys.argv[1:] or studies:
        print(pd.concat(studies[study]()).groupby("case").apply(score_fills).round(2).to_string())
