"""Sampling, against quadrature and against the fit's standard errors."""

import pickle
import subprocess
import sys

import arviz as az
import numpy as np
import pytensor
import pytensor.tensor as pt
from scipy import special, stats

import automodels as am
from automodels.posterior.nuts import STRICT_MODE

MODEL = am.positive_gaussian()
TRUTH = {"a": 0.6, "b": 3, "c": [0.5, 0.5]}
FAST_OPTIONS = {"random_seed": 1, "cores": 1, "quiet": True, "compute_convergence_checks": False}
EXPONENTIAL = am.autoexponential(centered=True, isotropic=True)


def test_the_posterior_agrees_with_the_fit(field, idata):
    table, fit = az.summary(idata, round_to="none"), MODEL.fit(field).summary()
    assert list(table.index) == ["a", "b", "c[horizontal]", "c[vertical]"]
    assert (abs(table["sd"] - fit["stderr"]) < 4 * table["mcse_sd"]).all()
    assert (abs(table["mean"] - fit["estimate"]) < 0.15 * fit["stderr"]).all()
    assert not idata.sample_stats.diverging.any()
    assert idata.sample_stats.n_steps.mean() < 6


def test_the_plain_posterior_matches_quadrature_and_is_skewed():
    ones, model = np.random.default_rng(3).random((5, 6)) < 0.3, am.autologistic(isotropic=True)
    padded = np.pad(ones, 1).astype(int)
    neighbor_sums = (
        padded[2:, 1:-1] + padded[:-2, 1:-1] + padded[1:-1, 2:] + padded[1:-1, :-2]
    ).ravel()
    a, c = np.meshgrid(np.linspace(-6, 4, 300), (np.arange(400) + 0.5) / 100)
    theta = a[..., None] + c[..., None] * neighbor_sums
    log_density = (theta * ones.ravel() - np.logaddexp(0, theta)).sum(axis=-1)
    weights = special.softmax(log_density + stats.norm.logpdf(a, -1, 2) + stats.expon.logpdf(c))

    priors = {"a": am.Prior("Normal", mu=-1, sigma=2), "c": am.Prior("Exponential", lam=1)}
    idata = model.sample(
        ones,
        priors,
        "pseudo",
        draws=400,
        tune=150,
        compile_kwargs={"mode": "FAST_COMPILE"},
        **FAST_OPTIONS,
    )
    table = az.summary(idata, round_to="none")
    for name, grid in {"a": a, "c": c}.items():
        mean, row = (weights * grid).sum(), table.loc[name]
        assert abs(row["mean"] - mean) < 4 * row["mcse_mean"]
        assert abs(row["sd"] - np.sqrt((weights * (grid - mean) ** 2).sum())) < 4 * row["mcse_sd"]


def test_centered_exponential_posterior_matches_quadrature_at_the_boundary():
    noise = np.random.default_rng(0).normal(size=(6, 6))
    x = np.exp(0.3 * noise + np.indices(noise.shape).sum(axis=0) % 2 * 2 - 1.5)
    flat = {
        "a": am.Prior("Uniform", lower=0, upper=10),
        "c": am.Prior("Uniform", lower=-50, upper=0),
    }
    idata = EXPONENTIAL.sample(x, flat, "pseudo", draws=500, tune=150, chains=1, **FAST_OPTIONS)
    assert not idata.sample_stats.diverging.any()

    # The admissible set is |c| < a^2 / 4.
    padded, ones = np.pad(x, 1), np.pad(np.ones(x.shape), 1)
    sums, degrees = (
        (array[2:, 1:-1] + array[:-2, 1:-1] + array[1:-1, 2:] + array[1:-1, :-2]).ravel()
        for array in (padded, ones)
    )
    a, fraction = np.meshgrid(np.linspace(0.2, 4, 200), (np.arange(200) + 0.5) / 200)
    c = -fraction * a**2 / 4
    rates = a[..., None] - c[..., None] * (sums - degrees / a[..., None])
    log_density = (np.log(rates) - rates * x.ravel()).sum(axis=-1) + 2 * np.log(a)
    weights = special.softmax(log_density)
    posterior, table = idata.posterior, az.summary(idata, round_to="none")
    assert (-posterior.c < posterior.a**2 / 4).all()
    for name, grid in {"a": a, "c": c}.items():
        mean, row = (weights * grid).sum(), table.loc[name]
        assert abs(row["mean"] - mean) < 4 * row["mcse_mean"]
        assert abs(row["sd"] - np.sqrt((weights * (grid - mean) ** 2).sum())) < 4 * row["mcse_sd"]


def test_processes_after_threads_give_the_same_draws(field, idata, monkeypatch):
    monkeypatch.setenv("AUTOMODELS_NUM_THREADS", "2")
    MODEL.simulate(TRUTH, (256, 256), draws=6, sweeps=2, random_seed=1)
    forked = MODEL.sample(field, draws=50, **(FAST_OPTIONS | {"cores": 2}))
    np.testing.assert_array_equal(forked.posterior.c, idata.posterior.c[:, :50])


def test_a_script_without_a_main_guard_samples_in_worker_processes(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import os, numpy as np, automodels as am\n"
        "os.cpu_count = lambda: 16\n"
        "print('started')\n"
        "field = np.maximum(np.random.default_rng(0).normal(size=(24, 24)), 0)\n"
        f"for keywords in [{{}}] + [{{'cores': 2}}] * {sys.platform == 'linux'}:\n"
        "    am.positive_gaussian().sample(field, draws=5, tune=5, quiet=True, **keywords)\n"
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["started"]


def test_strict_mode_preserves_the_order_of_a_sum_after_pickling():
    x, values = pt.dvector(), np.random.default_rng(0).normal(size=1000)
    total = pytensor.function([x], x.sum(), mode=STRICT_MODE)
    assert total(values) == pickle.loads(pickle.dumps(total))(values) == np.cumsum(values)[-1]


def test_pymc_keywords_accept_parameter_names(field):
    keywords = {"initvals": TRUTH, "var_names": ["b"], "nuts": {"max_treedepth": 1}}
    idata = MODEL.sample(field, draws=20, tune=20, target_accept=0.9, **keywords, **FAST_OPTIONS)
    assert list(idata.posterior) == ["b"]
    assert idata.sample_stats.tree_depth.max() == 1
