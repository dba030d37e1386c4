"""The ArviZ groups of a posterior."""

import arviz as az
import numpy as np
import pytest
import xarray as xr

import automodels as am

MODEL = am.positive_gaussian()
FAST_OPTIONS = {"random_seed": 1, "cores": 1, "quiet": True, "compute_convergence_checks": False}


@pytest.fixture(scope="module")
def incomplete_sample(field):
    values = field.values[:16, :16].copy()
    values[5, 5] = np.nan
    return values, MODEL.sample(values, log_likelihood=True, draws=300, tune=200, **FAST_OPTIONS)


def test_result_round_trips_through_netcdf(field, idata, tmp_path):
    idata.to_netcdf(tmp_path / "posterior.nc")
    loaded = xr.load_datatree(tmp_path / "posterior.nc")
    assert set(loaded.children) == {"posterior", "sample_stats", "observed_data"}
    assert "c ~ StudentT(nu=4, mu=0, sigma=5)" in loaded.attrs["priors"].splitlines()
    np.testing.assert_array_equal(loaded.observed_data.observed, field)


def test_log_likelihood_has_the_sites_with_complete_neighborhoods(incomplete_sample):
    values, idata = incomplete_sample
    terms = idata.log_likelihood.observed
    assert terms.sizes == {"chain": 2, "draw": 300, "site": values.size - 5}
    params = idata.posterior.to_dataset().isel(chain=1, draw=7, drop=True)
    assert terms[1, 7].sum() == pytest.approx(MODEL.log_pseudolikelihood(values, params))
    np.testing.assert_array_equal(idata.observed_data.observed, values.ravel()[terms.site])
    assert 2 < az.loo(idata).p < 12


@pytest.mark.parametrize("kind", ["conditional", "joint"])
def test_replicates_match_the_statistics_of_simulated_data(incomplete_sample, kind):
    values, idata = incomplete_sample
    extended = MODEL.posterior_predictive(values, idata, 40, kind=kind, random_seed=1)
    assert "posterior_predictive" not in idata.children
    replicates, observed = extended.posterior_predictive.observed, extended.observed_data.observed
    assert replicates.sizes == {"chain": 2, "draw": 20, "site": observed.size}
    for statistic in (lambda x: x == 0, np.square):
        means = statistic(replicates).mean("site")
        assert abs(means.mean() - statistic(observed).mean()) < means.std()
    az.plot_ppc_tstat(extended, backend="none")
