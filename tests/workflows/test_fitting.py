import numpy as np
import pandas as pd
import pytest
import xarray as xr
from PIL import Image

import automodels as am
from automodels.files import sources
from automodels.motion.decoding import VideoFile


def test_demo_is_called_synthetic_and_writes_nothing(cli, tmp_path):
    result = cli("demo")
    assert result.status == 0
    assert "synthetic" in result.out
    assert result.read_estimate("c[horizontal]")[0] > result.read_estimate("c[vertical]")[0]
    assert not list(tmp_path.iterdir())


def test_video_options_reach_the_library(cli, clip):
    video = am.read_video(
        clip, region=np.s_[4:60, :72], time_range=(0.04, None), stride=2, scale=0.75
    )
    maps = am.motion.residual_flow(video, camera="static", threshold=0.2)
    expected = am.positive_gaussian(neighbors=8).fit(maps).summary()
    flags = "--region 4:60,:72 --time-range 0.04: --stride 2 --scale 0.75 --camera static"
    result = cli("fit", clip, *flags.split(), "--threshold", 0.2, "--neighbors", 8)
    for label, row in expected.iterrows():
        assert result.read_estimate(label)[0] == pytest.approx(row.estimate, abs=row.stderr / 50)


def test_a_long_video_streams_to_the_same_estimates(cli, clip, monkeypatch):
    loaded = cli("fit", clip)
    monkeypatch.setattr(sources, "MAX_LOADED_SIZE", 0)
    monkeypatch.setattr("automodels.data.chunks.LAZY_READ_SITES", 3 * 64 * 80)
    sizes, make_variable = [], sources.make_lazy_variable

    def make_recording_variable(read, shape):
        return make_variable(lambda index, out: sizes.append(len(out)) or read(index, out), shape)

    monkeypatch.setattr(sources, "make_lazy_variable", make_recording_variable)
    assert cli("fit", clip).read_estimate("c[vertical]") == loaded.read_estimate("c[vertical]")
    assert max(sizes) <= 3


def test_a_short_video_is_not_decoded_again_after_loading(cli, clip, monkeypatch):
    load = sources.Source.load_if_small

    def load_then_forbid(source):
        load(source)
        monkeypatch.setattr(VideoFile, "read_frame", None)

    monkeypatch.setattr(sources.Source, "load_if_small", load_then_forbid)
    assert cli("fit", clip).status == 0


def test_array_netcdf_and_table_agree_and_print_the_inferred_family(cli, fields):
    field = fields[0]
    np.save("field.npy", field)
    labeled = xr.DataArray(field, dims=("row", "col"), name="speed")
    labeled.to_netcdf("field.nc")
    labeled.to_dataframe().sample(frac=1, random_state=0).to_csv("field.csv")
    expected = am.positive_gaussian().fit(field).summary().loc["c[horizontal]"]
    for name in ("field.npy", "field.nc", "field.csv"):
        result = cli("fit", name)
        assert "The family is positive-gaussian" in result.out
        assert result.read_estimate("c[horizontal]") == pytest.approx(tuple(expected[:2]), rel=0.05)


def test_image_with_a_torus_and_one_interaction(cli, fields):
    Image.fromarray(fields[0] > 0).save("mask.png")
    expected = am.autologistic(boundary="torus", isotropic=True).fit(fields[0] > 0).params
    result = cli("fit", "mask.png", "--boundary", "torus", "--isotropic")
    assert result.read_estimate("c")[0] == pytest.approx(float(expected["c"]), abs=1e-3)


def test_previous_finds_persistence(cli):
    rng = np.random.default_rng(0)
    np.save("series.npy", np.cumsum(rng.random((12, 20, 20)) < 0.2, axis=0) % 2)
    estimate, error = cli("fit", "series.npy", "--previous").read_estimate("c_previous")
    # A site keeps its state with probability 0.8, whatever its neighbours do.
    assert estimate == pytest.approx(2 * np.log(4), abs=4 * error)


def test_wide_gauge_table_with_coordinates(cli, fields):
    rng, names = np.random.default_rng(0), [f"g{number}" for number in range(48)]
    days = pd.date_range("2020-01-01", periods=40, name="date")
    table = pd.DataFrame(fields[0], days, names)
    table.assign(g0=np.nan).to_csv("rain.csv")
    points = pd.DataFrame(rng.random((48, 2)), pd.Index(names, name="id"), ["x", "y"])
    points.to_csv("sites.csv")
    arguments = "fit", "rain.csv", "--coordinates", "sites.csv", "--neighbors", 3
    result = cli(*arguments, "--empty-outside")
    assert "3 nearest" in result.out
    assert f"{47 * 40:,} sites" in result.out
    assert f"{47 * 40:,} sites" not in cli(*arguments).out


