import itertools

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.special import expit, softmax

import automodels as am


@pytest.fixture(scope="module")
def gaussian():
    model = am.autonormal(centered=False)
    field = model.simulate({"a": 0.3, "b": 1, "c": [0.6, 0.25]}, (40, 40), sweeps=50, random_seed=0)
    return model.fit(field), field.values[:10, :12].copy()


def compute_kriging(fit, field, unknown):
    a, b, horizontal, vertical = fit.vector
    rows, columns = (np.eye(n, k=1) + np.eye(n, k=-1) for n in field.shape)
    precision = 2 * b * np.eye(field.size) - horizontal * np.kron(np.eye(len(rows)), columns)
    precision -= vertical * np.kron(rows, np.eye(len(columns)))
    free, values = unknown.ravel(), field.ravel()
    covariance = np.linalg.inv(precision[free][:, free])
    mean, std = np.full((2, field.size), np.nan)
    mean[free] = covariance @ (a - precision[free][:, ~free] @ values[~free])
    std[free] = np.sqrt(np.diag(covariance))
    return mean.reshape(field.shape), std.reshape(field.shape)


def test_isolated_sites_and_small_and_large_components_match_kriging(gaussian):
    (fit, field), draws = gaussian, 2000
    field[2:8, 1:7] = field[0, 9] = field[4:6, 10] = np.nan
    is_missing = np.isnan(field)
    mean, std = compute_kriging(fit, field, is_missing)
    filled = fit.impute(field, draws=draws, random_seed=0).values
    assert (abs(filled.mean(axis=0) - mean) < 4 * std / np.sqrt(draws))[is_missing].all()
    assert_allclose(filled.std(axis=0)[is_missing], std[is_missing], rtol=4 / np.sqrt(2 * draws))

    predicted = fit.predict(field, quantiles=[0.9], draws=draws, random_seed=0)
    for site in [(4, 4), (0, 9), (5, 10), (4, 7), (4, 11), (9, 9)]:
        unknown = is_missing.copy()
        unknown[site] = True
        mean, std = (item[site] for item in compute_kriging(fit, field, unknown))
        error = 4 * std / np.sqrt(draws)
        assert predicted["mean"][site] == pytest.approx(mean, abs=error)
        assert predicted.quantiles[0][site] == pytest.approx(mean + 1.2816 * std, abs=2 * error)


def test_outlier_adjacent_to_a_missing_site_does_not_predict_itself(gaussian):
    fit, field = gaussian[0], np.zeros((5, 5))
    field[2, 1], field[2, 2] = np.nan, 40
    mean, std = compute_kriging(fit, field, field != 0)
    predicted = fit.predict(field, random_seed=0)["mean"]
    assert predicted[2, 2] == pytest.approx(mean[2, 2], abs=4 * std[2, 2] / np.sqrt(200))


def test_unobserved_field_is_not_predicted(gaussian):
    fields = np.stack([np.zeros((7, 7)), np.full((7, 7), np.nan)])
    with pytest.warns(UserWarning, match="NaN at 49 sites"):
        predicted = gaussian[0].predict(fields)
    assert predicted["mean"].notnull().sum(["y", "x"]).values.tolist() == [49, 0]


def enumerate_zero_probability(fit, field, site):
    a, b, *c = fit.vector
    params = {"a": a + np.log(np.pi / (4 * b)) / 2, "c": c}
    unknown = np.isnan(field)
    unknown[site] = True
    model, z, energies, is_zero = am.autologistic(), (field > 0) * 1.0, [], []
    for values in itertools.product([0, 1], repeat=unknown.sum()):
        z[unknown] = values
        energies.append(model.energy(z, params))
        is_zero.append(z[site] == 0)
    return softmax(energies) @ is_zero


def test_averages_over_missing_sites_match_enumeration(mixed_fit):
    fit = mixed_fit
    field = np.array([[1, np.nan, 0, 1], [np.nan, np.nan, 1, 0], [0, 1, np.nan, 0]])
    draws = 20_000
    predicted = fit.predict(field, draws=draws, random_seed=0).probability_zero
    filled = fit.impute(field, draws=draws, random_seed=1)
    for site in np.ndindex(field.shape):
        exact = enumerate_zero_probability(fit, field, site)
        error = 4 * np.sqrt(exact * (1 - exact) / draws)
        assert predicted[site] == pytest.approx(exact, abs=error)
        if np.isnan(field[site]):
            assert (filled[(..., *site)] == 0).mean() == pytest.approx(exact, abs=error)
        else:
            assert (filled[(..., *site)] == field[site]).all()


def test_missing_layer_is_conditioned_on_the_observed_layer():
    model = am.AutoModel(
        {"u": am.Bernoulli(), "v": am.Bernoulli()},
        am.Lattice(),
        {"u": ["a"], "v": ["b"]},
        {"u": [["c"]], ("u", "v"): [["g"]]},
        isotropic=True,
    )
    truth = {"a": -1, "b": -1, "c": 0.3, "g": 1.5}
    fit = model.fit(model.simulate(truth, (30, 30), sweeps=20, random_seed=0))
    data = xr.Dataset(
        {"u": (("y", "x"), [[1, np.nan], [0, 1]]), "v": (("y", "x"), np.ones((2, 2)))}
    )
    filled = fit.impute(data, draws=4000, random_seed=0)
    exact = expit(fit.params.a + 2 * fit.params.c + fit.params.g).item()
    assert (filled.v == 1).all()
    assert filled.u[:, 0, 1].mean() == pytest.approx(exact, abs=2 / np.sqrt(4000))


def test_draws_above_the_size_limit_are_rejected(gaussian):
    with pytest.raises(ValueError, match="fewer draws"):
        gaussian[0].impute(draws=10**6)
