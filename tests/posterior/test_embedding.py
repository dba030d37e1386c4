"""Potentials and admissible variables in the user's PyMC model."""

import numpy as np
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest

import automodels as am
from automodels.conditionals.numeric import compute_log_pseudolikelihood
from automodels.data.model_data import prepare_data

from .helpers import FIELD, MODEL, PARAMS, RNG, evaluate_graph


def test_potential_is_minus_infinity_outside_the_admissible_set():
    model, b, e = am.positive_gaussian(full=True), pt.dscalar(), pt.dscalar()
    params = PARAMS | {"d": -0.5, "d_star": 0.1}
    with pm.Model():
        potential = model.potential("field", FIELD, params | {"b": b, "e": e})
    for point in [(3, -0.1), (3, 0), (3, 1e-6), (0.99, -5)]:
        numbers = params | dict(zip("be", point, strict=True))
        expected = (
            model.log_pseudolikelihood(FIELD, numbers) if model.is_admissible(numbers) else -np.inf
        )
        assert evaluate_graph(potential, dict(zip((b, e), point, strict=True))) == pytest.approx(
            expected
        )


def test_blocks_have_separate_parameters_and_neighbors_across_borders():
    model, counts = am.autopoisson(), RNG.poisson(2, (9, 13))
    vectors = -RNG.random((2, 3, 3))
    with pm.Model():
        params = {"a": vectors[..., 0], "c": vectors[..., 1:]}
        potential = model.potential("field", counts, params, blocks=4)
    rows, columns = np.indices(counts.shape) // 4
    model_data = prepare_data(model.declaration, counts)
    expected = sum(
        compute_log_pseudolikelihood(
            model_data.with_likelihood_mask((rows == i) & (columns == j)), vectors[i, j]
        )
        for i, j in np.ndindex(2, 3)
    )
    assert evaluate_graph(potential) == pytest.approx(expected)


def test_tensors_with_named_dimensions_are_aligned_by_name():
    a = RNG.normal(size=9)
    with pm.Model():
        c = pmd.as_xtensor(np.array(PARAMS["c"]), dims=["direction"])
        named = MODEL.potential(
            "named", FIELD, PARAMS | {"a": pmd.as_xtensor(a, dims=["y"]), "c": c}
        )
        plain = MODEL.potential("plain", FIELD, PARAMS | {"a": a[:, None]})
    assert evaluate_graph(named) == pytest.approx(evaluate_graph(plain))


@pytest.mark.parametrize("model", [am.full_beta(), am.autonormal(), am.gamma_gaussian()])
def test_admissible_variables_are_admissible(model):
    with pm.Model(coords={"block": range(20)}) as user_model:
        params = model.admissible_variables(dims="block")
    draws = pm.draw(list(params.values()), random_seed=1, mode="FAST_COMPILE")
    assert all(
        model.is_admissible(dict(zip(params, values, strict=True)))
        for values in zip(*draws, strict=True)
    )
    assert all(user_model.named_vars_to_dims[name][0] == "block" for name in params)
