from itertools import product

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import automodels as am
from automodels.graphs import ordered
from automodels.prediction import ordered_simulation

POINTS = np.random.default_rng(0).random((6, 2))
REGIMES = [("nearest", 0, [0.1, 0.9])]


class InvertedBinomial(am.Family):
    """A family without a compiled sampler, because it has too many values to unroll."""

    support = am.Counts(0, 30)
    statistic_names = ("x",)
    polyhedron = am.Polyhedron([[0], [30]], [None], [(-np.inf, np.inf)])

    def statistics(self, x):
        return [x]


def draw_params(model, scale=1.0):
    rng, parameters = np.random.default_rng(1), model.admissibility.structure.parameters
    return parameters.to_dataset(scale * rng.normal(size=parameters.size))


@pytest.mark.parametrize(
    ("family", "graph", "shape"),
    [
        (am.Bernoulli(), am.MultiscaleLattice(1), (2, 3)),
        (am.Bernoulli(), am.MultiscaleLattice(2, regimes=REGIMES, root_class=True), (3, 3)),
        (am.Bernoulli(), am.OrderedGraph(POINTS, 3), (6,)),
        (am.Categorical(3), am.MultiscaleLattice(2), (2, 2)),
        (am.Hurdle(am.Binomial(2)), am.OrderedGraph(POINTS[:4], 2), (4,)),
    ],
)
def test_likelihood_sums_to_one_and_draws_match_enumeration(family, graph, shape):
    model, value_count, draws = am.AutoModel(family, graph), int(family.support.upper) + 1, 50_000
    params = draw_params(model, 0.5)
    fields = np.array(list(product(range(value_count), repeat=np.prod(shape))), float)
    probabilities = np.exp([model.energy(field.reshape(shape), params) for field in fields])
    assert probabilities.sum() == pytest.approx(1)
    drawn = model.simulate(params, shape, draws=draws, random_seed=2).values.reshape(draws, -1)
    indices = np.ravel_multi_index(drawn.T.astype(int), [value_count] * drawn.shape[1])
    counts = np.bincount(indices, minlength=len(fields))
    assert stats.chisquare(counts, draws * probabilities).pvalue > 1e-3


def test_series_with_covariates_matches_enumeration():
    model = am.AutoModel(
        am.Bernoulli(),
        am.OrderedGraph(POINTS[:2], 1),
        alpha=["a ~ 1 + u"],
        beta=[["c"]],
        previous=[["p"]],
        previous_neighbors=[["q"]],
    )
    u, (first, second) = np.array([0.0, 1.0]), model.graph.order
    params = {"a": [-0.5, 0.7], "c": 1.0, "p": 0.8, "q": -1.2}
    drawn = model.simulate(params, steps=40_000, covariates={"u": u}, random_seed=1).values
    now, before = drawn[1:], drawn[:-1]
    logits = -0.5 + 0.7 * u + 0.8 * before
    logits[:, second] += now[:, first] - 1.2 * before[:, first]
    probabilities = 1 / (1 + np.exp(-logits))
    expected = stats.bernoulli.logpmf(now, probabilities).sum()
    assert model.log_pseudolikelihood(drawn, params, covariates={"u": u}) == pytest.approx(expected)
    for logit in np.unique(logits):
        ones = now[logits == logit]
        assert stats.binomtest(int(ones.sum()), len(ones), 1 / (1 + np.exp(-logit))).pvalue > 1e-4


@pytest.mark.parametrize("previous", [0, [[0.01]]])
def test_family_without_a_sampler_is_drawn_by_inversion(previous):
    family = InvertedBinomial()
    model = am.AutoModel(family, am.OrderedGraph(POINTS[:2], 1), beta=[["c"]], previous=previous)
    size = {"steps": 300} if previous else {"draws": 3000}
    drawn = model.simulate({"a": -0.3, "c": 0.02}, random_seed=1, **size).values
    theta = np.full(drawn.shape, -0.3)
    theta[1:] += 0.01 * drawn[:-1] * bool(previous)
    theta[:, model.graph.order[1]] += 0.02 * drawn[:, model.graph.order[0]]
    probabilities = np.exp(theta[..., None] * np.arange(31))
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    means = probabilities @ np.arange(31)
    variances = probabilities @ np.arange(31) ** 2 - means**2
    assert (abs((drawn - means).sum(axis=0)) < 4 * np.sqrt(variances.sum(axis=0))).all()


