"""The simulated likelihood, against enumeration."""

import itertools

import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.likelihood.simulated import SamplingPlan, SimulatedLikelihood
from automodels.simulation import SamplerMethod

SHAPE = (3, 4)
TRUTH = {"a": -0.8, "c": [0.7, 0.3]}


def fit_exactly(model, data, **options):
    return model.fit(data, likelihood="exact", random_seed=0, **options)


@pytest.mark.parametrize("missing", [False, True])
def test_pooled_fields(missing, enumeration, assert_matches):
    model, lattice = am.autologistic(), enumeration(*SHAPE)
    data = model.simulate(TRUTH, SHAPE, draws=12, random_seed=1).values
    if missing:
        data[np.random.default_rng(0).random(data.shape) < 0.15] = np.nan
    evaluate = lattice.build_log_likelihood(data)
    fit = fit_exactly(model, data)
    assert fit.n_sites == np.isfinite(data).sum()
    assert_matches(fit, lambda v: evaluate(lattice.compute_energies(v[0], v[1:])))


def test_a_fixed_boundary_is_conditioned_on(enumeration, assert_matches):
    data = am.autologistic().simulate(TRUTH, SHAPE, draws=60, random_seed=2).values
    boundary_values, lattice = data.copy(), enumeration(*SHAPE)
    boundary_values[:, 1:-1, 1:-1] = np.nan
    evaluate = lattice.build_log_likelihood(data, boundary_values)
    fit = fit_exactly(am.autologistic(boundary="fixed"), data)
    assert_matches(fit, lambda v: evaluate(lattice.compute_energies(v[0], v[1:])))


def test_centered_with_a_covariate_and_an_excluded_site(enumeration, maximize_numerically):
    model, lattice = (
        am.autologistic(formula="1 + u", centered=True, isotropic=True),
        enumeration(*SHAPE),
    )
    u = np.random.default_rng(3).normal(size=SHAPE)
    outside = np.arange(12).reshape(SHAPE) == 5
    covariates = xr.Dataset({"u": (("y", "x"), np.where(outside, np.nan, u))})
    options = {"covariates": covariates, "outside": outside}
    data = model.simulate({"a": [-0.3, 0.6], "c": 0.5}, draws=30, random_seed=3, **options)
    fixed = np.broadcast_to(np.where(outside, 0, np.nan), data.shape)
    evaluate = lattice.build_log_likelihood(np.nan_to_num(data), fixed)

    def log_likelihood(vector):
        logits = vector[0] + vector[1] * u
        excess = (lattice.fields - special.expit(logits)) * ~outside
        return evaluate(
            lattice.compute_energies(logits, 0)
            + vector[2] * lattice.count_pairs(excess).sum(axis=1)
        )

    fit = fit_exactly(model, data, **options)
    vector, _, errors = maximize_numerically(log_likelihood, fit.vector)
    assert (abs(fit.vector - vector) < 4 * fit.estimates.monte_carlo_error[0]).all()
    # Expected and observed information differ by about one over the square root of the 330 sites.
    np.testing.assert_allclose(fit.summary().stderr, errors, rtol=0.15)


def test_magnitudes_integrate_out(enumeration, assert_matches):
    model, lattice = am.positive_gaussian(), enumeration(*SHAPE)
    data = model.simulate(TRUTH | {"b": 0.7}, SHAPE, draws=15, random_seed=4).values
    evaluate = lattice.build_log_likelihood((data > 0).astype(float))

    def log_likelihood(vector):
        a, b, *c = vector
        magnitudes = stats.halfnorm.logpdf(data[data > 0], scale=(2 * b) ** -0.5).sum()
        return evaluate(lattice.compute_energies(a + np.log(np.pi / (4 * b)) / 2, c)) + magnitudes

    assert_matches(fit_exactly(model, data), log_likelihood)


def test_counts_by_gibbs_sampling(enumeration, assert_matches):
    model = am.autobinomial(3, isotropic=True)
    data = model.simulate({"a": -0.8, "c": 0.25}, (2, 3), draws=20, sweeps=30, random_seed=5).values
    fields = np.reshape(list(itertools.product(range(4), repeat=6)), (-1, 2, 3))

    def compute_energies(x, a, c):
        by_site = (a * x + np.log(special.comb(3, x))).sum(axis=(1, 2))
        return by_site + c * enumeration.count_pairs(x).sum(axis=1)

    assert_matches(
        fit_exactly(model, data),
        lambda v: (
            compute_energies(data, *v).sum() - 20 * special.logsumexp(compute_energies(fields, *v))
        ),
    )


def test_cluster_draws_beyond_the_critical_coupling(enumeration):
    lattice, vector, rng = enumeration(*SHAPE), np.array([-4.0, 3.0]), np.random.default_rng(0)
    model_data = prepare_data(am.autologistic(isotropic=True).declaration, np.zeros(SHAPE))
    likelihood = SimulatedLikelihood(model_data)
    plan = SamplingPlan(SamplerMethod.VERIFIED_CLUSTERS, 20, np.zeros((1, 1, *SHAPE)))
    ones = likelihood.draw_statistics(vector, likelihood.conditioning_values, 2000, plan, rng).sum(
        axis=-1
    )
    expected = special.softmax(lattice.compute_energies(*vector)) @ lattice.flat.sum(axis=1)
    assert abs(ones.mean() - expected) < 4 * stats.sem(ones, axis=None)
