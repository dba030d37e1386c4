"""Hypothesis tests and comparisons of ordered models."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import automodels as am

MODEL = am.AutoModel(am.Bernoulli(), am.MultiscaleLattice(2), isotropic=True)
PARAMS = {"a": -1, "c": [0.4, 0.4, 0.7]}
UNDIRECTED = am.AutoModel(am.Bernoulli(), am.Lattice())


@pytest.fixture(scope="module")
def fields():
    return MODEL.simulate(PARAMS, (48, 48), draws=200, random_seed=0)


def test_linear_test_has_its_level_and_power(fields):
    fit = MODEL.fit(fields, by="draw")
    pvalues = am.linear_test(fit, "c[top] = c[centers 0], a[edges 0] = -1").pvalue
    assert stats.kstest(pvalues, "uniform").pvalue > 1e-3
    assert am.linear_test(MODEL.fit(fields), "c[top] = c[edges 0]").pvalue < 1e-6


def test_equality_test_separates_parameters(fields):
    other = MODEL.simulate({"a": -1, "c": 0.4}, (128, 128), random_seed=1)
    assert am.equality_test(MODEL, fields[:5], fields[5:10]).pvalue > 0.01
    assert am.equality_test(MODEL, fields[:5], other).pvalue < 1e-6


def test_equality_test_rejects_fits_whose_classes_differ(fields):
    first, second = (
        MODEL.replace(graph=am.MultiscaleLattice(1, regimes=[("nearest", 0, [threshold])]))
        for threshold in (0.2, 0.7)
    )
    with pytest.raises(am.InputError, match="differ in regimes"):
        am.equality_test(first, first.fit(fields[0], priors={}), second.fit(fields[1], priors={}))


def test_equality_test_rejects_transposed_axes(fields):
    first, second = (xr.DataArray(fields.values[0], dims=list(dims)) for dims in ("uv", "vu"))
    with pytest.raises(am.InputError, match="transpose"):
        am.equality_test(MODEL, MODEL.fit(first), MODEL.fit(second))


@pytest.mark.parametrize("criterion", ["bic", "aic", "cv"])
def test_compare_finds_the_generating_order(fields, criterion):
    models = {levels: MODEL.replace(graph=am.MultiscaleLattice(levels)) for levels in (1, 2, 3)}
    table = am.compare(models, fields[:20], criterion=criterion)
    assert table.index[0] == 2
    assert (table.difference + 2 * table.difference_stderr < 0).iloc[1:].all()
    if criterion == "aic":
        expected = MODEL.fit(fields[:20]).log_likelihood.item() - 6
        assert_allclose(table.score[2], expected, atol=1.5)


def test_unsupported_calls_name_the_cause(fields):
    field = fields[0]
    calls = [
        lambda: am.isotropy_test(MODEL, field),
        lambda: am.stationarity_test(MODEL, field, blocks=24),
        lambda: am.coding_estimates(MODEL, field),
        lambda: am.coding_test(UNDIRECTED, MODEL, field),
        lambda: am.compare({"ordered": MODEL, "undirected": UNDIRECTED}, field),
        lambda: am.equality_test(MODEL, field, UNDIRECTED.fit(field)),
    ]
    for call in calls:
        with pytest.raises(am.UnsupportedError, match="ordered"):
            call()
    with pytest.raises(am.UnsupportedError, match="fit_generator"):
        am.compare({"generator": am.fit_generator(np.array(field)), "fit": MODEL.fit(field)})
