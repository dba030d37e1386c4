"""Fields as observed PyMC variables."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest

import automodels as am

from .helpers import FIELD, MODEL, PARAMS, evaluate_graph


def test_an_observed_field_has_the_terms_of_the_pseudolikelihood():
    model = am.positive_gaussian(boundary="fixed", previous=[["p", 0], [0, 0]])
    fields, params = np.stack([FIELD, FIELD[::-1], FIELD]), PARAMS | {"p": 0.4}
    with pm.Model() as user_model:
        variable = model.observed("field", fields, params, sweeps=3)
    terms = evaluate_graph(user_model.logp(sum=False)[0])
    assert terms.shape == fields.shape
    assert terms.sum() == pytest.approx(model.log_pseudolikelihood(fields, params))
    drawn = pm.draw(variable, random_seed=1, mode="FAST_COMPILE")
    np.testing.assert_array_equal((drawn == fields).all(axis=(1, 2)), [True, False, False])
    np.testing.assert_array_equal(drawn[:, 0], fields[:, 0])


def test_drawn_fields_have_the_distribution_of_their_parameters():
    model, a, c = am.autologistic(), np.array([-1, 0.5]), np.array([1.5, -1])
    with pm.Model():
        params = {"a": a, "c": np.tile(c, 200)[:, None, None, None]}
        variable = model.observed("pairs", np.zeros((400, 1, 2)), params, sweeps=10)
    drawn = pm.draw(variable, random_seed=1, mode="FAST_COMPILE").reshape(200, 2, 2)
    for pairs, coupling in zip(drawn.swapaxes(0, 1), c, strict=True):
        weights = np.exp([0, a[0], a[1], a.sum() + coupling])
        expected = 200 * weights / weights.sum()
        counts = np.bincount((pairs @ [1, 2]).astype(int), minlength=4)
        assert ((counts - expected) ** 2 / expected).sum() < 16


def test_sampling_and_both_predictives_work_with_an_observed_field():
    field = MODEL.simulate(PARAMS, (24, 24), sweeps=30, random_seed=1)
    options = {"random_seed": 1, "compile_kwargs": {"mode": "FAST_COMPILE"}}
    with pm.Model():
        MODEL.observed("field", field, MODEL.prior_variables(field), sweeps=20)
        prior = pm.sample_prior_predictive(5, **options)
        idata = pm.sample(40, tune=30, chains=1, quiet=True, nuts_sampler="pymc", **options)
        predictive = pm.sample_posterior_predictive(idata, progressbar=False, **options)
    assert prior.prior_predictive.field.dims == ("chain", "draw", "y", "x")
    fractions = (predictive.posterior_predictive.field == 0).mean(["y", "x"])
    assert abs(fractions.mean() - (field == 0).mean()) < fractions.std()


def test_errors_name_the_invalid_input():
    with pm.Model():
        with pytest.raises(ValueError, match="missing value at y=0, x=0"):
            MODEL.observed("field", np.full((3, 3), np.nan), PARAMS)
        with pytest.raises(ValueError, match=r"c\[horizontal\] varies by site"):
            MODEL.observed("field", FIELD, PARAMS | {"c": np.zeros((9, 13, 2))})
        with pytest.raises(ValueError, match=r"free has shape \(3,\)"):
            MODEL.admissible_variables(pt.zeros(3))
        variable = MODEL.observed("field", FIELD, PARAMS | {"b": -1})
    with pytest.raises(ValueError, match="not admissible"):
        pm.draw(variable, mode="FAST_COMPILE")
