"""The tests that every built-in family must pass; a new family adds one `Row`."""

import pickle
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import automodels as am
from automodels.testing import check_draws, check_family
from automodels.utils.registry import list_built_in_classes


class Row(NamedTuple):
    base: am.Family
    familiar: dict
    reference: object
    atoms: list  # One list for each mixed version.
    extreme_thetas: list  # Natural parameters at which sampling is numerically difficult.


def make_discrete(values, weights):
    return stats.rv_discrete(values=(values, np.divide(weights, np.sum(weights))))


HALVES = np.arange(1, 400) / 2
ROWS = [
    Row(am.Normal(), {"mu": -1, "sigma": 2}, stats.norm(-1, 2), [[0], [1, -1]], [[1e4, -1]]),
    Row(am.HalfNormal(), {"sigma": 2}, stats.halfnorm(0, 2), [[0]], [[1e-40], [1e40]]),
    Row(
        am.TruncatedNormal(),
        {"mu": 1, "sigma": 2},
        stats.truncnorm(-0.5, np.inf, 1, 2),
        [[0]],
        [[-8, 1], [-21, 1], [-1e9, 1], [60, 1]],
    ),
    Row(
        am.RootNormal(2),
        {"mu": 0, "sigma": 2},
        stats.gamma(0.5, 0, 8),
        [[0]],
        [[-8, 1], [60, 1]],
    ),
    Row(
        am.WarpedNormal([0.5, 1, 4], np.log([0.5, 1, 4]), tail_power=1),
        {"mu": -0.5, "sigma": 0.2},  # The tail above the last knot has no mass.
        stats.lognorm(0.2, 0, np.exp(-0.5)),
        [[0]],
        [[-60, 1], [1e4, 1]],
    ),
    Row(
        am.WarpedNormal([-1, 1, 5], [0, 1, 3], positive=False),
        {"mu": 1, "sigma": 2},
        stats.norm(1, 4),
        [[0]],
        [[1e4, 1]],
    ),
    Row(am.Exponential(), {"rate": 4}, stats.expon(0, 0.25), [[0]], [[1e-40], [1e40]]),
    Row(
        am.TruncatedExponential(3),
        {"rate": 2},
        stats.truncexpon(6, 0, 0.5),
        [[0, 3]],
        [[1e-12], [-900], [900]],
    ),
    Row(
        am.Gamma(),
        {"shape": 2.5, "rate": 4},
        stats.gamma(2.5, 0, 0.25),
        [[0]],
        [[1, -0.98], [3, -0.5], [2, 1e7]],
    ),
    Row(
        am.RoundedGamma(0.5),
        {"shape": -0.5, "rate": 0.4},
        make_discrete(HALVES, HALVES**-1.5 * np.exp(-0.4 * HALVES)),
        [[0]],
        [[1e-4, -0.5], [1e-9, -4], [2, 1e4], [900, 0]],
    ),
    Row(
        am.Binned([0.5, 2], tail=0.5 / np.log(2), step=0.5),
        {"p": [0.2, 0.3, 0.5]},
        make_discrete(HALVES, np.r_[0.2, 0.1, 0.1, 0.1, 0.5 ** np.arange(2, 397)]),
        [[0]],
        [[800, 0, 0], [0, 0, -800], [-800, 799, 0]],
    ),
    Row(
        am.Beta(),
        {"p": 2.5, "q": 4},
        stats.beta(2.5, 4),
        [[0], [0, 1]],
        [[-0.98, 2], [-0.9, -0.7], [500, -0.5], [1e6, 2e6]],
    ),
    Row(am.Bernoulli(), {"p": 0.3}, stats.bernoulli(0.3), [], [[-800], [800]]),
    Row(am.Binomial(7), {"p": 0.3}, stats.binom(7, 0.3), [[0]], [[-800], [800]]),
    Row(am.Binomial(300), {"p": 0.02}, stats.binom(300, 0.02), [[0]], [[-9], [4]]),
    Row(
        am.Categorical(3),
        {"p": [0.2, 0.5, 0.3]},
        make_discrete(range(3), [2, 5, 3]),
        [],
        [[800, 801]],
    ),
    Row(
        am.Categorical(3, True),
        {"p": [0.2, 0.5, 0.3]},
        make_discrete(range(3), [2, 5, 3]),
        [],
        [[0, 800, 801]],
    ),
    Row(
        am.Poisson(),
        {"rate": 3},
        stats.poisson(3),
        [[0], [0, 1]],
        [[-800], [-6], [2.3], [2.31], [9]],
    ),
    Row(
        am.TruncatedPoisson(4),
        {"rate": 3},
        make_discrete(range(5), stats.poisson.pmf(range(5), 3)),
        [[0]],
        [[50]],
    ),
]
CASES = [
    (am.MixedState(row.base, atoms) if atoms else row.base, row)
    for row in ROWS
    for atoms in [[], *row.atoms]
]
HURDLE_BASES = (am.WarpedNormal, am.Gamma, am.Binned, am.Poisson, am.TruncatedPoisson)
CASES += [(am.Hurdle(row.base), row) for row in ROWS if isinstance(row.base, HURDLE_BASES)]
for_all_rows = pytest.mark.parametrize("row", ROWS, ids=lambda row: repr(row.base))
for_all_cases = pytest.mark.parametrize(
    ("family", "row"), CASES, ids=[repr(case[0]) for case in CASES]
)


