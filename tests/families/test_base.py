"""User-defined families: validation, the numerical defaults, and `check_family`."""

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import automodels as am
from automodels.testing import check_family


class Rayleigh(am.Family):
    support = am.Interval(0, np.inf)
    statistic_names = ("-x^2",)
    polyhedron = am.Polyhedron([[0]], ["down"], [(0, np.inf)])

    def statistics(self, x):
        return [-(x**2)]

    def log_base_measure(self, x):
        return pt.log(x)

    def log_partition(self, theta):
        return -pt.log(2 * theta[0])


def make_variant(**changes):
    return type("Variant", (Rayleigh,), changes)()


@pytest.mark.parametrize("family", [Rayleigh(), am.MixedState(Rayleigh())], ids=repr)
def test_a_family_without_draw_passes_check_family(family):
    check_family(family)


def test_quadrature_matches_scipy_at_every_scale():
    scale, q = np.array([[1e-30], [0.1], [1], [1e20]]), np.array([1e-4, 0.3, 0.5, 0.99])
    theta, x = [0.5 / scale**2], stats.rayleigh.ppf(q, scale=scale)
    assert_allclose(Rayleigh().cdf(x, theta), np.broadcast_to(q, x.shape), atol=1e-8)
    assert_allclose(Rayleigh().quantile(q, theta), x, rtol=1e-6)
    assert_allclose(Rayleigh().mean(theta), stats.rayleigh.mean(scale=scale), rtol=1e-9)


def test_a_draw_without_a_numba_form_runs_through_numpy():
    check_family(
        make_variant(
            draw=lambda self, theta, noise: pt.sqrt(
                -pt.log2(noise.uniform()) * np.log(2) / theta[0]
            )
        )
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_partition": lambda self, theta: -pt.log(theta[0])}, "log_partition is wrong"),
        ({"draw": lambda self, theta, noise: abs(noise.normal())}, "draw is wrong"),
        ({"polyhedron": am.Polyhedron([[0]], ["up"], [(0, np.inf)])}, "outside the polyhedron"),
        ({"polyhedron": am.Polyhedron([[0]], ["down"], [(-1, np.inf)])}, "too wide"),
        ({"polyhedron": am.Polyhedron([[0]], ["down"], [(1, np.inf)])}, "ends before"),
        ({"infimum": lambda self, weights: 0 * weights[0]}, "infimum is"),
    ],
)
def test_check_family_detects_an_incorrect_declaration(changes, message):
    with pytest.raises(AssertionError, match=message):
        check_family(make_variant(**changes))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"support": (0, 1)}, "must declare support"),
        ({"statistic_names": ("x", "y")}, "they must agree"),
        ({"log_partition": am.Family.log_partition}, "must declare the method log_partition"),
    ],
)
def test_an_incomplete_declaration_is_rejected(changes, message):
    with pytest.raises(ValueError, match=message):
        make_variant(**changes)


class Geometric(am.Family):
    support = am.Counts(0)
    statistic_names = ("-x",)
    polyhedron = am.Polyhedron([[0]], ["down"], [(0, np.inf)])

    def statistics(self, x):
        return [-x]

    def log_partition(self, theta):
        return -pt.log1p(-pt.exp(-theta[0]))


def test_enumeration_matches_scipy_with_repeated_parameters_and_tables_of_several_sizes():
    rng = np.random.default_rng(0)
    theta, q = rng.choice([0.002, 0.1, 3], (1, 4, 10_000)), rng.random((4, 10_000))
    reference = stats.geom(-np.expm1(-theta[0]), loc=-1)
    x = reference.ppf(q)
    assert_allclose(Geometric().quantile(q, theta), x)
    assert_allclose(Geometric().cdf(x, theta), reference.cdf(x))
    assert_allclose(Geometric().mean(theta), reference.mean())
