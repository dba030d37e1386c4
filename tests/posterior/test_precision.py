"""Results under PyTensor's floatX="float32", against NumPy and against float64."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import automodels as am
from automodels.compiler.elementwise import ElementwiseFunction

MODEL = am.positive_gaussian()
FIELD = np.maximum(np.random.default_rng(0).normal(size=(16, 16)), 0)
PARAMS = {"a": -0.1, "b": 0.7, "c": [0.1, 0.3]}
FAST_OPTIONS = {"draws": 10, "tune": 10, "random_seed": 1, "quiet": True}
FAST_OPTIONS["compute_convergence_checks"] = False
INTERPRETED = {"mode": "FAST_COMPILE"}


@pytest.fixture
def float32():
    with pytensor.config.change_flags(floatX="float32"):
        yield
        assert pytensor.config.floatX == "float32"


def test_sample_gives_the_same_draws():
    with pytensor.config.change_flags(floatX="float32"):
        actual = MODEL.sample(FIELD, **FAST_OPTIONS)
        assert pytensor.config.floatX == "float32"
    np.testing.assert_array_equal(
        actual.posterior.b, MODEL.sample(FIELD, **FAST_OPTIONS).posterior.b
    )


@pytest.mark.parametrize("quantity", ["energy", "log_pseudolikelihood"])
def test_symbolic_values_have_double_precision(float32, quantity):
    evaluate = getattr(MODEL, quantity)
    for data, params in [
        (pt.as_tensor(FIELD), PARAMS),
        (FIELD, PARAMS | {"b": pt.as_tensor(np.array(0.7))}),
    ]:
        actual = evaluate(data, params).eval(**INTERPRETED)
        assert actual == pytest.approx(evaluate(FIELD, PARAMS), rel=1e-12)


def build_model(kind):
    if kind == "to_pymc":
        return MODEL.to_pymc(FIELD)
    with pm.Model() as model:
        if kind == "potential":
            MODEL.potential("field", FIELD, MODEL.admissible_variables())
        else:
            MODEL.observed("field", FIELD, MODEL.prior_variables(FIELD), sweeps=2)
    return model


@pytest.mark.parametrize("kind", ["to_pymc", "potential", "observed"])
def test_pymc_models_have_the_same_density_and_gradient(kind):
    def evaluate_density(dtype):
        with pytensor.config.change_flags(floatX=dtype):
            function = build_model(kind).logp_dlogp_function(ravel_inputs=True, **INTERPRETED)
            return function(np.array([0.5, -0.25, 0.125, 1], dtype), extra_vars={})

    (value, gradient), (expected_value, expected_gradient) = map(
        evaluate_density, ["float32", "float64"]
    )
    # Only the free variable is float32. Rounding it by eps moves the gradient by at most eps times
    # the curvature, which is of the order of the number of sites.
    tolerance = FIELD.size * float(np.finfo("float32").eps)
    assert value == pytest.approx(expected_value, abs=tolerance)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=0, atol=tolerance)


def test_a_posterior_that_float32_cannot_resolve_is_rejected(float32):
    data = 1e5 + np.random.default_rng(0).normal(size=(30, 30))
    with pytest.raises(ValueError, match="floatX=float32 rounds the parameters"):
        am.autonormal().to_pymc(data)


def test_pymc_samples_an_embedded_model(float32):
    with build_model("observed"):
        idata = pm.sample(chains=1, compile_kwargs=INTERPRETED, **FAST_OPTIONS)
        predictive = pm.sample_posterior_predictive(
            idata, compile_kwargs=INTERPRETED, progressbar=False, random_seed=1
        )
    assert idata.posterior.b.std() > 0
    assert (predictive.posterior_predictive.field >= 0).all()


def test_constants_in_a_formula_have_double_precision(float32):
    formula = ElementwiseFunction(lambda inputs: [inputs[0] + pt.log(2 * np.pi)], 1)
    assert formula([[0.0]]).item() == pytest.approx(np.log(2 * np.pi), rel=1e-15)
