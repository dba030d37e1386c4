"""Inputs are aligned with the data, and results return to the order of the input."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr

import automodels as am

from .samples import (
    CHAIN,
    FIELDS,
    GRID,
    MODEL,
    SHUFFLED,
    SICK,
    TABLE,
    VALUES,
)


@pytest.mark.parametrize(
    ("graph", "data", "options"),
    [
        (CHAIN, SHUFFLED.z, {"covariates": {"u": SHUFFLED.u.values}}),
        (CHAIN, SHUFFLED.z, {"covariates": SHUFFLED, "outside": SHUFFLED.u.values > 1}),
        (CHAIN, SHUFFLED.z.values, {"covariates": SHUFFLED}),
        (
            am.Lattice(),
            GRID.T,
            {"covariates": {"u": np.random.default_rng(2).normal(size=(20, 20))}},
        ),
    ],
)
def test_labeled_and_unlabeled_inputs_of_ambiguous_order_are_rejected(graph, data, options):
    with pytest.raises(ValueError, match="give both with labels"):
        am.autologistic(graph=graph, formula="1 + u").fit(data, **options)


def test_labeled_and_unlabeled_inputs_in_the_same_order_are_accepted():
    model = am.autologistic(graph=CHAIN, formula="1 + u")
    expected = model.fit(SHUFFLED.z, covariates=SHUFFLED).vector
    np.testing.assert_allclose(
        model.fit(TABLE.z, covariates={"u": TABLE.u.values}).vector, expected
    )
    np.testing.assert_allclose(model.fit(TABLE.z.values, covariates=TABLE).vector, expected)


def test_parameter_tensors_follow_the_direction_of_the_data():
    field, a = FIELDS[0, ::-1], np.random.default_rng(0).normal(size=(24, 36))
    model = am.autologistic(formula="0 + a", neighbors=8)
    c = [0.1, 0.2, 0.7, -0.4]
    expected = model.log_pseudolikelihood(field, {"a": [1], "c": c}, covariates={"a": a})
    with pm.Model(coords={"y": field.y.values, "x": field.x.values}):
        params = {"a": pt.as_tensor(a), "c": c}
        potential = MODEL.potential("potential", field, params)
        observed = MODEL.observed("observed", field, params)
    assert potential.eval() == pytest.approx(expected)
    assert pm.logp(observed, field.values).sum().eval() == pytest.approx(expected)


def test_fill_has_the_input_order_and_impute_the_canonical_order():
    data = SICK.transpose("x", "time", "y").assign_attrs(units="1")
    fit = am.autologistic().fit(data)
    xr.testing.assert_identical(fit.fill(), data)
    assert fit.impute(draws=1, sweeps=2).dims == ("draw", "time", "y", "x")


def test_fill_keeps_the_input_order_of_graph_sites():
    rng = np.random.default_rng(2)
    graph = am.Graph.nearest_neighbors(rng.random((40, 2)), 3)
    data = xr.DataArray(rng.integers(2, size=(40, 9)) * 1.0, dims=("site", "time"), name="sick")
    data = data.assign_coords(site=rng.permutation(40))
    xr.testing.assert_identical(am.autologistic(graph=graph).fit(data).fill(), data)


def test_flat_site_indices_of_a_posterior_refer_to_the_input():
    data = FIELDS[:2].drop_isel(x=7)[:, ::-1].transpose("x", "field", "y")
    posterior = xr.Dataset({"a": (("chain", "draw"), [[0.0]]), "c": (("chain", "draw"), [[0.1]])})
    idata = xr.DataTree.from_dict({"posterior": posterior})
    observed = am.autologistic(isotropic=True).posterior_predictive(data, idata).observed_data
    assert observed.sizes["site"] == 2 * 24 * 33
    np.testing.assert_array_equal(observed["observed"], data.values.ravel()[observed.site])


def test_interaction_plot_has_the_direction_of_the_input():
    labeled, plain = (
        am.plots.interaction(MODEL.fit(data)).images[0].get_array()
        for data in (FIELDS[:, ::-1], VALUES[:, ::-1])
    )
    np.testing.assert_allclose(labeled, plain)
