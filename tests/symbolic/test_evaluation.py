"""The PyTensor graphs against the NumPy conditionals."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
import xarray as xr

import automodels as am
from automodels.symbolic import row_likelihood

FIELD = np.array([[0, 0.5, 1.2], [0.3, 0.8, 0], [0, 0.7, 0.4]])
FOUR_PARAMS = {"a": 0.6, "b": 3, "c": [0.5, -0.4]}
TEN_PARAMS = FOUR_PARAMS | {"d": [0.2, -0.25], "d_star": [-0.3, 0.15], "e": [-0.1, -0.05]}
RNG = np.random.default_rng(0)


def evaluate_graph(expression, inputs=None):
    return expression.eval(inputs, mode="FAST_COMPILE")


def to_tensors(params):
    return {name: pt.as_tensor(np.asarray(value, float)) for name, value in params.items()}


def draw_mixed_values(*shape):
    return np.abs(RNG.normal(size=shape)) * (RNG.random(shape) < 0.6)


def add_missing_values(values):
    return np.where(RNG.random(np.shape(values)) < 0.06, np.nan, values)


def make_weighted_graph():
    weights = np.triu(RNG.random((12, 12)) * (RNG.random((12, 12)) < 0.3), 1)
    return am.Graph(weights + weights.T)


CASES = {
    "torus": (
        am.positive_gaussian(full=True, boundary="torus"),
        draw_mixed_values(2, 5, 4),
        TEN_PARAMS,
        {},
    ),
    "fixed": (
        am.positive_gaussian(neighbors=8, boundary="fixed"),
        draw_mixed_values(6, 7),
        FOUR_PARAMS | {"c": 0.2},
        {},
    ),
    "outside": (
        am.positive_gaussian(full=True),
        draw_mixed_values(6, 7),
        TEN_PARAMS,
        {"outside": RNG.random((6, 7)) < 0.2},
    ),
    "graph": (
        am.autopoisson(graph=make_weighted_graph()),
        RNG.poisson(2, (3, 12)),
        {"a": 1, "c": -0.3},
        {},
    ),
    "centered": (
        am.autologistic(formula="1 + height", centered=True),
        RNG.integers(2, size=(6, 7)),
        {"a": [0.3, -0.8], "c": [0.5, 0.2]},
        {"covariates": {"height": RNG.normal(size=(6, 7))}, "outside": RNG.random((6, 7)) < 0.1},
    ),
    "previous": (
        am.positive_gaussian(previous=[["p", 0], [0, 0]], previous_neighbors=[["q", 0], [0, 0]]),
        draw_mixed_values(4, 5, 6),
        FOUR_PARAMS | {"p": 0.7, "q": [0.1, 0.2, -0.3, 0.4]},
        {},
    ),
    "layers": (
        am.gamma_gaussian(neighbors=4),
        {"x": RNG.gamma(2, size=(5, 6)), "y": RNG.normal(size=(5, 6))},
        {"a1": 3, "a2": 1, "a3": 0.2, "a4": -2, "b11": 0.1, "b12": 0.5, "b21": 0.1, "b22": 0.3}
        | {"c": -0.1, "h": [0.1, -0.2]},
        {},
    ),
}


def map_layers(function, data):
    return (
        {key: function(x) for key, x in data.items()} if isinstance(data, dict) else function(data)
    )


@pytest.mark.parametrize("case", CASES)
def test_graphs_agree_with_the_numeric_conditionals(case):
    model, data, params, extras = CASES[case]
    incomplete_extras = dict(extras)
    if "covariates" in extras:
        incomplete_extras["covariates"] = map_layers(add_missing_values, extras["covariates"])
    for method, fields, keywords in [
        (model.energy, data, extras),
        (model.log_pseudolikelihood, map_layers(add_missing_values, data), incomplete_extras),
    ]:
        expected = pytest.approx(method(fields, params, **keywords), abs=1e-9)
        assert evaluate_graph(method(fields, to_tensors(params), **keywords)) == expected
        assert (
            evaluate_graph(method(map_layers(pt.as_tensor, fields), params, **keywords)) == expected
        )


def test_parameters_may_vary_by_field():
    model, data = am.autopoisson(), RNG.poisson(2, (2, 3, 5, 6))
    a, c = RNG.normal(size=3), -RNG.random((2, 2))
    expected = sum(
        model.log_pseudolikelihood(data[i, j], {"a": a[j], "c": c[i]}) for i, j in np.ndindex(2, 3)
    )
    params = to_tensors({"a": a[:, None, None], "c": c[:, None, None, None]})
    assert evaluate_graph(model.log_pseudolikelihood(data, params)) == pytest.approx(expected)


def test_an_intercept_that_varies_by_site_is_a_covariate():
    data, height = add_missing_values(draw_mixed_values(6, 7)), RNG.normal(size=(6, 7))
    expected = am.positive_gaussian(formula="1 + height").log_pseudolikelihood(
        data, FOUR_PARAMS | {"a": [0.2, 0.7]}, covariates={"height": height}
    )
    by_label = xr.DataArray(0.2 + 0.7 * height.T, dims=["x", "y"])
    for a in (pt.as_tensor(0.2 + 0.7 * height), by_label):
        total = am.positive_gaussian().log_pseudolikelihood(
            data, to_tensors(FOUR_PARAMS) | {"a": a}
        )
        assert evaluate_graph(total) == pytest.approx(expected)


def test_interactions_that_vary_by_site_define_a_joint_distribution():
    model, data, c = am.autologistic(), RNG.integers(2, size=(3, 4)), RNG.normal(size=(3, 4, 2))
    field, params = pt.dmatrix(), to_tensors({"a": 0.3, "c": c})
    energy = pytensor.function([field], model.energy(field, params), mode="FAST_COMPILE")
    expected_energy = 0.3 * data.sum()
    expected_energy += ((c[:, 1:, 0] + c[:, :-1, 0]) / 2 * data[:, 1:] * data[:, :-1]).sum()
    expected_energy += ((c[1:, :, 1] + c[:-1, :, 1]) / 2 * data[1:] * data[:-1]).sum()
    assert energy(data) == pytest.approx(expected_energy)
    flips = np.eye(12).reshape(12, 3, 4)
    expected = sum(-np.logaddexp(0, energy(abs(data - flip)) - expected_energy) for flip in flips)
    assert evaluate_graph(model.log_pseudolikelihood(data, params)) == pytest.approx(expected)


def test_graph_of_a_tabulated_model_has_no_site_arrays():
    total = am.positive_gaussian().log_pseudolikelihood(
        draw_mixed_values(64, 64), to_tensors(FOUR_PARAMS)
    )
    shared = pytensor.graph.traversal.graph_inputs([total])
    assert max(value.get_value().size for value in shared if hasattr(value, "get_value")) <= 27


def test_the_kernel_gives_the_value_and_two_derivatives_of_the_plain_graph(monkeypatch):
    model, data, vector = am.cooperative_beta(), RNG.beta(3, 4, (20, 20)), pt.dvector()
    results = []
    for rows in (10**9, 1):
        monkeypatch.setattr(row_likelihood, "MIN_KERNEL_ROWS", rows)
        monkeypatch.setattr(row_likelihood, "CHUNK_ROWS", 150)
        total = model.log_pseudolikelihood(data, {"a": vector[0], "b": vector[1], "d": vector[2:]})
        gradient = pytensor.grad(total, vector)
        outputs = pt.concatenate([total[None], gradient, pytensor.grad(gradient[2] ** 2, vector)])
        results.append(evaluate_graph(outputs, {vector: [3, 4, -0.5, -0.2]}))
    np.testing.assert_allclose(*results, rtol=1e-9)


def test_gradient_is_finite_with_missing_values():
    model, data, b = (
        am.positive_gaussian(full=True),
        add_missing_values(draw_mixed_values(6, 7)),
        pt.dmatrix(),
    )
    gradient = pytensor.grad(model.log_pseudolikelihood(data, TEN_PARAMS | {"b": b}), b)
    assert np.isfinite(evaluate_graph(gradient, {b: np.where(np.isnan(data), -1.0, 3.0)})).all()


def test_tensor_outside_the_support_has_zero_density():
    assert (
        evaluate_graph(
            am.positive_gaussian().log_pseudolikelihood(pt.as_tensor(-FIELD), FOUR_PARAMS)
        )
        == -np.inf
    )


@pytest.mark.parametrize(
    ("data", "changes", "message"),
    [
        (FIELD, {"c": pt.ones(3)}, "last axis of 'c' has 3 values"),
        (FIELD, {"a": pt.ones((2, 3))}, r"'a' has shape \(2, 3\), which does not broadcast"),
        (FIELD, {"z": pt.ones(())}, "unknown parameter 'z'"),
        (-FIELD, {"a": pt.ones(())}, "contains -0.5 at y=0, x=1"),
        (np.where(FIELD > 1, np.nan, FIELD), {"a": pt.ones(())}, "needs every site's value"),
    ],
)
def test_invalid_input_is_rejected(data, changes, message):
    with pytest.raises(ValueError, match=message):
        am.positive_gaussian().energy(data, FOUR_PARAMS | changes)


def test_rows_that_exceed_memory_are_rejected_before_reading():
    huge = np.broadcast_to(0.5, (10**5, 2000, 2000))
    with pytest.raises(ValueError, match="a row for every site"):
        am.cooperative_beta().to_pymc(huge)
    with pytest.raises(ValueError, match="a row for every site"):
        am.cooperative_beta().log_pseudolikelihood(huge, to_tensors({"a": 1, "b": 1, "d": -1}))
