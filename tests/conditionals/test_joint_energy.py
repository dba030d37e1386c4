"""The batched energy and the field distribution, against the energy of single data sets."""

import numpy as np
import pytest
from scipy import optimize

import automodels as am
from automodels.conditionals.field_distribution import build_field_distribution
from automodels.conditionals.joint_energy import JointEnergy
from automodels.conditionals.numeric import compute_energy, compute_natural_parameters
from automodels.data.model_data import prepare_data

RNG = np.random.default_rng(0)
FIELDS = RNG.integers(2, size=(3, 5, 6))
EXCLUDED_MASK = RNG.random((5, 6)) < 0.2
HEIGHT = np.where(EXCLUDED_MASK, np.nan, RNG.normal(size=(5, 6)))


@pytest.fixture(params=[(c, f) for c in (False, True) for f in (None, "1 + height")], ids=str)
def data(request):
    centered, formula = request.param
    declaration = am.autologistic(formula=formula, centered=centered).declaration
    covariates = formula and {"height": HEIGHT}
    return prepare_data(declaration, FIELDS, covariates=covariates, outside=EXCLUDED_MASK)


def test_value_difference_and_gradient_agree_with_the_chunked_energy(data):
    energy = JointEnergy(data)
    start, end = np.random.default_rng(1).normal(size=(2, data.structure.parameters.size))
    statistics = energy.evaluate_statistics(data.load_values().reshape(1, 1, len(FIELDS), -1))
    assert energy.compute_value(statistics, start) == pytest.approx(compute_energy(data, start))
    assert energy.compute_difference(statistics, start, end) == pytest.approx(
        compute_energy(data, end) - compute_energy(data, start)
    )
    gradient = energy.compute_gradient(statistics, energy.compute_alpha_jacobian(start))
    expected = optimize.approx_fprime(start, lambda vector: compute_energy(data, vector))
    np.testing.assert_allclose(gradient[0], expected, atol=1e-4)


def test_field_distribution_has_the_natural_parameters_of_the_data(data):
    vector = np.random.default_rng(2).normal(size=data.structure.parameters.size)
    distribution = build_field_distribution(data, vector)
    statistics = np.nan_to_num(data.load_values()).reshape(1, len(FIELDS), -1)
    theta = (distribution.alpha + distribution.compute_neighbor_term(statistics)).reshape(
        FIELDS.shape
    )
    assert np.isfinite(theta).all()
    expected = compute_natural_parameters(data, vector)[0]
    np.testing.assert_allclose(theta[:, ~EXCLUDED_MASK], expected[:, ~EXCLUDED_MASK])
