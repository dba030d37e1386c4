import numpy as np
import pytest
import xarray as xr
from scipy import special, stats

import automodels as am
from automodels.data.rounding import allow_rounded_amounts, estimate_rounding_bias


def test_a_rounded_gamma_is_recovered_where_the_continuous_family_fails():
    distribution, rng = stats.gamma(0.6, scale=1.25), np.random.default_rng(0)
    rain = np.round(distribution.rvs((200, 200), rng) * (rng.random((200, 200)) < 0.5), 1)
    fit = am.mixed_gamma(step=0.1).fit(rain)
    assert abs(fit.params.s + 0.4) < 4 * fit.stderr.s
    assert abs(fit.params.b - 0.8) < 4 * fit.stderr.b
    with pytest.raises(ValueError, match=r"steps of 0\.1.*RoundedGamma\(0\.1\)"):
        am.mixed_gamma().fit(rain)
    with allow_rounded_amounts():
        continuous = am.mixed_gamma().fit(rain)
    assert continuous.params.s + 0.4 > 20 * continuous.stderr.s


def test_the_estimated_rounding_bias_is_that_of_scipys_fit():
    # Rounding of this size is small enough for the first-order estimate.
    distribution, step = stats.gamma(3), 0.8
    rounded = step * np.rint(distribution.ppf((np.arange(200_000) + 0.5) / 200_000) / step)
    positive = rounded[rounded > 0]
    shape, _, scale = stats.gamma.fit(positive, floc=0)
    error = np.array([shape - 3, 1 / scale - 1])
    information = np.array([[special.polygamma(1, 3), -1], [-1, 3]])
    expected = np.sqrt(error @ information @ error)
    assert 0.5 < estimate_rounding_bias(am.Gamma(), positive, step) / expected < 2


def test_rounding_is_rejected_only_where_its_bias_exceeds_the_standard_error():
    rng = np.random.default_rng(0)
    rain = np.round(rng.exponential(1.5, (200, 200)) * (rng.random((200, 200)) < 0.5), 1)
    small = am.mixed_gamma(isotropic=True).fit(rain[:12, :12])
    assert abs(small.params.s) < 3 * small.stderr.s
    with pytest.raises(ValueError, match="standard errors"):
        am.mixed_gamma().fit(rain)


def test_rounding_is_detected_in_a_lazy_file_and_a_rounded_fit_is_saved(tmp_path):
    model = am.mixed_gamma(step=0.5)
    truth = {"a": -1, "b": 1, "s": 0, "c": 0.2}
    rain = model.simulate(truth, (20, 20), draws=3, random_seed=0).rename(draw="time")
    rain.rename("rain").to_netcdf(tmp_path / "rain.nc")
    with xr.open_dataarray(tmp_path / "rain.nc") as lazy, pytest.raises(ValueError, match="0.5"):
        am.mixed_gamma().fit(lazy)
    am.save(tmp_path / "fit.nc", model, model.fit(rain))
    assert am.load(tmp_path / "fit.nc").model == model
