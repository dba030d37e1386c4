"""Motion maps do not depend on dimension order, axis direction, time dtype or intensity dtype."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am
from automodels.motion import camera_motion, normal_flow, residual_flow

from .scenes import make_texture, pan_frames

SHAPE, SPEED = (48, 64), 0.25
FRAMES = np.array(pan_frames([make_texture(SHAPE, blur=3)] * 9, (SPEED, SPEED)))
VIDEO = xr.DataArray(FRAMES, {"time": range(9), "y": range(48), "x": range(64)}, ("time", "y", "x"))
DATES = pd.date_range("2024-03-01", periods=9)


@pytest.mark.parametrize(
    ("dims", "order"),
    [
        (("Time", "lat", "lon"), (1, 2, 0)),
        (("date", "row", "col"), (2, 0, 1)),
        (("acquired", "u", "v"), (1, 2, 0)),
        (("index", "y", "x"), (2, 1, 0)),
    ],
)
def test_dimensions_are_identified_in_any_order(dims, order):
    coords = {"acquired": DATES} if "acquired" in dims else {}
    video = xr.DataArray(FRAMES, coords, dims).transpose(*(dims[axis] for axis in order))
    np.testing.assert_array_equal(residual_flow(video, "static"), residual_flow(FRAMES, "static"))
    np.testing.assert_allclose(am.read_video(video), FRAMES, rtol=1e-6)


@pytest.mark.parametrize(
    "times",
    [
        DATES.tz_localize("Europe/Paris"),
        DATES.to_period("D"),
        DATES.strftime("%Y-%m-%d"),
        DATES - DATES[0],
        xr.date_range("2024-02-25", periods=9, calendar="noleap", use_cftime=True),
    ],
)
def test_dropped_frame_is_detected_in_every_time_dtype(times):
    video = VIDEO.assign_coords(time=times).drop_isel(time=4)
    expected = residual_flow(VIDEO.drop_isel(time=4), "static")
    assert float(expected[3].mean()) == pytest.approx(float(expected[2].mean()), rel=0.1)
    for frames in (video, am.read_video(video, region=np.s_[:, :])):
        maps = residual_flow(frames, "static")
        np.testing.assert_allclose(maps, expected, atol=1e-4)
        assert maps.frame_interval == 86_400


@pytest.mark.parametrize(
    ("times", "message"),
    [(DATES.strftime("%d/%m/%Y"), "ISO 8601"), ([0, 1, 2, 3, 3, 4, 5, 6, 7], "3 occurs twice")],
)
def test_ambiguous_times_are_rejected(times, message):
    with pytest.raises(ValueError, match=message):
        residual_flow(VIDEO.assign_coords(time=times))


@pytest.mark.parametrize("measure", [camera_motion, lambda video: normal_flow(video, "static")])
@pytest.mark.parametrize("order", [[8, 7, 6, 5, 4, 3, 2, 1, 0], [3, 8, 0, 5, 1, 7, 2, 6, 4]])
def test_signed_motion_runs_forward_in_time(measure, order):
    expected = measure(VIDEO).sel(time=[time for time in order if time < 8])
    for video in (VIDEO[order], am.read_video(VIDEO[order]), VIDEO[order].chunk(time=3)):
        xr.testing.assert_allclose(measure(video), expected, atol=1e-4)


@pytest.mark.parametrize("scale", [1, 0.5])
def test_descending_rows_keep_their_labels_and_the_sign_of_the_flow(scale):
    ascending, descending = (
        normal_flow(am.read_video(video, scale=scale), "static", threshold=0)
        for video in (VIDEO, VIDEO[:, ::-1])
    )
    xr.testing.assert_allclose(descending[:, ::-1], ascending, atol=1e-4)
    np.testing.assert_allclose(ascending.y, VIDEO.y.coarsen(y=round(1 / scale)).mean())


@pytest.mark.parametrize("peak", [1, 255, 400, 1000])
def test_maps_do_not_depend_on_the_dtype(peak):
    values = np.round((FRAMES - FRAMES.min()) / np.ptp(FRAMES) * peak)
    expected = residual_flow(values, "static")
    for dtype in ["u2", "i4", "f2", "f4"] + ["u1"] * (peak < 256):
        maps = residual_flow(values.astype(dtype), "static")
        assert maps.grey_level == expected.grey_level
        np.testing.assert_allclose(maps, expected, rtol=1e-5)


def test_parts_of_a_clip_have_the_unit_of_the_whole():
    frames = VIDEO.assign_coords(time=[0, 2, 4, 6, 8, 10, 13, 16, 19])
    video = am.read_video(frames)
    settings = am.motion.shared_settings([video], "static") | {"camera": "static"}
    expected = residual_flow(video, **settings)[5:]
    for part in (video[5:], video[5:].load(), am.read_video(frames, time_range=(10, None))):
        maps = residual_flow(part, **settings)
        assert maps.frame_interval == 2
        np.testing.assert_array_equal(maps, expected)
