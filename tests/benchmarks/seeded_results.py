"""Record seeded results of the public interface, or compare them with a recording.

A change that should alter no number is checked by recording with the earlier commit on
PYTHONPATH, and comparing with the later one:

    PYTHONPATH=../earlier python tests/benchmarks/seeded_results.py record results.npz
    python tests/benchmarks/seeded_results.py compare results.npz [WORD ...]
"""

import argparse
import sys
import warnings
from functools import cache

import numpy as np
import pandas as pd
import xarray as xr
from scipy import ndimage, special

import automodels as am

SHAPE = (24, 28)
SEED = {"random_seed": 1}
NUTS = {"draws": 20, "tune": 30, "chains": 1, "progressbar": False, **SEED}


def make_noise(shape=SHAPE, seed=0):
    """Return weakly correlated standard normal values, without using the library."""
    noise = np.random.default_rng(seed).normal(size=shape)
    noise = ndimage.gaussian_filter(noise, 0.42, axes=(-2, -1))
    return noise / noise.std()


def insert_missing_values(values):
    is_missing = np.random.default_rng(2).random(values.shape) < 0.03
    is_missing[..., 5:8, 5:9] = True
    return np.where(is_missing, np.nan, values)


def make_dataset(name):
    """Return a model, its data and further arguments of ``fit``."""
    noise, series = make_noise(), make_noise((6, *SHAPE))
    binary, positive = 1.0 * (noise > 0), np.maximum(noise, 0)
    counts = np.floor(np.exp(noise / 2 + 0.5))
    covariates = {"covariates": {"height": make_noise(seed=1)}}
    graph = am.Graph.nearest_neighbors(np.random.default_rng(0).random((300, 2)), 3)
    pairs = xr.Dataset({"x": ("site", np.exp(noise.ravel() / 2)), "y": ("site", series[1].ravel())})
    rain = xr.DataArray(np.round(np.maximum(series, 0) ** 2, 1), dims=("time", "y", "x"))
    lagged = {"previous": [["p"]], "previous_neighbors": [["q"]]}
    return {
        "logistic": lambda: (am.autologistic(), binary, {}),
        "torus": lambda: (am.autologistic(neighbors=8, boundary="torus"), binary, {}),
        "fixed": lambda: (am.autologistic(boundary="fixed"), binary, {}),
        "outside": lambda: (am.autologistic(), binary, {"outside": series[1] > 1.5}),
        "centered": lambda: (am.autologistic(formula="height", centered=True), binary, covariates),
        "positive_gaussian": lambda: (am.positive_gaussian(), positive, {}),
        "mixed_gamma": lambda: (am.mixed_gamma(formula="height"), positive, covariates),
        "normal": lambda: (am.autonormal(), noise + 3, {}),
        "uncentered": lambda: (am.autonormal(centered=False), noise, {}),
        "beta": lambda: (am.cooperative_beta(), special.expit(noise), {}),
        "poisson": lambda: (am.autopoisson(), counts, {}),
        "categorical": lambda: (
            am.AutoModel(am.Categorical(3), am.Lattice(), isotropic=True),
            1.0 * np.digitize(noise, [-0.4, 0.4]),
            {},
        ),
        "graph": lambda: (am.autologistic(graph=graph), binary.ravel()[:600].reshape(2, -1), {}),
        "graph_normal": lambda: (am.autonormal(graph=graph), noise.ravel()[:300], {}),
        "layers": lambda: (am.gamma_gaussian(), pairs, {}),
        "previous": lambda: (am.autologistic(**lagged), 1.0 * (series > 0), {}),
        "rain": lambda: (am.binned_rainfall(rain, time="past"), rain, {}),
    }[name]()


@cache
def fit_dataset(name):
    model, data, arguments = make_dataset(name)
    return model.fit(data, **arguments)


def run_fit(name, **options):
    model, data, arguments = make_dataset(name)
    fit = model.fit(data, **arguments, **options)
    return fit.summary(), fit.covariance, fit.log_likelihood


def run_missing(name, method, **options):
    data = insert_missing_values(np.asarray(make_dataset(name)[1]))
    return getattr(fit_dataset(name), method)(data, draws=20, **SEED, **options)


def run_density(name):
    model, data, arguments = make_dataset(name)
    params = fit_dataset(name).params
    return [
        model.energy(data, params, **arguments),
        model.log_pseudolikelihood(data, params, **arguments),
    ]


def run_sample(name, **options):
    model, data, arguments = make_dataset(name)
    options = NUTS | options
    return model.sample(data, **arguments, **options)["posterior"].to_dataset()


def run_logp(name, likelihood):
    model, data, arguments = make_dataset(name)
    pymc_model = model.to_pymc(data, likelihood=likelihood, **arguments)
    point = {key: value + 0.1 for key, value in pymc_model.initial_point().items()}
    return pymc_model.compile_logp(mode="FAST_COMPILE")(point)


