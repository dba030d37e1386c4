"""The transform onto a non-convex admissible set, on arrays and as a graph."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.posterior.graphs import TransformGraph

EXPONENTIAL = am.autoexponential(centered=True, isotropic=True)


@pytest.mark.parametrize(
    "model",
    [
        EXPONENTIAL,
        am.cooperative_beta(centered=True),
        am.full_beta(centered=True),
        am.autoexponential(centered=True, formula="1 + u"),
        am.positive_gaussian(full=True, centered=True),
    ],
)
def test_transform_is_a_bijection_onto_the_set(model):
    rng = np.random.default_rng(0)
    covariates = {"u": rng.random((9, 9))} if model.declaration.formulas else None
    model_data = prepare_data(model.declaration, rng.random((9, 9)), covariates=covariates)
    admissible_set = model_data.admissible_set
    transform = admissible_set.transform
    assert not admissible_set.is_convex
    assert not transform.needs_rejection
    inputs = rng.normal(size=(200, admissible_set.size))
    vectors, log_jacobians = transform.constrain_values(inputs)
    assert (admissible_set.compute_slacks(vectors) > 0).all()
    np.testing.assert_allclose(transform.unconstrain_values(vectors), inputs, atol=1e-7)

    others = vectors * rng.uniform(0.7, 1.4, vectors.shape)
    others = others[(admissible_set.compute_slacks(others) > 0).all(axis=1)]
    np.testing.assert_allclose(
        transform.constrain_values(transform.unconstrain_values(others))[0], others
    )

    steps = 1e-6 * np.eye(admissible_set.size)
    low, high = (transform.constrain_values(inputs[0] + sign * steps) for sign in (-1, 1))
    jacobian = (high[0] - low[0]).T / 2e-6
    np.testing.assert_allclose(transform.compute_jacobian(inputs[0]), jacobian, atol=1e-6)
    assert np.linalg.slogdet(jacobian).logabsdet == pytest.approx(log_jacobians[0], abs=1e-5)
    vector, log_jacobian = TransformGraph(admissible_set)(
        symbol := pt.tensor(shape=(admissible_set.size,))
    )
    outputs = pytensor.function(
        [symbol], [vector, pt.grad(log_jacobian, symbol)], mode="FAST_COMPILE"
    )(inputs[0])
    np.testing.assert_allclose(outputs, [vectors[0], (high[1] - low[1]) / 2e-6], atol=1e-6)


def test_density_is_zero_outside_a_set_that_excludes_independence():
    model_data = prepare_data(EXPONENTIAL.declaration, np.ones((6, 6)))
    admissible_set = model_data.admissible_set.with_bounds([-np.inf, -5], [np.inf, -0.25])
    vector, log_jacobian = TransformGraph(admissible_set)(inputs := pt.tensor(shape=(2,)))
    function = pytensor.function(
        [inputs], [vector, log_jacobian, pt.grad(log_jacobian, inputs)], mode="FAST_COMPILE"
    )
    for (a, c), is_interior in {(2, -0.9): True, (2, -1.1): False, (0.9, -0.3): False}.items():
        mapped, log_density, _ = function(admissible_set.unconstrain_values(np.array([a, c])))
        np.testing.assert_allclose(mapped, [a, c])
        assert np.isfinite(log_density) == is_interior
