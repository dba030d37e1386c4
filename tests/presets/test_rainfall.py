from itertools import product

import numpy as np
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, special, stats

import automodels as am

EDGES = [0.25, 0.55, 1.55]
BINS = am.Binned(EDGES, tail=2)
TRUTH = {"a": 0.6, "m1": 0.4, "m2": 0.1, "m3": -0.2, "c": 0.15, "h": 0.5, "r": 0.3}


def test_rainfall_is_the_gaussian_model_of_the_roots(tmp_path):
    truth = {"a": -1.7, "m": 2.2, "b": 4, "c": 0.2, "g": 0.3, "r": 0.2, "h": 1}
    model = am.rainfall(isotropic=True)
    rain = model.simulate(truth, (60, 60), sweeps=50, random_seed=0).assign_attrs(units="mm")
    on_roots = model.replace(family=am.MixedState(am.TruncatedNormal(), mark_first_atom=True))
    fit, of_roots = model.fit(rain), on_roots.fit(rain**0.25)
    assert_allclose(fit.vector, of_roots.vector, rtol=1e-5)
    assert (abs(fit.vector - list(truth.values())) < 4 * fit.summary().stderr).all()
    assert_allclose(
        fit.predict().quantiles, of_roots.predict().quantiles ** 4, rtol=1e-3, atol=1e-9
    )
    assert fit.predict()["mean"].units == "mm"
    am.save(tmp_path / "model.nc", model)
    assert am.load(tmp_path / "model.nc").model.family == model.family


def make_unmarked_model(model):
    family, beta = am.MixedState(model.family.base), [["c", "r", "g"], ["r", "h", 0], ["g", 0, 0]]
    return am.AutoModel(family, model.graph, ["a", "m", "b"], beta, isotropic=True)


def test_rain_on_the_boundary_is_not_underestimated():
    noise = np.random.default_rng(0).standard_normal((200, 40, 40))
    smooth = 9 * ndimage.gaussian_filter(noise, 2.5, axes=(1, 2), mode="wrap")[:, :16, :16]
    rain = np.maximum(smooth + 1, 0) ** 2
    model = am.rainfall(root=2, isotropic=True)
    predicted, unmarked = model.fit(rain).predict(), make_unmarked_model(model).fit(rain).predict()
    # If absent neighbors counted as dry, this ratio would be about (3 / 4) ** 2.
    assert predicted["mean"][:, 0].sum() / rain[:, 0].sum() > 0.85
    biases = [
        (result.probability_zero - (rain == 0))[:, 0].mean("x") for result in (predicted, unmarked)
    ]
    assert stats.ttest_rel(*biases, alternative="less").pvalue < 0.001


def test_marking_the_atom_is_a_reparameterization_on_a_torus():
    marked = am.rainfall(isotropic=True, boundary="torus")
    unmarked = make_unmarked_model(marked)
    params = {"a": -1.7, "m": 2.2, "b": 4, "c": 0.2, "g": 0.3, "r": 0.2, "h": 1}
    equivalent = params | {"a": -1.7 - 4 * 0.2, "m": 2.2 + 4 * 0.2, "c": 2 * 0.2, "r": -0.2}
    rain = marked.simulate(params, (12, 12), sweeps=5, random_seed=0)
    assert_allclose(
        marked.log_pseudolikelihood(rain, params), unmarked.log_pseudolikelihood(rain, equivalent)
    )


def test_gauge_weights_decrease_with_distance_and_sum_to_one():
    points = np.random.default_rng(0).random((80, 2))
    points[1] = points[0]
    graph = am.rainfall(graph=am.Graph.nearest_neighbors(points, 5)).graph
    for direction in ("even", "near"):
        edges = graph.adjacency(direction).tocoo()
        assert_allclose(edges.sum(axis=1), 1, atol=0.05)
    assert graph.adjacency("near")[0, 1] < 0.8  # Coincident gauges keep their other neighbors.
    lengths = np.linalg.norm(points[edges.row] - points[edges.col], axis=1)
    assert stats.spearmanr(lengths, edges.data).statistic < -0.5
    assert am.rainfall(graph=graph).graph == graph
    grid = am.Graph.distance_band(np.indices((6, 6)).reshape(2, -1).T, 1)
    assert am.rainfall(graph=grid).graph.directions == ("neighbors",)


def test_invalid_arguments_are_named():
    with pytest.raises(ValueError, match="from 2 to 8"):
        am.rainfall(root=0.25)
    with pytest.raises(ValueError, match="one of 'both', 'past', None"):
        am.rainfall(time=True)
    with pytest.raises(ValueError, match="use time='past'"):
        am.rainfall(time="both", boundary="torus")


def compute_documented_energy(x, pairs, params):
    """Return the energy as the documentation states it, without the base measure."""
    wet, bins = x > 0, np.searchsorted(EDGES, x)
    total = params["a"] * wet.sum() + sum(params[f"m{k}"] * (bins >= k).sum() for k in (1, 2, 3))
    for i, j in pairs:
        if wet[i] != wet[j]:
            total -= params["r"] / 2 * (bins[i] + bins[j])
        else:
            total += params["c"] - params["h"] / 2 * abs(bins[i] - bins[j])
    return total


