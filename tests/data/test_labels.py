"""Labels are compared by value, across dtypes."""

import numpy as np
import pandas as pd
import pytest

from .samples import (
    DAYS,
    SERIES,
    SERIES_MODEL,
)


def test_times_with_several_utc_offsets_are_compared_as_instants():
    times = pd.date_range("2021-03-27 22:00", periods=6, freq="h", tz="Europe/Paris")
    texts = [time.isoformat() for time in times]
    assert SERIES_MODEL.fit(SERIES.assign_coords(time=texts)).n_sites == 5 * 144


@pytest.mark.parametrize("labels", [DAYS.date, DAYS.to_period("D"), DAYS.strftime("%Y-%m-%d")])
def test_covariate_is_matched_across_time_dtypes(labels):
    model = SERIES_MODEL.replace(alpha=["a ~ wind"])
    wind = np.random.default_rng(1).normal(size=9)
    expected = model.fit(SERIES, covariates={"wind": wind[2:8, None, None]})
    covariates = {"wind": pd.Series(wind, labels).rename_axis("time")[::-1]}
    fit = model.fit(SERIES.assign_coords(time=DAYS[2:8]), covariates=covariates)
    np.testing.assert_allclose(fit.vector, expected.vector)
