"""The average of Besag's coding estimates."""

import numpy as np
import pytest

import automodels as am

TRUTH = {"a": -1.2, "c": [0.7, 0.5]}


def test_intervals_of_the_average_cover():
    model, count = am.autologistic(), 400
    fields = model.simulate(TRUTH, (48, 48), draws=count, random_seed=1)
    table = model.fit(fields, by="draw", likelihood="coding").summary()
    truth = np.tile([-1.2, 0.7, 0.5], count)
    coverage = ((table.lower < truth) & (truth < table.upper)).groupby("parameter").mean()
    assert (abs(coverage - 0.95) < 3 * np.sqrt(0.95 * 0.05 / count)).all()


def test_the_average_is_admissible_though_a_coding_is_not():
    counts = np.random.default_rng(2).poisson(np.linspace(0.5, 5, 20), (20, 20))
    model = am.autopoisson(isotropic=True)
    assert (am.coding_estimates(model, counts).estimate.xs("c", level="parameter") > 0).all()
    fit = model.fit(counts, likelihood="coding")
    assert fit.params.c == 0
    assert fit.stderr.c.isnull()


def test_graphs_blocks_and_missing_sites():
    points = np.random.default_rng(3).random((1500, 2))
    model = am.autologistic(graph=am.Graph.nearest_neighbors(points, 4))
    z = model.simulate({"a": -1, "c": 0.4}, random_seed=3)
    z[::50] = np.nan
    table = model.fit(z, likelihood="coding").summary()
    assert (abs(table.estimate - [-1, 0.4]) < 4 * table.stderr).all()

    field = am.autologistic().simulate(TRUTH, (32, 64), random_seed=4)
    field[:, 32:] = 0
    fit = am.autologistic().fit(field, blocks=32, likelihood="coding")
    assert fit.reason[0, 0] == ""
    assert "all zero" in fit.reason[0, 1].item()


def test_unsupported_requests_are_rejected():
    z = am.autologistic().simulate(TRUTH, (20, 20), random_seed=5)
    with pytest.raises(ValueError, match="no priors="):
        am.autologistic().fit(z, priors={}, likelihood="coding")
    with pytest.raises(ValueError, match="centred"):
        am.autologistic(centered=True).fit(z, likelihood="coding")
    with pytest.raises(ValueError, match="joins the variables"):
        am.gamma_gaussian().fit({"x": np.ones(9), "y": np.ones(9)}, likelihood="coding")
