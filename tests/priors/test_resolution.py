"""The user's priors by parameter name."""

import numpy as np
import pymc as pm
import pytest
from scipy import optimize, stats

import automodels as am
from automodels.data.groups import make_groups
from automodels.data.model_data import prepare_data
from automodels.estimation.problem import EstimationProblem
from automodels.pseudolikelihood.objective import PseudoLikelihood

MODEL = am.positive_gaussian()
RNG = np.random.default_rng(0)
FIELD = RNG.gamma(2, size=(7, 7)) * (RNG.random((7, 7)) < 0.6)


def resolve_prior(priors):
    model_data = prepare_data(MODEL.declaration, FIELD)
    return EstimationProblem(PseudoLikelihood(model_data, make_groups(model_data)), priors).prior


class ExtrasPrior:
    """The protocol of pymc-extras' Prior."""

    dims = ("direction",)

    def create_variable(self, name):
        return pm.Normal(name, [1, 2], 0.5, dims=self.dims)


@pytest.mark.parametrize(
    "prior",
    [
        am.Prior("Normal", mu=[1, 2], sigma=0.5),
        am.Prior("Normal", mu={"vertical": 2, "horizontal": 1}, sigma=0.5),
        pm.Normal.dist([1, 2], 0.5),
        ExtrasPrior(),
    ],
)
def test_the_map_is_a_stationary_point_of_the_density_by_scipy(prior):
    def compute_loss(vector):
        a, b, *c = vector
        total = MODEL.log_pseudolikelihood(FIELD, {"a": a, "b": b, "c": c})
        total += stats.laplace.logpdf(a, 5, 2) + stats.gamma.logpdf(b, 3, scale=0.1)
        return -total - stats.norm.logpdf(c, [1, 2], 0.5).sum()

    priors = {"a": pm.Laplace.dist(5, 2), "b": am.Prior("Gamma", alpha=3, beta=10), "c": prior}
    vector = MODEL.fit(FIELD, priors=priors).vector
    assert np.abs(optimize.approx_fprime(vector, compute_loss)).max() < 1e-3


def test_the_map_lies_in_the_support_of_the_prior():
    priors = {"b": am.Prior("Uniform", lower=2, upper=3), "c": pm.HalfNormal.dist(1)}
    lower, upper = resolve_prior(priors).bounds
    np.testing.assert_array_equal(lower, [-np.inf, 2, 0, 0])
    np.testing.assert_array_equal(upper, [np.inf, 3, np.inf, np.inf])
    params = MODEL.fit(FIELD, priors=priors).params
    assert params.b == pytest.approx(2)
    assert (params.c >= 0).all()


def test_the_printed_priors_are_the_ones_in_use():
    priors = resolve_prior({"c": am.Prior("Normal", mu=0, sigma=1)})
    _, b, c = priors.describe()
    assert c == "c ~ Normal(mu=0, sigma=1)"
    distribution = stats.t(
        4, *(float(part.split("=")[1]) for part in b.removesuffix(")").split(",")[1:])
    )
    a_on_b = priors.defaults.mixing[0, 0, 1]
    vectors = np.array([[-a_on_b * b, b, 0, 0] for b in (0.1, 0.9)])
    assert np.diff(priors.log_density(vectors)) == pytest.approx(
        np.diff(distribution.logpdf([0.1, 0.9])), 1e-3
    )


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"z": am.Prior("Normal")}, "unknown parameter 'z'"),
        ({"a": am.Prior("Gauss")}, "'Gauss', which is no distribution"),
        ({"a": am.Prior("Normal", sd=1)}, "has no argument 'sd'"),
        ({"a": am.Prior("Normal", sigma=-1)}, "sigma > 0"),
        ({"a": am.Prior("Poisson", mu=1)}, "continuous, univariate"),
        ({"a": 3}, "continuous, univariate"),
        ({"a": pm.Normal.dist(pm.Normal.dist())}, "random argument"),
        ({"c": am.Prior("Normal", mu=[1, 2, 3])}, r"shape \(3,\), but there are 2"),
        ({"c": am.Prior("Normal", mu={"up": 1})}, "has the labels"),
        ({"b": am.Prior("Uniform", lower=-2, upper=-1)}, "no admissible"),
        ("weak", "must be a dict"),
    ],
)
def test_invalid_priors_are_rejected(priors, message):
    with pytest.raises(ValueError, match=message):
        MODEL.fit(FIELD, priors=priors)
