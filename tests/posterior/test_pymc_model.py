"""The PyMC model, and the reuse of its compiled functions."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytensor
import pytest

import automodels as am
from automodels.data.model_data import prepare_data
from automodels.posterior.pseudoposterior import prepare_posterior
from automodels.posterior.pymc_model import CompiledModelCache, _build_model

MODEL = am.positive_gaussian()
FAST_OPTIONS = {"random_seed": 1, "cores": 1, "quiet": True, "compute_convergence_checks": False}


@pytest.mark.parametrize(
    ("model", "truth"),
    [
        (am.cooperative_beta(), {"a": 12, "b": 16, "d": [-1, -3]}),
        (am.autologistic(centered=True), {"a": -0.5, "c": [0.6, 0.2]}),
    ],
)
def test_graph_is_whitened_and_has_the_sandwich_covariance(model, truth):
    field = model.simulate(truth, (100, 100), sweeps=20, random_seed=1)
    pymc_model, fit = model.to_pymc(field), model.fit(field)
    (white,) = pymc_model.value_vars
    (vector,) = pymc_model.replace_rvs_by_values(pymc_model.free_RVs)
    function = pytensor.function([white], [pymc_model.dlogp(), vector], mode="FAST_COMPILE")
    steps = 0.1 * np.eye(len(fit.vector))
    gradients, vectors = (
        np.array([function(x) for x in steps]) - [function(-x) for x in steps]
    ).swapaxes(0, 1) / 0.2
    np.testing.assert_allclose(gradients, -10 * steps, atol=0.1)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=0), fit.summary()["stderr"], rtol=0.05)


def test_new_data_reuses_the_compiled_gradient_without_side_effects(field, idata, monkeypatch):
    monkeypatch.setattr(pm.model.core.ValueGradFunction, "__init__", None)
    other = MODEL.simulate({"a": -2, "b": 1e-4, "c": [1, 0]}, (50, 91), sweeps=30, random_seed=2)
    assert MODEL.sample(other, draws=50, **FAST_OPTIONS).posterior.b.mean() == pytest.approx(
        1e-4, rel=0.1
    )
    repeated = MODEL.sample(field, draws=50, **FAST_OPTIONS)
    np.testing.assert_array_equal(repeated.posterior.c, idata.posterior.c[:, :50])


@pytest.mark.parametrize(
    ("make_model", "truth"),
    [
        (am.autonormal, {"a": [1, 1], "b": 0.5, "c": 0.24}),
        (am.autoexponential, {"a": [1, 1], "c": -0.1}),
    ],
)
def test_compiled_code_is_valid_for_other_sizes_and_covariates(make_model, truth):
    def make_posterior(shape, scale):
        model = make_model(formula="1 + u", centered=True, isotropic=True)
        covariates = {"u": scale * np.random.default_rng(0).random(shape)}
        x = model.simulate(truth, shape, covariates=covariates, sweeps=30, random_seed=0)
        return prepare_posterior(
            prepare_data(model.declaration, x, covariates=covariates), None, "calibrated"
        )

    cache = CompiledModelCache(max_size=1)
    with cache.acquire_model(make_posterior((12, 9), 3), None) as first:
        compiled = first.compile_logp(mode="FAST_COMPILE")
    other = make_posterior((7, 7), 1)
    point = {first.value_vars[0].name: np.full(other.admissible_set.size, 0.5)}
    expected = _build_model(other, "float64")[0].compile_logp(mode="FAST_COMPILE")(point)
    with cache.acquire_model(other, None) as second:
        assert second is first
        assert compiled(point) == pytest.approx(expected, rel=1e-12)


def test_concurrent_callers_get_separate_models(field):
    cache, barrier = CompiledModelCache(max_size=2), threading.Barrier(2, timeout=120)
    posteriors = [
        prepare_posterior(prepare_data(MODEL.declaration, values), None, "pseudo")
        for values in (field[:20], field[20:])
    ]

    def acquire_model(posterior):
        with cache.acquire_model(posterior, None) as model:
            barrier.wait()
            site_count = model["layer_0_counts"].get_value().sum()
            barrier.wait()
        return model, site_count

    with cache.acquire_model(posteriors[0], None) as cached:
        pass
    with ThreadPoolExecutor(2) as executor:
        models, site_counts = zip(*executor.map(acquire_model, posteriors), strict=True)
    assert [model is cached for model in models].count(True) == 1
    assert site_counts == (20 * 64, 44 * 64)
    assert not cached["layer_0_counts"].get_value().size
