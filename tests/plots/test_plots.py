import numpy as np
import pytest
import xarray as xr
from matplotlib import pyplot
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from scipy import special, stats

import automodels as am
from automodels.plots.style import MISSING_COLOR

WHITE, BEIGE = to_rgba("white"), to_rgba(MISSING_COLOR)


@pytest.fixture
def ax():
    return Figure().add_subplot()


@pytest.fixture(scope="module")
def field():
    params = {"a": -0.4, "b": 3, "c": [0.8, 0.2]}
    return am.positive_gaussian().simulate(params, (48, 64), sweeps=30, random_seed=0).values


def sum_neighbors(x):
    padded = np.pad(x, 1)
    return padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]


def test_atom_missing_and_tiny_values_have_different_colors(ax):
    assert am.plots.field(np.array([[0, np.nan], [1e-9, 5]]), ax=ax) is ax
    pixels = ax.images[0].get_array()
    assert (tuple(pixels[0, 0]), tuple(pixels[0, 1])) == (WHITE, BEIGE)
    assert min(abs(pixels[1, 0] - other).max() for other in (WHITE, BEIGE)) > 0.2


def test_without_axes_a_new_figure_is_made():
    ax = am.plots.field(np.zeros((3, 3)))
    assert ax.figure is pyplot.gcf()
    pyplot.close(ax.figure)


def test_north_is_up_and_names_are_not_mathtext(ax):
    data = xr.DataArray(np.eye(3, 2), {"lon": [0, 1, 2], "lat": [50, 51]}, name="$\\nonsense$")
    am.plots.field(data, ax=ax)
    assert ax.images[0].get_array().shape[:2] == (2, 3)
    assert not ax.yaxis_inverted()
    ax.figure.draw_without_rendering()


def test_sites_are_positioned_by_label(ax):
    points = np.array([[0.0, 0], [1, 0], [3, 1]])
    graph = am.Graph.nearest_neighbors(points, 1, labels=list("abc"))
    am.plots.field(xr.DataArray([np.nan, 0, 2], {"site": list("cab")}), graph, ax=ax)
    dots = ax.collections[-1]
    np.testing.assert_array_equal(dots.get_offsets(), points)
    np.testing.assert_allclose(dots.get_facecolors()[[0, 2]], [WHITE, BEIGE])


def test_mixed_histogram_is_the_average_of_the_conditionals(ax, field):
    fit = am.positive_gaussian(isotropic=True).fit(field)
    a, b, c = fit.vector
    logit = a + c * sum_neighbors(1.0 * (field > 0)) + np.log(np.sqrt(np.pi / b) / 2)
    non_zero = special.expit(logit).mean()
    curve, atom = am.plots.histogram(fit, ax=ax).lines
    centers, width = curve.get_xdata(), np.diff(curve.get_xdata())[0]
    edges = np.append(centers - width / 2, centers[-1] + width / 2)
    expected = non_zero * np.diff(stats.halfnorm.cdf(edges, scale=(2 * b) ** -0.5))
    np.testing.assert_allclose(curve.get_ydata(), expected, atol=1e-9)
    assert atom.get_ydata()[0] == pytest.approx(1 - non_zero)
    assert sum(bar.get_height() for bar in ax.patches) == pytest.approx(np.mean(field > 0))


def test_histogram_of_counts_omits_sites_with_missing_neighbors(ax, field):
    ones = 1.0 * (field > 0)
    ones[10:20, 10:20] = np.nan
    fit = am.autologistic(isotropic=True).fit(ones)
    fraction = ones[~np.isnan(ones + sum_neighbors(ones))].mean()
    (dots,) = am.plots.histogram(fit, ax=ax).lines
    np.testing.assert_allclose(dots.get_xydata(), [[0, 1 - fraction], [1, fraction]], atol=1e-6)
    assert [bar.get_height() for bar in ax.patches] == pytest.approx([1 - fraction, fraction])


def test_bins_contain_equal_numbers_of_rounded_values(ax):
    values = np.resize(np.arange(1, 71) / 10, (70, 70))
    fit = am.autonormal().fit(np.random.default_rng(0).permuted(values))
    heights = [bar.get_height() for bar in am.plots.histogram(fit, ax=ax).patches]
    assert np.ptp(heights) < 1e-12


def test_block_map_shows_the_estimates_and_masks_failed_blocks(ax, field):
    data = field.copy()
    data[:24, 32:] = 0
    fit = am.positive_gaussian().fit(data, blocks=(24, 32))
    (image,) = am.plots.blocks(fit, "c[vertical]", ax=ax).images
    expected = fit.params["c"].sel(direction="vertical")
    np.testing.assert_array_equal(image.get_array().filled(np.nan), expected)
    assert image.get_array().mask.tolist() == [[False, True], [False, False]]
    assert list(image.get_extent()) == [-0.5, 63.5, 47.5, -0.5]


def test_series_shows_each_estimate(ax, field):
    data = xr.DataArray(field.reshape(2, 24, 64), {"time": [3, 7]}, ("time", "y", "x"))
    fit = am.positive_gaussian().fit(data, by="time")
    (dots,) = am.plots.over_time(fit, "b", ax=ax).lines
    np.testing.assert_array_equal(dots.get_xydata().T, [[3, 7], fit.params["b"]])


def test_interaction_is_drawn_at_its_offsets(ax, field):
    fit = am.positive_gaussian(neighbors=8).fit(field)
    h, v, d, a = fit.params["c"].values
    window = am.plots.interaction(fit, ax=ax).images[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(window, [[d, v, a], [h, np.nan, h], [a, v, d]])


def test_residuals_are_colored_by_normal_score(ax, field):
    check = am.positive_gaussian().fit(field).check(simulate=False, random_seed=0)
    pixels = am.plots.residuals(check, ax=ax).images[0].get_array()
    scores = stats.norm.ppf(check.residuals)
    is_clear = abs(scores) > 0.5
    assert ((pixels[..., 0] > pixels[..., 2]) == (scores > 0))[is_clear].all()


def test_invalid_input_is_rejected(ax, field):
    fit = am.positive_gaussian().fit(field)
    with pytest.raises(ValueError, match="2 fields along"):
        am.plots.field(np.stack([field, field]), ax=ax)
    with pytest.raises(ValueError, match="no coordinates"):
        am.plots.field(np.zeros(2), am.Graph.from_edges([(0, 1)]), ax=ax)
    with pytest.raises(ValueError, match="blocks="):
        am.plots.blocks(fit, "a", ax=ax)
    with pytest.raises(ValueError, match="not among the interactions"):
        am.plots.interaction(fit, "b", ax=ax)
    with pytest.raises(ValueError, match="between 0 and 1"):
        am.plots.residuals(field + 1, ax=ax)
    with pytest.raises(ValueError, match=r"result of fit.check\(\)"):
        am.plots.residuals(fit, ax=ax)


def test_residuals_on_a_graph_are_drawn_at_its_coordinates(ax):
    rng = np.random.default_rng(0)
    points = rng.random((60, 2))
    fit = am.autologistic(graph=am.Graph.nearest_neighbors(points, 3)).fit(rng.integers(2, size=60))
    dots = am.plots.residuals(fit.check(simulate=False, random_seed=0), ax=ax).collections[-1]
    np.testing.assert_array_equal(dots.get_offsets(), points)
