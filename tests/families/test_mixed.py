import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import automodels as am
from automodels.testing import check_draws, check_family


@pytest.mark.parametrize(
    ("base", "theta", "zero", "log_density"),
    [
        (am.HalfNormal(), [0.6, 3], 0.5175149260796927, -0.8087169115924818),
        (am.Exponential(), [0.6, 3], 0.6221331585105393, -1.374601127948414),
        (am.Gamma(), [0.6, 3, 1.5], 0.8655121847969142, -2.084154596972233),
        (am.Normal(), [0.6, -1, 3], 0.3303965366958490, -1.757461719545673),
        (am.TruncatedNormal(), [0.6, -1, 3], 0.5909470133494026, -1.176028921518548),
    ],
)
def test_high_precision_values(base, theta, zero, log_density):
    assert am.MixedState(base).mass(0, theta) == pytest.approx(zero, abs=1e-12)
    assert am.MixedState(base).logp(0.5, theta) == pytest.approx(log_density, abs=1e-12)


def test_high_precision_values_in_the_tail_and_for_beta():
    assert am.MixedState(am.HalfNormal()).logp(0, [800, 3]) == pytest.approx(
        -799.3299116180307, abs=1e-10
    )
    assert am.Beta().cumulants([1.5, 3])[0] == pytest.approx(-0.4669574076364135, abs=1e-12)
    assert am.Beta().logp(0.3, [1.5, 3]) == pytest.approx(0.7101356818510662, abs=1e-12)


@pytest.mark.parametrize("repeats", [1, 1000])
def test_statistics_are_nan_outside_the_support(repeats):
    x = np.tile(np.float32([0, 2, -1, np.nan, np.inf]), repeats)
    expected = [[0, 1, np.nan, np.nan, np.nan], [0, -4, np.nan, np.nan, np.nan]]
    assert_array_equal(am.MixedState(am.HalfNormal()).evaluate_statistics(x)[:, :5], expected)


def test_draws_given_the_indicator():
    indicator = np.arange(100_000) % 3 > 0
    x = am.MixedState(am.HalfNormal()).sample_given_indicator(indicator, [[0.0], [2.0]], 5)
    assert_array_equal(x != 0, indicator)
    assert stats.kstest(x[indicator], stats.halfnorm(0, 0.5).cdf).pvalue > 1e-4


def test_tiny_draws_do_not_round_onto_the_atom():
    assert am.MixedState(am.Gamma()).sample(np.tile([[50], [1], [-0.999]], 5000), 0)[0].min() > 0


@pytest.mark.parametrize("log_rate", [-800, -20, -1, 0, 3])
def test_hurdle_is_stable_when_the_atom_has_nearly_all_the_base_mass(log_rate):
    family, rate = am.MixedState(am.Poisson()), max(np.exp(log_rate), 1e-300)
    log_off_atom_mass = log_rate + np.log(np.expm1(rate) / rate)
    assert_allclose(family.mass(0, [-log_off_atom_mass, log_rate]), 0.5, rtol=1e-11)
    check_draws(family, [-log_off_atom_mass, log_rate])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: am.MixedState(am.Gamma(), [-1]), "atom -1 lies outside"),
        (lambda: am.MixedState(am.Gamma(), [0, 0]), "distinct"),
        (lambda: am.MixedState(am.Bernoulli()), "too few values"),
        (lambda: am.MixedState(am.Gamma), "must be a family"),
        (lambda: am.Binomial(2.5), "n=2.5"),
        (lambda: am.Gamma().natural(shape=-1, rate=1), "shape is -1"),
        (lambda: am.HalfNormal().sample([[1, -2]], 0), r"is -2 at index \[1\]"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "family",
    [
        am.RootNormal(3),
        am.MixedState(am.RootNormal()),
        am.MixedState(am.RootNormal(), mark_first_atom=True),
        am.MixedState(am.Beta(), [0, 1], mark_first_atom=True),
        am.MixedState(am.Poisson(), mark_first_atom=True),
    ],
    ids=repr,
)
def test_marked_atoms_and_other_roots_pass_check_family(family):
    check_family(family)
