"""Fits do not depend on how the rows of the pseudo-likelihood are merged or stored."""

from unittest.mock import Mock

import numpy as np
import pytest

import automodels as am
from automodels.conditionals.numeric import compute_log_conditionals
from automodels.covariance.score_clusters import get_cluster_offsets
from automodels.data.model_data import ModelData
from automodels.pseudolikelihood import site_rows, spill_cache
from automodels.pseudolikelihood.objective import PseudoLikelihood


@pytest.fixture(scope="module")
def fields():
    truth = {"a": -0.4, "b": 3.0, "c": [0.8, 0.3]}
    return am.positive_gaussian().simulate(truth, (48, 40), draws=6, sweeps=60, random_seed=0)


def test_collapsed_rows_equal_site_rows(fields):
    collapsed = am.positive_gaussian().fit(fields)
    site_rows_fit = am.positive_gaussian(formula="0 + one").fit(fields, covariates={"one": 1.0})
    np.testing.assert_allclose(site_rows_fit.summary(), collapsed.summary(), rtol=1e-5)


@pytest.mark.parametrize("disk", ["large", "small", "failing"])
@pytest.mark.parametrize(
    "model",
    [
        am.positive_gaussian(radius=2),
        am.mixed_gaussian(),
        am.autonormal(formula="1 + slope"),
    ],
)
def test_rows_that_do_not_fit_in_memory_are_spilled_or_streamed(fields, monkeypatch, model, disk):
    options = {"covariates": {"slope": np.arange(40.0)}} if model.declaration.formulas else {}
    in_memory = model.fit(fields, **options)
    monkeypatch.setattr(spill_cache, "MAX_MEMORY_BYTES", 100_000)
    monkeypatch.setattr(site_rows, "BATCH_ROWS", 2000)
    if disk == "small":
        monkeypatch.setattr(spill_cache, "MAX_FILE_BYTES", 0)
    if disk == "failing":
        monkeypatch.setattr(spill_cache.tempfile, "TemporaryFile", Mock(side_effect=OSError))
    passes = Mock(wraps=ModelData.iter_chunks)
    monkeypatch.setattr(ModelData, "iter_chunks", lambda *args, **kwargs: passes(*args, **kwargs))
    fit = model.fit(fields.chunk(draw=2), **options)
    assert (passes.call_count == 1) == (disk == "large")
    np.testing.assert_allclose(fit.summary(), in_memory.summary(), atol=1e-5)


def test_merging_equal_rows_keeps_the_scores_of_each_cluster(fields):
    x = fields.values * (np.arange(40) % 20 < 6)
    fit = am.mixed_gaussian().fit(x)
    likelihood = PseudoLikelihood(fit.model_data, fit.groups)
    assert likelihood.parts[0].get_rows().size < x.size / 2
    scores, counts = likelihood.compute_cluster_scores(fit.vector[None])
    clusters = np.broadcast_to(sum(get_cluster_offsets(fit.groups)), x.shape).ravel()
    np.testing.assert_array_equal(counts.ravel(), np.bincount(clusters))
    for index, step in enumerate(1e-6 * np.eye(len(fit.vector))):
        low, high = (
            compute_log_conditionals(fit.model_data, fit.vector + t * step) for t in (-1, 1)
        )
        gradients = np.bincount(clusters, (high - low).ravel()) / 2e-6
        np.testing.assert_allclose(scores[..., index].ravel(), gradients, atol=1e-6)


@pytest.mark.parametrize("formula", [None, "1 + x"])
def test_cluster_log_ratios_are_sums_of_conditionals(formula):
    rng = np.random.default_rng(0)
    covariates = {"x": rng.normal(size=(12, 12))} if formula else None
    model = am.autologistic(formula=formula, centered=True)
    fit = model.fit(rng.random((12, 12)) < 0.4, covariates=covariates)
    first, second = rng.normal(size=(2, 1, len(fit.vector)))
    ratios, _, _ = PseudoLikelihood(fit.model_data, fit.groups).compute_cluster_log_ratios(
        first, second
    )
    terms = compute_log_conditionals(fit.model_data, first[0]) - compute_log_conditionals(
        fit.model_data, second[0]
    )
    expected = np.bincount(sum(get_cluster_offsets(fit.groups)).ravel(), terms.ravel())
    np.testing.assert_allclose(ratios.ravel(), expected, atol=1e-10)
