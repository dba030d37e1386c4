import pickle

import numpy as np
import pytest
import xarray as xr

from automodels.graphs import Graph, Lattice, Neighborhood, NeighborSumPlan

SPACE_TIME = [(0, 0, 1), (0, 1, 0), (1, 0, 0), (1, -1, 1)]
CASES = [
    (Lattice(**arguments, boundary=boundary), shape)
    for boundary in ("free", "torus", "fixed")
    for arguments, shape in [
        ({}, (4, 6)),
        ({}, (5, 3)),
        ({"neighbors": 8}, (7, 10)),
        ({"radius": 2}, (5, 11)),
        ({"offsets": {"west": (0, -1), "knight": (-2, 1)}}, (6, 5)),
        ({"offsets": SPACE_TIME}, (3, 4, 5)),
    ]
] + [
    (Lattice(boundary="torus"), (2, 3)),
    (Lattice(neighbors=8, boundary="torus"), (2, 2)),
    (Lattice(offsets=[(0, 7), (1, 1)], boundary="torus"), (1, 5)),
    (Lattice(radius=3), (2, 1)),
    (Lattice(), (1, 1)),
]


def build_dense_adjacency(lattice, shape):
    """Forward adjacency per direction, found by stepping from every site."""
    matrices = np.zeros((len(lattice.offsets), *shape, *shape))
    for direction, offset in enumerate(lattice.offsets):
        for site in np.ndindex(shape):
            target = np.add(site, offset)
            if lattice.boundary == "torus" or ((target >= 0) & (target < shape)).all():
                matrices[direction, *site, *(target % shape)] += 1
    return matrices.reshape(len(matrices), np.prod(shape), -1)


def evaluate_bound(spectrum, h):
    return sum((rows @ h).max() for rows in spectrum)


def compute_largest_eigenvalue(lattice, shape, h):
    matrix = np.tensordot(h, build_dense_adjacency(lattice, shape), 1)
    mask = lattice.get_conditioning_mask(shape)
    free = slice(None) if mask is None else ~mask.ravel()
    return np.linalg.eigvalsh((matrix + matrix.T)[free][:, free])[-1]


def make_random_plan(n_directions, rng, size=14):
    output, statistic = rng.integers(3, size=size), rng.integers(2, size=size)
    direction, side = rng.integers(n_directions, size=size), rng.integers(-1, 2, size=size)
    return NeighborSumPlan(4, output, statistic, direction, side, rng.normal(size=size))


def sum_over_edges(edges, statistics, plan):
    flat = statistics.reshape(*statistics.shape[:2], -1)
    out = np.zeros((plan.output_count, *flat.shape[1:]))
    for output, statistic, direction, side, coefficient in zip(*plan.to_arrays(), strict=True):
        sites, neighbors = edges[direction][:2][::side] if side else (slice(None),) * 2
        out[output][:, sites] += coefficient * flat[statistic][:, neighbors]
    return out.reshape(-1, *statistics.shape[1:])


def test_directions_and_their_offsets():
    assert Lattice().offsets == ((0, 1), (1, 0))
    assert Lattice(8).directions == ("horizontal", "vertical", "diagonal", "antidiagonal")
    assert Lattice(8).offsets[2:] == ((1, 1), (1, -1))
    assert Lattice(radius=1) == Lattice(8) != Lattice(8, boundary="torus")
    assert len(set(Lattice(radius=3).directions)) == 24
    assert Lattice(offsets=np.array([(0, -1), (0, 1), (1, 0), (-1, 0)])) == Lattice()
    timed = Lattice(offsets=SPACE_TIME)
    assert timed.directions == ("horizontal", "vertical", "time", "dt1_dy-1_dx1")
    assert timed.dims == ("time", "y", "x")


@pytest.mark.parametrize(("lattice", "shape"), CASES, ids=str)
def test_edges_colors_and_spectrum_match_the_dense_adjacency(lattice, shape):
    expected = build_dense_adjacency(lattice, shape)
    colors = lattice.compute_colors(shape).ravel()
    for matrix, (source, target, weight) in zip(expected, lattice.list_edges(shape), strict=True):
        actual = np.zeros_like(matrix)
        np.add.at(actual, (source, target), weight)
        np.testing.assert_array_equal(actual, matrix)
        assert (colors[source] != colors[target]).all()
    assert set(colors) == set(range(colors.max() + 1))
    exact = lattice.boundary == "torus" or lattice.offsets == Lattice().offsets
    spectra = (
        lattice.spectrum(shape),
        lattice.spectrum(),
        Graph.from_lattice(lattice, shape).spectrum(),
    )
    for h in np.random.default_rng(0).normal(size=(4, len(expected))):
        largest = compute_largest_eigenvalue(lattice, shape, h)
        assert min(evaluate_bound(spectrum, h) for spectrum in spectra) >= largest - 1e-10
        if exact:
            assert evaluate_bound(spectra[0], h) == pytest.approx(largest, abs=1e-10)


