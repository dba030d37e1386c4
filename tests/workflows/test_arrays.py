import inspect
import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from PIL import Image

import automodels as am
from automodels.files import sources


def test_simulate_gives_the_librarys_fields_in_each_format(cli):
    command = "simulate -p a=-0.4 -p b=3 -p c=0.8,0.2 --shape 20x24 --draws 2 --seed 5 --sweeps 20"
    params = {"a": -0.4, "b": 3, "c": [0.8, 0.2]}
    expected = am.positive_gaussian().simulate(params, (20, 24), draws=2, sweeps=20, random_seed=5)
    for out in ("directory", "one.npy"):
        assert cli(*command.split(), "--out", out).status == 0
    xr.testing.assert_equal(xr.load_dataarray("directory/field.nc"), expected)
    np.testing.assert_array_equal(np.load("one.npy"), expected)
    with Image.open("directory/field.png") as picture:
        picture.verify()


def test_motion_is_written_in_chunks_and_can_be_fitted(cli, clip, monkeypatch):
    monkeypatch.setattr(sources, "_CHUNK_SIZE", 4 * 64 * 80)
    assert cli("motion", clip, "--threshold", 0.25, "--out", "out").status == 0
    assert sorted(os.listdir("out")) == ["motion.nc", "motion.png"]
    written = xr.load_dataarray("out/motion.nc")
    xr.testing.assert_equal(written, am.motion.residual_flow(clip, threshold=0.25))
    assert written.attrs["threshold"] == 0.25
    from_maps, from_video = cli("fit", "out/motion.nc"), cli("fit", clip, "--threshold", 0.25)
    assert from_maps.read_estimate("b") == from_video.read_estimate("b")


def test_segment_finds_two_halves(cli):
    rng, is_right = np.random.default_rng(0), np.arange(48) >= 24
    is_moving = rng.random((2, 32, 48)) < np.where(is_right, 0.8, 0.2)
    np.save("maps.npy", is_moving * abs(rng.normal(size=is_moving.shape)))
    assert cli("segment", "maps.npy", "--out", "out").status == 0
    segments = xr.load_dataset("out/segments.nc")
    assert (segments["labels"] == is_right).mean() > 0.95
    np.testing.assert_allclose(segments["probability"].sum("region"), 1, atol=1e-6)


@pytest.mark.filterwarnings("always::automodels.AutoModelsWarning")
def test_synthesize_writes_maps_and_warns_if_they_differ(cli, fields):
    np.save("maps.npy", fields)
    assert (
        cli("synthesize", "maps.npy", "--shape", "64x80", "--draws", 2, "--out", "out").status == 0
    )
    maps = xr.load_dataarray("out/synthesis.nc")
    assert maps.shape == (2, 64, 80)
    assert abs((maps == 0).mean() - (fields == 0).mean()) < 0.06

    np.save("periodic.npy", np.tile(fields[0, :10, :10], (12, 12)))
    result = cli("synthesize", "periodic.npy", "--out", "periodic.png")
    assert "Warning: The generator does not reproduce" in result.out
    assert Path("periodic.png").exists()


def test_segment_has_the_librarys_default_and_its_labels_are_not_motion(cli, clip):
    assert cli("segment", clip, "--out", "labels.nc").status == 0
    default = inspect.signature(am.textures.segment).parameters["smoothness"].default
    assert xr.load_dataset("labels.nc")["labels"].smoothness == default
    assert "The family is bernoulli" in cli("fit", "labels.nc", "--variable", "labels").out


def test_invalid_region_count_names_the_keyword_of_the_workflow(tmp_path):
    with pytest.raises(am.InputError) as inner_error:
        am.textures.segment(np.eye(20), 1)
    with pytest.raises(am.InputError, match="^regions=1 ") as error:
        am.workflows.write_segmentation(tmp_path / "maps.npy", tmp_path / "labels.nc", regions=1)
    assert error.value.fields == inner_error.value.fields | {"name": "regions"}
