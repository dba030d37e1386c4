"""Quadrature, against SciPy's integrals and sums."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import integrate, special, stats

import automodels as am

from .samples import GAMMA_GAUSSIAN_PARAMS


def test_gamma_gaussian_pairs(assert_matches):
    model, truth = am.gamma_gaussian(), GAMMA_GAUSSIAN_PARAMS
    pairs = model.simulate(truth, draws=3000, sweeps=40, random_seed=0)
    x, y = pairs.x.values, pairs.y.values
    grid = np.linspace(-12, 12, 1201)

    def log_likelihood(vector):
        # The package sums over x and integrates y in closed form; this does the opposite.
        first, second, joint = vector[:2], vector[2:4], vector[4:].reshape(2, 2)
        of_x, of_y = np.array([1 - x, np.log(x)]), np.array([y, y**2])
        energy = first @ of_x + second @ of_y + (of_x * (joint @ of_y)).sum(axis=0)
        rate, power = first[:, None] + joint @ [grid, grid**2]
        inner = rate + special.gammaln(power + 1) - (power + 1) * np.log(rate)
        total = integrate.simpson(np.exp(second @ [grid, grid**2] + inner), x=grid)
        return energy.sum() - len(x) * np.log(total)

    assert_matches(model.fit(pairs, likelihood="exact"), log_likelihood)


def test_count_and_mixed_pairs_with_a_covariate(assert_matches):
    family = {"n": am.Poisson(), "w": am.MixedState(am.Exponential())}
    alpha, beta = {"n": ["a ~ 1 + dose"], "w": ["z", "rate"]}, {("n", "w"): [["k", 0]]}
    dose = xr.Dataset({"dose": ("site", np.arange(400) % 4 / 3)})
    counts = np.arange(60)[:, None]
    for order in (["n", "w"], ["w", "n"]):
        model = am.AutoModel({name: family[name] for name in order}, None, alpha, beta)
        truth = {"a": [0.3, 0.5], "z": -0.5, "rate": 2, "k": 0.4}
        data = model.simulate(truth, covariates=dose, sweeps=30, random_seed=1)
        fit = model.fit(data, covariates=dose, likelihood="exact")

        def log_likelihood(vector, fit=fit, n=data.n.values, w=data.w.values):
            named = pd.Series(vector, fit.summary().index)
            a, slope, z, rate, k = named[["a[Intercept]", "a[dose]", "z", "rate", "k"]]
            level = a + slope * dose.dose.values
            energy = level * n - special.gammaln(n + 1) + (z + k * n) * (w > 0) - rate * w
            terms = level * counts - special.gammaln(counts + 1)
            terms += np.log1p(np.exp(z + k * counts) / rate)
            return (energy - special.logsumexp(terms, axis=0)).sum()

        assert_matches(fit, log_likelihood)


def test_independent_sites_need_no_simulation(assert_matches):
    counts = np.random.default_rng(0).poisson(3, (5, 6))
    fit = am.AutoModel(am.Poisson(), am.Lattice(), ["a"], [[0]]).fit(counts, likelihood="exact")
    assert_matches(fit, lambda vector: stats.poisson.logpmf(counts, np.exp(vector[0])).sum())