@pytest.fixture(scope="module")
def rain():
    model = am.binned_rainfall(BINS, isotropic=True)
    return model.simulate(TRUTH, (150, 150), sweeps=40, random_seed=0)


def test_draws_follow_the_documented_energy():
    model = am.binned_rainfall(BINS, isotropic=True)
    states = np.array(list(product([0, 0.1, 0.4, 1, 3], repeat=3)))
    expected = special.softmax(
        [compute_documented_energy(x, [(0, 1), (1, 2)], TRUTH) for x in states]
    )
    drawn = model.simulate(TRUTH, (1, 3), draws=40_000, sweeps=20, random_seed=0).values[:, 0]
    numbers = np.searchsorted([0, *EDGES], drawn) @ [25, 5, 1]
    assert stats.chisquare(np.bincount(numbers, minlength=125), 40_000 * expected).pvalue > 1e-3


def test_the_symbolic_pseudolikelihood_is_the_numeric_one(rain):
    model, field = am.binned_rainfall(BINS, isotropic=True), rain[:6, :6]
    symbolic = model.log_pseudolikelihood(field, TRUTH | {"h": pt.as_tensor(np.float64(0.5))})
    assert_allclose(symbolic.eval(mode="FAST_COMPILE"), model.log_pseudolikelihood(field, TRUTH))


def test_rounding_within_the_bins_changes_no_estimate(rain):
    fit = am.binned_rainfall(BINS, isotropic=True).fit(rain)
    table = fit.summary()
    assert (abs(table.estimate - [TRUTH[name] for name in table.index]) < 4 * table.stderr).all()
    rounded = np.maximum(rain.round(1), 0.1).where(rain > 0, 0).astype("float32")
    stepped = am.binned_rainfall(am.Binned([0.2, 0.5, 1.5], step=0.1), isotropic=True).fit(rounded)
    assert_allclose(stepped.vector, fit.vector, atol=1e-6)
    quantiles = stepped.predict(rounded[:9, :9]).quantiles
    assert_allclose(quantiles, quantiles.round(1))


def test_rounded_data_suggest_the_binned_model_which_reproduces_the_tail():
    rng = np.random.default_rng(0)
    rain = np.round(rng.gamma(0.4, 2, (300, 300)) * (rng.random((300, 300)) < 0.5), 1)
    with pytest.raises(ValueError, match=r"steps of 0\.1.*binned_rainfall\(data\)"):
        am.rainfall().fit(rain)
    fit = am.binned_rainfall(rain).fit(rain)
    drawn = fit.simulate(sweeps=10, random_seed=0).values
    for edge in fit.model.family.base.edges[[0, 5, -1]]:
        observed, simulated = (rain > edge + 0.05).sum(), (drawn > edge + 0.05).sum()
        assert abs(simulated - observed) < 4 * np.sqrt(observed)


def test_imputation_overestimates_peaked_rain_only_if_the_heavy_bins_are_unbounded():
    rng = np.random.default_rng(0)
    smooth = 5 * ndimage.gaussian_filter(rng.normal(size=(40, 40, 40)), 1.5, axes=(1, 2))
    rain = np.where(smooth > -0.3, np.exp(1.5 * smooth + 0.3 * rng.normal(size=smooth.shape)), 0)
    incomplete, missing = rain.copy(), np.s_[..., 15:25, 15:25]
    incomplete[missing] = np.nan
    bounded, unbounded = (
        am.binned_rainfall(rain, heavy=heavy)
        .fit(incomplete)
        .impute(draws=2, sweeps=100, random_seed=0)
        for heavy in (None, np.inf)
    )
    # Both joint distributions are biased here, but only one by an order of magnitude.
    assert (
        bounded[missing].mean()
        < np.sqrt(10) * rain[missing].mean()
        < unbounded[missing].mean() / 10
    )


def test_a_fit_is_saved_and_sampled(rain, tmp_path):
    model = am.binned_rainfall(BINS, isotropic=True, heavy=np.inf)
    fit = model.fit(rain[:50, :50])
    am.save(tmp_path / "fit.nc", model, fit)
    loaded = am.load(tmp_path / "fit.nc")
    assert loaded.model == model
    assert_allclose(loaded.fit.vector, fit.vector)
    idata = model.sample(rain[:50, :50], draws=200, tune=200, chains=1, random_seed=0, quiet=True)
    for name in TRUTH:
        assert abs(idata.posterior[name].mean() - fit.params[name]) < 0.5 * fit.stderr[name]


def test_adjacent_times_improve_the_imputation_of_an_unobserved_gauge():
    graph = am.Graph.from_edges([(site, (site + 1) % 12) for site in range(12)])
    model = am.binned_rainfall(BINS, graph=graph, time="both", same_site=False)
    params = TRUTH | {"a": -0.8, "q": 2.5, "qh": 0.5, "qr": 0.2, "qz": 0.2}
    rain = model.simulate(params, steps=400, sweeps=5, random_seed=0)
    incomplete, errors = rain.where(rain.site != 3), []
    for candidate in (model, am.binned_rainfall(BINS, graph=graph)):
        wet = (candidate.fit(incomplete).impute(draws=30, sweeps=8, random_seed=0) > 0).mean("draw")
        errors.append(((wet - (rain > 0))[:, 3] ** 2).values)
    assert stats.ttest_rel(*errors, alternative="less").pvalue < 0.01
