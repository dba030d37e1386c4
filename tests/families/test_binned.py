import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

import automodels as am
from automodels.testing import check_family

EDGES = [0.25, 0.55, 1.55]
BINS = am.Binned(EDGES, tail=2)


def test_continuous_values_are_uniform_in_their_bins_with_an_exponential_tail():
    check_family(am.MixedState(BINS, mark_first_atom=True))
    p, x = [0.1, 0.2, 0.3, 0.4], np.array([0.1, 0.25, 0.3, 1.5, 1.6, 9])
    parts = [
        *map(stats.uniform, [0, *EDGES[:-1]], np.diff([0, *EDGES]), strict=True),
        stats.expon(1.55, 2),
    ]
    theta, cdf = BINS.natural(p), np.dot(p, [part.cdf(x) for part in parts])
    assert_allclose(BINS.cdf(x, theta), cdf)
    assert_allclose(BINS.quantile(cdf, theta), x)
    assert_allclose(BINS.mean(theta), np.dot(p, [part.mean() for part in parts]))
    mass = integrate.quad(lambda x: np.exp(BINS.logp(x, theta)), 0, 9, points=EDGES)[0]
    assert_allclose(mass, cdf[-1])


@pytest.mark.parametrize(("scale", "step"), [(1, 0.1), (1e-4, 1e-5), (1, None), (1e6, None)])
def test_the_chosen_bins_are_all_used_in_any_units(scale, step):
    values = np.random.default_rng(0).gamma(0.5, 3, 5000)
    values = (scale * (values.round(1) if step else values)).astype("float32")
    bins = am.Binned.for_amounts(np.r_[values, np.nan, 0])
    assert bins.step == step
    above = bins.evaluate_statistics(values[values > 0])[:-1].sum(axis=1)
    assert 10 < len(above) < 16
    assert (-np.diff(above, prepend=(values > 0).sum(), append=0) >= 50).all()
    assert am.Binned.for_amounts(values, step=0).step is None


def test_outliers_and_fill_values_do_not_set_the_bins():
    values = np.random.default_rng(0).gamma(0.5, 3, 20_000).round(1)
    clean, with_fill_values = am.Binned.for_amounts(values), np.r_[values, [9999] * 50_000, 65535]
    assert am.Binned.for_amounts(with_fill_values) == clean
    assert am.Binned.for_amounts(np.ma.masked_equal(np.r_[values, [50.05] * 900], 50.05)) == clean
    with_outliers = am.Binned.for_amounts(np.r_[values, 100, 400, 1500])
    assert with_outliers.tail < 2 * clean.tail


@pytest.mark.parametrize("unit", [1 / 900, 1 / 25.4])
def test_a_step_inferred_from_small_values_fits_large_values(unit):
    values = (np.random.default_rng(0).gamma(0.5, 3, 20_000).round(1) * unit).astype("float32")
    bins = am.Binned.for_amounts(values[values < unit])
    assert bins.contains(np.arange(1, 5000) * 0.1 * unit).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: am.Binned([]), "1 to 31 increasing"),
        (lambda: am.Binned([2, 1]), "1 to 31 increasing"),
        (lambda: am.Binned([0, 1]), "an edge is 0"),
        (lambda: am.Binned([1], step=-1), "step=-1"),
        (lambda: am.Binned([0.25], step=0.1), "0.25 is not a multiple of 0.1"),
        (lambda: am.Binned([1]).natural([0.5, 0.6]), "add up to 1"),
        (lambda: am.MixedState(am.Binned([1]), [0, 1]), "only atom is 0"),
        (lambda: am.Binned.for_amounts([0.1, 1], step=1), "not all multiples of step=1"),
        (lambda: am.binned_rainfall([["dry", 1]]), "plain numbers"),
        (lambda: am.binned_rainfall(np.zeros((50, 50))), "the 0 positive amounts"),
        (lambda: am.binned_rainfall(np.ones((50, 50))), "cannot be split"),
        (lambda: am.binned_rainfall(BINS).fit([[0, 1], [-1, 0]]), "-1 at y=1, x=0"),
    ],
)
def test_invalid_arguments_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()
