"""The graphs of ordered models, against the numeric kernels and against enumeration."""

from itertools import product

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytensor.xtensor
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from pytensor.graph.traversal import ancestors

import automodels as am
from automodels.conditionals.numeric import compute_log_conditionals
from automodels.data.model_data import prepare_data
from automodels.symbolic.row_likelihood import MIN_KERNEL_ROWS

RNG = np.random.default_rng(0)
OPTIONS = {"parent_covariates": ["u"], "root_class": True}
GRAPHS = {
    "lattice": am.MultiscaleLattice(2, regimes=[("nearest", 0, [0.4, 0.9])], **OPTIONS),
    "graph": am.OrderedGraph(RNG.random((12, 2)), 3, regimes=[("parents", 0, [0.4])], **OPTIONS),
}
KRIGED_GRAPH = am.OrderedGraph(
    RNG.random((12, 2)),
    correlation=(0.99, 2.0),
    regional_weights=np.ones(12),
    regimes=[("region", 0, [0.3]), ("parents", 0, [0.4])],
    has_nested_regimes=True,
)
SHAPES = {"lattice": (5, 6), "graph": (12,)}


def evaluate_graph(expression, inputs=None):
    return expression.eval(inputs, mode="FAST_COMPILE")


def make_case(kind, time_count=4):
    """Return a model with every kind of term, its data, keywords and admissible parameters."""
    rng, shape = np.random.default_rng(1), SHAPES[kind]
    model = am.AutoModel(
        am.Hurdle(am.Gamma()),
        GRAPHS[kind],
        alpha=["a ~ 1 + u", "b", "s"],
        beta=[["c", "d", 0], [0.2, 0, 0], [0, 0, 0]],
        previous=[["p", 0, 0], [0, 0, 0], ["q", 0, 0]],
        previous_neighbors=[["r", 0, 0], [0, 0, 0], [0, 0, 0]],
    )
    values = rng.gamma(2, size=(time_count, *shape)) * (rng.random((time_count, *shape)) < 0.6)
    outside = np.arange(np.prod(shape)).reshape(shape) == 7
    keywords = {"covariates": {"u": rng.normal(size=shape)}, "outside": outside}
    parameters = prepare_data(model.declaration, values, **keywords).structure.parameters
    params = {item.name: rng.uniform(0.1, 1, item.size) for item in parameters}
    return model, values, keywords, params


@pytest.mark.parametrize("kind", GRAPHS)
def test_tensors_give_the_numeric_likelihood(kind):
    model, values, keywords, params = make_case(kind)
    tensors = {name: pt.as_tensor(value) for name, value in params.items()}
    expected = model.energy(values, params, **keywords)
    assert_allclose(evaluate_graph(model.energy(values, tensors, **keywords)), expected)
    field = pt.tensor(shape=values.shape)
    energy = model.energy(field, params, **keywords)
    assert_allclose(evaluate_graph(energy, {field: values}), expected)

    values.reshape(len(values), -1)[[1, 2], [3, 8]] = np.nan
    expected = model.log_pseudolikelihood(values, params, **keywords)
    for data, inputs in [(values, None), (field, {field: values})]:
        actual = model.log_pseudolikelihood(data, tensors, **keywords)
        assert_allclose(evaluate_graph(actual, inputs), expected)
    assert np.isnan(evaluate_graph(energy, {field: values}))
    with pytest.raises(am.InputError, match="every site's value"):
        model.energy(values, tensors, **keywords)


@pytest.mark.parametrize("kind", GRAPHS)
def test_parameters_vary_by_time_and_site(kind):
    model, values, keywords, params = make_case(kind)
    data = prepare_data(model.declaration, values, **keywords)
    others = {**params, "c": params["c"] - 1, "s": 2}
    first, second = (
        compute_log_conditionals(data, data.structure.parameters.to_vector(item))[0]
        for item in (params, others)
    )
    for shape in (values.shape, values.shape[1:], (len(values), *[1] * len(SHAPES[kind]))):
        mask = RNG.random(shape) < 0.5
        varying = {name: np.where(mask[..., None], params[name], others[name]) for name in "cs"}
        actual = model.energy(
            values, params | varying | {"p": pt.as_tensor(params["p"])}, **keywords
        )
        assert_allclose(evaluate_graph(actual), np.nansum(np.where(mask, first, second)))


