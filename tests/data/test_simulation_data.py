"""The sites, covariates and times of a simulation."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import stats

import automodels as am

from .samples import (
    DAYS,
    FIELDS,
    U,
)


def test_longer_simulation_keeps_the_covariates_and_the_site_order():
    labels = [f"site {index}" for index in range(900)]
    graph = am.Graph.from_edges(list(zip(labels, labels[1:], strict=False)))
    u = pd.Series(U.ravel() * 1.0, labels).sample(frac=1, random_state=0)
    data = pd.DataFrame(u.values + np.random.default_rng(1).normal(size=(3, 900)), columns=u.index)
    model = am.autonormal(graph=graph, formula="u", centered=False, previous=[["p", 0], [0, 0]])
    simulated = model.fit(data, covariates={"u": u}).simulate(steps=4, sweeps=5, random_seed=0)
    assert simulated.site.values.tolist() == u.index.tolist()
    assert np.corrcoef(simulated[-1], u)[0, 1] > 0.99


def test_simulation_and_fit_agree_on_the_direction_of_an_axis():
    model = am.autologistic(formula="u", neighbors=8)
    u = xr.DataArray(
        np.random.default_rng(0).normal(size=(30, 30)), {"y": range(30), "x": range(30)}
    )
    params, options = {"a": [-1, 1], "c": [0, 0, 1, 0]}, {"sweeps": 10, "random_seed": 0}
    expected = model.simulate(params, covariates={"u": u}, **options)
    field = model.simulate(params, covariates={"u": u[::-1]}, **options)
    xr.testing.assert_equal(field, expected[::-1])


def test_fit_simulates_new_covariates_in_the_order_of_the_input():
    u = xr.DataArray(np.random.default_rng(0).normal(size=(24, 36)), FIELDS[0].coords)[::-1]
    field, outside = 50 * u + np.random.default_rng(1).normal(size=(24, 36)), u.y < 3
    fit = am.autonormal(formula="u").fit(field, covariates={"u": u}, outside=outside)
    for covariate in (-u, -u.values):
        simulated = fit.simulate(covariates={"u": covariate}, sweeps=5, random_seed=0)
        np.testing.assert_allclose(simulated, -field.where(~outside), atol=10)


def test_simulation_restarts_after_missing_times():
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), ["a ~ 0 + u"], 0, previous="p")
    times = DAYS[[0, 1, 2, 6, 7, 8]]
    u = xr.DataArray([50.0, -50, -50, -50, -50, -50], {"time": times})
    series = model.simulate({"a": [1], "p": 100}, (4, 4), covariates={"u": u}, random_seed=0)
    assert series.mean(["y", "x"]).values.tolist() == [1, 1, 1, 0, 0, 0]


def test_missing_times_of_a_third_axis_are_simulated():
    model = am.autologistic(formula="u", offsets=[(1, 0, 0)])
    u = xr.DataArray(np.zeros((4, 50, 50)), {"time": [0, 1, 3, 200]}, ("time", "y", "x"))
    fields = model.simulate({"a": [-2, 0], "c": 2}, covariates={"u": u}, random_seed=0).values
    # The chain of 20 times, by its transfer matrix; the last interval is shortened to 16 steps.
    transfer = np.array([[1, 1], [np.exp(-2), 1]]).T
    power = np.linalg.matrix_power
    for index, (first, second) in enumerate([(0, 1), (1, 3), (3, 19)]):
        before, after = (
            [1, np.exp(-2)] @ power(transfer, first),
            power(transfer, 19 - second).sum(1),
        )
        joint = before[:, None] * power(transfer, second - first) * after
        agreement_count = np.count_nonzero(fields[index] == fields[index + 1])
        assert stats.binomtest(agreement_count, 2500, joint.trace() / joint.sum()).pvalue > 1e-3
