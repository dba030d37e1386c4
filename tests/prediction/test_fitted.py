import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal
from scipy import special

import automodels as am


def assert_matches_logistic(draws, logits):
    """Compare the frequency of 1 with its probability, on the sites where that is high and low."""
    probability = special.expit(np.asarray(logits))
    for is_selected in (probability > 0.5, probability <= 0.5):
        p, selected = probability[is_selected], np.asarray(draws)[:, is_selected]
        assert abs(selected.sum() - len(draws) * p.sum()) < 4 * np.sqrt(len(draws) * p @ (1 - p))


def test_blocks_use_their_covariates_and_masks():
    rng = np.random.default_rng(0)
    u, excluded = rng.normal(size=(2, 41, 40))
    data, excluded = rng.random(u.shape) < special.expit(2 * u), excluded > 1.5
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), ["a ~ u"], 0)
    fit = model.fit(data, blocks=20, covariates={"u": u}, outside=excluded)
    fields = fit.simulate(draws=30, random_seed=0)
    assert fields.dims == ("block_y", "block_x", "draw", "y", "x")
    for row, column in np.ndindex(2, 2):
        block = np.s_[20 * row : 20 * row + 20, 20 * column : 20 * column + 20]
        draws, (intercept, slope) = fields[row, column].values, fit.params.a[row, column].values
        assert_array_equal(np.isnan(draws[0]), excluded[block])
        assert_matches_logistic(
            draws[:, ~excluded[block]], (intercept + slope * u[block])[~excluded[block]]
        )


def test_fields_use_their_covariates_and_fixed_boundaries():
    rng = np.random.default_rng(0)
    u = xr.DataArray(rng.normal(size=(2, 20, 20)), {"plot": ["a", "b"]}, ("plot", "y", "x"))
    data = rng.random(u.shape) < special.expit(2 * u)
    model = am.AutoModel(am.Bernoulli(), am.Lattice(boundary="fixed"), ["a ~ u"], 0)
    fit = model.fit(data, by="plot", covariates={"u": u})
    fields, reversed_fields = (
        fit.simulate(draws=30, covariates=covariates, random_seed=0)
        for covariates in (None, {"u": -u})
    )
    for index, (intercept, slope) in enumerate(fit.params.a.values):
        assert (fields[index, :, 0] == data[index, 0]).all()
        interior = u[index, 1:-1, 1:-1]
        assert_matches_logistic(fields[index, :, 1:-1, 1:-1], intercept + slope * interior)
        assert_matches_logistic(reversed_fields[index, :, 1:-1, 1:-1], intercept - slope * interior)
    with pytest.raises(ValueError, match="same 2 labels"):
        fit.simulate(covariates={"u": u[::-1]})


def test_blocks_of_a_series_are_simulated_over_its_times():
    series = np.random.default_rng(0).random((6, 20, 20)) < 0.5
    fit = am.autologistic(previous=[["p"]], isotropic=True).fit(series, blocks=10)
    assert fit.simulate(random_seed=0).sizes == {
        "block_y": 2,
        "block_x": 2,
        "time": 6,
        "y": 10,
        "x": 10,
    }


def test_fit_can_be_pickled_after_it_has_simulated():
    fit = am.autologistic().fit(np.random.default_rng(0).random((20, 20)) < 0.3)
    expected = fit.simulate(random_seed=0)
    xr.testing.assert_identical(pickle.loads(pickle.dumps(fit)).simulate(random_seed=0), expected)


def test_singular_gaussian_estimate_raises_with_valid_hints():
    rng = np.random.default_rng(1)
    data = 2 * rng.normal(size=8) + rng.normal(size=(20, 8)).cumsum(axis=0) / 3
    fit = am.autonormal().fit(data)
    with pytest.raises(am.ConvergenceError, match=r"boundary.*c\[vertical\].*singular.*'exact'"):
        fit.simulate()
    assert "singular" in fit.check(random_seed=0).note

    class OptionReporter(am.Reporter):
        def format_argument(self, argument):
            return "--likelihood exact" if argument.name == "likelihood" else None

    with OptionReporter().activate():
        note = fit.check(random_seed=0).note
    assert note.endswith("refit with --likelihood exact for an estimate in the interior")
    assert fit.simulate(sweeps=5, random_seed=0).notnull().all()
    assert am.autonormal().fit(data, likelihood="exact").edge == ""

    # Given the observed sites, the distribution is proper.
    data[5:8, 2:5] = np.nan
    assert fit.impute(data, draws=2, random_seed=0).notnull().all()
    assert fit.predict(data, random_seed=0)["mean"].notnull().all()


def test_boundary_estimate_with_a_joint_distribution_is_simulated():
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.repeat([2.0, 4.0], 15), (30, 30))
    fit = am.autopoisson().fit(counts)
    assert fit.edge != ""
    fields = fit.simulate(draws=5, random_seed=0)
    assert abs(fields.mean() - counts.mean()) < 4 * np.sqrt(counts.mean() / fields.size)


def test_new_data_and_forecasts_use_the_fitted_time_step():
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), ["a"], 0, previous="p")
    series = model.simulate({"a": -2, "p": 3.5}, (10, 10), steps=24, random_seed=0)
    fit = model.fit(series.assign_coords(time=pd.date_range("2020", periods=24, freq="ME")))
    assert fit.forecast(3, draws=1).time.dt.day.values.tolist() == [31, 28, 31]
    fit = model.fit(series.assign_coords(time=[*range(20), 22, 24, 26, 28]))
    assert fit.forecast(draws=1).time == 29
    with pytest.raises(ValueError, match="time steps of 1, but these data of 12"):
        fit.predict(series.assign_coords(time=range(24))[::12])


def test_misspelled_covariates_and_powers_are_rejected():
    rng = np.random.default_rng(2)
    z, height = rng.integers(2, size=(20, 20)), rng.normal(size=(20, 20))
    fit = am.autologistic(formula="height + I(height**2)").fit(z, covariates={"height": height})
    with pytest.raises(ValueError, match="are not among the model's"):
        fit.predict(covariates={"Height": height})
    for formula in ("height^2", "height + height**2", "I(height^2)"):
        with pytest.raises(ValueError, match=r"I\(x\*\*2\)"):
            am.autologistic(formula=formula)
