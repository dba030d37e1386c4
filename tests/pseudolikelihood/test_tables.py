import pickle
from functools import reduce
from operator import add

import numpy as np
import pytest
import xarray as xr

import automodels as am
from automodels.conditionals.design import get_designs
from automodels.covariance.score_clusters import get_cluster_offsets
from automodels.data import chunks
from automodels.data.groups import make_groups
from automodels.data.model_data import prepare_data
from automodels.pseudolikelihood.objective import PseudoLikelihood
from automodels.pseudolikelihood.tables import tabulate_chunk

RNG = np.random.default_rng(0)
FIELDS = np.where(RNG.random((4, 43, 11)) < 0.02, np.nan, RNG.normal(size=(4, 43, 11)).clip(0))


def tabulate_chunks(data, groups):
    """Tabulate every chunk from pickled arguments, as a worker process would."""
    (design,) = get_designs(data.structure)
    shared = design, get_cluster_offsets(groups), data.likelihood_mask
    tasks = [pickle.loads(pickle.dumps((chunk, *shared))) for chunk in data.iter_chunks()]
    return [pickle.loads(pickle.dumps(tabulate_chunk(*task))) for task in tasks]


def to_dense(table, cluster_count):
    return np.pad(table.sums, [(table.start, cluster_count - table.stop), (0, 0), (0, 0)])


@pytest.mark.parametrize("chunk_sites", [8, 150, 500, 1000])
@pytest.mark.parametrize("boundary", ["free", "torus", "fixed"])
@pytest.mark.parametrize("options", [{}, {"by_count": 1}, {"blocks": 10}])
def test_sum_over_any_split_equals_the_table_of_all_data(
    monkeypatch, chunk_sites, boundary, options
):
    # With a descending axis, the blocks are indexed in the opposite order to the chunks.
    fields = xr.DataArray(FIELDS, {"y": np.arange(43)[::-1]}, ("time", "y", "x"))
    data = prepare_data(am.positive_gaussian(boundary=boundary).declaration, fields)
    groups = make_groups(data, **options)
    (expected,) = tabulate_chunks(data, groups)
    monkeypatch.setattr(chunks, "CHUNK_SITES", chunk_sites)
    tables = tabulate_chunks(data, groups)
    assert len(tables) > 1
    (part,) = PseudoLikelihood(data, groups).parts
    counts = to_dense(expected, expected.stop)[..., 0].sum(axis=1)
    np.testing.assert_array_equal(part.cluster_counts.ravel(), counts)
    for order in (range(len(tables)), RNG.permutation(len(tables))):
        total = reduce(add, [tables[index] for index in order])
        np.testing.assert_allclose(
            to_dense(total, expected.stop), to_dense(expected, expected.stop)
        )


def test_table_has_the_counts_and_statistics_of_each_neighbor_configuration():
    data = prepare_data(am.positive_gaussian(isotropic=True).declaration, FIELDS)
    (table,) = tabulate_chunks(data, make_groups(data))
    padded = np.pad(np.sign(FIELDS), [(0, 0), (1, 1), (1, 1)])
    counts = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:]
    by_count = [FIELDS[(counts == count) & ~np.isnan(FIELDS)] for count in range(5)]
    expected = [[len(x), np.count_nonzero(x), -np.sum(x**2)] for x in by_count]
    np.testing.assert_allclose(table.sums.sum(axis=0), expected)
