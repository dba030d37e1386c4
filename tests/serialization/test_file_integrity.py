import errno
import gc

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import automodels as am
from automodels.utils.netcdf import OutputFile


@pytest.fixture(scope="module")
def saved():
    rng, model = np.random.default_rng(0), am.autologistic()
    draws = xr.Dataset(
        {"a": (("chain", "draw", "term"), rng.normal(size=(2, 50, 2)))},
        {"term": ["Intercept", "I(x / 2)"], "chain": [0, 1]},
        {"is_calibrated": True},
    )
    times = pd.date_range("2020", periods=2, tz="Asia/Tokyo")
    observed = xr.Dataset({"observed": (("time", "km/h"), [[True], [False]])}, {"time": times})
    posterior = xr.DataTree.from_dict({"posterior": draws, "observed_data": observed})
    return model, model.fit(rng.integers(2, size=(10, 12))), posterior


@pytest.fixture
def path(saved, tmp_path):
    am.save(tmp_path / "saved.nc", *saved)
    return tmp_path / "saved.nc"


def test_the_posterior_is_restored_and_other_readers_open_it(saved, path):
    xr.testing.assert_identical(am.load(path).posterior, saved[2])
    assert path.read_bytes().startswith(b"\x89HDF")
    for tree in (xr.load_datatree(path), az.from_netcdf(path, engine="h5netcdf").load()):
        np.testing.assert_array_equal(tree["posterior/a"], saved[2]["posterior/a"])
        np.testing.assert_array_equal(tree["automodels/fit/estimate"][0], saved[1].vector)
        assert list(az.summary(tree, kind="stats").index) == ["a[Intercept]", "a[I(x / 2)]"]
        tree.close()


def test_a_flipped_bit_or_a_truncation_is_rejected(path):
    content, rng = path.read_bytes(), np.random.default_rng(0)
    offsets = [*range(100), *rng.integers(len(content), size=300), *range(-100, 0, 6), -1]
    for offset in offsets:
        corrupt = bytearray(content)
        corrupt[offset] ^= 1 << rng.integers(8)
        path.write_bytes(corrupt)
        with pytest.raises(ValueError, match="is corrupt"):
            am.load(path)
    for size in (0, 5, 1000, len(content) // 2, len(content) - 1):
        path.write_bytes(content[:size])
        with pytest.raises(ValueError, match="is corrupt|not a complete NetCDF-4 file"):
            am.load(path)


def test_a_failed_write_raises_and_keeps_the_previous_file(saved, path, limit_file_size):
    expected = path.read_bytes()
    for size in np.linspace(0, len(expected) - 1, 5, dtype=int):
        with limit_file_size(size), pytest.raises(OSError, match="saved.nc") as raised:
            am.save(path, *saved)
        assert raised.value.errno == errno.EFBIG
        assert path.read_bytes() == expected
        assert list(path.parent.iterdir()) == [path]
    gc.collect()  # HDF5 crashes when it finalizes a file that it could not close.


def test_writes_after_an_error_can_be_read_back(tmp_path, limit_file_size):
    output, buffer = OutputFile(tmp_path / "output"), bytearray(b"?" * 8)
    with limit_file_size(4):
        for offset, data in [(0, b"abc"), (3, b"def"), (1, b"B"), (7, b"h")]:
            output.seek(offset)
            output.write(data)
    output.seek(0)
    assert (output.readinto(buffer), buffer) == (8, b"aBcdef\0h")
    with pytest.raises(OSError, match="File too large"), output:
        pass
