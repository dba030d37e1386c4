import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_array_equal
from scipy import special, stats

import automodels as am
from automodels.compiler.rejection import RandomFunction
from automodels.families import compiled


def test_a_rare_branch_changes_no_draw():
    def make_function(is_rare):
        def build_attempt(theta, flag, noise):
            fixed, x = noise.uniform(redrawn=False), noise.normal()
            switch = noise.rarely if is_rare else pt.switch
            return [switch(x > theta[0], x + noise.uniform(), x), fixed], flag | (x > -0.5)

        return RandomFunction(build_attempt, 1)

    theta, flags = np.linspace(-3, 3, 5001)[None], np.arange(5001) % 3 == 0
    rare, failed = make_function(is_rare=True).draw(theta, 1, 7, flags)
    plain, _ = make_function(is_rare=False).draw(theta, 1, 7, flags)
    assert failed == -1
    assert_array_equal(rare, plain)
    assert rare[0, ~flags].min() > -0.5 > rare[0, flags].min()


def test_a_draw_is_independent_of_the_parameters_of_other_columns():
    family = am.MixedState(am.Gamma())
    theta = np.repeat([[0.5], [3.0], [1.5]], 2000, axis=1)
    varied = theta.copy()
    varied[:, 100::200] += 1
    x, other = family.sample(theta, 3)[0], family.sample(varied, 3)[0]
    is_same = (theta == varied).all(axis=0)
    assert_array_equal(x[is_same], other[is_same])
    assert_array_equal(other[100], family.sample(varied[:, 100:101], 3, 100)[0])


@pytest.mark.parametrize(
    ("family", "theta", "reference"),
    [
        (am.Gamma(), [1, 0], stats.gamma(1)),
        (am.Gamma(), [1, -0.01], stats.gamma(0.99)),
        (am.Beta(), [0, 0.2], stats.beta(1, 1.2)),
        (am.Beta(), [1, -0.4], stats.beta(2, 0.6)),
    ],
)
def test_shapes_near_one_where_the_squeeze_is_loosest(family, theta, reference):
    x = family.sample(np.repeat(np.c_[theta], 2_000_000, axis=1), 5)[0]
    counts = np.histogram(x, reference.ppf(np.linspace(0, 1, 201)))[0]
    assert stats.chisquare(counts).pvalue > 1e-3


def test_a_lazy_uniform_is_uniform_within_the_interval_below_its_bound():
    function = RandomFunction(lambda _, flag, noise: (list(noise.lazy_uniform()), flag | ~flag), 1)
    uniform, bound = function.draw(np.zeros((1, 200_000)), 2)[0]
    for values in (uniform, (bound - uniform) * 2**16):
        assert stats.kstest(values, "uniform").pvalue > 1e-3


def test_coin_is_exact_below_the_resolution_of_coarse_noise():
    function = RandomFunction(lambda theta, flag, noise: ([noise.coin(theta[0])], flag), 1)
    flags = np.ones(10**6, bool)
    for logit, calls in [(-800, 1), (-12.5, 40), (0.3, 1), (12.5, 40), (800, 1)]:
        successes = sum(function.draw(np.c_[logit], key, 0, flags)[0].sum() for key in range(calls))
        assert (
            stats.binomtest(int(successes), calls * len(flags), special.expit(logit)).pvalue > 1e-3
        )


def test_samplers_tuned_to_other_parameters_give_the_same_draws():
    function = compiled.get_random_function(am.MixedState(am.Gamma()))
    theta = np.array([np.full(5000, 0.5), np.full(5000, 3.0), np.linspace(-0.9, 2, 5000)])
    for_small = function.compile_sampler(theta[:, :100])
    for_large = function.compile_sampler(theta[:, -100:], shared_inputs=(0, 1), unused_outputs=(3,))
    assert for_small.fast_address != function.compile_sampler(theta[:, -100:]).fast_address
    assert_array_equal(for_small.draw(theta, 4)[0][:3], for_large.draw(theta, 4)[0][:3])
