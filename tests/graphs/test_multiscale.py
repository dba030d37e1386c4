import math
from itertools import product

import numpy as np
import pytest
from scipy import stats

import automodels as am
from automodels.graphs import ordered

SHAPES = [(1, 1), (1, 7), (9, 1), (13, 18), (16, 16)]


def get_stage(site, levels):
    """Return the level of a site and its phase: 0 at the top, 1 for centers and 2 for edges."""
    level = max(k for k in range(levels) if site[0] % 2**k == 0 == site[1] % 2**k)
    is_center = (site[0] >> level) % 2 == (site[1] >> level) % 2 == 1
    return level, 0 if level == levels - 1 else 1 if is_center else 2


def list_expected_parents(site, shape, levels, radius):
    def get_rank(site):
        level, phase = get_stage(site, levels)
        return -level, phase, site

    spacing = 2 ** get_stage(site, levels)[0]
    others = product(range(0, shape[0], spacing), range(0, shape[1], spacing))
    return [
        other
        for other in others
        if get_rank(other) < get_rank(site) and math.dist(site, other) <= radius * spacing
    ]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("levels", "radius"), [(1, 1.5), (3, 1.5), (3, 2.3), (4, 3.2)])
def test_parents_are_the_earlier_sites_within_the_radius(levels, radius, shape):
    graph = am.MultiscaleLattice(levels, radius=radius)
    edges = {pair for *ends, _ in graph.list_edges(shape) for pair in zip(*ends, strict=True)}
    assert edges == {
        (np.ravel_multi_index(site, shape), np.ravel_multi_index(parent, shape))
        for site in np.ndindex(shape)
        for parent in list_expected_parents(site, shape, levels, radius)
    }
    table = graph.get_table(shape)
    _, rows, columns = table.list_sites()
    batches = np.full(shape, -1)
    batches[rows, columns] = np.repeat(np.arange(len(table.batches)), table.batches[:, 5])
    assert len(rows) == batches.size
    assert (batches >= 0).all()
    assert all(batches.flat[parent] < batches.flat[child] for child, parent in edges)


@pytest.mark.parametrize(("levels", "radius"), [(1, 1.5), (3, 2.3), (4, 3.2)])
def test_strips_draw_each_site_after_its_parents_and_within_their_range(
    levels, radius, monkeypatch
):
    monkeypatch.setattr(ordered, "STRIP_SITES", 1)
    graph, shape = am.MultiscaleLattice(levels, radius=radius), (203, 21)
    times, starts, stops = np.full((3, *shape), -1)
    strips = list(graph.iter_strips(shape))
    for index, (window, table) in enumerate(strips):
        stages, rows, columns = table.list_sites()
        sites = rows + window.start, columns
        assert (graph.get_stages(shape).reshape(shape)[sites] == stages).all()
        batches = index * 10**6 + np.repeat(np.arange(len(table.batches)), table.batches[:, 5])
        is_new = times[sites] < 0
        sites = sites[0][is_new], columns[is_new]
        times[sites], starts[sites], stops[sites] = batches[is_new], window.start, window.stop
    assert len(strips) > 3
    assert (times >= 0).all()
    for children, parents, _ in graph.list_edges(shape):
        assert (times.flat[parents] < times.flat[children]).all()
        assert (starts.flat[children] <= parents // shape[1]).all()
        assert (parents // shape[1] < stops.flat[children]).all()


def test_gaussian_likelihood_is_that_of_the_implied_multivariate_normal():
    shape, levels, variance = (7, 6), 3, 0.5
    weights = {(0, 1): 0.4, (1, 0): 0.2, (1, 1): 0.15, (1, -1): -0.1}
    directions = {0: list(weights), 1: [(1, 1), (1, -1)], 2: list(weights)}
    matrix = np.zeros((*shape, *shape))
    for site in np.ndindex(shape):
        level, phase = get_stage(site, levels)
        parents = list_expected_parents(site, shape, levels, 1.5)
        distance = 2**level * (math.sqrt(2) if phase == 1 else 1)
        nearest = [p for p in parents if math.isclose(math.dist(site, p), distance)]
        for direction in directions[phase]:
            step = np.multiply(direction, 2**level)
            pair = [p for p in parents if p in (tuple(site + step), tuple(site - step))] or nearest
            for parent in pair:
                matrix[*site, *parent] += weights[direction] / len(pair)
    inverse = np.linalg.inv(np.eye(42) - matrix.reshape(42, 42))
    expected = stats.multivariate_normal(inverse.sum(axis=1), variance * inverse @ inverse.T)

    names = ["horizontal", "vertical", "diagonal", "antidiagonal"]
    pairs = zip(names, weights.values(), strict=True)
    beta = {name: [[weight / variance, 0], [0, 0]] for name, weight in pairs}
    model = am.AutoModel(am.Normal(), am.MultiscaleLattice(levels), beta=beta)
    params = {"a": 1 / variance, "b": -0.5 / variance}
    fields = model.simulate(params, shape, draws=4000, random_seed=1).values
    densities = expected.logpdf(fields.reshape(-1, 42))
    assert model.energy(fields[:5], params) == pytest.approx(densities[:5].sum())
    # The mean log density of exact draws is minus the entropy, with variance 42 / 2 per draw.
    assert densities.mean() == pytest.approx(-expected.entropy(), abs=4 * math.sqrt(21 / 4000))


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ({"levels": 0}, "invalid_integer"),
        ({"radius": 1}, "invalid_argument"),
        ({"regimes": [("farthest", 0, [0.5])]}, "invalid_graph"),
        ({"regimes": ["nearest"]}, "invalid_graph"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, code):
    with pytest.raises(am.InputError) as caught:
        am.MultiscaleLattice(**arguments)
    assert caught.value.code == code
