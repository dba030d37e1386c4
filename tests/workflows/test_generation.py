from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from PIL import Image

import automodels as am
from automodels.workflows import generation

from ..prediction.test_degeneracy import make_patchy_motion


def test_a_date_range_is_continuous_across_chunks(cli, gauges, monkeypatch):
    monkeypatch.setattr(generation, "_CHUNK_SIZE", 8 * 20)
    command = "generate rain.csv --coordinates sites.csv --start 2030 --end 2037 --out new"
    assert cli(*command.split()).status == 0
    series = xr.load_dataarray("new/generated.nc")
    assert_array_equal(series.time, pd.date_range("2030", "2037-12-31"))
    assert_array_equal(series.site, gauges.columns)
    assert (series == 0).mean() == pytest.approx((gauges == 0).mean(axis=None), abs=0.08)
    # Across the 146 boundaries of chunks the correlation is 0.65 ± 0.07, or 0 after a restart.
    means = np.sqrt(series[0]).mean("site").values
    assert np.corrcoef(means[19:-1:20], means[20::20])[0, 1] > 0.33
    Image.open("new/generated.png").verify()


def test_a_saved_generator_gives_the_same_maps_in_each_format(cli, fields, monkeypatch):
    monkeypatch.setattr(generation, "_CHUNK_SIZE", 2 * 50 * 70)
    np.save("maps.npy", fields)
    options = ["--shape", "50x70", "--draws", "6", "--seed", "2"]
    assert cli("generate", "maps.npy", *options, "--save", "fit.nc", "--out", "a.nc").status == 0
    assert cli("generate", "fit.nc", *options, "--out", "b.npy").status == 0
    maps = xr.load_dataarray("a.nc")
    assert maps.sizes == {"draw": 6, "y": 50, "x": 70}
    assert_array_equal(np.load("b.npy"), maps)
    assert len(np.unique(maps.sum(["y", "x"]))) == 6
    assert (maps == 0).mean() == pytest.approx((fields == 0).mean(), abs=0.05)
    cli("generate", "fit.nc", "--steps", 3, "--out", "c.nc").assert_error("independent")
    cli("generate", "fit.nc", "--out", "fit.nc").assert_error("is an input")


def test_a_degenerate_saved_fit_writes_nothing(cli):
    fit = am.positive_gaussian().fit(make_patchy_motion((96, 96)))
    am.save("fit.nc", fit.model, fit)
    cli("generate", "fit.nc", "--out", "new").assert_error("am.fit_generator")
    assert not Path("new").exists()
