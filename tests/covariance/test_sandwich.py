import networkx as nx
import numpy as np
import pytest
from scipy import ndimage, signal, sparse, stats

import automodels as am
from automodels.covariance.sandwich import compute_student_factor, estimate_score_variance
from automodels.covariance.score_clusters import build_score_clusters


def estimate_variance(graph, sites, pooled=(), observed_mask=None):
    """Sum site scores (G, ..., p) of variance 1 by cluster; estimate their total's variance."""
    fit_count, *shape, size = sites.shape
    clusters = build_score_clusters(
        graph, tuple(shape[len(pooled) :]), tuple(zip(pooled, shape, strict=False))
    )
    indices = np.ravel_multi_index(np.ix_(*clusters.labels), clusters.shape).ravel()
    weights = (
        np.ones(len(indices)) if observed_mask is None else observed_mask.ravel().astype(float)
    )
    summing = sparse.csr_array((weights, (indices, np.arange(len(indices)))))
    scores = np.stack([summing @ fit.reshape(-1, size) for fit in sites])
    counts = np.tile(summing.sum(axis=1), (fit_count, 1)).reshape(fit_count, *clusters.shape)
    information = np.tile(weights.sum() * np.eye(size), (fit_count, 1, 1))
    scores = scores.reshape(fit_count, *clusters.shape, size)
    return estimate_score_variance(scores, counts, information, clusters), scores.reshape(
        fit_count, -1, size
    )


def assert_coverage(result, scores, max_coverage=1.0):
    """Fail a coverage of 95%, or of ``max_coverage``, with a probability of 0.1% on either side."""
    errors = np.sqrt(np.diagonal(result.matrix, axis1=1, axis2=2))
    hits = np.count_nonzero(np.abs(scores.sum(axis=1)) < 1.96 * errors)
    lower, upper = stats.binom.ppf([0.001, 0.999], errors.size, [0.95, max_coverage])
    assert lower <= hits <= upper


@pytest.mark.parametrize(
    ("shape", "pooled"),
    [((64, 64), ()), ((9, 11), ()), ((2, 900), ()), ((6, 20, 20), ()), ((5, 20, 20), ("draw",))],
)
@pytest.mark.parametrize("has_missing", [False, True])
def test_intervals_cover_when_neighbors_double_the_variance(shape, pooled, has_missing):
    rng = np.random.default_rng(0)
    is_three_dimensional = len(shape) - len(pooled) == 3
    graph = (
        am.Lattice(offsets=np.eye(3, dtype=int).tolist()) if is_three_dimensional else am.Lattice()
    )
    noise = rng.standard_normal((500, *shape, 3))
    sites = (noise + np.roll(noise, 1, axis=-2)) / np.sqrt(2)
    observed_mask = np.indices(shape)[-1] > 0.6 * shape[-1] if has_missing else None
    # The variance floor makes tiny fields conservative.
    max_coverage = 0.95 if np.prod(shape) > 1000 else 0.98
    assert_coverage(*estimate_variance(graph, sites, pooled, observed_mask), max_coverage)


@pytest.mark.parametrize(
    "network",
    [
        nx.random_geometric_graph(300, 0.08, seed=0),
        nx.random_geometric_graph(3000, 0.025, seed=0),
        nx.random_regular_graph(4, 300, seed=0),
        nx.random_regular_graph(4, 3000, seed=0),
        nx.disjoint_union_all([nx.path_graph(2)] * 900),
    ],
    ids=["small map", "large map", "small expander", "large expander", "pairs"],
)
def test_intervals_cover_on_graphs_with_scores_on_edges(network):
    incidence = abs(nx.incidence_matrix(network)) * np.sqrt(len(network) / 2 / network.size())
    on_edges = np.random.default_rng(1).standard_normal((network.size(), 1500))
    sites = (incidence @ on_edges).reshape(-1, 500, 3).swapaxes(0, 1)
    assert_coverage(*estimate_variance(am.Graph(network), sites), max_coverage=0.95)