def run_hypotheses():
    model, data = am.positive_gaussian(), np.maximum(make_noise((2, 64, 64)), 0)
    tests = (
        am.isotropy_test(model, data),
        am.equality_test(model, *data),
        am.stationarity_test(model, data, blocks=32),
    )
    comparison = am.compare({"full": model, "isotropic": model.replace(isotropic=True)}, data)
    return [[test.statistic, test.pvalue] for test in tests], comparison


def make_texture():
    return np.maximum(
        np.concatenate([make_noise((2, 48, 48)), make_noise((2, 48, 48), 1) - 1], 2), 0
    )


def list_cases():
    """Yield the name of each case, and a function that computes its result."""
    lattice_names = "logistic torus fixed outside centered positive_gaussian mixed_gamma normal"
    names = f"{lattice_names} beta poisson categorical graph graph_normal layers previous rain"
    for name in names.split():
        yield f"fit_{name}", lambda n=name: run_fit(n)
        yield f"simulate_{name}", lambda n=name: fit_dataset(n).simulate(draws=2, **SEED)
        yield f"predict_{name}", lambda n=name: fit_dataset(n).predict(draws=20, **SEED)
    for name in ("logistic", "centered", "normal", "beta", "layers", "previous"):
        yield f"density_{name}", lambda n=name: run_density(n)
        yield f"map_{name}", lambda n=name: run_fit(n, priors={})
        yield f"logp_{name}", lambda n=name: run_logp(n, "calibrated")
    for name in ("logistic", "centered", "positive_gaussian", "normal", "previous"):
        for method in ("predict", "fill", "impute"):
            yield f"missing_{method}_{name}", lambda n=name, m=method: run_missing(n, m)
    for name in ("logistic", "normal", "graph_normal", "layers"):
        yield f"exact_{name}", lambda n=name: run_fit(n, likelihood="exact", **SEED)
    for name in ("logistic", "uncentered"):
        yield f"coding_{name}", lambda n=name: run_fit(n, likelihood="coding")
        yield f"blocks_{name}", lambda n=name: run_fit(n, blocks=12)
        yield f"exchange_{name}", lambda n=name: run_sample(n, likelihood="exact")
    for name in ("previous", "rain"):
        yield f"forecast_{name}", lambda n=name: fit_dataset(n).forecast(2, draws=5, **SEED)
    yield "check", lambda: fit_dataset("positive_gaussian").check(**SEED).pvalue
    yield "nuts", lambda: run_sample("positive_gaussian")
    yield "hypotheses", run_hypotheses
    yield "motion", lambda: am.motion.residual_flow(am.motion.synthetic_scene(n_frames=5))
    yield "segment", lambda: am.textures.segment(make_texture(), n_regions=2).probability
    yield "synthesize", lambda: am.textures.synthesize(make_texture()[..., :48], **SEED).maps


def flatten_result(result):
    """Return all numbers of a result as one vector."""
    match result:
        case tuple() | list():
            return np.concatenate([flatten_result(part) for part in result])
        case xr.Dataset():
            return flatten_result([result[name] for name in sorted(result)])
        case pd.DataFrame():
            return flatten_result(result.select_dtypes("number").to_numpy())
    return np.asarray(result, dtype=float).ravel()


def run_case(compute_result):
    """Return the numbers of a case, or the name of the error that it raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return flatten_result(compute_result())
    except Exception as error:
        print(f"  {type(error).__name__}: {error}", file=sys.stderr)
        return np.array(type(error).__name__)


def describe_difference(actual, expected):
    """Return how two results differ by more than the solvers' tolerance, or the empty string."""
    if actual.shape != expected.shape or not actual.ndim:
        return "" if np.array_equal(actual, expected) else f"{actual!s:.40}, not {expected!s:.40}"
    differs = ~np.isclose(actual, expected, rtol=1e-6, atol=1e-8, equal_nan=True)
    if not differs.any():
        return ""
    max_error = np.abs(actual - expected)[differs].max()
    return f"{differs.mean():.0%} of the values, by up to {max_error:.2g}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["record", "compare"])
    parser.add_argument("path", help="the recording, a .npz file")
    parser.add_argument("words", nargs="*", help="run only the cases whose names contain one")
    arguments = parser.parse_args()
    results = {}
    expected = np.load(arguments.path) if arguments.action == "compare" else None
    differences = {}
    for name, compute_result in list_cases():
        if any(word in name for word in arguments.words or [""]):
            results[name] = run_case(compute_result)
            if expected is not None:
                differences[name] = describe_difference(results[name], expected[name])
            print(name, differences.get(name, "recorded") or "agrees", flush=True)
    if expected is None:
        with open(arguments.path, "xb") as file:
            np.savez(file, **results)
    sys.exit(any(differences.values()))


if __name__ == "__main__":
    main()
