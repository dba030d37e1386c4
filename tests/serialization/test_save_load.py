import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am
from automodels.serialization.checksum import append_checksum

CHAIN = am.Graph.from_edges([(f"s{n}", f"s{n + 1}") for n in range(199)])


@pytest.mark.parametrize(
    "model",
    [
        am.positive_gaussian(full=True, radius=2, boundary="torus"),
        am.gamma_gaussian(),
        am.gamma_gaussian(graph=CHAIN),
        am.AutoModel(am.MixedState(am.TruncatedExponential(2.5), atoms=[0, 2.5]), am.Lattice()),
        am.AutoModel(am.Bernoulli(), am.Lattice(), [0.5], {"horizontal": "c", "vertical": -1}),
        am.autonormal(formula="1 + height", centered=True, previous=[["p", 0], [0, 0]]),
    ],
)
def test_a_model_loads_back_equal(model, tmp_path):
    am.save(tmp_path / "model.nc", model)
    assert am.load(tmp_path / "model.nc") == (model, None, None)


def make_fits():
    rng = np.random.default_rng(0)
    times = {"time": pd.date_range("2020", periods=3)}
    x = xr.DataArray(np.maximum(rng.normal(size=(3, 20, 30)), 0), times, ("time", "lat", "lon"))
    soil = {"soil": xr.DataArray(rng.choice(["clay", "sand"], 30), dims="lon")}
    yield am.positive_gaussian().fit(x.where(x.time > x.time[0], 0), by="time", blocks=(20, 15))
    yield am.mixed_gamma(formula="soil").fit(x, covariates=soil, outside=rng.random((20, 30)) < 0.1)
    yield am.autologistic(graph=CHAIN).fit(rng.integers(2, size=(4, 200)))
    yield am.autopoisson().fit(np.kron(rng.poisson(3, (8, 8)), np.ones((2, 2))))


def test_a_fit_loads_back_equal(tmp_path):
    for fit in make_fits():
        am.save(tmp_path / "fit.nc", fit.model, fit)
        loaded = am.load(tmp_path / "fit.nc").fit
        pd.testing.assert_frame_equal(loaded.summary(), fit.summary(), check_index_type=False)
        xr.testing.assert_equal(*(f.simulate(sweeps=2, random_seed=0) for f in (loaded, fit)))


def test_a_posterior_loads_back_equal(tmp_path):
    draws = xr.Dataset({"a": (("chain", "draw"), np.arange(6.0).reshape(2, 3))}, attrs={"k": "v"})
    posterior = xr.DataTree.from_dict({"posterior": draws})
    am.save(tmp_path / "posterior.nc", am.autologistic(), posterior=posterior)
    xr.testing.assert_identical(am.load(tmp_path / "posterior.nc").posterior, posterior)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("1 + height", "1 + open('written', 'w')", "may only use"),
        ("Bernoulli", "Unheard", "define or import it first"),
    ],
)
def test_an_edited_file_runs_no_code(old, new, message, tmp_path):
    am.save(tmp_path / "model.nc", am.autologistic(formula="1 + height"))
    tree = xr.load_datatree(tmp_path / "model.nc")
    attrs = tree["automodels"].attrs
    attrs["declaration"] = attrs["declaration"].replace(old, new)
    tree.to_netcdf(tmp_path / "edited.nc")
    with pytest.raises(ValueError, match="another program rewrote it"):
        am.load(tmp_path / "edited.nc")
    with (tmp_path / "edited.nc").open("r+b") as file:
        append_checksum(file)
    with pytest.raises(ValueError, match=message):
        am.load(tmp_path / "edited.nc")


def test_other_files_are_rejected(tmp_path):
    (tmp_path / "text.nc").write_text("no data")
    with pytest.raises(ValueError, match="not a complete NetCDF"):
        am.load(tmp_path / "text.nc")
    xr.DataTree.from_dict({"automodels": xr.Dataset(attrs={"format_version": 9})}).to_netcdf(
        tmp_path / "new.nc"
    )
    with pytest.raises(ValueError, match="format version 9"):
        am.load(tmp_path / "new.nc")
