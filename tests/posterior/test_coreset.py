"""The coreset against the density of all sites."""

import numpy as np
import pytest
from scipy import ndimage, stats

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.posterior import coreset
from automodels.posterior.pseudoposterior import prepare_posterior

SHAPE = (160, 160)


# A level that only 12 sites have, which a uniform sample of the rows would miss.
RARE = {"rare": (np.arange(160**2).reshape(SHAPE) % 2200 == 0).astype(float)}


MODEL = am.cooperative_beta(formula="1 + rare", isotropic=True)


@pytest.fixture(scope="module")
def x():
    truth = {"a": [8, 2], "b": 9, "d": -1.5}
    return MODEL.simulate(truth, SHAPE, covariates=RARE, sweeps=30, random_seed=0).values


def compute_with_scipy(x, vector):
    a, rare, b, d = vector
    low, high = (
        ndimage.correlate(np.log(2 * side), [[0, 1, 0], [1, 0, 1], [0, 1, 0]], mode="constant")
        for side in (x, 1 - x)
    )
    return stats.beta.logpdf(x, 1 + a + rare * RARE["rare"] + d * high, 1 + b + d * low).sum()


def compute_from_rows(posterior, vector):
    (rows,), (part,) = posterior.likelihood_term.rows, posterior.pseudolikelihood.parts
    matrix = part.design.compute_matrix(vector[None])[:, 0]
    psi = MODEL.family.cumulants(matrix @ rows.features, 1)[0]
    return np.vdot(matrix, rows.moments) - rows.counts @ psi


@pytest.mark.parametrize("priors", [None, {"b": am.Prior("Normal", mu=12, sigma=0.02)}])
def test_coreset_matches_the_density_of_all_sites_at_posterior_draws(x, priors):
    posterior = prepare_posterior(
        prepare_data(MODEL.declaration, x, covariates=RARE), priors, "pseudo"
    )
    assert len(posterior.likelihood_term.rows[0].counts) < x.size / 5
    fit = MODEL.fit(x, covariates=RARE, priors=priors)
    rng = np.random.default_rng(0)
    vectors = rng.multivariate_normal(fit.vector, fit.estimates.covariance[0], 30)
    exact = np.array([compute_with_scipy(x, vector) for vector in vectors])
    assert np.std(exact) > 1
    assert np.ptp(exact - [compute_from_rows(posterior, vector) for vector in vectors]) < 0.01


def test_coreset_that_fails_a_probe_is_discarded(x, monkeypatch):
    monkeypatch.setattr(coreset, "TOLERANCE", 1e-12)
    posterior = prepare_posterior(
        prepare_data(MODEL.declaration, x, covariates=RARE), None, "calibrated"
    )
    assert len(posterior.likelihood_term.rows[0].counts) == x.size
