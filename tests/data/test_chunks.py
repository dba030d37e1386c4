"""Chunks cover the data exactly once, and their halos contain all neighbors."""

from dataclasses import replace

import numpy as np
import pytest

import automodels as am
from automodels.data import chunks
from automodels.data.model_data import prepare_data
from automodels.exceptions import InputError

VALUES = np.random.default_rng(0).integers(2, size=(2, 9, 30, 5)).astype(float)
SERIES_MODEL = am.autologistic(previous=[["p"]])


@pytest.mark.parametrize("boundary", ["free", "torus"])
def test_row_chunks_reproduce_the_neighbor_sums_of_whole_fields(boundary, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SITES", 40)
    monkeypatch.setattr(chunks, "LAZY_READ_SITES", 600)
    model = am.autologistic(graph=am.Lattice(boundary=boundary), isotropic=True)
    data = prepare_data(model.declaration, VALUES)
    plan = data.structure.build_sum_plan(1, [(0, term.source, 1) for term in data.structure.terms])
    sums = np.zeros(VALUES.shape)
    for chunk in data.iter_chunks():
        assert chunk.values.shape[2] <= 8
        sums[chunk.index] += chunk.compute_neighbor_sums(plan)
    mode = "wrap" if boundary == "torus" else "constant"
    padded = np.pad(VALUES, [(0, 0), (0, 0), (1, 1), (1, 1)], mode)
    shifted = [np.roll(padded, shift, axis) for shift in (-1, 1) for axis in (2, 3)]
    np.testing.assert_array_equal(sums, sum(shifted)[..., 1:-1, 1:-1])


def test_field_with_edge_weights_is_not_split_into_rows(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SITES", 40)
    data = prepare_data(am.autologistic().declaration, VALUES[0, 0])
    assert len(list(data.iter_chunks())) == 4
    term = data.structure.terms[0]
    edge_count = data.structure.graph.to_sparse(term.source.direction, (30, 5)).nnz
    weighted = term._replace(source=term.source._replace(weight_index=0))
    structure = replace(data.structure, terms=(weighted,), edge_weights=(np.ones(edge_count),))
    (chunk,) = replace(data, structure=structure).iter_chunks()
    np.testing.assert_array_equal(chunk.values[0, 0], VALUES[0, 0])


def test_value_outside_the_support_is_located_in_a_later_chunk(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SITES", 40)
    values = VALUES.copy()
    values[1, 6, 21, 3] = -999
    with pytest.raises(InputError, match="-999 at field=1, time=6, y=21, x=3.*as NaN") as raised:
        prepare_data(SERIES_MODEL.declaration, values).check_support()
    assert (raised.value.code, raised.value.fields["value"]) == ("outside_support", -999)


def test_time_chunks_cover_the_data_once_within_the_size_limit(monkeypatch):
    monkeypatch.setattr(chunks, "TIME_CHUNK_SITES", 4 * 30 * 5)
    data, totals = prepare_data(SERIES_MODEL.declaration, VALUES), np.zeros(VALUES.shape)
    lengths = []
    for index, part, inner_index in data.iter_time_chunks(halo=(1, 1)):
        totals[index] += part.load_values()[0, *inner_index]
        lengths.append(part.dimensions.sizes["time"])
    np.testing.assert_array_equal(totals, VALUES)
    assert lengths == [1 + 4, 1 + 4 + 1, 1 + 1] * 2


@pytest.mark.parametrize(("halo", "expected"), [((8, 8), (2, 7)), ((1, 0), (3, 5))])
def test_time_halo_ends_at_the_first_complete_field(halo, expected):
    values = VALUES[0].copy()
    values[3:6, 0, 0] = np.nan
    data = prepare_data(SERIES_MODEL.declaration, values)
    (chunk,) = data.iter_time_chunks(np.arange(9) == 4, data.count_missing(), halo=halo)
    assert chunk.outer_index == (slice(4, 5),)
    np.testing.assert_array_equal(chunk.data.load_values()[0], values[slice(*expected)])


def test_time_chunks_are_limited_by_draws_and_omit_skipped_fields(monkeypatch):
    monkeypatch.setattr(chunks, "TIME_CHUNK_SIMULATED_SITES", 300)
    data, is_skipped = prepare_data(SERIES_MODEL.declaration, VALUES[0]), np.arange(9) == 4
    parts = data.iter_time_chunks(~is_skipped, np.ones(9, int), draws=100, skipped_mask=is_skipped)
    bounds = [(times.start, times.stop) for (times,), *_ in parts]
    assert bounds == [(0, 3), (3, 4), (5, 8), (8, 9)]


@pytest.mark.parametrize(
    ("max_size", "options", "expected_stops"),
    [
        (35, {}, [5, 8, 11, 12]),
        (1, {}, list(range(3, 13))),
        (1, {"min_length": 4}, [6, 10, 12]),
        (35, {"boundaries": [1, 4, 6, 8, 10, 20]}, [6, 10, 12]),
        (100, {}, [12]),
    ],
)
def test_split_range_covers_the_range_within_the_budget(max_size, options, expected_stops):
    expected = list(map(slice, [2, *expected_stops], expected_stops, strict=False))
    assert list(chunks.split_range(range(2, 12), 10, max_size, **options)) == expected
    assert not list(chunks.split_range(range(2, 2), 10, max_size, **options))
