"""Draws from the restricted prior."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.posterior.prior_draws import PriorDraw
from automodels.posterior.pseudoposterior import prepare_posterior


def test_prior_draws_are_admissible(field):
    model = am.positive_gaussian(full=True)
    with (
        model.to_pymc(field, {"c": am.Prior("HalfNormal", sigma=1)}),
        pytest.warns(UserWarning, match="Potentials"),
    ):
        prior = pm.sample_prior_predictive(50, random_seed=1).prior.to_dataset().isel(chain=0)
    names = list(model.parameter_names)
    assert all(model.is_admissible(prior[names].isel(draw=index)) for index in range(50))
    assert stats.kstest(prior.c.values.ravel(), stats.halfnorm.cdf).pvalue > 0.001


def make_prior_draw(model):
    rng = np.random.default_rng(0)
    values = rng.gamma(2, size=(7, 7)) * (rng.random((7, 7)) < 0.6)
    values = values.round() if model.family.is_discrete else values
    posterior = prepare_posterior(prepare_data(model.declaration, values), {}, "pseudo")
    return PriorDraw(posterior.prior, posterior.admissible_set)


def test_population_has_the_distribution_of_rejection_sampling():
    op, rng = make_prior_draw(am.positive_gaussian(full=True)), np.random.default_rng(1)
    candidates = np.concatenate([op.draw_candidates(rng) for _ in range(400)])
    exact = candidates[op.admissible_set.is_interior(candidates)]
    assert stats.ks_2samp(exact, op.population).pvalue.min() > 0.001


def test_draws_are_admissible_where_rejection_never_succeeds():
    op = make_prior_draw(am.autopoisson(radius=2))
    c = np.array([op.compute_outputs(seed)[0] for seed in range(300)])[:, 1:]
    assert stats.kstest(-c.ravel()[::5], lambda x: 2 * stats.t.cdf(x / 5, 4) - 1).pvalue > 0.001