def test_tensors_with_signed_weights_and_nested_regimes():
    model = am.AutoModel(am.Bernoulli(), KRIGED_GRAPH, previous=[["p"]])
    values = 1.0 * (RNG.random((40, 12)) < 0.5)
    params = model.fit(values, priors={}).params
    actual = evaluate_graph(model.energy(pt.as_tensor(values), params))
    assert_allclose(actual, model.energy(values, params))


def test_values_may_be_scalars_lists_or_labeled():
    model = am.AutoModel(am.Bernoulli(), am.MultiscaleLattice(2), isotropic=True)
    values, labels = RNG.random((6, 6)) < 0.5, list(model.graph.class_labels)
    expected = model.energy(values, {"a": [0.1, 0.2, 0.3], "c": 0.5})
    by_label = dict(zip(labels[::-1], [0.3, 0.2, 0.1], strict=True))
    for a in (
        [0.1, 0.2, 0.3],
        [0.1, pt.as_tensor(np.float64(0.2)), 0.3],
        by_label,
        xr.DataArray(list(by_label.values()), {"site_class": list(by_label)}),
        pytensor.xtensor.as_xtensor(pt.as_tensor([0.1, 0.2, 0.3]), dims=("site_class",)),
    ):
        actual = model.energy(values, {"a": a, "c": pt.as_tensor(0.5)})
        assert_allclose(actual.eval(mode=pytensor.Mode("py", "fast_compile")), expected)
    with pytest.raises(am.InputError, match="needs one for each"):
        model.energy(values, {"a": pt.ones(2), "c": 0})


def test_the_density_of_a_tensor_field_sums_to_one():
    graph = am.MultiscaleLattice(2, regimes=[("nearest", 0, [0.7])])
    model, field = am.AutoModel(am.Bernoulli(), graph, isotropic=True), pt.tensor(shape=(2, 3))
    energy = model.energy(field, {"a": np.linspace(-1, 1, 6), "c": np.linspace(2, -1, 6)})
    function = pytensor.function([field], energy, mode="FAST_COMPILE")
    fields = np.reshape(list(product([0.0, 1.0], repeat=6)), (-1, 2, 3))
    assert_allclose(np.exp(list(map(function, fields))).sum(), 1)


def test_the_kernel_and_the_field_have_numerical_derivatives():
    model = am.AutoModel(am.Normal(), am.MultiscaleLattice(3), isotropic=True)
    values, c, field = RNG.normal(size=(50, 50)), pt.dvector(), pt.tensor(shape=(50, 50))
    assert values.size > MIN_KERNEL_ROWS
    point, direction = np.linspace(0, 0.4, 5), RNG.normal(size=values.shape)

    def compute_energy(data, c):
        return model.energy(data, {"a": 0.1, "b": -0.6, "c": c})

    # The energy is quadratic in both, so that central differences are exact.
    energies = [compute_energy(values, point + step * np.eye(5)[3]) for step in (-1, 0, 1)]
    first = pytensor.grad(compute_energy(values, c), c)[3]
    actual = evaluate_graph(pt.stack([first, pytensor.grad(first, c)[3]]), {c: point})
    assert_allclose(actual, np.array([[-0.5, 0, 0.5], [1, -2, 1]]) @ energies)
    gradient = evaluate_graph(pytensor.grad(compute_energy(field, point), field), {field: values})
    difference = compute_energy(values + direction, point) - compute_energy(
        values - direction, point
    )
    assert_allclose(np.vdot(gradient, direction), difference / 2)


@pytest.mark.parametrize("data", [RNG.normal(size=(16, 16)), pt.tensor(shape=(16, 16))])
def test_the_size_of_the_graph_is_independent_of_the_classes(data):
    def count_variables(levels):
        model = am.AutoModel(am.Normal(), am.MultiscaleLattice(levels))
        params = {name: pt.dvector() for name in model.parameter_names}
        return len(list(ancestors([model.energy(data, params)])))

    assert count_variables(2) == count_variables(8)
