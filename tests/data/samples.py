"""Models and data that several test modules share."""

import numpy as np
import pandas as pd
import xarray as xr

import automodels as am

_rng = np.random.default_rng(0)
U, V = _rng.integers(0, 120, (2, 30, 30))
FIELD = _rng.random((30, 30)) < U / 150
MODEL = am.autologistic(neighbors=8)
VALUES = np.random.default_rng(0).integers(2, size=(4, 24, 36)).astype(float)
FIELDS = xr.DataArray(VALUES, {"y": np.arange(24), "x": np.arange(36)}, ("field", "y", "x"))
_rng = np.random.default_rng(0)
LABELS = [f"s{n}" for n in range(200)]
CHAIN = am.Graph.from_edges(list(zip(LABELS[:-1], LABELS[1:], strict=True)))
TABLE = pd.DataFrame({"z": _rng.integers(2, size=200), "u": _rng.normal(size=200)}, LABELS)
SHUFFLED = TABLE.sample(frac=1, random_state=0)
GRID = xr.DataArray(_rng.integers(2, size=(20, 20)), {"y": range(20), "x": range(20)})
_COORDS = {"time": np.arange(6), "y": 50 + np.arange(12) / 10, "x": np.arange(14)}
SICK = xr.DataArray(
    np.random.default_rng(0).integers(2, size=(6, 12, 14)) * 1.0, _COORDS, name="sick"
)
SERIES_MODEL = am.AutoModel(am.Bernoulli(), am.Lattice(), ["a"], 0, previous="p")
SERIES = xr.DataArray(
    np.random.default_rng(0).integers(2, size=(6, 12, 12)), dims=("time", "y", "x")
)
DAYS = pd.date_range("2021-03-22", periods=9)


def make_independent_model(formula):
    return am.AutoModel(am.Bernoulli(), am.Lattice(), [f"a ~ {formula}"], 0)
