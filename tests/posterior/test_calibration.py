"""The curvature adjustment on the boundary and under separation."""

import numpy as np
import pytest
from scipy import special

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.posterior.pseudoposterior import prepare_posterior

MODEL = am.positive_gaussian()
FAST_OPTIONS = {"random_seed": 1, "cores": 1, "quiet": True, "compute_convergence_checks": False}


def test_posterior_exists_where_only_the_map_estimate_is_finite(field):
    positive = np.abs(np.random.default_rng(0).normal(size=(24, 24)))
    idata = MODEL.sample(positive, draws=300, tune=200, **FAST_OPTIONS)
    b = positive.size / (2 * (positive**2).sum())
    assert abs(idata.posterior.b.mean() - b) < 0.02
    assert idata.posterior.b.std() == pytest.approx(b * np.sqrt(2 / positive.size), rel=0.25)
    assert idata.posterior.c.std() > 2

    empty = MODEL.sample(0 * positive, draws=300, tune=200, **FAST_OPTIONS).posterior
    # The rule of three gives the limit for independent sites; calibration can only widen it.
    fraction = special.expit(empty.a + np.log(np.pi / 4 / empty.b) / 2)
    assert fraction.median() < 3 / positive.size < fraction.quantile(0.99)
    assert empty.c.std() > 3


def test_boundary_mode_and_variance_along_the_face_match_the_fit():
    rng = np.random.default_rng(0)
    counts = rng.poisson(rng.gamma(2, 1, (20, 20)).repeat(2, axis=0).repeat(2, axis=1))
    model = am.autopoisson()
    posterior = prepare_posterior(prepare_data(model.declaration, counts), None, "calibrated")
    reference = posterior.adjustment.reference
    np.testing.assert_allclose(reference, [np.log(counts.mean()), 0, 0], atol=1e-7)
    objective = posterior.adjustment.adjust_objective(posterior.pseudolikelihood)
    _, gradient, information = objective(reference[None], np.arange(1))
    assert abs(gradient[0, 0]) < 1e-3
    assert (gradient[0, 1:] > 0).all()
    estimates = model.fit(counts).estimates
    on_face = estimates.score_variance[0, 0, 0] / estimates.information[0, 0, 0] ** 2
    assert 1 / information[0, 0, 0] == pytest.approx(on_face)
