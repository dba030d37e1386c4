"""Textures follow the labels of the maps, in any dimension order and axis direction."""

import numpy as np
import pytest
import xarray as xr

import automodels as am
from automodels.cli import run

MODEL = am.positive_gaussian(neighbors=8)


@pytest.fixture(scope="module")
def maps():
    """Maps that are correlated along the main diagonal only."""
    params = {"a": -2.2, "b": 1, "c": [0.2, 0.2, 1.6, 0]}
    values = MODEL.simulate(params, (64, 80), draws=3, sweeps=100, random_seed=1).values
    return xr.DataArray(values, {"y": range(64), "x": range(80)}, ("time", "y", "x"))


def reorient_axes(maps):
    return maps.isel(y=slice(None, None, -1)).transpose("x", ..., "y")


def compute_diagonal_contrast(maps):
    """Return the indicator's correlation along the array's diagonal less its antidiagonal."""
    moving = np.asarray(maps) > 0
    first, second = (
        np.corrcoef(values[:, 1:, 1:].ravel(), values[:, :-1, :-1].ravel())[0, 1]
        for values in (moving, moving[:, ::-1])
    )
    return first - second


@pytest.mark.parametrize(("y_step", "x_step"), [(-1, 1), (1, -1)])
def test_synthesis_runs_in_the_direction_of_the_input(maps, y_step, x_step):
    source = maps[:, ::y_step, ::x_step].rename(y="lat", x="lon")
    new = am.textures.synthesize(source, (70, 90), draws=2, random_seed=1).maps
    # The contrast is 0.33; its standard error is about 0.02.
    assert compute_diagonal_contrast(new) == pytest.approx(
        compute_diagonal_contrast(source), abs=0.1
    )
    assert compute_diagonal_contrast(new.sortby(list(new.dims[1:]))) > 0.2


@pytest.mark.parametrize("command", [["synthesize"], ["generate"], ["generate", "--shape", "90"]])
def test_commands_keep_the_direction(maps, tmp_path, command):
    source = maps[:, ::-1]
    source.rename("motion").to_netcdf(tmp_path / "in.nc")
    run([*command, str(tmp_path / "in.nc"), "--out", str(tmp_path / "out.npy"), "--seed", "1"])
    contrast = compute_diagonal_contrast(np.load(tmp_path / "out.npy"))
    assert contrast == pytest.approx(compute_diagonal_contrast(source), abs=0.1)


def test_divergence_follows_the_labels(maps):
    fit, reoriented = MODEL.fit(maps), MODEL.fit(reorient_axes(maps))
    assert am.textures.divergence(fit, reoriented) == pytest.approx(0, abs=1e-9)
    with pytest.raises(ValueError, match="descends in one field"):
        am.textures.divergence(reoriented, MODEL.fit(maps.values))
    model = am.positive_gaussian()
    fits = model.fit(reorient_axes(maps)), model.fit(maps.values)
    assert am.textures.divergence(*fits) == pytest.approx(0, abs=1e-9)


def test_classifier_follows_the_labels(maps):
    patches = xr.concat([maps, maps.copy(data=maps.values[:, ::-1])], "time").rename(time="patch")
    classifier = am.textures.TextureClassifier().fit(patches.values, [0, 0, 0, 1, 1, 1])
    expected = classifier.predict_proba(patches.values)
    for source in (reorient_axes(patches), list(map(reorient_axes, patches))):
        np.testing.assert_allclose(classifier.predict_proba(source), expected, atol=1e-6)


def test_segmentation_follows_the_labels(maps):
    mosaic = maps[:1].where(maps.y < 24, 5 * maps[:1])
    expected = am.textures.segment(mosaic).isel(y=slice(None, None, -1))
    xr.testing.assert_allclose(am.textures.segment(reorient_axes(mosaic)), expected)