def test_a_normal_fit_does_not_depend_on_the_mean(cli):
    field = am.autonormal().simulate({"a": 0, "b": 1, "c": 0.4}, (24, 24), sweeps=30, random_seed=0)
    table = field.rename(y="row", x="col").to_dataframe("value")
    for cells in (table, table[30:]):
        cells.to_csv("low.csv")
        (cells + 50).to_csv("high.csv")
        low, high = (
            cli("fit", name).read_estimate("c[vertical]") for name in ("low.csv", "high.csv")
        )
        assert high == pytest.approx(low, abs=0.011)
        assert low[0] == pytest.approx(0.4, abs=4 * low[1])


def test_wheat_weights(cli, data_dir):
    result = cli("fit", data_dir / "lattice/mercer.wheat.uniformity.txt", "--variable", "grain")
    weights = [
        result.read_estimate(f"c[{direction}]")[0] / (2 * result.read_estimate("b")[0])
        for direction in ("vertical", "horizontal")
    ]
    assert weights == pytest.approx([0.343075, 0.142901], rel=1e-3)


def test_rain_in_steps_is_fitted_on_its_grid(cli):
    rng = np.random.default_rng(0)
    rain = rng.geometric(0.2, (30, 30)) * rng.integers(2, size=(30, 30)) / 10
    np.save("rain.npy", rain)
    result = cli("fit", "rain.npy")
    assert "steps of 0.1" in result.out
    assert result.read_estimate("b")[0] == pytest.approx(
        -10 * np.log(0.8), abs=4 * result.read_estimate("b")[1]
    )


def test_centered_endive(cli, data_dir):
    path = data_dir / "lattice/besag.endive.txt"
    result = cli("fit", path, "--formula", "0 + col + row", "--centered", "--isotropic")
    published = {"a[col]": -0.007824, "a[row]": -0.1448, "c": 0.8062}
    assert {name: result.read_estimate(name)[0] for name in published} == pytest.approx(
        published, rel=1e-3
    )


def test_new_york_with_its_gal_file(cli, data_dir):
    directory = data_dir / "lattice"
    arguments = "fit", directory / "nydata.csv", "--neighbors", directory / "NY_nb.gal"
    cli(*arguments).assert_error("--variable", "'PROPCAS'")
    formula = "PEXPOSURE + PCTAGE65P + PCTOWNHOME"
    result = cli(*arguments, "--variable", "Z", "--formula", formula)
    assert "The family is normal" in result.out
    assert "281 sites" in result.out


def test_the_lake_moves_along_its_rows(cli, data_dir):
    path = data_dir / "video/boats_input.mp4"
    result = cli("fit", path, "--region", "128:238,20:300", "--time-range", ":1")
    (across, error), (down, _) = (
        result.read_estimate("c[horizontal]"),
        result.read_estimate("c[vertical]"),
    )
    assert across > down + 5 * error


@pytest.mark.parametrize("max_loaded_size", [0, 2**26])
def test_dropped_pairs_bars_and_isotropy_are_printed(cli, monkeypatch, max_loaded_size):
    monkeypatch.setattr(sources, "MAX_LOADED_SIZE", max_loaded_size)
    first, second = (am.motion.synthetic_scene(10, (48, 64), seed).values for seed in (0, 1))
    frames = np.concatenate([first[:5], first[4:], second])
    np.save("frames.npy", np.pad(frames, ((0, 0), (8, 8), (0, 0))))
    printed = cli("fit", "frames.npy", "--video").out
    assert "repeated frames: 2 of 20." in printed
    assert "black bars (top 8, bottom 8 pixels)" in printed
    assert "Isotropy: Direction matters." in printed


def test_a_normal_model_is_centered_with_any_boundary(cli):
    np.save("series.npy", np.random.default_rng(0).normal(50, 1, (4, 20, 20)))
    for flags in ((), ("--boundary", "free")):
        result = cli("fit", "series.npy", *flags)
        assert result.read_estimate("a")[0] / (2 * result.read_estimate("b")[0]) == pytest.approx(
            50, abs=0.2
        )


def test_the_exact_posterior_of_new_york_is_written(cli, data_dir, tmp_path, read_summary):
    directory = data_dir / "lattice"
    arguments = (
        "fit",
        directory / "nydata.csv",
        "--neighbors",
        directory / "NY_nb.gal",
        "--variable",
        "Z",
    )
    flags = "--likelihood exact --draws 200 --out out"
    assert cli(*arguments, *flags.split()).status == 0
    c = read_summary(tmp_path / "out")["parameters"]["c"]
    assert c["posterior"]["mean"] == pytest.approx(c["estimate"], abs=c["stderr"])
