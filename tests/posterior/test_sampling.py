"""Every keyword of sample takes effect or is rejected."""

import numpy as np
import pytest

import automodels as am
from automodels.posterior import sampling

MODEL = am.positive_gaussian()
FIELD = np.maximum(np.random.default_rng(0).normal(size=(24, 24)), 0)
TRUTH = {"a": 0.6, "b": 3, "c": [0.5, 0.5]}
FAST_OPTIONS = {"draws": 10, "tune": 10, "random_seed": 1, "quiet": True}
FAST_OPTIONS["compute_convergence_checks"] = False


@pytest.mark.parametrize("likelihood", ["calibrated", "pseudo", "exact"])
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"drawz": 5}, "'drawz'; the nearest valid one is 'draws'"),
        ({"prior": None}, "'prior'; the nearest valid one is 'priors'"),
        ({"seed": 1}, "'random_seed'"),
        ({"nuts": {"max_tree_depth": 3}}, "'max_treedepth'"),
        ({"by": "field"}, "no by=.*separately"),
        ({"blocks": 12}, "no blocks="),
        ({"idata_kwargs": {"log_likelihood": True}}, "log_likelihood=True"),
        ({"return_inferencedata": False}, "to_pymc"),
        ({"max_treedepth": 2, "nuts": {"max_treedepth": 3}}, "given both"),
    ],
)
def test_keywords_without_effect_are_rejected_before_sampling(
    likelihood, keywords, message, monkeypatch
):
    monkeypatch.setattr(sampling, "sample_nuts", lambda *_, **__: pytest.fail("sampled"))
    monkeypatch.setattr(sampling, "sample_exact", lambda *_: pytest.fail("sampled"))
    with pytest.raises(TypeError, match=message):
        MODEL.sample(FIELD, likelihood=likelihood, **keywords)


def test_valid_keywords_take_effect():
    idata = MODEL.sample(
        FIELD,
        max_treedepth=1,
        initvals=[{"a": 0, "b": 1, "c": 0}, None, None],
        chains=3,
        discard_tuned_samples=False,
        var_names="b",
        return_inferencedata=True,
        **FAST_OPTIONS,
    )
    assert list(idata.posterior) == ["b"]
    assert idata.sample_stats.tree_depth.max() == 1
    assert idata.warmup_posterior.b.sizes == {"chain": 3, "draw": 10}


def test_exact_sampler_rejects_nuts_options():
    with pytest.raises(ValueError, match="target_accept"):
        MODEL.sample(FIELD, likelihood="exact", target_accept=0.9)


def test_invalid_requests_are_rejected_before_sampling(field):
    with pytest.raises(ValueError, match="likelihood='full'"):
        MODEL.sample(field, likelihood="full")
    with pytest.raises(ValueError, match="above the limit"):
        MODEL.sample(np.zeros((1024, 1024)), log_likelihood=True)
    with pytest.raises(ValueError, match="no site is observed"):
        MODEL.sample(np.full((4, 4), np.nan))
    with pytest.raises(ValueError, match="not admissible"):
        MODEL.sample(field, initvals=TRUTH | {"b": -1})
