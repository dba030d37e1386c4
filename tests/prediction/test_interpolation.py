import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, stats
from scipy.special import expit

import automodels as am

MISSING_REGIONS = {
    "a strip on the boundary": np.s_[:, :, -5:],
    "a block": np.s_[4:7, 20:40, 20:40],
    "the first hour": np.s_[0],
    "two hours": np.s_[4:6],
}


@pytest.mark.parametrize("region", MISSING_REGIONS)
def test_filling_large_regions_preserves_the_mean_rainfall(data_dir, region):
    rain = am.read_data(data_dir / "rain" / "test_stageiv_xyt.nc").data[8:18, 20:80, 10:70].load()
    incomplete = rain.copy()
    incomplete[MISSING_REGIONS[region]] = np.nan
    filled = (
        am.rainfall(time="both").fit(incomplete).fill(statistic="mean", draws=10, random_seed=0)
    )
    truth, estimate = rain.values[MISSING_REGIONS[region]], filled.values[MISSING_REGIONS[region]]
    # An hour's total differs from the next one's by up to a factor of 1.5.
    assert 1 / 1.5 < estimate.mean() / truth.mean() < 1.5
    nearest = ndimage.distance_transform_edt(incomplete.isnull(), 1, False, True)
    assert (
        abs(estimate - truth).mean()
        < abs(incomplete.values[*nearest][MISSING_REGIONS[region]] - truth).mean()
    )


def test_gaussian_field_is_filled_with_its_conditional_mean():
    model, side, draws = am.autonormal(isotropic=True), 30, 2000
    field = model.simulate({"a": 4, "b": 1, "c": 0.3}, (side, side), random_seed=0).values
    fit, is_missing = model.fit(field), np.zeros(field.shape, bool)
    is_missing[10:16, 10:17] = is_missing[0, :3] = is_missing[25, 25] = True
    filled = fit.fill(
        np.where(is_missing, np.nan, field), statistic="mean", draws=draws, random_seed=0
    )

    (a, b, c), free = fit.vector, is_missing.ravel()
    adjacency = am.Graph.from_lattice(model.graph, field.shape).adjacency().toarray()
    precision, excess = 2 * b * np.eye(side**2) - c * adjacency, field.ravel() - a / (2 * b)
    covariance = np.linalg.inv(precision[np.ix_(free, free)])
    exact = a / (2 * b) - covariance @ precision[np.ix_(free, ~free)] @ excess[~free]
    assert_allclose(filled.values[is_missing], exact, atol=4 * np.sqrt(covariance.max() / draws))


def test_absent_neighbor_is_replaced_by_the_opposite_one(mixed_fit):
    a, b, horizontal, _ = mixed_fit.vector
    field, draws = np.array([[np.nan, 1], [0, 0]]), 4000
    filled = mixed_fit.fill(field, statistic="mean", draws=draws, random_seed=0)[0, 0]
    probability = expit(a + np.log(np.pi / (4 * b)) / 2 + 2 * horizontal)
    magnitude = stats.halfnorm(scale=1 / np.sqrt(2 * b))
    stderr = np.sqrt(probability * magnitude.moment(2) / draws)
    assert filled == pytest.approx(probability * magnitude.mean(), abs=4 * stderr)
