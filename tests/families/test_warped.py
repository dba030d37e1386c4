"""WarpedNormal against quadrature, and its knots against the data that they come from."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import automodels as am
from automodels.families import compiled
from automodels.testing import check_family

VALUES, SCORES = [0.1, 0.3, 4, 30], [0, 1.5, 2.5, 5]
FAMILIES = [
    am.WarpedNormal(VALUES, SCORES),
    am.WarpedNormal(VALUES, SCORES, tail_power=0.15),
    am.WarpedNormal(VALUES, SCORES, positive=False),
    am.WarpedNormal([1, 2], [0, 1], positive=False),
]
for_all_families = pytest.mark.parametrize("family", FAMILIES, ids=repr)


@for_all_families
def test_declaration_is_consistent_in_the_body_and_the_tail(family):
    check_family(family, [family.natural(2, 1), family.natural(6, 2)])


@for_all_families
def test_numeric_and_symbolic_warps_agree(family):
    x = np.r_[-2, 0, np.geomspace(1e-3, 1e4, 50), np.inf, np.nan]
    assert_allclose(family.evaluate_statistics(x), compiled.get_statistics_function(family)([x]))
    expected = compiled.get_base_measure_function(family)([x])[0]
    assert_allclose(family.evaluate_base_measure(x), expected)
    assert_allclose(family.from_scores(family.to_scores(x[2:-2])), x[2:-2])
    assert_allclose(family.to_scores(family.values), family.scores, atol=1e-14)


def test_the_tail_is_the_line_in_the_power_through_the_last_two_knots():
    family = am.WarpedNormal([1, 8, 27], [0, 1, 3])
    assert_allclose(family.to_scores([64, 125]), [5, 7])


@for_all_families
@pytest.mark.parametrize(("mu", "sigma"), [(2, 1), (-9, 0.5), (5, 0.01), (12, 1), (3, 6)])
def test_mean_matches_quadrature(family, mu, sigma):
    def compute_integrand(score):
        return family.from_scores(score) * np.exp(-(((score - mu) / sigma) ** 2) / 2)

    ends = np.union1d(mu + sigma * np.array([-14, -3, 3, 14]), family.scores)
    expected = sum(integrate.quad(compute_integrand, *end, epsabs=0)[0] for end in pairwise(ends))
    actual = family.mean(family.natural(mu, sigma))
    assert_allclose(actual, expected / sigma / np.sqrt(2 * np.pi), rtol=1e-7)


@pytest.mark.parametrize(
    "distribution", [stats.gamma(0.6, 0, 8), stats.lognorm(2), stats.t(4, 1e6), stats.t(4)]
)
def test_fitted_scores_are_normal(distribution):
    data = distribution.rvs(100_000, random_state=0)
    family = am.WarpedNormal.for_values(data)
    assert family.positive == (data.min() > 0)
    q = [0.01, 0.1, 0.5, 0.9, 0.99, 0.999]
    assert_allclose(np.quantile(family.to_scores(data), q), 3.5 + stats.norm.ppf(q), atol=0.06)


def test_knots_ignore_zeros_missing_values_outliers_and_units():
    data = np.random.default_rng(0).gamma(0.7, 9, 20_000).round(1)
    expected = am.WarpedNormal.for_values(data)
    data[np.argsort(data)[-5:]] = 1e12
    actual = am.WarpedNormal.for_values(1e-6 * np.r_[data, np.zeros(999), np.nan])
    assert_allclose(actual.values, 1e-6 * expected.values)
    assert_allclose(actual.scores, expected.scores)
    assert_allclose(expected.to_scores(0.1), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("data", "knot_count"),
    [([1, 2], 2), (np.repeat(np.uint8([0, 1, 255]), [5, 9999, 1]), 2), (range(1, 101), 4)],
)
def test_few_values_get_few_knots(data, knot_count):
    assert len(am.WarpedNormal.for_values(data).values) == knot_count


@pytest.mark.parametrize("data", [[], [np.nan], [0, 0, 3, 3], [-1, -1]])
def test_fewer_than_two_distinct_values_are_rejected(data):
    with pytest.raises(am.InputError, match="at least 2") as error:
        am.WarpedNormal.for_values(data)
    assert error.value.code == "insufficient_data"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1], [1]), "values is"),
        (([0, 1], [0, 1]), "values is 0"),
        (([1, 2], [1, 1]), "scores is"),
        (([1, 2], [1, 2, 3]), "must list 2"),
        (([1, 2], [0, np.nan]), "scores is nan"),
        (([1, 2], [0, 1], True, 0), "tail_power"),
        ((range(1, 99), range(98)), "limit of 64"),
    ],
)
def test_invalid_knots_are_rejected(arguments, message):
    with pytest.raises(am.InputError, match=message):
        am.WarpedNormal(*arguments)
