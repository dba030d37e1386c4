import numpy as np
import pytest
from scipy import stats

import automodels as am
from automodels import stationarity_test

MODEL = am.positive_gaussian()


def draw_independent(shape, seed=0):
    return np.maximum(np.random.default_rng(seed).standard_normal(shape), 0)


def test_stationarity_is_rejected_and_spread_estimates_the_variation(draw_field):
    result = stationarity_test(MODEL, np.hstack([draw_field(), draw_field(seed=1, b=2.0)]))
    assert result.df == 7 * 4
    assert result.pvalue < 1e-6
    assert result.fit.params.b.shape == (2, 4)
    assert result.effect.spread["b"] == pytest.approx(np.std([2, 3] * 4, ddof=1), abs=0.1)


@pytest.mark.parametrize("fill", [0.0, 0.4])
def test_block_without_an_estimate_is_tested(draw_field, fill):
    field = draw_field().values.copy()
    field[:65, 65:] = fill
    result = stationarity_test(MODEL, field)
    assert result.pvalue < 1e-6
    assert "counted in the test but not in the table, at (0, 65)" in str(result)


def test_block_without_data_is_omitted(draw_field):
    field = draw_field().values.copy()
    field[:65, 65:] = np.nan
    result = stationarity_test(MODEL, field)
    assert result.df == 2 * 4
    assert result.pvalue > 0.01
    assert "omitted" in str(result)


def test_stationarity_allows_for_a_covariate_that_is_constant_in_each_block():
    model, rng = am.autologistic(formula="1 + east"), np.random.default_rng(0)
    east = np.indices((64, 64))[1] // 32
    fields = rng.random((40, 64, 64)) < 0.2 + 0.4 * east
    results = [stationarity_test(model, x, 32, covariates={"east": east}) for x in fields]
    assert results[0].df == 4 * 3 - 4
    assert stats.kstest([result.pvalue for result in results], "uniform").pvalue > 0.001


def test_stationarity_needs_two_blocks_of_the_minimum_size():
    with pytest.raises(ValueError, match="at least 2 blocks"):
        stationarity_test(MODEL, draw_independent((100, 100)))
    with pytest.raises(ValueError, match="larger blocks"):
        stationarity_test(MODEL, draw_independent((30, 30)), blocks=1)


def test_centered_model_has_nominal_size_and_is_invariant_to_an_offset():
    model = am.autonormal()
    fields = model.simulate({"a": 0, "b": 0.5, "c": 0.15}, (48, 48), draws=60, random_seed=0).values
    pvalues = [stationarity_test(model, field, blocks=24).pvalue for field in fields]
    assert stats.kstest(pvalues, "uniform").pvalue > 0.001
    moved = stationarity_test(model, fields[0] + 20, blocks=24)
    assert moved.pvalue == pytest.approx(pvalues[0], rel=1e-4)
    assert stationarity_test(model, fields[0] + (np.arange(48) < 24), blocks=24).pvalue < 0.001


def test_sites_beyond_the_last_block_do_not_mask_a_change(fields):
    x = fields[0, :48, :48].copy()
    x[:20, :20] *= 2
    pvalue = am.stationarity_test(am.positive_gaussian(), x, blocks=20).pvalue
    assert pvalue < 0.001
    x[41:] *= 10
    assert am.stationarity_test(am.positive_gaussian(), x, 20).pvalue == pytest.approx(pvalue)
    with pytest.raises(ValueError, match="larger blocks"):
        am.stationarity_test(am.positive_gaussian(), x, blocks=4)