def test_bandwidth_grows_only_along_the_dependent_axis():
    noise = np.random.default_rng(2).standard_normal((100, 20, 32, 32, 2))
    plain, _ = estimate_variance(am.Lattice(), noise, ["time"])
    dependent, scores = estimate_variance(
        am.Lattice(), signal.lfilter([0.3], [1, -0.95], noise, 1), ["time"]
    )
    assert np.median(plain.bandwidth[:, 0]) < 3
    assert np.median(dependent.bandwidth[:, 0]) > 12
    assert np.median(dependent.bandwidth[:, 1:]) < 12
    assert_coverage(dependent, scores)


def test_intervals_cover_with_a_random_effect_per_frame():
    rng = np.random.default_rng(3)
    sites = rng.standard_normal((200, 30, 16, 16, 2)) + rng.standard_normal((200, 30, 1, 1, 2))
    assert_coverage(*estimate_variance(am.Lattice(), sites, ["time"]), max_coverage=0.95)


def test_weak_long_range_dependence_is_detected():
    rng = np.random.default_rng(4)
    slow = ndimage.gaussian_filter(rng.standard_normal((150, 128, 128, 2)), 6, axes=(1, 2))
    sites = rng.standard_normal(slow.shape) + 3 * slow
    result, scores = estimate_variance(am.Lattice(), sites)
    assert_coverage(result, scores)
    # The slow part adds 3 ** 2 to the variance; the smallest bandwidth captures under half.
    variances = (
        np.diagonal(result.matrix, axis1=1, axis2=2) / compute_student_factor(result.dof)[:, None]
    )
    assert variances.mean() / 128**2 == pytest.approx(10, rel=0.2)


def test_replicates_give_students_interval_in_any_order():
    sites = np.sort(np.random.default_rng(5).uniform(-2, 2, (1, 40, 1)), axis=1)
    result, _ = estimate_variance(am.Graph.isolated(), sites)
    assert result.dof == pytest.approx(39)
    assert result.matrix.item() == pytest.approx(
        40 * sites.var(ddof=1) * (2.0227 / 1.96) ** 2, 1e-3
    )
    many = np.sort(np.random.default_rng(5).standard_normal((1, 50_000, 1)), axis=1)
    assert estimate_variance(am.Graph.isolated(), many)[0].matrix.item() == pytest.approx(
        50_000, rel=0.1
    )


def test_variance_is_equivariant_under_reparameterization():
    rng = np.random.default_rng(6)
    clusters = build_score_clusters(am.Lattice(), (64, 64))
    scores = ndimage.uniform_filter(rng.standard_normal((5, *clusters.shape, 3)), 2, axes=(1, 2))
    counts, information = np.ones(scores.shape[:-1]), np.tile(30 * np.eye(3), (5, 1, 1))
    jacobian = np.diag([1e-8, 1, 1e8]) @ rng.standard_normal((3, 3))
    plain = estimate_score_variance(scores, counts, information, clusters)
    transformed = estimate_score_variance(
        scores @ jacobian.T, counts, jacobian @ information @ jacobian.T, clusters
    )
    np.testing.assert_allclose(transformed.matrix, jacobian @ plain.matrix @ jacobian.T, rtol=1e-7)


@pytest.mark.parametrize("shape", [(1, 1), (2, 3), (200, 200)])
def test_variance_of_sparse_scores_is_bounded_below_by_the_information(shape):
    sites = np.zeros((1, *shape, 2))
    sites[0, 0, 0, 0], sites[0, -1, -1, 0] = 0.1, -0.1
    result, _ = estimate_variance(am.Lattice(), sites)
    assert np.linalg.eigvalsh(result.matrix).min() >= np.prod(shape)


def test_floor_does_not_raise_a_small_variance():
    sites = 0.4 * np.random.default_rng(7).standard_normal((20, 256, 256, 1))
    result, _ = estimate_variance(am.Lattice(), sites)
    ratio = result.matrix.ravel() / compute_student_factor(result.dof) / 256**2
    assert ratio.mean() == pytest.approx(0.16, rel=0.15)


def test_bandwidth_grows_with_the_neighbor_offsets():
    sites = np.zeros((1, 200, 200, 1))
    near, _ = estimate_variance(am.Lattice(), sites)
    far, _ = estimate_variance(am.Lattice(offsets=[(0, 12), (1, 0)]), sites)
    assert far.bandwidth[0, 1] > max(2 * 12, near.bandwidth[0, 1])
