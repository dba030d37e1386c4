"""Posteriors and PyMC variables of ordered models, against quadrature and enumeration."""

from itertools import product

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.posterior.pseudoposterior import prepare_posterior

# On one row, the unilateral scheme is a Markov chain whose first site has no parent. The
# left neighbor replaces the absent parents, so it acts in all four directions.
CHAIN = am.AutoModel(am.Bernoulli(), am.MultiscaleLattice(1), isotropic=True)
SERIES = np.array([[0, 0, 1, 1, 1, 0, 1, 1, 1, 1, 0, 0, 0, 0, 1, 1, 0, 0, 0, 1]])
HURDLE = am.AutoModel(
    am.Hurdle(am.Normal()),
    am.MultiscaleLattice(2, regimes=[("nearest", 0, [0.6, 2])]),  # The last regime is empty.
    alpha=["a", "b", "s"],
    beta=[["c", 0, 0], [0, "e", 0], [0, 0, 0]],
    isotropic=True,
)
HURDLE_PARAMS = {"a": -1, "b": 0.3, "s": 0.5, "c": 0.5, "e": 0.2}


def evaluate_graph(expression):
    return expression.eval(mode="FAST_COMPILE")


@pytest.fixture(scope="module")
def idata():
    priors = dict.fromkeys("ac", am.Prior("Normal", mu=0, sigma=1.5))
    options = {"quiet": True, "compute_convergence_checks": False, "random_seed": 1}
    return CHAIN.sample(SERIES, priors, "exact", log_likelihood=True, draws=500, **options)


def test_the_posterior_matches_quadrature(idata):
    a, c = np.meshgrid(*[np.linspace(-6, 6, 301)] * 2)
    logits = a[..., None] + 4 * c[..., None] * np.r_[0, SERIES[0, :-1]]
    log_density = special.log_expit((2 * SERIES[0] - 1) * logits).sum(axis=-1) - (a**2 + c**2) / 4.5
    weights = special.softmax(log_density)
    for name, grid in {"a": a, "c": c}.items():
        draws = idata.posterior[name].squeeze()
        for power in (1, 2):
            error = abs((draws**power).mean() - (weights * grid**power).sum())
            assert error < 4 * az.mcse((draws**power).values)


def test_the_pointwise_likelihood_adds_up_to_the_density(idata):
    params = idata.posterior.to_dataset().isel(chain=0, draw=0)
    assert_allclose(idata.log_likelihood.observed[0, 0].sum(), CHAIN.energy(SERIES, params))


@pytest.mark.parametrize("kind", ["conditional", "joint"])
def test_replicates_follow_the_observed_or_the_drawn_parents(idata, kind):
    extended = CHAIN.posterior_predictive(SERIES, idata, 400, kind=kind, random_seed=0)
    replicates = extended.posterior_predictive.observed
    a, c = (idata.posterior[name].sel(draw=replicates.draw).squeeze().values for name in "ac")
    parents = replicates.values[..., :-1] if kind == "joint" else SERIES[0, :-1]
    p = special.expit(a[..., None] + 4 * c[..., None] * parents)
    residuals = (replicates.values[..., 1:] - p) * (2 * parents - 1)
    assert abs(residuals.sum()) < 4 * np.sqrt((p * (1 - p)).sum())


@pytest.mark.parametrize("shape", [(12, 12), (400, 400)], ids=["all rows", "coresets"])
def test_the_sampled_term_is_the_likelihood(shape):
    field = HURDLE.simulate(HURDLE_PARAMS, shape, random_seed=0)
    data = prepare_data(HURDLE.declaration, field)
    posterior, rng = prepare_posterior(data, None, "exact"), np.random.default_rng(0)
    laplace, parameters = posterior.laplace, data.structure.parameters
    steps = rng.normal(size=(3, parameters.size)) @ laplace.factor.T
    vectors = posterior.admissible_set.constrain_values(laplace.center + steps)
    vector = pt.tensor(shape=(parameters.size,))
    with pm.Model():
        term = posterior.likelihood_term.build_graph(vector)
    actual = [term.eval({vector: value}, mode="FAST_COMPILE") for value in vectors]
    expected = [HURDLE.energy(field, parameters.to_dataset(value)) for value in vectors]
    assert_allclose(actual, expected, rtol=0, atol=0.05 if field.size > 1000 else 1e-9)
    assert len(posterior.likelihood_term.rows[0].counts) < 1000 + field.size / 4


def test_the_potential_and_the_observed_variable_are_the_likelihood():
    field = HURDLE.simulate(HURDLE_PARAMS, (6, 7), random_seed=0)
    for precision, expected in [(0.5, HURDLE.energy(field, HURDLE_PARAMS)), (-0.5, -np.inf)]:
        params = HURDLE_PARAMS | {"s": pt.full(9, precision)}
        with pm.Model() as model:
            potential = HURDLE.potential("potential", field, params)
            variable = HURDLE.observed("field", field, params)
        terms = [
            potential,
            model.logp([variable]),
            pm.logp(variable, pt.as_tensor(field.values) * 1),
        ]
        assert_allclose([evaluate_graph(term.sum()) for term in terms], expected)


def test_admissible_variables_have_a_value_for_each_class():
    with pm.Model(coords={"clip": range(4)}):
        variables = HURDLE.admissible_variables(dims="clip")
    precision = pm.draw(variables["s"], random_seed=0, mode="FAST_COMPILE")
    assert precision.shape == (4, 9)
    assert (precision > 0).all()


def test_draws_of_an_observed_variable_match_enumeration():
    params, fields = {"a": -0.5, "c": 1.2}, np.reshape(list(product([0, 1], repeat=4)), (-1, 2, 2))
    with pm.Model():
        variable = CHAIN.observed("fields", np.zeros((4000, 2, 2)), params)
    draws = pm.draw(variable, random_seed=0, mode="FAST_COMPILE").reshape(-1, 4)
    counts = np.bincount((draws @ [8, 4, 2, 1]).astype(int))
    expected = len(draws) * np.exp([CHAIN.energy(field, params) for field in fields])
    assert stats.chisquare(counts, expected).pvalue > 1e-3


def test_an_observed_series_starts_from_the_data_with_parameters_by_time():
    model = CHAIN.replace(beta=0, previous=[["p"]])
    series = np.tile(SERIES, (4, 1, 1))
    signs = np.reshape([1, -1, 1, -1], (4, 1, 1, 1))
    with pm.Model():
        variable = model.observed("series", series, {"a": -50 * signs, "p": 100 * signs})
        with pytest.raises(am.InputError, match="a varies by site"):
            model.observed("other", series, {"a": np.zeros((1, 20, 1)), "p": 0})
    expected = [SERIES, 1 - SERIES, 1 - SERIES, SERIES]
    assert_array_equal(pm.draw(variable, random_seed=0, mode="FAST_COMPILE"), expected)
