"""Competing maxima of centered models."""

import numpy as np
from scipy import optimize, special

import automodels as am


def test_hydrocotyle_shows_both_signs_of_the_altitude_effect(data_dir):
    table = am.read_data(data_dir / "lattice/hydrocotyle.csv", "obs")
    data, covariates = table.data, table.covariates
    model = am.autologistic(formula="1 + altitude + temperature", isotropic=True, centered=True)
    other = optimize.minimize(
        lambda v: -model.log_pseudolikelihood(data, {"a": v[:3], "c": v[3]}, covariates=covariates),
        [-1.2, -0.2, -0.1, 1.5],
    ).x[1]
    row = model.fit(data, covariates=covariates).summary().loc["a[altitude]"]
    assert row.lower < other < 0 < row.estimate < row.upper
    assert f"{other:.4g}" in row.note


def test_the_exact_interval_and_posterior_cover_both_outer_maxima():
    # On a torus the distribution depends on a only through a - 4 c expit(a), which is not
    # monotonic for c > 1.
    c, field = 1.4, (np.indices((4, 4))[0] < 2).astype(float)
    model = am.AutoModel(am.Bernoulli(), am.Lattice(boundary="torus"), ["a"], [[c]], centered=True)
    # Half of the sites are 1, so by symmetry the maxima are where a - 4 c expit(a) = -2 c.
    outer = optimize.brentq(lambda a: a - 4 * c * special.expit(a) + 2 * c, 0.5, 10)
    row = model.fit(field, likelihood="exact", random_seed=0).summary().loc["a"]
    assert row.lower < -outer < outer < row.upper
    options = {"draws": 60, "tune": 20, "chains": 1, "random_seed": 0}
    idata = model.sample(field, likelihood="exact", **options)
    lower, upper = np.quantile(idata["posterior"]["a"], [0.025, 0.975])
    # The turning points of that function bound the basins of the outer maxima.
    turning_point = special.logit((1 + np.sqrt(1 - 1 / c)) / 2)
    assert lower < -turning_point < turning_point < upper
    assert len(np.unique(idata["sample_stats"]["maximum"])) > 1
