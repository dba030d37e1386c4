"""Time the other public calls on an odd-sided field and on one ten times larger.

Arguments keep the calls whose names contain one of them, such as `textures`.
"""

import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import xarray as xr
from timing import print_heading, print_scaling

import automodels as am

MODEL, WIDE = am.positive_gaussian(), am.positive_gaussian(neighbors=8)
TRUTH = {"a": -1.0, "b": 3.0, "c": [1.0, 0.5]}
SPREADING = am.autologistic(previous=[["p"]], previous_neighbors=[["q"]])
SPREAD = {"a": -2.5, "c": 0.3, "p": 2, "q": 0.3}
SHAPES = [(97, 113), (307, 357)]


def insert_missing_values(x, fraction):
    return np.where(np.random.default_rng(0).random(x.shape) < fraction, np.nan, x)


def split_into_tiles(x, side):
    whole = x[: len(x) // side * side, : x.shape[1] // side * side]
    return whole.reshape(-1, side, x.shape[1] // side, side).swapaxes(1, 2).reshape(-1, side, side)


def list_calls(x):
    fit, gappy, small = MODEL.fit(x), insert_missing_values(x, 0.1), split_into_tiles(x, 12)
    fortran, thin = np.asfortranarray(x, np.float32), x.ravel()[: x.size // 3 * 3].reshape(-1, 3)
    other = MODEL.simulate(TRUTH, x.shape, random_seed=1)
    series = cache(lambda: SPREADING.fit(SPREADING.simulate(SPREAD, x.shape, steps=5)))
    narrow, wide = (am.positive_gaussian(neighbors=count, boundary="fixed") for count in (4, 8))
    short = {"draws": 100, "tune": 100, "chains": 2, "random_seed": 0, "progressbar": False}
    return {
        "`simulate`, verified": lambda: MODEL.simulate(TRUTH, x.shape, random_seed=0),
        "`fit`, float32 in Fortran order": lambda: MODEL.fit(fortran),
        "`fit`, three columns wide": lambda: MODEL.fit(thin),
        "`fit`, 10% gaps": lambda: MODEL.fit(gappy),
        "`fit(by=)`, fields of 12x12": lambda: MODEL.fit(small, by="field"),
        "`fit`, radius 3": lambda: am.positive_gaussian(radius=3).fit(x),
        "`fit`, centred": lambda: am.positive_gaussian(centered=True).fit(x),
        "`fit`, exact likelihood": lambda: MODEL.fit(x, likelihood="exact", random_seed=0),
        "`fit`, coding": lambda: MODEL.fit(x, likelihood="coding"),
        "`coding_estimates`": lambda: am.coding_estimates(MODEL, x),
        "`coding_test`": lambda: am.coding_test(narrow, wide, x),
        "`sample`, exact, 2 chains of 100": lambda: MODEL.sample(x, likelihood="exact", **short),
        "`linear_test`": lambda: am.linear_test(fit, "c[horizontal] = 2 * c[vertical]"),
        "`equality_test`": lambda: am.equality_test(MODEL, x, other),
        "`isotropy_test`": lambda: am.isotropy_test(MODEL, x),
        "`stationarity_test`": lambda: am.stationarity_test(MODEL, x, blocks=32),
        "`compare`, cross-validated": lambda: am.compare({4: MODEL, 8: WIDE}, x, criterion="cv"),
        "`check`": lambda: fit.check(random_seed=0),
        "`predict`": fit.predict,
        "`predict`, 10% gaps": lambda: fit.predict(gappy, random_seed=0),
        "`impute`, 10% gaps": lambda: fit.impute(gappy, random_seed=0),
        "`fill`, 10% gaps": lambda: fit.fill(gappy, random_seed=0),
        "`forecast`, 50 draws of 3 steps": lambda: series().forecast(3, draws=50, random_seed=0),
    }


def list_texture_calls(x):
    fits, patches = (MODEL.fit(x), MODEL.fit(x.T)), split_into_tiles(x, 24)
    labels, classifier = np.arange(len(patches)) % 2, am.textures.TextureClassifier()
    return {
        "`textures.segment`": lambda: am.textures.segment(x),
        "`textures.synthesize`": lambda: am.textures.synthesize(x, random_seed=0),
        "`textures.divergence`": lambda: am.textures.divergence(*fits),
        "`textures.TextureClassifier`, patches of 24x24: fit and predict": lambda: classifier.fit(
            patches, labels
        ).predict(patches),
    }


def list_file_calls(x, directory):
    field, fit = xr.DataArray(x, dims=("row", "col"), name="motion"), MODEL.fit(x)
    table, grid, saved = (directory / f"{len(x)}{end}" for end in (".csv", ".nc", "-fit.nc"))
    field.to_dataframe().to_csv(table)
    field.to_netcdf(grid)
    am.save(saved, MODEL, fit)
    return {
        "`read_data`, CSV": lambda: am.read_data(table).data.values,
        "`read_data`, NetCDF": lambda: am.read_data(grid).data.values,
        "`save`, a fit": lambda: am.save(saved, MODEL, fit),
        "`load`, a fit": lambda: am.load(saved),
    }


def main():
    fields = [MODEL.simulate(TRUTH, shape, random_seed=0).values for shape in SHAPES]
    with tempfile.TemporaryDirectory() as directory:
        small, large = (
            list_calls(x) | list_texture_calls(x) | list_file_calls(x, Path(directory))
            for x in fields
        )
        print_heading("Call", *(f"{y}x{x}" for y, x in SHAPES), "Growth")
        for name in small:
            if any(part in name for part in sys.argv[1:] or [""]):
                print_scaling(name, small[name], large[name])


if __name__ == "__main__":
    main()
