"""The two representations of a precision matrix."""

import numpy as np
import pytest

import automodels as am


@pytest.mark.parametrize("seed", [0, 2, 5])
def test_sparse_and_spectral_agree_close_to_singularity(seed):
    noise = np.random.default_rng(seed).normal(size=(40, 40))
    smooth = 1e3 * (noise.cumsum(axis=0).cumsum(axis=1) / 30 + noise / 50 + 20)
    graph = am.Graph.from_lattice(am.Lattice(), smooth.shape)
    spectral = am.autonormal(isotropic=True).fit(smooth, likelihood="exact")
    factorized = am.autonormal(graph=graph, isotropic=True).fit(smooth.ravel(), likelihood="exact")
    assert spectral.params.c / spectral.params.b > 0.499
    errors = spectral.summary().stderr
    assert (abs(factorized.vector - spectral.vector) < 1e-3 * errors).all()
    np.testing.assert_allclose(factorized.summary().stderr, errors, rtol=1e-3)
