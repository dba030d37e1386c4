import shutil
import subprocess
import sys
from typing import get_args

import numpy as np
import pytest
import xarray as xr

import automodels as am
from automodels.cli import commands, options
from automodels.presets.selection import PRESETS


@pytest.mark.parametrize("command", [info.name for info in commands.app.registered_commands])
def test_help_fits_80_columns(cli, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    text = cli(command, "--help").out
    assert "--help" in text
    assert "…" not in text
    assert "<bool>" not in text


def test_help_imports_no_numerical_library():
    code = (
        "import sys; from automodels.cli import run; assert run(['fit', '--help']) == 0; "
        "assert not {'numpy', 'xarray', 'pytensor', 'matplotlib'} & set(sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "--formula" in result.stdout


def test_every_family_of_the_option_has_a_model():
    assert list(get_args(options.FamilyName)) == list(PRESETS)


def test_version(cli):
    assert cli("--version") == (0, f"automodels {am.__version__}\n", "")


@pytest.fixture
def input_files(cli, fields, clip):
    series = xr.DataArray(fields[:, :20, :24].copy(), dims=("time", "y", "x"), name="speed")
    series[1, 4:6, 4:6] = np.nan
    series.to_netcdf("series.nc")
    np.save("maps.npy", fields)
    shutil.copy(clip, "clip.mp4")


@pytest.mark.usefixtures("input_files")
@pytest.mark.parametrize(
    ("command", "workflow", "keywords"),
    [
        (
            "fill series.nc --statistic mean --depth 1 --seed 3 --family positive-gaussian",
            "fill_file",
            {"statistic": "mean", "depth": 1, "random_seed": 3, "family": "positive-gaussian"},
        ),
        ("fill series.nc", "fill_file", {}),
        ("predict series.nc --isotropic", "predict_file", {"isotropic": True}),
        (
            "predict series.nc --previous --quantiles 0.9,0.2 --no-check-fill",
            "predict_file",
            {"previous": True, "quantiles": [0.2, 0.9], "check_fill": False},
        ),
        ("forecast series.nc --draws 20", "forecast_file", {"draws": 20}),
        ("generate maps.npy --shape 20x30", "generate_file", {"shape": (20, 30)}),
        ("simulate --sweeps 5", "write_simulation", {"sweeps": 5}),
        (
            "motion clip.mp4 --measure normal --stride 2",
            "write_motion",
            {"measure": "normal", "stride": 2},
        ),
        ("segment maps.npy", "write_segmentation", {}),
        ("synthesize maps.npy", "write_synthesis", {}),
    ],
)
def test_a_command_writes_the_same_file_as_its_workflow(cli, command, workflow, keywords):
    _, first_argument, *_ = words = command.split()
    assert cli(*words, "--out", "command.nc").status == 0
    inputs = [] if first_argument.startswith("--") else [first_argument]
    getattr(am.workflows, workflow)(*inputs, "call.nc", **keywords)
    # The history names options in one file and keywords in the other.
    actual, expected = (
        xr.load_dataset(name).assign_attrs(history="") for name in ("command.nc", "call.nc")
    )
    xr.testing.assert_identical(actual, expected)


def test_fit_and_demo_print_the_results_of_their_workflows(cli, clip):
    for arguments, analysis in [
        (["demo"], am.workflows.run_demo()),
        (["fit", clip, "--neighbors", 8], am.workflows.fit_file(clip, neighbors=8)),
    ]:
        result = cli(*arguments)
        assert analysis.diagnostics["Isotropy"].text in result.out
        assert analysis.diagnostics["Isotropy"].outcome != "unknown"
        for label, row in analysis.fit.summary().iterrows():
            estimate, _ = result.read_estimate(label)
            assert estimate == pytest.approx(row.estimate, abs=row.stderr / 50)
