"""The random variable of the parameter vector."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats

import automodels as am

MIXED = am.MixedState(am.HalfNormal())


@pytest.mark.parametrize(
    "model",
    [
        am.positive_gaussian(),
        am.AutoModel(MIXED, am.Lattice(), ["a", 2], [["c", "d"], ["d", 0]], isotropic=True),
    ],
)
def test_whitened_transform_inverts_and_has_the_stated_jacobian(model):
    field = np.maximum(np.random.default_rng(0).normal(0, 0.5, (10, 10)), 0)
    pymc_model = model.to_pymc(field)
    (variable,) = pymc_model.free_RVs
    transform, inputs = pymc_model.rvs_to_transforms[variable], variable.owner.inputs
    white = pt.dvector(shape=variable.type.shape)
    vector = transform.backward(white, *inputs)
    outputs = [vector, transform.log_jac_det(white, *inputs), transform.forward(vector, *inputs)]
    evaluate = pytensor.function([white], outputs, mode="FAST_COMPILE")

    point = np.random.default_rng(1).normal(0, 2, variable.type.shape)
    _, log_jacobian, restored = evaluate(point)
    steps = 1e-6 * np.eye(len(point))
    jacobian = [(evaluate(point + step)[0] - evaluate(point - step)[0]) / 2e-6 for step in steps]
    assert log_jacobian == pytest.approx(np.linalg.slogdet(jacobian).logabsdet, abs=1e-6)
    np.testing.assert_allclose(restored, point, atol=1e-8)


def test_density_is_the_prior_times_the_jacobian(field):
    model, point = am.positive_gaussian(full=True, isotropic=True), np.linspace(-1, 1, 6)
    with pm.Model() as pymc_model:
        model.prior_variables(field, dict.fromkeys(model.parameter_names, am.Prior("Normal")))
    (vector,) = pymc_model.replace_rvs_by_values(pymc_model.free_RVs)
    (white,) = pymc_model.value_vars
    np.testing.assert_allclose(pymc_model.initial_point()[white.name], 0, atol=1e-9)
    outputs = [pymc_model.logp(), vector, pt.jacobian(vector, white, vectorize=True)]
    log_density, values, jacobian = pytensor.function([white], outputs, mode="FAST_COMPILE")(point)
    expected = stats.norm.logpdf(values).sum() + np.linalg.slogdet(jacobian).logabsdet
    assert log_density == pytest.approx(expected)
