"""The exact posterior, against sums over a grid of parameters."""

import itertools

import arviz as az
import numpy as np
import pytest
from scipy import special, stats

import automodels as am

FIELD = np.array([[1, 1, 0, 0], [1, 1, 0, 0], [0, 1, 0, 1], [0, 0, 0, 1]], float)
PRIORS = {"a": am.Prior("Normal", mu=0, sigma=1.5), "c": am.Prior("Normal", mu=0, sigma=0.7)}


def assert_distribution(idata, grids, log_density, min_ess=300):
    """Compare means and the probabilities of both tails, within Monte Carlo error."""
    weights = special.softmax(log_density)
    for name, grid in grids.items():
        draws = idata["posterior"][name].values
        assert az.ess(draws) > min_ess
        assert abs(draws.mean() - (weights * grid).sum()) < 4 * az.mcse(draws)
        nodes = np.unique(grid)
        below = np.array([weights[grid <= node].sum() for node in nodes])
        for index in np.searchsorted(below, [0.1, 0.9]):
            events = (draws < (nodes[index] + nodes[index + 1]) / 2).astype(float)
            assert abs(events.mean() - below[index]) < 4 * az.mcse(events)


def count_pairs(z):
    return (z[..., 1:] * z[..., :-1]).sum((-2, -1)) + (z[..., 1:, :] * z[..., :-1, :]).sum((-2, -1))


def compute_log_partition(field, logits, c):
    """Sum exp(energy) over all 0/1 values of the NaN in ``field``, on a grid of parameters."""
    is_missing = np.isnan(field)
    completions = np.tile(field, (2 ** is_missing.sum(), 1, 1))
    completions[:, is_missing] = list(itertools.product([0, 1], repeat=is_missing.sum()))
    statistics = np.column_stack([completions.sum(axis=(1, 2)), count_pairs(completions)])
    distinct, counts = np.unique(statistics, axis=0, return_counts=True)
    return special.logsumexp(np.stack([logits, c], axis=-1) @ distinct.T, b=counts, axis=-1)


@pytest.mark.parametrize("missing", [False, True])
def test_exchange_matches_enumeration_on_a_4x4_lattice(missing):
    field = FIELD.copy()
    if missing:
        field[1, 1:3] = np.nan
    model = am.autologistic(isotropic=True)
    idata = model.sample(
        field, PRIORS, "exact", draws=300 if missing else 700, tune=80, random_seed=1
    )
    a, c = np.meshgrid(np.linspace(-6, 5, 90), np.linspace(-3, 3, 90))
    log_density = compute_log_partition(field, a, c) - compute_log_partition(field * np.nan, a, c)
    log_density += stats.norm.logpdf(a, 0, 1.5) + stats.norm.logpdf(c, 0, 0.7)
    assert_distribution(idata, {"a": a, "c": c}, log_density, min_ess=80 if missing else 300)
    assert idata["sample_stats"].attrs["method"] == "exchange, perfect draws"


def test_exchange_with_magnitudes():
    field = FIELD[:3] * np.linspace(0.2, 1.5, 12).reshape(3, 4)
    priors = PRIORS | {"b": am.Prior("Gamma", alpha=3, beta=2)}
    idata = am.positive_gaussian(isotropic=True).sample(
        field, priors, "exact", draws=300, tune=80, random_seed=2
    )
    a, b, c = np.meshgrid(np.linspace(-6, 5, 45), np.arange(0.04, 4, 0.08), np.linspace(-3, 3, 45))
    log_density = a * 6 - b * (field**2).sum() + c * count_pairs(FIELD[:3])
    log_density -= compute_log_partition(field * np.nan, a + np.log(np.pi / (4 * b)) / 2, c)
    log_density += stats.norm.logpdf(a, 0, 1.5) + stats.norm.logpdf(c, 0, 0.7)
    log_density += stats.gamma.logpdf(b, 3, scale=0.5)
    assert_distribution(idata, {"a": a, "b": b, "c": c}, log_density, min_ess=100)


