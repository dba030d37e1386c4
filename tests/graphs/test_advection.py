"""The planes and the likelihood of an advected lattice."""

from itertools import product

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import ndimage, stats

import automodels as am
from automodels.data.ordered_state import stack_history
from automodels.exceptions import InputError


def derive_planes(fields, **arguments):
    """Return by name the planes of fields with one statistic, moving one column per step."""
    graph = am.AdvectedLattice(velocity=(0, 1), fixed_velocity=True, **arguments)
    planes = graph.derive_planes(stack_history(fields[None]))
    return dict(zip(graph.plane_names, planes[..., 1], strict=True))


def make_binary_model(graph):
    """Return a model with every template."""
    model = am.AutoModel(am.Bernoulli(), graph, ["a"], [["b"]], previous=[["p"]])
    return model.replace(previous_neighbors=[["q"]])


def test_planes_are_shifted_and_blurred_fields():
    fields = np.random.default_rng(0).normal(size=(3, 12, 15))
    oldest, older, last = (
        ndimage.shift(field, (0, age), order=0, mode="nearest")
        for field, age in zip(fields, (3, 2, 1), strict=True)
    )

    def blur_field(field, sigma):
        return ndimage.gaussian_filter(field, sigma, mode="nearest", truncate=3)

    planes = derive_planes(fields)
    assert_allclose(planes["upstream"], last, atol=1e-12)
    assert_allclose(planes["wide"], blur_field(last, 3), atol=1e-12)
    assert_allclose(planes["earlier"], blur_field(older + oldest, 1) / 2, atol=1e-12)
    squares = (last - older) ** 2 + (older - oldest) ** 2
    assert_allclose(planes["change"] ** 2, blur_field(squares, 2) / 2)
    assert_allclose(derive_planes(fields, limit=0.5)["upstream"], last.clip(-0.5, 0.5), atol=1e-12)


def test_missing_values_come_from_older_fields_or_from_nearby():
    fields = np.full((3, 40, 40), [[[1.0]], [[2.0]], [[3.0]]])
    fields[2, :30] = fields[1, :20] = np.nan
    assert_allclose(derive_planes(fields)["upstream"][[0, 25, 35], 5], [1, 2, 3])
    assert_allclose(derive_planes(fields[2:])["upstream"], 3)


def test_likelihood_is_normalized_and_matches_the_sampler():
    model = make_binary_model(am.AdvectedLattice(2, velocity=(0.3, 0.6), indicator=True))
    params = {"a": -0.5, "b": 0.6, "p": 0.2, "q": -0.4}
    series = np.array(list(product([0.0, 1.0], repeat=8))).reshape(-1, 2, 2, 2)
    draws = model.simulate(params, (2, 2), steps=2, draws=1200, random_seed=0).values
    codes = (draws.reshape(-1, 8) @ 2 ** np.arange(8)[::-1]).astype(int)
    # The likelihood conditions on the first field.
    counts = np.bincount(codes, minlength=256).reshape(16, 16)
    probabilities = np.exp([model.energy(fields, params) for fields in series]).reshape(16, 16)
    assert_allclose(probabilities.sum(axis=1), 1)
    expected = counts.sum(axis=1, keepdims=True) * probabilities
    is_used = counts.any(axis=1)
    statistic = ((counts - expected)[is_used] ** 2 / expected[is_used]).sum()
    assert stats.chi2.sf(statistic, 15 * is_used.sum()) > 1e-4


def test_fields_before_a_gap_in_time_do_not_act_after_it():
    model, params = make_binary_model(am.AdvectedLattice(1)), {"a": 0, "b": 0.5, "p": 0.3, "q": 0.1}
    values = np.random.default_rng(0).integers(2, size=(7, 8, 8))
    series = xr.DataArray(values, {"time": [0, 1, 2, 10, 11, 12, 13]}, ("time", "y", "x"))
    expected = model.energy(series[:3], params) + model.energy(series[3:], params)
    assert_allclose(model.energy(series, params), expected)


@pytest.mark.parametrize(
    "arguments", [{"velocity": 1}, {"velocity": (np.nan, 0)}, {"velocity_error": -1}, {"limit": 0}]
)
def test_invalid_arguments_are_named(arguments):
    with pytest.raises(InputError) as caught:
        am.AdvectedLattice(**arguments)
    assert caught.value.fields["name"] == next(iter(arguments))
