"""The likelihood term against the numeric pseudo-likelihood."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.posterior.calibration import Adjustment
from automodels.posterior.likelihood_term import LikelihoodTerm
from automodels.posterior.pseudoposterior import prepare_posterior

MODEL = am.positive_gaussian()
EXPONENTIAL = am.autoexponential(centered=True, isotropic=True)


@pytest.mark.parametrize("uses_rows", [False, True])
def test_adjusted_term_matches_the_numeric_pseudolikelihood(field, uses_rows):
    data, rng = prepare_data(MODEL.declaration, field), np.random.default_rng(0)
    reference = np.array([0.6, 3, 0.5, 0.5])
    matrix, coefficients = rng.random((4, 4)), rng.random(4)
    rows = prepare_posterior(data, None, "pseudo").likelihood_term.rows if uses_rows else ()
    term = LikelihoodTerm(data, Adjustment(reference, matrix, coefficients), rows)
    with pm.Model():
        total = term.build_graph(vector := pt.dvector(shape=(4,)))
    actual, expected = [], []
    for step in rng.normal(0, 0.1, (3, 4)):
        a, b, *c = reference + matrix @ step
        plain = MODEL.log_pseudolikelihood(field, {"a": a, "b": b, "c": c})
        expected.append(plain + coefficients @ step)
        actual.append(total.eval({vector: reference + step}, mode="FAST_COMPILE"))
    # The rows omit the base measure, which is a constant.
    np.testing.assert_allclose(np.diff(actual), np.diff(expected))


def test_potential_is_minus_infinity_outside_a_non_convex_set():
    with pm.Model() as model:
        EXPONENTIAL.potential("field", np.ones((5, 5)), {"a": 2.0, "c": pm.Flat("c")})
    function = pytensor.function(
        model.value_vars, [model.logp(), model.dlogp()], mode="FAST_COMPILE"
    )
    assert function(-0.9)[0] == pytest.approx(
        EXPONENTIAL.log_pseudolikelihood(np.ones((5, 5)), {"a": 2.0, "c": -0.9})
    )
    assert function(-1.1)[0] == -np.inf
