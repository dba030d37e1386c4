"""Files of each released format give the numbers that were recorded when they were saved."""

import json
import runpy
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am
from automodels.serialization import FORMAT_VERSION

DIRECTORY = Path(__file__).parent
SCRIPT = runpy.run_path(str(DIRECTORY / "write_released_files.py"))


def read_expected(version):
    with tarfile.open(SCRIPT["get_archive_path"](version)) as archive:
        return json.load(archive.extractfile("expected.json"))


EXPECTED = {version: read_expected(version) for version in range(1, FORMAT_VERSION + 1)}


@pytest.fixture(scope="module")
def directories(tmp_path_factory):
    directories = {version: tmp_path_factory.mktemp("format") for version in EXPECTED}
    for version, directory in directories.items():
        with tarfile.open(SCRIPT["get_archive_path"](version)) as archive:
            archive.extractall(directory)
    return directories


@pytest.mark.parametrize("version", EXPECTED)
def test_a_model_of_each_family_and_graph_loads_equal(directories, version):
    for name, expected in SCRIPT["make_models"]().items():
        assert am.load(directories[version] / f"model_{name}.nc") == (expected, None, None), name


@pytest.mark.parametrize(
    ("version", "name"), [(key, name) for key in EXPECTED for name in EXPECTED[key]["fits"]]
)
def test_a_fit_gives_the_released_numbers(directories, version, name):
    fit = am.load(directories[version] / f"fit_{name}.nc").fit
    expected = EXPECTED[version]["fits"][name]
    table = fit.summary().reset_index()
    assert (table["parameter"].tolist(), fit.method) == (expected["parameter"], expected["method"])
    np.testing.assert_array_equal(table["estimate"], expected["estimate"])
    np.testing.assert_allclose(table["stderr"], expected["stderr"], rtol=1e-12)
    assert fit.n_sites.values.ravel().tolist() == expected["site_counts"]
    assert (fit.edge != "").values.ravel().tolist() == expected["is_on_boundary"]
    if "means" in expected:
        is_exact = np.isfinite(expected["means"])
        assert is_exact.any()
        actual = SCRIPT["predict_means"](fit, 1)[is_exact]
        np.testing.assert_allclose(actual, np.array(expected["means"])[is_exact], rtol=1e-10)


@pytest.mark.parametrize(
    "name", ["missing_category", "previous_cftime", "uneven", "graph_boundary"]
)
def test_a_migrated_fit_is_saved_again_unchanged(directories, name, tmp_path):
    model, expected, _ = am.load(directories[1] / f"fit_{name}.nc")
    am.save(tmp_path / "fit.nc", model, expected)
    actual = am.load(tmp_path / "fit.nc").fit
    pd.testing.assert_frame_equal(actual.summary(), expected.summary())
    np.testing.assert_array_equal(*(SCRIPT["predict_means"](fit, 1) for fit in (actual, expected)))


@pytest.mark.parametrize("name", ["boundary", "graph_boundary"])
def test_the_active_inequalities_survive_a_change_in_their_number(directories, name, tmp_path):
    tree = xr.load_datatree(directories[1] / f"fit_{name}.nc", engine="h5netcdf")
    estimates = tree["automodels/fit"].to_dataset()
    tree["automodels/fit"] = estimates.pad(binding_1=(1, 0), constant_values=False)
    tree.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    actual = am.load(tmp_path / "fit.nc").fit
    assert actual.edge.item() == am.load(directories[1] / f"fit_{name}.nc").fit.edge.item() != ""


@pytest.mark.parametrize("version", EXPECTED)
def test_a_posterior_has_the_released_draws(directories, version):
    draws = am.load(directories[version] / "posterior.nc").posterior["posterior"]
    assert {name: draws[name].values.tolist() for name in "ac"} == EXPECTED[version]["posterior"]


@pytest.mark.parametrize("version", EXPECTED)
def test_a_command_output_gives_the_released_estimates(directories, version):
    fit = am.positive_gaussian().fit(
        am.read_data(directories[version] / "command_simulate.nc").data
    )
    np.testing.assert_allclose(fit.vector, EXPECTED[version]["command_simulate"], rtol=1e-6)


@pytest.mark.parametrize(
    "path", sorted(DIRECTORY.glob("format_1/*.csv")), ids=lambda path: path.stem
)
def test_a_released_fit_opens_with_its_estimates_and_data(path):
    fit, saved = am.load(path.with_suffix(".nc")).fit, pd.read_csv(path)
    table = fit.summary().reset_index()
    assert list(table.parameter) == list(saved.parameter)
    np.testing.assert_allclose(table[["estimate", "stderr"]], saved[["estimate", "stderr"]])
    if not fit.groups.dims:
        assert np.isfinite(fit.check(simulate=False, random_seed=0).statistic)


def test_a_released_model_and_posterior_open():
    assert am.load(DIRECTORY / "format_1" / "layers.nc") == (am.gamma_gaussian(), None, None)
    posterior = am.load(DIRECTORY / "format_1" / "graph.nc").posterior
    assert posterior["posterior"].sizes == {"chain": 2, "draw": 10}


def test_a_model_above_the_parameter_limit_opens():
    model = am.load(DIRECTORY / "format_1" / "many_parameters.nc").model
    assert model == am.AutoModel(am.Categorical(24), am.Lattice(8), centered=False)
