"""The default priors: equivariance, heavy tails and degenerate data."""

import subprocess
import sys

import numpy as np
import pytest

import automodels as am

MODEL = am.positive_gaussian()
RNG = np.random.default_rng(0)
FIELD = RNG.gamma(2, size=(7, 7)) * (RNG.random((7, 7)) < 0.6)


@pytest.mark.parametrize("factor", [1e-5, 300])
def test_the_map_is_equivariant_under_a_change_of_units(factor):
    model = am.mixed_gamma()
    first, second = (model.fit(FIELD * unit, priors={}).params for unit in (1, factor))
    assert abs(first.a - model.fit(FIELD).params.a) > 1e-3, "the prior must affect the estimate"
    expected = first.assign(a=first.a - (1 + first.s) * np.log(factor), b=first.b / factor)
    for name in expected:
        np.testing.assert_allclose(second[name], expected[name], rtol=1e-5)


def test_the_map_is_equivariant_under_an_affine_change_of_a_covariate():
    model, celsius = am.autologistic(formula="1 + temperature"), RNG.normal(15, 5, FIELD.shape)
    first, second = (
        model.fit(FIELD > 0, priors={}, covariates={"temperature": temperature}).vector
        for temperature in (celsius, 32 + 1.8 * celsius)
    )
    np.testing.assert_allclose(
        [second[0] + 32 * second[1], 1.8 * second[1], *second[2:]], first, 1e-5
    )


def test_a_smooth_field_dominates_the_defaults():
    # On a steep plane the conditional precision is hundreds of times the marginal one.
    plane = 1000 + 5 * np.arange(40) + np.random.default_rng(0).normal(size=(40, 40))
    model = am.autonormal(boundary="fixed")
    plain, penalized = model.fit(plane), model.fit(plane, priors={})
    assert plain.params.b > 100 / plane.var()
    # In its tail, each of the three t priors on b and c adds -(4 + 1) log b to n / 2 log b of the
    # data. That gives the shrinkage, here 0.6 of the sampling error sqrt(2 / n).
    shrinkage = 1 - penalized.vector[1] / plain.vector[1]
    assert shrinkage == pytest.approx(3 * (4 + 1) / (int(plain.n_sites) / 2), rel=0.01)


@pytest.mark.parametrize("field", [0 * FIELD, 1 + FIELD])
def test_a_degenerate_field_has_a_moderate_map(field):
    assert np.abs(MODEL.fit(field, priors={}).vector).max() < 10


def test_printing_and_the_default_map_do_not_import_pymc():
    code = (
        "import sys, automodels as am; model = am.autologistic(); print(model); "
        "model.fit([[0, 0], [0, 0]], priors={}); assert 'pymc' not in sys.modules"
    )
    printed = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert "c ~ StudentT(nu=4, mu=0, sigma=5)" in printed.stdout
