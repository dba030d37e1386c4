"""Values computed in 25-digit arithmetic, and confirmed by quadrature of the joint density."""

import itertools

import numpy as np
import pytensor.tensor as pt
import pytest
from scipy.special import logsumexp

import automodels as am
from automodels.conditionals.numeric import compute_natural_parameters
from automodels.data.model_data import prepare_data

GAUSSIAN_FIELD = np.array([[0, 0.5, 1.2], [0.3, 0.8, 0], [0, 0.7, 0.4]])
BETA_FIELD = np.array([[0.2, 0.5, 0.7], [0.35, 0.6, 0.45], [0.55, 0.3, 0.8]])
FOUR_PARAMS = {"a": 0.6, "b": 3, "c": [0.5, -0.4]}
TEN_PARAMS = FOUR_PARAMS | {"d": [0.2, -0.25], "d_star": [-0.3, 0.15], "e": [-0.1, -0.05]}
BETA_PARAMS = {"a": 12, "b": 16, "d": [-1, -3]}


@pytest.mark.parametrize(
    ("model", "field", "params", "energy", "log_pseudolikelihood"),
    [
        (am.positive_gaussian(full=True), GAUSSIAN_FIELD, TEN_PARAMS, -5.03328, -11.10108905511040),
        (am.positive_gaussian(), GAUSSIAN_FIELD, FOUR_PARAMS, -4.91, -10.88620368571354),
        (am.cooperative_beta(), BETA_FIELD, BETA_PARAMS, -20.17577930491035, -12.30055773299894),
    ],
)
def test_numeric_and_symbolic_energy_and_pseudolikelihood(
    model, field, params, energy, log_pseudolikelihood
):
    tensors = {name: pt.as_tensor(np.asarray(value, float)) for name, value in params.items()}
    variable = pt.dmatrix()
    for method, value in [
        (model.energy, energy),
        (model.log_pseudolikelihood, log_pseudolikelihood),
    ]:
        expected = pytest.approx(value, abs=1e-10)
        assert method(field, params) == expected
        assert method(field, tensors).eval(mode="FAST_COMPILE") == expected
        assert method(variable, params).eval({variable: field}, mode="FAST_COMPILE") == expected


def test_swapping_the_cross_terms_or_the_axes_gives_the_known_wrong_values():
    model = am.positive_gaussian(full=True)
    swapped = TEN_PARAMS | {"d": TEN_PARAMS["d_star"], "d_star": TEN_PARAMS["d"]}
    assert model.log_pseudolikelihood(GAUSSIAN_FIELD, swapped) == pytest.approx(
        -10.43732587562493, abs=1e-10
    )
    assert model.log_pseudolikelihood(GAUSSIAN_FIELD.T, TEN_PARAMS) == pytest.approx(
        -12.03856845994047, abs=1e-10
    )


def test_natural_parameter_of_the_center_site():
    data = prepare_data(am.positive_gaussian(full=True).declaration, GAUSSIAN_FIELD)
    theta = compute_natural_parameters(data, data.structure.parameters.to_vector(TEN_PARAMS))
    np.testing.assert_allclose(theta[:, 1, 1], [0.412, 3.146], atol=1e-10)


def test_normalizing_constant_by_enumeration():
    # At this magnitude exp(-b x^2) equals its own integral over the half-line.
    magnitude = np.sqrt(-np.log(np.pi / 12) / 6)
    model = am.positive_gaussian()
    fields = magnitude * np.reshape(list(itertools.product([0, 1], repeat=9)), (-1, 3, 3))
    energies = [model.energy(field, FOUR_PARAMS) for field in fields]
    assert logsumexp(energies) == pytest.approx(6.175627534892365, abs=1e-10)
