"""The entry point of estimation: batches, input types and invalid requests."""

import numpy as np
import pytest
import xarray as xr

import automodels as am
from automodels.estimation import fitting


@pytest.mark.parametrize("model", [am.positive_gaussian(), am.positive_gaussian(full=True)])
def test_by_equals_separate_fits_also_in_batches(model, fields, monkeypatch):
    monkeypatch.setattr(fitting, "BATCH_BYTES", 300_000)
    batched = model.fit(fields.transpose("x", "draw", "y"), by="draw")
    for draw in (0, 5):
        single = model.fit(fields[draw])
        xr.testing.assert_allclose(batched.params.isel(draw=draw), single.params, atol=1e-6)
        xr.testing.assert_allclose(batched.stderr.isel(draw=draw), single.stderr, rtol=1e-3)


@pytest.mark.parametrize("likelihood", ["exact", "coding"])
def test_batches_do_not_change_the_other_likelihoods(likelihood, monkeypatch):
    model = am.autonormal(centered=False)
    data = np.random.default_rng(0).normal(size=(3, 12, 12)) * [[[1]], [[2]], [[3]]]
    monkeypatch.setattr(fitting, "BATCH_BYTES", 1)
    table = model.fit(data, by="field", likelihood=likelihood).summary()
    for index, field in enumerate(data):
        expected = model.fit(field, likelihood=likelihood).summary()
        np.testing.assert_allclose(table.loc[index], expected, rtol=1e-6)


def test_an_unknown_likelihood_is_rejected(fields):
    with pytest.raises(ValueError, match=r"likelihood='full'.*'pseudo', 'exact' or 'coding'"):
        am.positive_gaussian().fit(fields, likelihood="full")


@pytest.mark.parametrize("convert", [np.asfortranarray, np.float32, np.ndarray.tolist])
def test_array_types(fields, convert):
    model, x = am.positive_gaussian(), fields[0].values
    np.testing.assert_allclose(model.fit(convert(x)).vector, model.fit(x).vector, rtol=1e-5)


def test_labeled_data_is_aligned_to_the_graph():
    rng = np.random.default_rng(3)
    labels = [f"s{n}" for n in range(300)]
    graph = am.Graph.from_edges(list(zip(labels[:-1], labels[1:], strict=True)))
    model = am.autologistic(graph=graph, formula="1 + height")
    height = xr.DataArray(rng.normal(size=300), {"site": labels})
    z = model.simulate(
        {"a": [-1, 1], "c": 1}, covariates={"height": height}, sweeps=30, random_seed=0
    )
    shuffled = model.fit(
        z[rng.permutation(300)].to_series(),
        covariates=height[rng.permutation(300)].to_dataframe("height"),
    )
    np.testing.assert_allclose(shuffled.vector, model.fit(z, covariates={"height": height}).vector)


@pytest.mark.parametrize(
    ("value", "message"),
    [(-0.5, r"-0.5 at y=3, x=7"), (np.inf, r"inf at y=3, x=7"), (-9999, "missing values as NaN")],
)
def test_values_outside_the_support_are_named(fields, value, message):
    x = fields[0].values.copy()
    x[3, 7] = value
    with pytest.raises(ValueError, match=message):
        am.positive_gaussian().fit(x)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (np.ones(5), {}, "1 dimensions"),
        (np.ones((0, 4)), {}, "empty"),
        (np.array([["a"]]), {}, "real numbers"),
        (np.ones((4, 4)), {"by": "time"}, "by='time'"),
        (np.ones((4, 4)), {"blocks": 5}, "larger than the field"),
        (np.ones((4, 4)), {"covariates": {"h": 1}}, "no entry of alpha is a formula"),
        (xr.DataArray(np.ones((4, 4)), dims=("time", "u")), {}, "would lie along 'time'"),
    ],
)
def test_invalid_arguments_are_rejected(data, options, message):
    with pytest.raises(ValueError, match=message):
        am.positive_gaussian().fit(data, **options)


def test_beta_data_at_a_bound_names_the_family_to_use():
    with pytest.raises(ValueError, match=r"MixedState\(Beta\(\), atoms=\[0, 1\]\)"):
        am.cooperative_beta().fit([[0.2, 1.0], [0.4, 0.5]])
