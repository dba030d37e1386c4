"""The fields of the coverage and test-size studies: from the models, and from none."""

from functools import partial

import numpy as np
import xarray as xr
from scipy import ndimage, signal

import automodels as am

PAPER = {"a": 0.6, "b": 3.0, "c": 0.5}
# The critical coupling is 1.763; this intercept makes zeros as likely as not.
NEAR_CRITICAL = {"a": -2 * 1.7 - np.log(np.pi / 12) / 2, "b": 3.0, "c": 1.7}
TEN = {"a": 0.2, "b": 3.0, "c": 0.5, "d": 0.3, "d_star": 0.3, "e": -1.5}


def make_random_graph(n_sites):
    points = np.random.default_rng(0).random((n_sites, 2)) ** 2
    return am.Graph.nearest_neighbors(points, 5)


def from_model(model, truth, shape, sweeps, draws, seed):
    return model.simulate(truth, shape=shape, draws=draws, sweeps=sweeps, random_seed=seed)


def model_cases():
    """Return name: (model, truth, shape, sweeps)."""
    gaussian, square, small = am.positive_gaussian(), (64, 64), (20, 25)
    on_graph = {"a": -0.6, "b": 3.0, "c": 0.4}
    return {
        "positive Gaussian, weak, 64x64": (gaussian, PAPER, square, 100),
        "positive Gaussian, near-critical, 64x64": (gaussian, NEAR_CRITICAL, square, 3000),
        "positive Gaussian, weak, 20x25": (gaussian, PAPER, small, 100),
        "positive Gaussian, weak, 14x179": (gaussian, PAPER, (14, 179), 100),
        "positive Gaussian, radius 3, 64x64": (
            am.positive_gaussian(radius=3), {"a": -0.3, "b": 3.0, "c": 0.04}, square, 50,
        ),
        "10 parameters, 64x64": (am.positive_gaussian(full=True), TEN, square, 50),
        "Beta, 4 neighbours, 64x64": (
            am.cooperative_beta(), {"a": 16.6, "b": 18.9, "d": -4.5}, square, 150,
        ),
        "Beta, 8 neighbours, 64x64": (
            am.cooperative_beta(neighbors=8),
            {"a": 12.0, "b": 16.0, "d": [-1.0, -3.0, -0.5, -2.0]}, square, 150,
        ),
        "Beta, competitive, 64x64": (
            am.competitive_beta(), {"a": 8.0, "b": 8.0, "c": -1.5, "e": -1.5}, square, 50,
        ),
        "mixed Gamma, 64x64": (
            am.mixed_gamma(), {"a": 1.0, "b": 3.0, "s": 1.5, "c": 0.5}, square, 100,
        ),
        "irregular graph, 300 sites": (
            am.positive_gaussian(graph=make_random_graph(300)), on_graph, None, 100,
        ),
        "irregular graph, 4,000 sites": (
            am.positive_gaussian(graph=make_random_graph(4000)), on_graph, None, 100,
        ),
    }  # fmt: skip


def smooth_noise(rng, shape, scale):
    """Stationary isotropic noise of variance 1, cut from a larger field so that it is no torus."""
    margin = int(4 * scale + 0.5)
    noise = rng.standard_normal((*shape[:-2], shape[-2] + 2 * margin, shape[-1] + 2 * margin))
    smooth = ndimage.gaussian_filter(noise, scale, axes=(-2, -1))
    return smooth[..., margin:-margin, margin:-margin] * 2 * np.sqrt(np.pi) * scale


def positive_part(scale, side, rng):
    return np.maximum(smooth_noise(rng, (side, side), scale), 0)


def motion_of_noise(side, rng):
    frames = 128 + 20 * smooth_noise(rng, (2, side + 8, side + 8), 1.5)
    flow = am.motion.residual_flow(frames, camera="static", threshold=0, eta=5.0)
    return np.maximum(flow.values[0, 4:-4, 4:-4] - 1.6, 0)


def correlated_run(correlation, side, rng):
    noise = smooth_noise(rng, (20, side, side), 1.5)
    noise[1:] *= np.sqrt(1 - correlation**2)
    return np.maximum(signal.lfilter([1], [1, -correlation], noise, axis=0), 0)


def foreign_cases(side=128):
    """Return name: a function that draws one field, or one run of frames, from a generator."""
    smooth = {f"smooth noise, scale {s}": partial(positive_part, s, side) for s in (1, 2, 4)}
    runs = {
        f"20 frames, correlation {r}": partial(correlated_run, r, side // 2) for r in (0.9, 0.99)
    }
    return smooth | {"motion map of noise": partial(motion_of_noise, side)} | runs


def foreign_fields(draw_one, draws, seed):
    rng = np.random.default_rng(seed)
    values = np.stack([draw_one(rng).astype(np.float32) for _ in range(draws)])
    return xr.DataArray(values, dims=("draw", *("time", "y", "x")[4 - values.ndim :]))


def print_table(header, rows):
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
