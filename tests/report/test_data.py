import numpy as np
import xarray as xr

from automodels.report.data import subsample_fields


def test_sampled_fields_are_spread_and_bounded():
    data = xr.DataArray(np.broadcast_to(0.0, (1000, 10, 10)), dims=("time", "y", "x"))
    assert subsample_fields(data, 2) == {}
    (indices,) = subsample_fields(data, 2, max_size=3000, consecutive=True).values()
    ranges = indices.reshape(10, 3)
    assert (np.diff(ranges) == 1).all()
    assert (ranges // 100 == np.arange(10)[:, None]).all()
