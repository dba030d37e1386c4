"""The Laplace approximation against a closed form."""

import numpy as np
import pytest

import automodels as am
from automodels.optimization.objective import Derivatives
from automodels.posterior.laplace import fit_laplace


@pytest.mark.parametrize("start", [0.01, 4, 300])
def test_gamma_density_is_approximated_on_the_log_scale(start):
    shape, rate = 400, 100

    def compute_derivatives(vectors, groups):
        value = (shape - 1) * np.log(vectors) - rate * vectors
        information = (shape - 1) / vectors[..., None] ** 2
        return Derivatives(value[:, 0], (shape - 1) / vectors - rate, information)

    admissible_set = am.AutoModel(am.Exponential()).admissibility
    laplace = fit_laplace(admissible_set, compute_derivatives, np.array([start]))
    # The density of the logarithm u is proportional to exp(shape u - rate exp(u)).
    std = shape**-0.5
    assert laplace.center.item() == pytest.approx(np.log(shape / rate), abs=0.04 * std)
    assert abs(laplace.factor.item()) == pytest.approx(std, rel=1e-3)


def test_line_search_stops_when_its_gain_is_negligible():
    trials = []

    def compute_derivatives(vectors, groups):
        # An inexact gradient, as from rounding error, points away from the maximum at 0.
        trials.append(vectors.copy())
        return Derivatives(-50 * vectors[:, 0] ** 2, 5 - 100 * vectors, np.full((1, 1, 1), 100.0))

    admissible_set = am.AutoModel(am.Bernoulli()).admissibility
    assert fit_laplace(admissible_set, compute_derivatives, np.zeros(1)).center.item() == 0
    # The predicted gain of 0.25 falls below the tolerance after 8 halvings.
    assert len(trials) <= 11