@pytest.mark.parametrize(("radius", "slack"), [(1, 0.005), (3, 0.03)])
def test_spectrum_of_any_size_lies_just_above_the_symbol(radius, slack):
    lattice = Lattice(radius=radius)
    spectrum = lattice.spectrum()
    for h in np.random.default_rng(1).normal(size=(10, len(lattice.offsets))):
        kernel = np.zeros((601, 601))
        kernel[tuple(np.transpose(lattice.offsets))] = 2 * h
        largest = np.fft.rfft2(kernel).real.max()
        assert largest <= evaluate_bound(spectrum, h) <= largest + slack * np.abs(h).sum()


@pytest.mark.parametrize(
    ("lattice", "shape", "fields"),
    [(*case, 3) for case in CASES]
    + [
        (Lattice(offsets=offsets, boundary=boundary), shape, fields)
        for boundary in ("free", "torus")
        for offsets, shape, fields in [
            (Lattice(8).offsets, (3, 2500), 2),
            (Lattice(8).offsets, (1500, 3), 2),
            (Lattice(8).offsets, (70, 45), 1),
            (Lattice(8).offsets, (3, 3), 400),
            (SPACE_TIME, (130, 4, 5), 2),
        ]
    ],
    ids=str,
)
def test_neighbor_sums_follow_the_edges(lattice, shape, fields):
    rng = np.random.default_rng(2)
    statistics = rng.normal(size=(2, fields, *shape))
    statistics[rng.random(statistics.shape) < 0.02] = np.nan
    plan = make_random_plan(len(lattice.offsets), rng)
    expected = sum_over_edges(lattice.list_edges(shape), statistics, plan)
    np.testing.assert_allclose(lattice.sum_neighbors(statistics, plan), expected, atol=1e-12)
    as_graph = Graph.from_lattice(lattice, shape)
    actual = as_graph.sum_neighbors(statistics.reshape(2, fields, -1), plan)
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("offsets", "shape"), [(Lattice(8).offsets, (6, 5)), (SPACE_TIME, (6, 4, 3))]
)
def test_an_open_first_axis_equals_a_torus_with_a_zero_slice(offsets, shape):
    torus, rng = Lattice(offsets=offsets, boundary="torus"), np.random.default_rng(3)
    statistics, plan = rng.normal(size=(2, 2, *shape)), make_random_plan(4, rng, 30)
    statistics[:, :, -1] = 0
    chunk = torus.sum_neighbors(statistics[:, :, :-1], plan, open_first_axis=True)
    np.testing.assert_allclose(chunk, torus.sum_neighbors(statistics, plan)[:, :, :-1], atol=1e-12)


def test_indices_out_of_range_raise_and_an_empty_plan_gives_zeros():
    statistics = np.ones((1, 1, 3, 3))
    for link in ([1], [0], [0]), ([0], [1], [0]), ([0], [0], [2]):
        with pytest.raises(IndexError):
            Lattice().sum_neighbors(statistics, NeighborSumPlan(1, *link, [1], [1.0]))
    assert not Lattice().sum_neighbors(statistics, NeighborSumPlan(2, [], [], [], [], [])).any()


def test_color_counts_and_the_conditioning_mask():
    assert Lattice().compute_colors((5, 7)).max() == 1
    assert Lattice(boundary="torus").compute_colors((5, 7)).max() == 2
    assert Lattice(8).compute_colors((5, 7)).max() == 3
    assert Lattice().get_conditioning_mask((4, 4)) is None
    mask = Lattice(offsets=[(0, 2), (1, 0)], boundary="fixed").get_conditioning_mask((4, 5))
    assert np.argwhere(~mask).tolist() == [[1, 2], [2, 2]]


@pytest.mark.parametrize("lattice", [case[0] for case in CASES[6:12]], ids=str)
def test_round_trips(lattice, tmp_path):
    lattice.to_dataset().to_netcdf(tmp_path / "saved.nc")
    assert Neighborhood.from_dataset(xr.load_dataset(tmp_path / "saved.nc")) == lattice
    assert hash(pickle.loads(pickle.dumps(lattice))) == hash(lattice)
    assert eval(repr(lattice)) == lattice


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Lattice(6), "4 or 8"),
        (lambda: Lattice(boundary="wrap"), "'free', 'torus', 'fixed'"),
        (lambda: Lattice(8, radius=2), "only one"),
        (lambda: Lattice(radius=10**9), "from 1 to 10"),
        (lambda: Lattice(radius=1.5), "an integer"),
        (lambda: Lattice(offsets=[]), "at least one"),
        (lambda: Lattice(offsets=(0, 1)), "must be integers"),
        (lambda: Lattice(offsets=[(0, 0)]), "own neighbour"),
        (lambda: Lattice(offsets=[(0, 10**30)]), "limit"),
        (lambda: Lattice(offsets=[(0, 1), (1, 0, 0)]), "same length"),
        (lambda: Lattice(offsets=((1, n) for n in range(10**9))), "at most 220"),
        (lambda: Lattice(offsets={"a/b": (0, 1)}), "slash"),
        (lambda: Lattice().check_shape((5,)), "2 positive"),
        (lambda: Lattice(boundary="torus").check_shape((1, 9)), "own neighbour"),
        (lambda: Lattice(radius=2, boundary="fixed").check_shape((4, 9)), r"at least \(5, 5\)"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
