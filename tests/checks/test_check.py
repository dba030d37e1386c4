import numpy as np
import pytest
from scipy import stats
from scipy.ndimage import gaussian_filter

import automodels as am
from automodels.checks import check as checks

TRUTH = {"a": -1, "b": 3, "c": [1.2, 0.4]}


@pytest.fixture(scope="module")
def fields():
    return (
        am.positive_gaussian().simulate(TRUTH, (64, 64), draws=60, sweeps=100, random_seed=0).values
    )


def test_true_model_passes(fields):
    model = am.positive_gaussian()
    check = model.fit(fields[0]).check(random_seed=0)
    assert check.resembles
    assert stats.kstest(check.residuals.values[::2, ::2].ravel(), "uniform").pvalue > 0.001
    pvalues = [
        model.fit(x).check(simulate=False, random_seed=n).pvalue for n, x in enumerate(fields)
    ]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.001


def test_gamma_magnitudes_are_not_half_normal():
    x = am.mixed_gamma().simulate(
        TRUTH | {"a": 0.5, "s": 0.5}, (128, 128), sweeps=50, random_seed=0
    )
    assert am.positive_gaussian().fit(x).check(simulate=False, random_seed=0).pvalue < 0.001
    assert am.mixed_gamma().fit(x).check(simulate=False, random_seed=0).pvalue > 0.001


def test_degenerate_fit_does_not_resemble_its_data():
    noise = np.random.default_rng(0).normal(size=(64, 64))
    check = (
        am.positive_gaussian().fit(np.maximum(gaussian_filter(noise, 1.5), 0)).check(random_seed=0)
    )
    assert check.resembles is False
    assert "do not resemble" in repr(check)


def test_missing_values_covariates_and_a_sampled_series(monkeypatch):
    monkeypatch.setattr(checks, "MAX_CHECKED_SITES", 9000)
    rng = np.random.default_rng(1)
    height = rng.normal(size=(30, 30))
    model = am.autologistic(formula="1 + height", previous="p", boundary="fixed")
    truth = {"a": [-1, 1], "c": 0.2, "p": 1}
    z = model.simulate(truth, (30, 30), steps=20, covariates={"height": height}, random_seed=0)
    height[4, 4] = np.nan
    check = model.fit(z.where(rng.random(z.shape) > 0.02), covariates={"height": height}).check(
        random_seed=0
    )
    assert check.residuals.shape == (10, 30, 30)
    assert check.pvalue > 0.001
    assert check.resembles


def test_seed_of_the_data_does_not_bias_the_check():
    z = np.random.default_rng(0).random((40, 40)) < 0.4
    assert am.autologistic().fit(z).check(simulate=False, random_seed=0).pvalue > 0.001


def test_single_outlier_rejects_the_model():
    x = np.random.default_rng(1).normal(size=(20, 20))
    x[5, 5] = 8
    assert am.autonormal().fit(x).check(simulate=False, random_seed=0).pvalue < 0.001


def test_check_is_invariant_to_an_offset():
    model = am.autonormal()
    field = model.simulate({"a": 0, "b": 0.5, "c": 0.2}, (48, 48), random_seed=1)
    expected, actual = (
        model.fit(field + offset).check(simulate=False, random_seed=0).pvalue for offset in (0, 1e6)
    )
    assert actual == pytest.approx(expected, abs=0.005)


def test_centered_model_with_a_missing_covariate_is_simulated():
    model, u = am.autonormal(formula="1 + u"), np.random.default_rng(0).normal(size=(30, 30))
    truth = {"a": [0, 1], "b": 0.5, "c": 0.2}
    field = model.simulate(truth, u.shape, covariates={"u": u}, random_seed=0)
    u[10, 10] = np.nan
    assert model.fit(field, covariates={"u": u}).check(random_seed=0).resembles
