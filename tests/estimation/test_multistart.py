"""Fits of centered models, whose pseudo-likelihood may have several maxima."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import ndimage, optimize

import automodels as am
from automodels.conditionals.numeric import compute_log_conditionals, compute_log_pseudolikelihood
from automodels.covariance.score_clusters import get_cluster_offsets
from automodels.data.groups import make_groups
from automodels.data.model_data import prepare_data
from automodels.optimization.constrained import maximize_within
from automodels.optimization.newton import maximize_newton
from automodels.pseudolikelihood import site_rows
from automodels.pseudolikelihood.objective import PseudoLikelihood


def assert_maximum_with_curvature(model_data, vector, information):
    for direction in np.random.default_rng(0).normal(size=(4, len(vector))):
        step = 0.01 * direction / np.sqrt(direction @ information @ direction)
        low, maximum, high = (
            compute_log_pseudolikelihood(model_data, vector + t * step) for t in (-1, 0, 1)
        )
        assert abs(high - low) < 1e-6
        assert 2 * maximum - low - high == pytest.approx(1e-4, rel=1e-3)


def make_smooth_rain(seed, side):
    rng = np.random.default_rng(seed)
    smooth = ndimage.gaussian_filter(rng.normal(size=(side, side)), 1.5)
    noisy = smooth / smooth.std() + 0.1 * rng.normal(size=smooth.shape)
    return np.maximum(noisy + rng.uniform(-1, 1), 0)


def test_endive(data_dir):
    table = pd.read_csv(data_dir / "lattice/besag.endive.txt", sep="\t")
    z = table.set_index(["row", "col"]).to_xarray().disease == "Y"
    fit = am.autologistic(formula="0 + col + row", centered=True, isotropic=True).fit(z)
    np.testing.assert_allclose(fit.vector, [-0.007824, -0.14474, 0.80621], rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (am.autologistic, {"a": [-0.5, 1], "c": [0.8, 0.4]}),
        (am.positive_gaussian, {"a": [0, 1], "b": 2, "c": [0.8, 0.4]}),
        (am.autonormal, {"a": [3, 1], "b": 1, "c": [0.5, 0.2]}),
        (am.autopoisson, {"a": [1, 0.5], "c": [-0.1, -0.05]}),
    ],
)
def test_the_fit_is_a_stationary_point_with_the_true_curvature(model, truth):
    model = model(formula="1 + height", centered=True)
    rng = np.random.default_rng(0)
    covariates = xr.Dataset({"height": (("y", "x"), rng.normal(size=(30, 30)))})
    outside = rng.random((30, 30)) < 0.05
    options = {"covariates": covariates, "outside": outside}
    field = model.simulate(truth, draws=2, sweeps=60, random_seed=0, **options)
    field[0, 4, 4] = np.nan
    fit = model.fit(field, **options)
    assert (abs(fit.vector - np.hstack(list(truth.values()))) < 4 * fit.summary().stderr).all()

    assert_maximum_with_curvature(fit.model_data, fit.vector, fit.estimates.information[0])
    single = model.fit(field[1], **options).params
    xr.testing.assert_allclose(model.fit(field, by="draw", **options).params.isel(draw=1), single)


def test_the_best_of_several_maxima_is_found():
    model = am.autologistic(formula="1 + height", centered=True, isotropic=True)
    rng, multimodal_count = np.random.default_rng(1), 0
    covariates = {"height": np.linspace(-1, 1, 24)}
    for seed in range(4):
        z = model.simulate(
            {"a": [0.8, 0.3], "c": 1.4},
            (24, 24),
            covariates=covariates,
            sweeps=200,
            random_seed=seed,
        )
        fit = model.fit(z, covariates=covariates)
        maxima = [
            -optimize.minimize(
                lambda v, p=fit.model_data: -compute_log_pseudolikelihood(p, v), start
            ).fun
            for start in rng.normal([0, 0, 1.5], [2.5, 1, 0.2], (6, 3))
        ]
        assert compute_log_pseudolikelihood(fit.model_data, fit.vector) > max(maxima) - 1e-6
        multimodal_count += np.ptp(maxima) > 0.01
    assert multimodal_count


def test_the_autonormal_does_not_depend_on_the_origin():
    model = am.autonormal()
    x = model.simulate({"a": 0, "b": 0.5, "c": 0.15}, (30, 30), sweeps=50, random_seed=0)
    np.testing.assert_allclose(model.fit(x + 1000).params.c, model.fit(x).params.c, rtol=1e-4)


@pytest.mark.parametrize("formula", [None, "1 + height"])
@pytest.mark.parametrize(
    "kind", ["table", "wide", "torus", "fixed entry", "lagged", "graph", "magnitudes", "layers"]
)
def test_the_centered_objective_agrees_with_the_conditionals(kind, formula):
    rng, shape = np.random.default_rng(2), (3, 16, 15)
    smooth = ndimage.gaussian_filter(rng.normal(size=shape), 0.45) + 0.2
    data, options = 1.0 * (smooth > 0), {"formula": formula, "centered": True}
    height, outside = rng.normal(size=shape[1:]), rng.random(shape[1:]) < 0.05
    height[3, 3] = data[1, 8, 8] = np.nan
    match kind:
        case "table":
            model = am.autologistic(**options)
        case "wide":
            model, height = am.autologistic(neighbors=8, **options), height + rng.normal(size=shape)
        case "torus":
            model, data = am.autonormal(boundary="torus", **options), smooth
        case "fixed entry":
            alpha = [f"a ~ {formula}" if formula else "a"]
            beta = {"horizontal": [[0.4]], "vertical": [["c"]]}
            model = am.AutoModel(am.Bernoulli(), am.Lattice(), alpha, beta, centered=True)
        case "lagged":
            model = am.autologistic(previous=[["p"]], previous_neighbors=[["q"]], **options)
        case "graph":
            weights = np.triu(rng.random((240, 240)) * (rng.random((240, 240)) < 0.02), 1)
            model = am.autologistic(graph=am.Graph(weights + weights.T), **options)
            data, height, outside = data.reshape(3, -1), height.ravel(), outside.ravel()
        case "magnitudes":
            model, data = am.mixed_gaussian(**options), smooth * data
        case "layers":
            families = {"u": am.Bernoulli(), "v": am.Bernoulli()}
            alpha = {"u": [f"a ~ {formula}" if formula else "a"], "v": ["b"]}
            beta = {"u": [["c"]], ("u", "v"): [["d"]], ("u", "v", "neighbors"): [["e"]]}
            model = am.AutoModel(families, am.Lattice(), alpha, beta, centered=True)
            data, outside = {"u": data, "v": data[::-1]}, {"u": outside, "v": outside[::-1]}
    fit = model.fit(data, covariates={"height": height} if formula else None, outside=outside)
    assert_maximum_with_curvature(fit.model_data, fit.vector, fit.estimates.information[0])

    scores, counts = PseudoLikelihood(fit.model_data, fit.groups).compute_cluster_scores(
        0.9 * fit.vector[None]
    )
    step = 1e-6 * rng.normal(size=len(fit.vector))
    low, high = (
        compute_log_conditionals(fit.model_data, 0.9 * fit.vector + t * step) for t in (-1, 1)
    )
    clusters = np.broadcast_to(sum(get_cluster_offsets(fit.groups)), low.shape).ravel()
    changes = np.bincount(clusters, np.nan_to_num(high - low).ravel())
    np.testing.assert_allclose(2 * (scores @ step).ravel(), changes, atol=1e-11)
    assert counts.sum() == np.isfinite(low).sum()


@pytest.mark.parametrize("formula", [None, "1 + height"])
@pytest.mark.parametrize("model", [am.autologistic, am.autonormal])
def test_a_block_is_centered_with_the_parameters_of_that_block(model, formula):
    rng = np.random.default_rng(3)
    x = ndimage.gaussian_filter(rng.normal(size=(43, 62)), 0.4) + np.linspace(-0.2, 0.4, 62)
    covariates = {"height": rng.normal(size=x.shape)} if formula else None
    data = x > 0 if model is am.autologistic else x
    fit = model(formula=formula, centered=True).fit(data, blocks=20, covariates=covariates)
    mask = np.zeros(x.shape, bool)
    mask[20:40, 20:40] = True
    vector, information = fit.estimates.vectors[4], fit.estimates.information[4]
    assert_maximum_with_curvature(fit.model_data.with_likelihood_mask(mask), vector, information)


def test_centering_does_not_change_the_stationarity_test_on_a_torus():
    model = am.autologistic(boundary="torus")
    z = model.simulate({"a": -1.5, "c": 0.7}, (72, 72), sweeps=50, random_seed=0)
    plain, centered = (
        am.stationarity_test(variant, z, blocks=24)
        for variant in (model, model.replace(centered=True))
    )
    assert centered.pvalue == pytest.approx(plain.pvalue, rel=1e-4)


def test_the_default_autonormal_can_be_tested_for_stationarity():
    model = am.autonormal()
    x = model.simulate({"a": 5, "b": 0.5, "c": 0.15}, (96, 96), sweeps=50, random_seed=0)
    assert am.stationarity_test(model, x, blocks=24).pvalue > 0.01
    assert am.stationarity_test(model, x + (np.arange(96) > 47), blocks=24).pvalue < 1e-4


@pytest.mark.parametrize(("formula", "side"), [("0 + height", 16), ("1 + height", 48)])
def test_no_random_start_finds_a_higher_maximum(formula, side, monkeypatch):
    monkeypatch.setattr(site_rows, "CENTERED_SAMPLE_ROWS", 400)
    model, multimodal_count = am.autologistic(formula=formula, centered=True), 0
    for rng in map(np.random.default_rng, range(8)):
        smooth, height = ndimage.gaussian_filter(rng.normal(size=(2, side, side)), (0, 1.2, 1.2))
        z = smooth + 0.3 * height + 0.1 * rng.normal() + 0.08 * rng.normal(size=smooth.shape) > 0
        model_data = prepare_data(model.declaration, z, covariates={"height": 4 * height})
        best = model.fit(z, covariates={"height": 4 * height}).vector
        starts = np.tile(best, (8, 1))
        starts[:, :-2] = rng.normal(0, 2, starts[:, :-2].shape)
        maxima = maximize_newton(
            partial(PseudoLikelihood(model_data, make_groups(model_data)), observed=True),
            starts,
            np.zeros(8, int),
        )
        assert (
            compute_log_pseudolikelihood(model_data, best) > maxima.derivatives.value.max() - 1e-6
        )
        multimodal_count += np.ptp(maxima.derivatives.value) > 0.01
    assert multimodal_count


def test_the_maximum_over_a_nonconvex_admissible_set():
    noise = np.random.default_rng(0).normal(size=(24, 24))
    fit = am.autoexponential(centered=True, isotropic=True).fit(
        np.exp(0.1 * noise + np.indices(noise.shape).sum(axis=0) % 2 * 3 - 1.5)
    )
    assert fit.edge.item()
    # The admissible set is a - 4 |c| / a > 0.
    on_boundary = optimize.minimize_scalar(
        lambda a: -compute_log_pseudolikelihood(fit.model_data, np.array([a, -(a**2) / 4])),
        bounds=(0.1, 3),
    )
    np.testing.assert_allclose(fit.vector, [on_boundary.x, -(on_boundary.x**2) / 4], rtol=1e-4)


def test_starts_are_ranked_by_their_constrained_maxima():
    model = am.positive_gaussian(full=True, centered=True)
    fields = xr.DataArray([make_smooth_rain(seed, 24) for seed in (8, 13)], dims=("draw", "y", "x"))
    batched = model.fit(fields, by="draw").estimates.vectors
    for field, vector in zip(fields, batched, strict=True):
        fit = model.fit(field)
        assert fit.edge.item()
        np.testing.assert_allclose(vector, fit.vector, atol=1e-3)
        model_data, admissible_set = fit.model_data, fit.model_data.admissible_set
        objective = partial(PseudoLikelihood(model_data, make_groups(model_data)), observed=True)
        starts = np.tile(vector, (10, 1))
        starts[:, 0], starts[:, 1] = np.linspace(-4, 14, 10), np.resize([1, 3], 10)
        maxima = [
            maximize_within(objective, admissible_set, admissible_set.move_to_interior(start))
            for start in starts
        ]
        # A run may stall just outside the admissible set, where no conditional is defined.
        values = [maximum.derivatives.value[0] for maximum in maxima]
        assert np.ptp(values) > 1
        assert compute_log_pseudolikelihood(model_data, fit.vector) == pytest.approx(
            max(values), abs=1e-4
        )


@pytest.mark.parametrize("seed", [0, 2])
def test_subsampling_does_not_change_a_boundary_estimate(seed, monkeypatch):
    model, field = am.positive_gaussian(full=True, centered=True), make_smooth_rain(seed, 48)
    from_all_sites = model.fit(field).vector
    monkeypatch.setattr(site_rows, "CENTERED_SAMPLE_ROWS", 400)
    np.testing.assert_allclose(model.fit(field).vector, from_all_sites, atol=1e-3)
