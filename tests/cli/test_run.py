import re
import warnings
from pathlib import Path

import numpy as np
import pytest

from automodels import workflows
from automodels.exceptions import Argument, AutoModelsWarning, ConvergenceError, InputError


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture
def bad_files(tmp_path, fields, clip, write_video):
    np.save(tmp_path / "good.npy", fields[0])
    for name, value in (("negative", -0.25), ("infinite", np.inf), ("sentinel", -9999)):
        field = fields[0].copy()
        field[3, 7] = value
        np.save(tmp_path / f"{name}.npy", field)
    np.save(tmp_path / "rounded.npy", np.ceil(6 * fields) / 2)
    np.save(tmp_path / "line.npy", fields[0, 0])
    np.save(tmp_path / "zeros.npy", 0 * fields[0])
    np.save(tmp_path / "absent.npy", np.nan * fields[0])
    write_video(tmp_path / "single.mp4", np.zeros((1, 32, 32)))
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    (tmp_path / "text.mp4").write_text("not a video")


@pytest.mark.usefixtures("bad_files")
@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("fit negative.npy", "negative"),
        ("fit negative.npy --family positive-gaussian", "-0.25 at y=3, x=7"),
        ("fit infinite.npy", "inf"),
        ("fit line.npy", "shape (48,)"),
        ("fit zeros.npy", "all zero"),
        ("fit absent.npy", "missing"),
        ("fit single.mp4", "one frame"),
        ("fit cut.mp4", "truncated"),
        ("fit text.mp4", "text.mp4"),
        ("fit nothing.mp4", "no file"),
        ("fit good.npy --family gauss", "mixed-gamma"),
        ("fit good.npy --family binomial", "--largest"),
        ("fit good.npy --stride 2", "--stride does not apply"),
        ("fit good.npy --neighbors 6", "4 or 8"),
        ("fit good.npy --previous", "time steps"),
        ("fit good.npy --formula height", "height"),
        ("fit good.npy --region 1:2", "--region"),
        ("fit good.npy --colour", "--colour"),
        ("motion cut.mp4", "truncated"),
        ("simulate -p a=1 -p b=1 -p q=1", "unknown parameter 'q'"),
        ("simulate -p a=1 -p b=-1 -p c=0", "b > 0"),
        ("simulate -p a", "a=0.6"),
        ("simulate --shape 4x4x4", "--shape"),
        ("segment zeros.npy", "no textures"),
        ("synthesize negative.npy", "-0.25, but synthesis needs magnitudes"),
    ],
)
def test_bad_input_is_one_line_and_writes_no_file(cli, tmp_path, command, cause):
    before = read_tree(tmp_path)
    cli(*command.split(), "--out", "deep/results").assert_error(cause)
    assert read_tree(tmp_path) == before


def test_an_invalid_out_is_rejected_before_the_input_is_read(cli, clip, monkeypatch):
    monkeypatch.setattr("automodels.workflows.fitting.open_source", None)
    Path("existing").write_text("mine")
    Path("results/report.html").mkdir(parents=True)
    cli("fit", clip, "--out", "existing").assert_error("is a file")
    cli("fit", clip, "--out", "existing/inside").assert_error("is a file")
    cli("fit", clip, "--out", "results").assert_error("not a file")
    cli("motion", clip, "--out", "maps.xlsx").assert_error(".nc")
    assert Path("existing").read_text() == "mine"


def test_the_input_is_never_an_output(cli, fields):
    np.save("frames.npy", fields)
    Path("posterior.nc").write_text("an input")
    Path("link").symlink_to(".")
    Path("frames").mkdir()
    cli("motion", "frames.npy", "--out", "link/frames.npy").assert_error("is an input")
    cli("fit", "posterior.nc", "--out", ".").assert_error("is an input")
    cli("motion", "frames", "--out", "frames").assert_error("input directory")
    np.testing.assert_array_equal(np.load("frames.npy"), fields)


@pytest.mark.parametrize(("failure", "status"), [(KeyError("x"), 1), (KeyboardInterrupt(), 130)])
def test_a_late_failure_keeps_the_old_outputs(cli, tmp_path, monkeypatch, failure, status):
    def raise_failure(*_):
        raise failure

    assert cli("simulate", "--shape", 16, "--sweeps", 5).status == 0
    before = read_tree(tmp_path)
    monkeypatch.setattr("automodels.report.figures.render_fields", raise_failure)
    result = cli("simulate", "--shape", 16, "--sweeps", 5, "--seed", 1)
    assert result.status == status
    assert "Traceback" not in result.err
    assert read_tree(tmp_path) == before


def test_names_are_not_markup_or_control_codes(cli):
    result = cli("fit", "[bold]a[/nothing]:smile:\x1b[2J\nb.mp4")
    result.assert_error("[bold]a[/nothing]:smile:?[2J b.mp4")


@pytest.mark.parametrize("option", ["--draws", "--chains", "--blocks"])
def test_options_that_need_a_report_are_rejected_without_one(cli, fields, option):
    np.save("fields.npy", fields)
    cli("fit", "fields.npy", option, 20).assert_error(option, "--out")


def test_arguments_become_options_but_other_text_stays(cli, monkeypatch):
    def raise_error(**_):
        warnings.warn(AutoModelsWarning(t"{Argument('bit_depth', 12)} is assumed"), stacklevel=1)
        raise InputError(
            t"set {Argument('variable')} to one; {Argument('id', "'row-order'")}",
            hints=["-1 at time=3, y=0", t"{Argument('check_fill', False)}"],
        )

    monkeypatch.setattr(workflows, "fit_file", raise_error)
    with warnings.catch_warnings(action="default"):
        result = cli("fit", "in.nc")
    assert result.out == "Warning: --bit-depth 12 is assumed\n"
    expected = "set --variable to one; --id 'row-order'; -1 at time=3, y=0; --no-check-fill"
    assert result.err == f"error: {expected}\n"


def test_only_a_command_with_sweeps_suggests_them(cli, monkeypatch):
    def raise_error(**_):
        raise ConvergenceError("no convergence", hints=[t"pass {Argument('sweeps', 'N')}"])

    monkeypatch.setattr(workflows, "forecast_file", raise_error)
    monkeypatch.setattr(workflows, "write_simulation", raise_error)
    assert cli("forecast", "in.nc", "--out", "out.nc").err == "error: no convergence\n"
    cli("simulate").assert_error("pass --sweeps N")


@pytest.mark.usefixtures("bad_files")
@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("fit sentinel.npy", "--no-check-fill"),
        ("fit sentinel.npy --no-check-fill", "--missing"),
        ("fit zeros.npy", "all zero"),
        ("fit rounded.npy --family positive-gaussian", "--family mixed-gamma --step 0.5"),
        ("fit good.npy --family beta", "--family mixed-beta"),
        ("fit good.npy --video --stride 0", "--stride"),
        ("fit text.mp4 --no-check-fill", "--no-check-fill does not apply"),
        ("fit good.npy --neighbors nothing.gal", "--neighbors 'nothing.gal'"),
    ],
)
def test_library_errors_name_options_and_no_keyword(cli, command, expected):
    result = cli(*command.split())
    result.assert_error(expected)
    assert not re.search(r"\b(?![xy]=)[a-z_]+=", result.err)
