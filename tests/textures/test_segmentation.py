import numpy as np
import pytest
import xarray as xr
from scipy.special import softmax

import automodels as am
from automodels.conditionals.numeric import compute_log_conditionals
from automodels.data.model_data import prepare_data
from automodels.textures.potts import MAX_CELL_EVIDENCE, estimate_label_probabilities
from automodels.textures.regions import RegionModels, compute_marginal_terms, get_region_model

ACROSS, DOWN = ({"a": -2.9, "b": 1, "c": c} for c in ([3, 0], [0, 3]))
SHAPE = (90, 110)


def simulate_maps(params, seed):
    return am.positive_gaussian().simulate(params, SHAPE, sweeps=100, random_seed=seed).values


def test_regions_that_differ_only_in_orientation():
    y, x = np.indices(SHAPE)
    truth = np.hypot(y - 45, x - 50) < 32
    mosaic = np.where(truth, simulate_maps(ACROSS, 1), simulate_maps(DOWN, 2))
    result = am.textures.segment(mosaic, random_seed=5)
    assert not 0.05 < np.mean(result.labels.values == truth) < 0.95
    np.testing.assert_allclose(result.probability.sum("region"), 1)
    is_wrong = result.labels.values != (truth == result.labels.values[45, 50])
    confidence = result.probability.max("region").values
    assert confidence[is_wrong].mean() < 0.9 < confidence[~is_wrong].mean()
    assert result.equals(am.textures.segment(mosaic, random_seed=5))


def test_zero_sparse_and_dense_regions_with_missing_values_and_coordinates():
    rng = np.random.default_rng(0)
    truth = np.broadcast_to(np.arange(96) // 32, (48, 96))
    maps = rng.exponential(size=(2, 48, 96)) * (rng.random((2, 48, 96)) < truth / 2)
    maps[:, 20:28, 44:52] = np.nan
    labeled = xr.DataArray(maps, {"x": 2 * np.arange(96)}, ("time", "y", "x"))
    result = am.textures.segment(labeled.transpose("x", "time", "y"), 3)
    assert np.mean(result.labels.values == truth) > 0.95
    assert result.x.equals(labeled.x)


def test_region_models_match_the_log_conditionals():
    maps = np.tile(
        [simulate_maps(ACROSS, 1), simulate_maps(DOWN, 2)], (5, 4)
    )  # More than one chunk.
    maps[np.random.default_rng(0).random(maps.shape) < 0.02] = np.nan
    models, labels = (
        RegionModels(maps, compute_marginal_terms(maps).sum(axis=1)),
        np.zeros(maps.shape[1:], int),
    )
    vectors = models.fit_regions(labels, np.repeat(models.start, 2, axis=0), 5000)
    assert np.isnan(vectors[1]).all()
    expected = compute_log_conditionals(
        prepare_data(get_region_model().declaration, maps), vectors[0]
    )[0]
    result = models.compute_log_conditionals(vectors[0])
    is_defined = ~np.isnan(expected)
    offsets = result - expected[is_defined]
    for is_zero in (True, False):
        assert np.ptp(offsets[(maps[is_defined] == 0) == is_zero]) < 1e-9


@pytest.mark.parametrize("n", [2, 3])
def test_potts_draws_against_enumeration(n):
    evidence, smoothness, draws = np.random.default_rng(0).normal(size=(n, 2, 2)), 0.5, 4000
    bounded = MAX_CELL_EVIDENCE * np.tanh((evidence - evidence.max(axis=0)) / MAX_CELL_EVIDENCE)
    states = np.indices((n,) * 4).reshape(4, -1)
    agreeing = ((states[:, None] == states).sum(axis=(0, 1)) - 4) / 2
    support = np.take_along_axis(bounded.reshape(n, 4).T, states, axis=1).sum(axis=0)
    exact = (states == np.arange(n)[:, None, None]) @ softmax(support + smoothness * agreeing)
    rng = np.random.default_rng(1)
    drawn = estimate_label_probabilities(evidence, np.zeros((2, 2), int), 1, smoothness, draws, rng)
    np.testing.assert_allclose(drawn.reshape(n, 4), exact, atol=4 * 0.5 / np.sqrt(draws))


def test_rapids_and_rocks(data_dir):
    video = am.read_video(data_dir / "video" / "brink_30_320x180.mp4")
    labels = am.textures.segment(am.motion.residual_flow(video)[10]).labels.values
    assert labels[110:165, :190].mean() > 0.95
    assert labels[:60, :160].mean() < 0.01
    assert labels[150:, 240:].mean() < 0.01


@pytest.mark.parametrize(
    ("maps", "options", "message"),
    [
        (np.zeros((20, 20)), {}, "no textures"),
        (np.eye(20), {"n_regions": 1}, "n_regions=1"),
        (np.eye(20), {"n_regions": 9}, "from 2 to 8"),
        (np.eye(20), {"smoothness": np.nan}, "smoothness"),
        (np.eye(20), {"cell": 10}, "cell=10"),
        (np.where(np.arange(20) % 2, np.eye(20), np.nan), {}, "neighbours"),
    ],
)
def test_invalid_input_raises(maps, options, message):
    with pytest.raises(ValueError, match=message):
        am.textures.segment(maps, **options)
