"""Every map of a long clip contributes to the result, in bounded memory."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import automodels as am
from automodels.motion.lazy import make_lazy_variable
from automodels.textures import sampling, segmentation, synthesis
from automodels.textures.descriptors import compute_descriptors
from automodels.textures.regions import RegionModels, compute_marginal_terms


def draw_maps(shape, moving_fraction, seed=0):
    rng = np.random.default_rng(seed)
    return rng.exponential(size=shape) * (rng.random(shape) < moving_fraction)


def test_sample_is_uniform_over_the_observed_maps():
    maps = np.arange(60.0)[:, None, None] + np.zeros((64, 64))
    maps[1::3] = np.nan
    sample = sampling.sample_maps(maps, 4 * 64 * 64, tile_side=1)
    map_indices, counts = np.unique(sample.values, return_counts=True)
    np.testing.assert_array_equal(map_indices, np.delete(np.arange(60), np.s_[1::3]))
    expected = 4 * 64 * 64 / 40
    np.testing.assert_allclose(counts, expected, atol=4 * np.sqrt(expected))
    chunked = xr.DataArray(maps, dims=("time", "y", "x")).chunk(time=7)
    np.testing.assert_array_equal(
        sampling.sample_maps(chunked, 4 * 64 * 64, 1).values, sample.values
    )


def test_sampled_neighborhoods_give_the_conditionals_of_the_map():
    maps = draw_maps((1, 150, 140), 0.5)  # Its blocks span more than one chunk of rows.
    tiles = sampling.sample_maps(maps.repeat(2, axis=0), 1, tile_side=1, halo=1).values
    totals = compute_marginal_terms(maps[0])
    sampled = RegionModels(tiles.swapaxes(2, 3).reshape(1, 450, 420), totals, stride=3)
    expected = RegionModels(maps, totals)
    vector = expected.fit_regions(np.zeros((150, 140), int), expected.start, 5000)[0]
    np.testing.assert_allclose(
        sampled.compute_log_conditionals(vector), expected.compute_log_conditionals(vector)
    )


def test_memory_does_not_grow_with_the_clip(monkeypatch):
    monkeypatch.setattr(sampling, "_CHUNK_PIXELS", 8 * 64 * 64)
    peaks = []
    for map_count in (40, 400):
        variable = make_lazy_variable(lambda indices, out: out.fill(1), (map_count, 64, 64))
        tracemalloc.start()
        sampling.sample_maps(xr.DataArray(variable), 4 * 64 * 64, tile_side=1, halo=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_segment_finds_intermittent_motion(monkeypatch):
    monkeypatch.setattr(segmentation, "SAMPLED_PIXELS", 5 * 48 * 96)
    maps, is_active = np.zeros((100, 48, 96)), np.zeros((48, 96), bool)
    for columns, times in ((np.s_[8:32], np.s_[::4]), (np.s_[60:88], np.s_[75:])):
        maps[times, 8:40, columns] = draw_maps(maps[times, 8:40, columns].shape, 0.9)
        is_active[8:40, columns] = True
    maps += draw_maps(maps.shape, 0.01, seed=1)
    labeled = xr.DataArray(maps, {"y": -np.arange(48), "x": -np.arange(96)}, ("time", "y", "x"))
    result = am.textures.segment(labeled)
    assert result.attrs["frames"] == 100
    # A border is resolved to within one cell of 4 pixels.
    assert result.labels.values[ndimage.binary_erosion(is_active, np.ones((9, 9)))].all()
    assert not result.labels.values[~ndimage.binary_dilation(is_active, np.ones((9, 9)))].any()


def test_synthesize_samples_the_whole_clip(monkeypatch):
    monkeypatch.setattr(synthesis, "MAX_TRAINING_SITES", 40 * 20 * 24)
    maps = draw_maps((400, 20, 24), 0.8)
    maps[200:] *= draw_maps((200, 20, 24), 0.25, seed=1) > 0
    maps[::2] = np.nan
    observed = am.textures.synthesize(maps, random_seed=0).comparison["data"]
    # The fraction is 0.2 or 0.8 in each of the 40 sampled maps.
    assert observed["share of zeros"] == pytest.approx(0.5, abs=3 * 0.3 / np.sqrt(40))


@pytest.mark.parametrize("time", [None, "past"])
def test_divergence_does_not_depend_on_the_chunk_size(monkeypatch, time):
    model = am.rainfall(time=time)
    fits = [model.fit(draw_maps((9, 24, 24), fraction)) for fraction in (0.3, 0.6)]
    expected = am.textures.divergence(*fits)
    monkeypatch.setattr(sampling, "_CHUNK_PIXELS", 2 * 24 * 24)
    assert am.textures.divergence(*fits) == pytest.approx(expected)


def test_descriptors_use_every_frame():
    patches = np.zeros((1, 200, 18, 18))
    patches[0, 137] = draw_maps((18, 18), 1)
    assert compute_descriptors(patches)[0, 1] == pytest.approx(np.sqrt(patches).mean())
