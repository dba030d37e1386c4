import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import bernoulli

import automodels as am
from automodels.conditionals.numeric import compute_log_conditionals
from automodels.data import chunks
from automodels.data.model_data import prepare_data

FAMILIES = [
    am.Normal(),
    am.Gamma(),
    am.Beta(),
    am.Exponential(),
    am.Poisson(),
    am.Binomial(3),
    am.Categorical(3),
    am.TruncatedNormal(),
    am.MixedState(am.HalfNormal()),
    am.MixedState(am.Gamma()),
    am.MixedState(am.Beta(), atoms=[0, 1]),
]


def draw_independent_values(model, shape, rng):
    values = {}
    for name, family in model.family.items():
        theta = am.AutoModel(family).admissibility.find_interior_point()
        values[name] = family.quantile(rng.uniform(0.05, 0.95, shape), theta[:, None, None])
    return values


@given(
    st.sampled_from(FAMILIES),
    st.sampled_from(FAMILIES),
    st.sampled_from(["free", "torus"]),
    st.integers(0, 2**31),
)
def test_energy_differences_are_log_conditional_differences(first, second, boundary, seed):
    rng = np.random.default_rng(seed)
    model = am.AutoModel({"u": first, "v": second}, am.Lattice(8, boundary=boundary))
    parameters = model.admissibility.structure.parameters
    vector = model.admissibility.constrain_values(rng.normal(0, 0.3, parameters.size))
    params = parameters.to_dataset(vector)
    before = draw_independent_values(model, (3, 4), rng)
    replacement = draw_independent_values(model, (3, 4), rng)
    layer, row, column = rng.integers([2, 3, 4])
    after = {name: values.copy() for name, values in before.items()}
    after["uv"[layer]][row, column] = replacement["uv"[layer]][row, column]

    terms = [
        compute_log_conditionals(prepare_data(model.declaration, data), vector)
        for data in (before, after)
    ]
    assert model.energy(after, params) - model.energy(before, params) == pytest.approx(
        (terms[1] - terms[0])[layer, row, column], abs=1e-8
    )


@pytest.mark.parametrize("boundary", ["free", "torus", "fixed"])
def test_results_do_not_depend_on_the_chunk_size(boundary, monkeypatch):
    rng = np.random.default_rng(0)
    fields = np.maximum(rng.normal(size=(3, 61, 7)), 0)
    fields[rng.random(fields.shape) < 0.01] = np.nan
    outside = rng.random((61, 7)) < 0.05
    model = am.positive_gaussian(radius=2, boundary=boundary, isotropic=True)

    def compute_results():
        fit = model.fit(fields, outside=outside)
        return [
            *fit.summary().values.ravel(),
            model.log_pseudolikelihood(fields, fit.params, outside=outside),
        ]

    expected = compute_results()
    monkeypatch.setattr(chunks, "CHUNK_SITES", 8)
    monkeypatch.setattr(chunks, "LAZY_READ_SITES", 900)
    np.testing.assert_allclose(compute_results(), expected, rtol=1e-8)


def test_excluded_sites_have_no_edges():
    field = np.maximum(np.random.default_rng(1).normal(size=(6, 7)), 0)
    padded = np.pad(field, 2, constant_values=-9999)
    model, params = am.positive_gaussian(neighbors=8), {"a": 0.1, "b": 2, "c": 0.3}
    for quantity in (model.energy, model.log_pseudolikelihood):
        assert quantity(padded, params, outside=padded < 0) == pytest.approx(
            quantity(field, params)
        )


def test_centering_subtracts_the_independent_mean():
    rng = np.random.default_rng(2)
    height, z = rng.normal(size=(1, 9)), rng.integers(2, size=(1, 9))
    alpha = 0.3 + 0.8 * height
    excess = np.pad((z - expit(alpha))[0], 1)
    expected = bernoulli.logpmf(z, expit(alpha + 0.7 * (excess[:-2] + excess[2:]))).sum()
    model = am.autologistic(formula="1 + height", centered=True, isotropic=True)
    covariates = xr.Dataset({"height": (("y", "x"), height)})
    params = {"a": [0.3, 0.8], "c": 0.7}
    assert model.log_pseudolikelihood(z, params, covariates=covariates) == pytest.approx(expected)


def test_energy_rejects_missing_values():
    with pytest.raises(ValueError, match="needs every site"):
        am.autologistic().energy([[0, np.nan], [1, 1]], {"a": 0, "c": 1})
