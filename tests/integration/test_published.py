"""Results on real field trials, and the published replicate studies at a reduced size."""

import numpy as np
import pandas as pd
import pytest

import automodels as am

from ..likelihood.samples import GAMMA_GAUSSIAN_PARAMS


def read_grid(path, value):
    return (
        pd.read_csv(path, sep="\t")
        .set_index(["row", "col"])
        .to_xarray()[value]
        .sortby(["row", "col"])
    )


def test_endive(data_dir):
    z = read_grid(data_dir / "lattice/besag.endive.txt", "disease") == "Y"
    torus = am.autologistic(boundary="torus").fit(z)
    np.testing.assert_allclose(torus.vector, [-2.348649, 0.964991, 0.659755], atol=1e-6)
    isotropic = am.autologistic(isotropic=True).fit(z)
    np.testing.assert_allclose(isotropic.vector, [-2.361900, 0.842437], atol=1e-6)


def test_wheat(data_dir):
    grain = read_grid(data_dir / "lattice/mercer.wheat.uniformity.txt", "grain")
    params = am.autonormal(boundary="fixed").fit(grain).params
    np.testing.assert_allclose(params.c / (2 * params.b), [0.142901, 0.343075], atol=1e-6)


def test_webworms_lie_on_the_edge(data_dir):
    fit = am.autopoisson().fit(read_grid(data_dir / "lattice/beall.webworms.txt", "y"))
    assert (fit.params.c == 0).all()
    assert fit.stderr.c.isnull().all()


@pytest.mark.parametrize(
    ("model", "truth", "n_fields", "means", "deviations", "n_reference"),
    [
        (
            am.positive_gaussian(),
            {"a": 0.6, "b": 3, "c": [0.5, 0.5]},
            1000,
            [0.608, 3.006, 0.498, 0.500],
            [0.199, 0.074, 0.097, 0.092],
            1000,
        ),
        (
            am.cooperative_beta(),
            {"a": 16.6, "b": 18.9, "d": [-4.5, -4.5]},
            40,
            [16.65, 19.01, -4.51, -4.51],
            [0.50, 0.46, 0.29, 0.30],
            100,
        ),
    ],
)
def test_replicate_study(model, truth, n_fields, means, deviations, n_reference):
    fields = model.simulate(truth, (64, 64), draws=n_fields, sweeps=200, random_seed=0)
    estimates = model.fit(fields, by="draw").estimates.vectors
    error = np.sqrt(1 / n_fields + 1 / n_reference)
    assert (abs(estimates.mean(axis=0) - means) < 3.5 * error * np.array(deviations)).all()
    assert (abs(np.log(estimates.std(axis=0) / deviations)) < 3.5 * error / np.sqrt(2)).all()


def test_the_gamma_gaussian_pair_is_recovered():
    model, truth = am.gamma_gaussian(), GAMMA_GAUSSIAN_PARAMS
    pairs = model.simulate(truth, draws=20_000, sweeps=60, random_seed=0)
    assert pairs.x.dims == ("draw",)
    summary = model.fit(pairs).summary()
    assert (abs(summary.estimate - pd.Series(truth)) < 4 * summary.stderr).all()
    assert (summary.stderr < 0.15).all()
