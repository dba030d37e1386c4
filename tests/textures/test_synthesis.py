import numpy as np
import pytest
from scipy import ndimage

import automodels as am


def make_blobs(seed, shape=(4, 96, 96)):
    """Thresholded smooth noise, which is no auto-model."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (0, 1.0, 1.3))
    return np.maximum(noise / noise.std() - 0.2, 0)


def compute_correlations(maps):
    pairs = (maps[..., 1:], maps[..., :-1]), (maps[:, 1:], maps[:, :-1])
    return [np.corrcoef(first.ravel(), second.ravel())[0, 1] for first, second in pairs]


def assert_similar(new, maps):
    assert np.mean(new == 0) == pytest.approx(np.mean(maps == 0), abs=0.06)
    assert compute_correlations(new > 0) == pytest.approx(compute_correlations(maps > 0), abs=0.06)
    assert np.median(new[new > 0]) == pytest.approx(np.median(maps[maps > 0]), rel=0.15)


def test_smooth_blobs_with_missing_values():
    maps = make_blobs(0)
    incomplete = np.concatenate([maps, np.nan * maps[:1]])
    incomplete[:, :10] = np.nan
    result = am.textures.synthesize(incomplete, (80, 120), draws=4, random_seed=0)
    assert result.maps.sizes == {"draw": 4, "y": 80, "x": 120}
    assert result.reproduces
    assert result.candidates["misfit"].item() <= 1
    assert result.params.equals(result.fit.params)
    assert_similar(result.maps.values, maps)
    # Magnitudes that were independent given the zeros would correlate at about 0.25.
    assert compute_correlations(result.maps.values) == pytest.approx(
        compute_correlations(maps), abs=0.08
    )


def test_maps_are_seeded_and_the_keywords_of_the_gibbs_sampler_are_ignored():
    maps = make_blobs(1, (24, 32, 1)).T
    expected = am.textures.synthesize(maps, random_seed=2).maps
    with pytest.warns(DeprecationWarning, match="no effect"):
        result = am.textures.synthesize(maps, neighborhoods=[am.Lattice()], sweeps=9, random_seed=2)
    assert result.maps.equals(expected)


def test_a_texture_that_is_not_reproduced_is_reported():
    rng = np.random.default_rng(0)
    # A period of 10 pixels is no short-range dependence at any level of the lattice.
    maps = np.tile(rng.normal(size=(1, 10, 10)).clip(0), (1, 12, 12))
    result = am.textures.synthesize(maps, random_seed=0)
    assert not result.reproduces
    assert result.comparison["data"]["correlation[10 across]"] == pytest.approx(1)
    assert repr(result).startswith("The generator does not reproduce the texture")


def test_the_lake(data_dir):
    video = am.read_video(data_dir / "video" / "boats_input.mp4")[:9]
    maps = am.motion.residual_flow(video).values[:, 128:238, 20:300]
    assert_similar(am.textures.synthesize(maps, draws=8, random_seed=3).maps.values, maps)


@pytest.mark.parametrize(
    ("maps", "options", "message"),
    [
        (np.zeros((20, 20)), {}, "non-zero"),
        (np.full((20, 20), np.nan), {}, "NaN"),
        (np.full((20, 20), np.inf), {}, "inf"),
        (-np.ones((20, 20)), {}, "needs magnitudes"),
        (np.ones((20, 20)), {}, "2 distinct values"),
        (np.ones((5, 20)), {}, "at least 16"),
        (np.ones((20, 20)), {"draws": 0}, "draws=0"),
        (np.ones((20, 20)), {"shape": (10,)}, "shape"),
    ],
)
def test_invalid_input_raises(maps, options, message):
    with pytest.raises(ValueError, match=message):
        am.textures.synthesize(maps, **options)
