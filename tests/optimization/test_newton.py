"""The batched Newton loop, against statsmodels."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import special

import automodels as am
from automodels.optimization.newton import Outcome, maximize_newton
from automodels.optimization.objective import Derivatives, add_objectives


def make_logistic_objective(designs, labels):
    """Return the log-likelihoods of one logistic regression for each group."""

    def compute_derivatives(vectors, groups):
        design, y = designs[groups], labels[groups]
        logits = np.matvec(design, vectors)
        p = special.expit(logits)
        value = (y * logits - np.logaddexp(0, logits)).sum(axis=1)
        information = design.mT @ (design * (p * (1 - p))[..., None])
        return Derivatives(value, np.vecmat(y - p, design), information)

    return compute_derivatives


@pytest.fixture
def regressions():
    """A regular, a separated and a collinear regression."""
    rng = np.random.default_rng(0)
    designs, labels = rng.normal(size=(3, 50, 2)), 1.0 * (rng.random((3, 50)) < 0.5)
    labels[1], designs[2, :, 1] = designs[1, :, 0] > 0, 2 * designs[2, :, 0]
    return designs, labels


def test_the_runs_of_a_batch_terminate_independently(regressions):
    designs, labels = regressions
    result = maximize_newton(make_logistic_objective(designs, labels), np.zeros((3, 2)))
    assert result.outcomes.tolist() == [Outcome.CONVERGED, Outcome.UNBOUNDED, Outcome.UNIDENTIFIED]
    expected = sm.Logit(labels[0], designs[0]).fit(disp=0, tol=1e-12).params
    np.testing.assert_allclose(result.vectors[0], expected, rtol=1e-7)


def test_an_added_prior_makes_every_maximum_finite(regressions):
    def prior(vectors, groups):
        information = np.tile(np.eye(2), (len(groups), 1, 1))
        return Derivatives(-(vectors**2).sum(axis=1) / 2, -vectors, information)

    likelihood = make_logistic_objective(*regressions)
    result = maximize_newton(add_objectives(likelihood, None, prior), np.zeros((3, 2)))
    assert result.is_converged.all()
    gradient = likelihood(result.vectors, np.arange(3)).gradient
    np.testing.assert_allclose(gradient, result.vectors, atol=1e-6)


@pytest.mark.parametrize("persistence", [7, 10])
def test_a_newton_step_that_overshoots_is_shortened(persistence):
    model = am.AutoModel(am.Bernoulli(), am.Lattice(), [-4], 0, previous=[["p"]])
    series = model.simulate({"p": persistence}, (30, 30), steps=30, random_seed=0).values
    fraction = series[1:][series[:-1] == 1].mean()
    assert model.fit(series).vector[0] == pytest.approx(4 + np.log(fraction / (1 - fraction)))
