"""Maximum likelihood by groups, with priors, and against published estimates."""

import numpy as np
import pytest

import automodels as am


def test_new_york_leukemia(data_dir):
    pytest.importorskip("libpysal")
    directory = data_dir / "lattice"
    tracts = am.read_data(directory / "nydata.csv", "Z", neighbors=directory / "NY_nb.gal")
    formula = "1 + PEXPOSURE + PCTAGE65P + PCTOWNHOME"
    model = am.autonormal(graph=tracts.graph, formula=formula, centered=True)
    fit = model.fit(tracts.data, covariates=tracts.covariates, likelihood="exact")
    *mean, b, c = fit.vector
    published = [-0.648362, 0.077899, 3.703830, -0.382789, 0.084123, 0.40758]
    np.testing.assert_allclose(np.array([*mean, c, 1]) / (2 * b), published, atol=5e-6)
    assert fit.log_likelihood == pytest.approx(-275.8283, abs=5e-5)


def test_by_fits_each_field_and_priors_shrink():
    model = am.autonormal(isotropic=True, centered=False)
    fields = model.simulate({"a": 0, "b": 1, "c": 0.3}, (24, 24), draws=3, sweeps=30, random_seed=3)
    fields[2] = 1.0
    fit = model.fit(fields, by="draw", likelihood="exact")
    single = model.fit(fields[1], likelihood="exact")
    np.testing.assert_allclose(fit.estimates.vectors[1], single.vector)
    assert fit.log_likelihood[1] == pytest.approx(single.log_likelihood)
    assert fit.reason[2] != ""
    assert fit.params.c[2].isnull()
    priors = {"c": am.Prior("Uniform", lower=-0.1, upper=0.1)}
    assert model.fit(fields[1], priors=priors, likelihood="exact").params.c == pytest.approx(0.1)
