"""The divergence between two fits."""

import numpy as np
import pytest
from scipy import special, stats

import automodels as am

MODEL = am.positive_gaussian()
ACROSS, DOWN = ({"a": -1.4, "b": 1, "c": c} for c in ([1.2, 0.3], [0.3, 1.2]))


def simulate_maps(params, draws, seed):
    return MODEL.simulate(params, (32, 32), draws=draws, sweeps=50, random_seed=seed).values


def test_divergence_against_closed_forms():
    model = am.positive_gaussian(boundary="torus")
    fields = simulate_maps(ACROSS, 1, 0)[0], 2 * simulate_maps(DOWN, 1, 1)[0, :24]
    fits = [model.fit(field) for field in fields]

    def compute_conditional(fit, field):
        a, b, *c = fit.vector
        moving = 1.0 * (field > 0)
        counts = [np.roll(moving, 1, axis) + np.roll(moving, -1, axis) for axis in (1, 0)]
        p = special.expit(a + np.log(np.pi / (4 * b)) / 2 + np.tensordot(c, counts, 1))
        return p, b

    terms = []
    for field in fields:
        for (p, b), (q, d) in (
            np.array([compute_conditional(f, field) for f in fits], object)[::s] for s in (1, -1)
        ):
            magnitudes = (np.log(b / d) + d / b - 1) / 2
            terms.append(np.mean(stats.entropy([p, 1 - p], [q, 1 - q]) + p * magnitudes))
    assert am.textures.divergence(*fits) == pytest.approx(np.mean(terms))
    assert am.textures.divergence(*fits) == am.textures.divergence(*fits[::-1])
    assert am.textures.divergence(fits[0], fits[0]) == 0


def test_divergence_ranks_textures_across_neighborhoods():
    maps = simulate_maps(ACROSS, 8, 2)
    maps[0, 3, 3] = np.nan
    same = am.positive_gaussian(neighbors=8).fit(simulate_maps(ACROSS, 8, 3))
    near, far = (
        am.textures.divergence(MODEL.fit(maps), fit)
        for fit in (same, MODEL.fit(simulate_maps(DOWN, 8, 4)))
    )
    assert 0 < near < far / 10


def test_incomparable_fits_raise():
    maps = simulate_maps(ACROSS, 2, 0)
    for other, message in [
        (am.autonormal().fit(maps), "family"),
        (MODEL.fit(maps, by="field"), "one set of parameters"),
        (maps, "model.fit"),
    ]:
        with pytest.raises(ValueError, match=message):
            am.textures.divergence(MODEL.fit(maps), other)


def test_maps_with_different_settings_raise():
    clips = [am.motion.synthetic_scene(4, (40, 48), seed) for seed in (0, 1)]
    settings = am.motion.shared_settings(clips)
    first, second = (MODEL.fit(am.motion.residual_flow(clip, **settings)) for clip in clips)
    assert am.textures.divergence(first, second) < 0.05
    other = MODEL.fit(am.motion.residual_flow(clips[1], **settings | {"threshold": 0.125}))
    with pytest.raises(ValueError, match=r"threshold=0\.125.*shared_settings"):
        am.textures.divergence(first, other)
