"""References that share no code with the package."""

import itertools

import numpy as np
import pytest
from scipy import optimize, special


def find_maximum(log_likelihood, start):
    """Return the maximizer, the maximum, and standard errors from second differences."""
    result = optimize.minimize(lambda v: -log_likelihood(v), start, jac="3-point", tol=1e-8)
    steps = 1e-4 * np.eye(len(start))

    def compute_curvature(one, other):
        corners = [(1, 1), (-1, -1), (1, -1), (-1, 1)]
        return (
            sum(-s * t * log_likelihood(result.x + s * one + t * other) for s, t in corners) / 4e-8
        )

    information = [[compute_curvature(one, other) for one in steps] for other in steps]
    return result.x, -result.fun, np.sqrt(np.diag(np.linalg.inv(information)))


@pytest.fixture(scope="session")
def maximize_numerically():
    return find_maximum


@pytest.fixture(scope="session")
def assert_matches():
    """Compare a fit with the maximum of a log-likelihood, within its Monte Carlo error."""

    def check_fit(fit, log_likelihood):
        vector, value, errors = find_maximum(log_likelihood, fit.vector)
        noise = fit.estimates.monte_carlo_error[0]
        assert (noise < 0.15 * errors).all()
        assert (abs(fit.vector - vector) < 4 * noise + 1e-3 * errors).all()
        # The relative error of a variance from m draws is sqrt(2 / m), and m is (errors / noise)^2.
        tolerance = 4 * (noise / errors).max() + 2e-3
        np.testing.assert_allclose(fit.summary().stderr, errors, rtol=tolerance)
        if noise.any():
            assert np.isnan(fit.log_likelihood)
        else:
            assert fit.log_likelihood == pytest.approx(value, abs=1e-6)

    return check_fit


class Enumeration:
    """Every 0/1 field of a small free lattice."""

    def __init__(self, *shape):
        states = itertools.product([0.0, 1.0], repeat=np.prod(shape))
        self.fields = np.reshape(list(states), (-1, *shape))
        self.flat = self.fields.reshape(len(self.fields), -1)
        self.pairs = self.count_pairs(self.fields)

    @staticmethod
    def count_pairs(z):
        products = (z[..., 1:] * z[..., :-1], z[..., 1:, :] * z[..., :-1, :])
        return np.stack([product.sum(axis=(-2, -1)) for product in products], axis=-1)

    def find_consistent(self, field):
        known = ~np.isnan(field)
        return np.flatnonzero((self.fields[:, known] == field[known]).all(axis=1))

    def compute_energies(self, logits, c):
        by_site = np.broadcast_to(logits, self.fields.shape[1:]).ravel()
        return self.flat @ by_site + self.pairs @ np.broadcast_to(c, 2)

    def build_log_likelihood(self, data, fixed=None):
        """Return a function of the energies, for ``data`` with NaN and conditional on ``fixed``."""
        completions = [self.find_consistent(field) for field in data]
        allowed = (
            [slice(None)] if fixed is None else [self.find_consistent(field) for field in fixed]
        )

        def compute_log_likelihood(energies):
            weights = np.exp(energies - special.logsumexp(energies))
            totals = [np.log(weights[rows].sum()) for rows in allowed]
            return sum(np.log(weights[rows].sum()) for rows in completions) - len(data) * np.mean(
                totals
            )

        return compute_log_likelihood


@pytest.fixture(scope="session")
def enumeration():
    return Enumeration