@pytest.mark.parametrize("has_strips", [False, True])
def test_fit_recovers_the_parameters_of_a_large_field(has_strips, monkeypatch):
    for module in (ordered, ordered_simulation) if has_strips else ():
        monkeypatch.setattr(module, "STRIP_SITES", 1)
    model = am.AutoModel(am.Normal(), am.MultiscaleLattice(3, tied=True), isotropic=True)
    truth = {"a": 0.5, "b": -1.0, "c": 0.4}
    outside = np.hypot(*np.mgrid[-100:100, -60:60]) < 20
    field = model.simulate(truth, (200, 120), outside=outside, random_seed=3)
    assert np.array_equal(np.isnan(field), outside)
    fit = model.fit(field, outside=outside)
    for name, value in truth.items():
        assert (abs(fit.params[name] - value) < 4 * fit.stderr[name]).all()
    assert fit.log_likelihood == pytest.approx(model.energy(field, fit.params, outside=outside))


def test_draws_do_not_depend_on_the_number_of_threads(monkeypatch):
    model, fields = am.AutoModel(am.Bernoulli(), am.MultiscaleLattice(3)), []
    for count in "12":
        monkeypatch.setenv("AUTOMODELS_NUM_THREADS", count)
        fields.append(model.simulate({"a": -1, "c": 1}, (300, 300), draws=3, random_seed=1).values)
    assert np.array_equal(*fields)
    assert not np.array_equal(fields[0][0], fields[0][1])


def test_a_parameter_that_leaves_its_domain_is_inadmissible():
    model = am.AutoModel(am.Exponential(), am.OrderedGraph(POINTS), beta=[["c"]])
    assert model.is_admissible({"a": 1, "c": -0.5})
    with pytest.raises(am.InputError) as caught:
        model.simulate({"a": 1, "c": 0.01})
    assert caught.value.code == "inadmissible_parameters"
    # Unlike an undirected model, an ordered one allows counts to attract each other.
    poisson = am.AutoModel(am.Poisson(), am.OrderedGraph(POINTS), beta=[["c"]])
    assert poisson.is_admissible({"a": 0, "c": 0.2})


def test_a_regime_alone_makes_a_model_depend_on_earlier_fields():
    graph = am.AdvectedLattice(1, regimes=[("change", 0, [0.5])])
    model = am.AutoModel(am.Bernoulli(), graph, beta=0)
    series = model.simulate({"a": 0}, (20, 20), steps=5, random_seed=1)
    assert model.log_pseudolikelihood(series, {"a": 0}) == pytest.approx(-4 * 400 * np.log(2))


def test_times_at_another_shape_need_the_step_of_the_fit():
    model = am.AutoModel(
        am.Bernoulli(), am.MultiscaleLattice(1), ["a ~ u"], beta=0, previous=[["p"]]
    )
    rng = np.random.default_rng(0)
    coords = {"time": xr.date_range("2000", periods=9)}
    data = xr.DataArray(rng.integers(2, size=(9, 8, 8)), coords, ("time", "y", "x"))
    fit = model.fit(data, covariates={"u": rng.random((8, 8))})
    times = xr.date_range("2001", periods=4, freq="30D")
    with pytest.raises(am.InputError) as caught:
        fit.simulate((5, 5), times=times, covariates={"u": np.zeros((5, 5))})
    assert caught.value.code == "time_step_mismatch"


def test_a_field_with_a_scalar_time_is_a_history_of_one():
    model = am.AutoModel(am.Bernoulli(), am.MultiscaleLattice(1), beta=0, previous=[["p"]])
    series = model.simulate({"a": -1, "p": 2}, (12, 12), steps=9, random_seed=1)
    fit = model.fit(series.assign_coords(time=np.arange(9)))
    last = series.assign_coords(time=np.arange(9))[-1:]
    assert fit.forecast(data=last[0], random_seed=1).equals(fit.forecast(data=last, random_seed=1))