@pytest.mark.parametrize("method", ["quadrature", "exchange, verified gibbs draws"])
def test_pairs_of_counts_at_the_boundary(method):
    counts = np.array([[0, 1], [3, 4], [1, 0], [2, 3], [0, 0], [2, 1]])
    if method == "quadrature":
        family = {"u": am.Poisson(), "v": am.Poisson()}
        model = am.AutoModel(family, None, {"u": ["a"], "v": ["a"]}, {("u", "v"): [["c"]]})
        data, options = dict(zip("uv", counts.T, strict=True)), {"draws": 150, "chains": 8}
    else:
        model = am.autopoisson(isotropic=True)
        data, options = counts[:, None], {"draws": 150, "chains": 2}
    idata = model.sample(data, PRIORS, "exact", tune=60, random_seed=3, **options)
    a, c = np.meshgrid(np.linspace(-1.5, 2.5, 80), np.arange(-0.005, -1.5, -0.01))
    first = np.arange(60)[:, None, None]
    terms = a * first - special.gammaln(first + 1) + np.exp(a + c * first)
    log_density = a * counts.sum() + c * counts.prod(axis=1).sum() - 6 * special.logsumexp(terms, 0)
    log_density += stats.norm.logpdf(a, 0, 1.5) + stats.norm.logpdf(c, 0, 0.7)
    assert_distribution(idata, {"a": a, "c": c}, log_density, min_ess=30 * options["chains"])
    assert idata["sample_stats"].attrs["method"] == method


def test_closed_form_posterior():
    model = am.AutoModel(am.Normal(-1), am.Lattice(), [0, "b"], [["c", 0], [0, 0]], isotropic=True)
    x = model.simulate({"b": 1, "c": 0.4}, (5, 5), sweeps=50, random_seed=4).values
    priors = {"b": am.Prior("Gamma", alpha=2, beta=1), "c": PRIORS["c"]}
    idata = model.sample(x, priors, "exact", draws=250, tune=80, chains=8, random_seed=4)
    b, c = np.meshgrid(np.arange(0.01, 4, 0.02), np.linspace(-2, 2, 400))
    path = np.linalg.eigvalsh(np.eye(5, k=1) + np.eye(5, k=-1))
    eigenvalues = 2 * b[..., None] - c[..., None] * np.add.outer(path, path).ravel()
    log_density = np.log(np.maximum(eigenvalues, 1e-300)).sum(axis=-1) / 2 - b * (x**2).sum()
    log_density += c * ((x[1:] * x[:-1]).sum() + (x[:, 1:] * x[:, :-1]).sum())
    log_density += stats.gamma.logpdf(b, 2) + stats.norm.logpdf(c, 0, 0.7)
    assert_distribution(idata, {"b": b, "c": c}, log_density)


def test_groups_labels_and_keywords():
    model = am.autonormal()
    field = model.simulate({"a": 0, "b": 1, "c": 0.2}, (10, 10), sweeps=20, random_seed=5)
    options = {"likelihood": "exact", "draws": 20, "tune": 10, "chains": 3, "random_seed": 1}
    idata = model.sample(field, **options)
    assert set(idata.children) == {"posterior", "sample_stats", "observed_data"}
    assert dict(idata["posterior"].sizes) == {"chain": 3, "draw": 20, "direction": 2}
    assert list(az.summary(idata).index) == ["a", "b", "c[horizontal]", "c[vertical]"]
    assert idata.attrs["likelihood"] == "exact"
    assert idata["posterior"].equals(model.sample(field, **options)["posterior"])
    with pytest.raises(ValueError, match="takes no target_accept="):
        model.sample(field, target_accept=0.9, **options)
    with pytest.raises(ValueError, match="draws=0"):
        model.sample(field, likelihood="exact", draws=0)
