"""Every method that summarizes values respects the measurement scale of labels and angles."""

import itertools

import numpy as np
import pytensor.tensor as pt
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import automodels as am
from automodels.prediction.matching import reduce_draws


class VonMises(am.Family):
    support = am.Interval(-np.pi, np.pi)
    statistic_names = ("cos(x)", "sin(x)")
    polyhedron = am.Polyhedron(
        list(itertools.product([-1, 1], repeat=2)), [None, None], [(-np.inf, np.inf)] * 2
    )

    def statistics(self, x):
        return [pt.cos(x), pt.sin(x)]

    def log_partition(self, theta):
        return np.log(2 * np.pi) + pt.log(pt.i0(pt.sqrt(theta[0] ** 2 + theta[1] ** 2 + 1e-12)))


class Clock(am.Family):
    support = am.Counts(0, 7)
    statistic_names, polyhedron = VonMises.statistic_names, VonMises.polyhedron

    def statistics(self, x):
        return [pt.cos(x * np.pi / 4), pt.sin(x * np.pi / 4)]


class Parabola(VonMises):
    """Its statistics agree at the two bounds of the support, but are not periodic."""

    def statistics(self, x):
        return [pt.cos(x), (x / np.pi) ** 2]


class Labels(am.Family):
    support = am.Counts(1, 3)
    statistic_names = ("1{x = 1}", "1{x = 2}")
    polyhedron = am.Polyhedron(np.eye(2), [None, None], [(-np.inf, np.inf)] * 2)

    def statistics(self, x):
        return [pt.eq(x, 1).astype("float64"), pt.eq(x, 2).astype("float64")]


def wrap_angles(x):
    return (x + np.pi) % (2 * np.pi) - np.pi


def sum_neighbors(features):
    padded = np.pad(features, [(1, 1), (1, 1)] + [(0, 0)] * (features.ndim - 2))
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]


def draw_potts(side, coupling, rng):
    labels, parity = rng.integers(3, size=(side, side)), np.indices((side, side)).sum(axis=0) % 2
    for sweep in range(100):
        logits = coupling * sum_neighbors(np.eye(3)[labels])
        drawn = (logits + rng.gumbel(size=logits.shape)).argmax(axis=-1)
        labels = np.where(parity == sweep % 2, drawn, labels)
    return labels


def make_potts_model():
    family = am.Categorical(3, mark_first_category=True)
    beta = [["k", 0, 0], [0, "k", 0], [0, 0, "k"]]
    return am.AutoModel(family, am.Lattice(), [0, 0, 0], beta, isotropic=True)


def make_angle_model():
    return am.AutoModel(VonMises(), am.Lattice(), ["u", "v"], [["k", 0], [0, "k"]], isotropic=True)


@pytest.fixture(scope="module")
def labels():
    return draw_potts(40, 0.8, np.random.default_rng(0))


@pytest.fixture(scope="module")
def angles():
    rng, field = np.random.default_rng(0), np.zeros((20, 20))
    parity = np.indices(field.shape).sum(axis=0) % 2
    for sweep in range(60):
        theta = -2 + 0.5 * sum_neighbors(np.exp(1j * field))
        field = np.where(parity == sweep % 2, rng.vonmises(np.angle(theta), abs(theta)), field)
    return field


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        (VonMises(), "circular"),
        (Clock(), "circular"),
        (am.MixedState(VonMises()), "circular"),
        (am.MixedState(Clock()), "circular"),
        (Labels(), "nominal"),
        (am.Categorical(2), "nominal"),
        (Parabola(), "linear"),
        (am.Beta(), "linear"),
        (am.Bernoulli(), "linear"),
        (am.Binomial(2), "linear"),
        (am.TruncatedExponential(2), "linear"),
    ],
    ids=repr,
)
def test_the_scale_follows_from_the_declaration(family, expected):
    assert family.measurement_scale == expected


