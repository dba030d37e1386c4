"""The mask of excluded sites is validated, and transferred from a fit to new data."""

import numpy as np
import pytest

import automodels as am

from .samples import (
    FIELD,
    SICK,
    U,
)

SEA = (SICK.y < 50.25) & (SICK.x < 9)
LAND = SICK.where(~SEA)


@pytest.fixture(scope="module", params=["plane", "time axis"])
def fit(request):
    in_time = am.Lattice(offsets=[(1, 0, 0), (0, 1, 0), (0, 0, 1)])
    graph = am.Lattice() if request.param == "plane" else in_time
    return am.autologistic(graph=graph).fit(LAND, outside=SEA)


def test_masked_value_in_outside_is_rejected():
    with pytest.raises(ValueError, match="True or False at each site, not missing"):
        am.autologistic().fit(FIELD, outside=np.ma.masked_less(U, 5) > 100)


@pytest.mark.parametrize(
    "new",
    [
        LAND[:, ::-1],
        LAND[:, 1:9, 4:],
        LAND[:4, ::-1].assign_coords(time=np.arange(4) + 20),
        LAND.assign_coords(y=LAND.y.astype("f4"))[:, ::-1],
        LAND[:, ::-1].rename(y="lat", x="lon"),
        LAND.values,
    ],
    ids=["reversed", "cropped", "later", "single precision", "renamed", "unlabeled"],
)
def test_mask_is_aligned_by_label(fit, new):
    np.testing.assert_array_equal(fit.impute(new, draws=1, sweeps=2)[0], new)


def test_mask_that_cannot_be_aligned_is_rejected(fit):
    with pytest.raises(ValueError, match="outside= mask has no x=14"):
        fit.impute(LAND.assign_coords(x=LAND.x + 1), draws=1, sweeps=2)


def test_unlabeled_data_of_another_shape_has_no_mask(fit):
    assert fit.impute(LAND.values[:, :8], draws=1, sweeps=2).notnull().all()


def test_time_varying_mask_applies_only_at_the_fitted_times():
    outside = SEA | ((SICK.time == 3) & (SICK.x == 12))
    graph = am.Lattice(offsets=[(1, 0, 0), (0, 1, 0), (0, 0, 1)])
    fit = am.autologistic(graph=graph).fit(SICK, outside=outside)
    new = SICK.assign_coords(time=SICK.time + 2)
    expected = SEA | ((new.time == 3) & (new.x == 12))
    assert (fit.impute(new, draws=1, sweeps=2).isnull() == expected).all()
