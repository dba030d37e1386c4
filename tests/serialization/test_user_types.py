"""Labels and families of types that the user defines can be saved."""

import networkx as nx
import numpy as np
import pandas as pd
import pytensor.tensor as pt
import xarray as xr

import automodels as am


class Bernoulli(am.Family):
    """A user's family in spins, with the same name as a built-in family."""

    support = am.Counts(0, 1)
    statistic_names = ("2x-1",)
    polyhedron = am.Polyhedron([[-1], [1]], [None], [(-np.inf, np.inf)])

    def statistics(self, x):
        return [2 * x - 1]

    def log_partition(self, theta):
        return pt.softplus(2 * theta[0]) - theta[0]


def test_user_family_is_fitted_to_balanced_data_and_keeps_its_class(tmp_path):
    rng = np.random.default_rng(2)
    model = am.AutoModel(Bernoulli(), am.Lattice())
    fit = model.fit(rng.permutation(400).reshape(20, 20) % 2)
    assert abs(fit.params.a) < 3 * fit.stderr.a
    am.save(tmp_path / "model.nc", model)
    assert type(am.load(tmp_path / "model.nc").model.family) is Bernoulli


def test_unusual_labels_are_saved(tmp_path):
    values = np.random.default_rng(0).integers(2, size=(20, 20))
    grid = xr.DataArray(values, {"y": range(20), "x": range(20)})
    zoned = grid.expand_dims(time=pd.date_range("2020", periods=2, tz="Europe/Paris"))
    stacked = grid.expand_dims(u=[1, 2], v=[3]).stack(case=["u", "v"])
    for fit in [
        am.autologistic(graph=am.Graph(nx.grid_2d_graph(20, 20))).fit(grid.values.ravel()),
        am.autologistic().fit(zoned),
        am.autologistic().fit(stacked, by="case"),
    ]:
        am.save(tmp_path / "fit.nc", fit.model, fit)
        np.testing.assert_array_equal(am.load(tmp_path / "fit.nc").fit.params.c, fit.params.c)