def get_typical_theta(family, row):
    if not family.atoms:
        return family.natural(**row.familiar)
    return family.natural(0.2 if family.is_two_state else [0.2, 0.1], **row.familiar)


def test_every_built_in_family_has_a_row():
    assert {type(family).__name__ for family, _ in CASES} == set(list_built_in_classes(am.Family))


@for_all_cases
def test_a_model_of_the_family_is_saved_and_loaded(family, row, tmp_path):
    graph = am.MultiscaleLattice(1) if isinstance(family, am.Hurdle) else None
    am.save(tmp_path / "model.nc", am.AutoModel(family, graph, beta=0))
    assert am.load(tmp_path / "model.nc").model.family == family


@for_all_cases
def test_declaration_is_consistent(family, row):
    check_family(family)
    assert pickle.loads(pickle.dumps(family)) == family


@for_all_rows
def test_agrees_with_scipy(row):
    family, reference, theta = row.base, row.reference, row.base.natural(**row.familiar)
    q = np.array([0.001, 0.13, 0.55, 0.93, 0.999])
    x = reference.ppf(q)
    density = reference.logpmf if family.is_discrete or family.step else reference.logpdf
    assert_allclose(family.logp(x, theta), density(x), atol=1e-10)
    assert_allclose(family.cdf(x, theta), reference.cdf(x), atol=1e-12)
    assert_allclose(family.quantile(q, theta), x, rtol=1e-9)
    if family.measurement_scale == "linear":
        assert_allclose(family.mean(theta), reference.mean(), rtol=1e-10)
    for name, value in family.familiar(theta).items():
        assert_allclose(value, row.familiar[name])


@for_all_cases
def test_quantile_inverts_cdf(family, row):
    theta, q = get_typical_theta(family, row), np.linspace(0.001, 0.999, 50)
    x = family.quantile(q, theta)
    assert (family.cdf(x, theta) >= q - 1e-10).all()
    assert (family.cdf(x, theta) - family.mass(x, theta) <= q + 1e-10).all()
    if family.atoms:
        assert_allclose(family.mass(family.atoms[0], theta), 0.2)


@for_all_rows
def test_draws_at_extreme_parameters(row):
    for theta in row.extreme_thetas:
        check_draws(row.base, theta, draws=100_000)


@for_all_cases
def test_cumulants_stay_finite_at_extremes(family, row):
    rng = np.random.default_rng(0)
    theta = [
        rng.choice([-800, -40, 0, 1e-9, 40, 300], 500)
        if (lower, upper) == (-np.inf, np.inf)
        else rng.choice([1e-12, 1, 1e12], 500) * (1 if upper == np.inf else -1)
        + (lower if upper == np.inf else upper)
        for lower, upper in family.polyhedron.domain
    ]
    for factor, rows in family.factors:
        assert all(np.isfinite(part).all() for part in factor.cumulants(theta[rows]))


@for_all_cases
def test_any_split_gives_the_same_draws(family, row):
    theta = get_typical_theta(family, row)[:, None] + np.linspace(0, 0.1, 1500)
    x, statistics = family.sample(theta, 2**64 - 1)
    parts = [
        family.sample(theta[:, a:b], 2**64 - 1, a)[0] for a, b in [(0, 3), (3, 777), (777, 1500)]
    ]
    assert_array_equal(np.concatenate(parts), x)
    assert_allclose(statistics, family.evaluate_statistics(x), atol=1e-13)


@for_all_cases
def test_initial_theta_is_in_the_domain_for_degenerate_means(family, row):
    means = np.full((family.size, 4), [0, 1, -1, np.nan])
    assert family.polyhedron.in_domain(family.guess(means)).all()
