"""The default priors of ordered models."""

import numpy as np
from numpy.testing import assert_allclose

import automodels as am


def test_estimates_follow_the_units_also_in_a_class_without_sites():
    graph = am.MultiscaleLattice(2, regimes=[("nearest", 0, [0.5, 2])], parent_covariates=["u"])
    beta = [["c", 0, 0], [0, "e", 0], [0, 0, 0]]
    model = am.AutoModel(am.Hurdle(am.Normal()), graph, ["a ~ 0 + u", "b", "s"], beta)
    rng = np.random.default_rng(0)
    field, u = rng.normal(3, size=(24, 24)) * (rng.random((24, 24)) < 0.5), rng.random((24, 24))
    first, second = (
        model.fit(field * unit, priors={}, covariates={"u": u / unit}).params for unit in (1, 1e3)
    )
    for name, factor in {"a": 1e-3, "b": 1e3, "s": 1e6, "c": 1, "e": 1e6}.items():
        assert_allclose(second[name] * factor, first[name], rtol=1e-4, atol=1e-6)
    # The empty regime has the distribution of all values.
    variance = 0.5 / first.s.sel(site_class="top nearest 2")
    assert_allclose(variance, field[field != 0].var(), rtol=0.05)
    assert "s ~ StudentT(nu=4, mu=from the data, sigma=2.5 / sd(-x^2))" in repr(model)