def test_a_declared_scale_is_used_and_validated():
    class Offsets(VonMises):
        measurement_scale = "linear"

    class Unbounded(am.Normal):
        measurement_scale = "circular"

    assert Offsets().mean([-3, 0]) == pytest.approx(0, abs=1e-9)
    with pytest.raises(ValueError, match="bounded support"):
        Unbounded()
    with pytest.raises(ValueError, match="labels, which have no mean"):
        am.Categorical(3).mean([0, 0])


def test_the_circular_mean_ignores_atoms_and_needs_a_direction():
    theta = 2 * np.array([np.cos(3), np.sin(3)])
    assert am.MixedState(VonMises()).mean([-2, *theta]) == pytest.approx(3)
    assert Clock().mean([np.cos(np.pi / 8), -np.sin(np.pi / 8)]) == pytest.approx(7.5)
    assert np.isnan(VonMises().mean([0, 0]))


def test_predicted_angles_are_von_mises(angles):
    fit = make_angle_model().fit(angles)
    u, v, k = fit.vector
    theta = u + 1j * v + k * sum_neighbors(np.exp(1j * angles))
    predicted = fit.predict(quantiles=[0.1, 0.9])
    assert_allclose(wrap_angles(predicted["mean"] - np.angle(theta)), 0, atol=1e-7)
    assert_allclose(predicted.resultant_length, special.i1(abs(theta)) / special.i0(abs(theta)))
    offsets = wrap_angles(predicted.quantiles.values - np.angle(theta))
    assert_allclose(
        stats.vonmises.cdf(offsets, abs(theta)).reshape(2, -1).T - [0.1, 0.9], 0, atol=1e-5
    )

    residuals = fit.check(simulate=False, random_seed=0).residuals
    expected = stats.vonmises.cdf(wrap_angles(angles - np.angle(theta)), abs(theta))
    assert_allclose(residuals, expected, atol=1e-5)


def test_angles_adjacent_to_a_missing_site_average_over_it(angles):
    fit, incomplete = make_angle_model().fit(angles), angles[:5, :5].copy()
    incomplete[2, 2] = np.nan
    u, v, k = fit.vector
    theta = u + 1j * v + k * sum_neighbors(np.nan_to_num(np.exp(1j * incomplete)))
    # The marginal of the neighbor (2, 3), by integrating the missing site out.
    grid = np.exp(1j * np.linspace(-np.pi, np.pi, 2000, endpoint=False))
    without_neighbor = theta[2, 2] - k * np.exp(1j * incomplete[2, 3])
    density = np.exp((theta[2, 3].conj() * grid).real) * special.i0(
        abs(without_neighbor + k * grid)
    )
    resultant = np.average(grid, weights=density)
    draws = 400
    tolerance = 4 * 1.26 * np.sqrt(-2 * np.log(abs(resultant)) / draws)
    predicted = fit.predict(incomplete, quantiles=[0.5], draws=draws, random_seed=0).isel(y=2, x=3)
    for estimate in (predicted["mean"], predicted.quantiles):
        assert abs(wrap_angles(estimate.item() - np.angle(resultant))) < tolerance
    for statistic in ("mean", "median"):
        filled = fit.fill(incomplete, statistic=statistic, draws=draws, sweeps=1, random_seed=0)
        assert abs(wrap_angles(filled[2, 2].item() - np.angle(theta[2, 2]))) < tolerance


def test_fill_returns_the_atom_or_an_angle_and_never_their_average():
    draws = np.array([[0, 0, 3.1, -3.1, 3.0], [0, 0, 0, 3.1, -3.1]])
    family = am.MixedState(VonMises())
    assert_array_equal(reduce_draws(family, draws, "median"), [3.1, 0])
    expected = stats.circmean(draws[0, 2:], np.pi, -np.pi)
    assert_allclose(reduce_draws(family, draws, "mean"), [expected, 0])


