import importlib
from pathlib import Path

import numpy as np


def test_the_speed_comparison_detects_a_difference_in_any_second_moment(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    speed = importlib.import_module("speed_gibbs")
    ours, noise = np.random.default_rng(0).normal(size=(2, 256, 256))
    assert speed.compute_disagreement(ours, noise) < speed.MAX_T_SCORE
    correlated = [0.995 * noise + 0.1 * np.roll(noise, 1, axis) for axis in (0, 1)]
    for theirs in (noise + 0.1, noise * 1.1, *correlated):
        assert speed.compute_disagreement(ours, theirs) > speed.MAX_T_SCORE
