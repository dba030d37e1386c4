"""The Gaussian closed form, against dense matrices."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import automodels as am


def build_adjacency(graph, shape):
    size = np.prod(shape)
    halves = [
        sparse.coo_array((w, (i, j)), (size, size)).toarray() for i, j, w in graph.list_edges(shape)
    ]
    return np.array([half + half.T for half in halves])


def compute_normal_log_density(fields, mean, precision, conditioning_mask=None):
    covariance = np.linalg.inv(precision)

    def compute_marginal(field, mask):
        distribution = stats.multivariate_normal(mean[mask], covariance[np.ix_(mask, mask)])
        return distribution.logpdf(field[mask])

    total = sum(compute_marginal(field, ~np.isnan(field)) for field in fields)
    if conditioning_mask is None:
        return total
    return total - sum(compute_marginal(field, conditioning_mask) for field in fields)


@pytest.mark.parametrize(
    ("options", "missing", "has_excluded_sites"),
    [
        ({}, False, False),
        ({"boundary": "torus", "neighbors": 8}, False, False),
        ({"boundary": "fixed"}, False, False),
        ({"neighbors": 8}, False, False),
        ({}, True, False),
        ({"boundary": "torus"}, False, True),
        ({"centered": True}, True, True),
    ],
)
def test_autonormal_matches_dense_algebra(
    options, missing, has_excluded_sites, assert_matches, maximize_numerically
):
    model, shape = am.autonormal(**{"centered": False} | options), (6, 7)
    data = model.simulate(
        {"a": 1, "b": 1, "c": 0.15}, shape, draws=3, sweeps=30, random_seed=1
    ).values
    outside = np.zeros(shape, bool)
    outside[2, 3:5] = has_excluded_sites
    if missing:
        data[0, 1, 1:3] = data[1, 4, 0] = np.nan
    inside = ~outside.ravel()
    edges = build_adjacency(model.graph, shape)[:, inside][:, :, inside]
    conditioning_mask = model.graph.get_conditioning_mask(shape)

    def log_likelihood(vector):
        a, b, *c = vector
        precision = 2 * b * np.eye(inside.sum()) - np.tensordot(c, edges, 1)
        linear_term = np.full(inside.sum(), a)
        mean = (
            linear_term / (2 * b)
            if options.get("centered")
            else np.linalg.solve(precision, linear_term)
        )
        fields = data.reshape(3, -1)[:, inside]
        return compute_normal_log_density(
            fields,
            mean,
            precision,
            None if conditioning_mask is None else conditioning_mask.ravel(),
        )

    fit = model.fit(data, outside=outside, likelihood="exact")
    if options.get("centered"):
        vector, value, errors = maximize_numerically(log_likelihood, fit.vector)
        assert (abs(fit.vector - vector) < 1e-3 * errors).all()
        assert fit.log_likelihood == pytest.approx(value, abs=1e-6)
    else:
        assert_matches(fit, log_likelihood)


def test_two_coupled_gaussian_layers(assert_matches):
    family, edge = {"u": am.Normal(), "v": am.Normal(square_sign=-1)}, [["c", 0], [0, 0]]
    alpha, beta = {"u": ["a", "b"], "v": [0, 1]}, {"u": edge, ("u", "v"): [["k", 0], [0, 0]]}
    model = am.AutoModel(family, am.Lattice(), alpha, beta, isotropic=True)
    data = model.simulate({"a": 1, "b": -1, "c": 0.2, "k": 0.4}, (6, 6), sweeps=30, random_seed=2)
    edges, one = build_adjacency(model.graph, (6, 6)).sum(axis=0), np.eye(36)
    fit = model.fit(data, likelihood="exact")

    def log_likelihood(vector):
        a, b, c, k = pd.Series(vector, fit.summary().index)[["a", "b", "c", "k"]]
        precision = np.block([[-2 * b * one - c * edges, -k * one], [-k * one, 2 * one]])
        mean = np.linalg.solve(precision, np.repeat([a, 0], 36))
        return compute_normal_log_density([np.append(data.u, data.v)], mean, precision)

    assert_matches(fit, log_likelihood)