def test_labels_get_probabilities_and_a_mode(labels):
    fit = make_potts_model().fit(labels)
    logits = fit.vector[0] * sum_neighbors(np.eye(3)[labels])
    expected = special.softmax(logits, axis=-1)
    predicted = fit.predict()
    assert "mean" not in predicted
    assert_allclose(predicted.probability.transpose(..., "category"), expected)
    assert_allclose(
        np.choose(predicted["mode"].astype(int), predicted.probability), expected.max(-1)
    )
    with pytest.raises(ValueError, match="labels have no order"):
        fit.predict(quantiles=[0.5])

    is_hidden = np.zeros(labels.shape, bool)
    is_hidden[1:-1:3, 1:-1:3] = True
    incomplete, draws = np.where(is_hidden, np.nan, labels), 400
    for statistic in ("median", "mean"):
        filled = fit.fill(incomplete, statistic=statistic, draws=draws, random_seed=0)
        chosen = np.choose(filled.values[is_hidden].astype(int), expected[is_hidden].T)
        assert (chosen > expected[is_hidden].max(axis=-1) - 4 / np.sqrt(draws)).all()

    # The neighbor (1, 2) of a missing site, by summing over that site's label.
    coupling = fit.vector[0]
    counts = coupling * sum_neighbors(np.eye(3)[labels] * ~is_hidden[..., None])
    without_neighbor = counts[1, 1] - coupling * np.eye(3)[labels[1, 2]]
    joint = np.exp(counts[1, 2][:, None] + without_neighbor + coupling * np.eye(3))
    adjacent = fit.predict(incomplete, draws=draws, random_seed=0).probability[:, 1, 2]
    assert_allclose(adjacent, joint.sum(axis=1) / joint.sum(), atol=4 * 0.5 / np.sqrt(draws))


def test_every_layer_is_predicted_on_its_scale(labels, angles):
    families = {"cover": am.Categorical(3), "wind": VonMises(), "height": am.Normal()}
    height = np.random.default_rng(0).normal(size=angles.shape)
    data = {"cover": labels[:20, :20], "wind": angles, "height": height}
    data = xr.Dataset({name: (("y", "x"), values) for name, values in data.items()})
    fit = am.AutoModel(families, am.Lattice(), beta=0).fit(data)
    predicted = fit.predict().isel(y=0, x=0)
    assert_allclose(predicted.probability[:, 0], np.bincount(data.cover.values.ravel()) / 400, 1e-5)
    expected = [np.nan, stats.circmean(angles, np.pi, -np.pi), height.mean()]
    assert_allclose(predicted["mean"].sel(layer=list(families)), expected, atol=1e-5)
    assert predicted["mode"].isnull().values.tolist() == [False, True, True]


@pytest.mark.parametrize(
    "model",
    [make_potts_model(), am.AutoModel(am.Categorical(3), am.Lattice(), centered=True)],
    ids=["potts", "centered"],
)
def test_results_do_not_depend_on_the_numbering_of_labels(model, labels):
    permutation = np.array([2, 0, 1])
    first, second = model.fit(labels), model.fit(permutation[labels])
    probability = second.predict().probability.values[permutation]
    assert_allclose(probability, first.predict().probability, atol=1e-5)
    checks = [fit.check(sweeps=0, random_seed=0) for fit in (first, second)]
    assert_allclose(checks[0].residuals, checks[1].residuals, atol=1e-5)
    correlations = [check.simulation.data.filter(like="correlation") for check in checks]
    assert_allclose(*correlations)


def test_the_potts_coupling_is_recovered_and_accepted(labels):
    fit = make_potts_model().fit(labels)
    assert abs(fit.params.k - 0.8) < 4 * fit.stderr.k
    check = fit.check(sweeps=50, random_seed=0)
    assert check.pvalue > 0.001
    assert check.resembles


def test_plots_separate_labels_and_use_a_cyclic_colormap_for_angles(labels):
    ax = am.plots.field([[-3.14, 3.14, 0]], family=VonMises())
    colors = ax.images[0].get_array()[0]
    assert abs(colors[0] - colors[1]).max() < 0.02 < abs(colors[0] - colors[2]).max()
    ax = am.plots.histogram(make_potts_model().fit(labels), bins=2)
    heights = [bar.get_height() for bar in ax.patches]
    assert_allclose(heights, np.bincount(labels.ravel()) / labels.size)
