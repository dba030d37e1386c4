"""The scikit-learn classifier of textures."""

import numpy as np
import pytest
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_val_score

import automodels as am

MODEL = am.positive_gaussian()
ACROSS, DOWN = ({"a": -1.4, "b": 1, "c": c} for c in ([1.2, 0.3], [0.3, 1.2]))


def simulate_maps(params, draws, seed):
    return MODEL.simulate(params, (32, 32), draws=draws, sweeps=50, random_seed=seed).values


def test_classifier_separates_textures_with_equal_histograms():
    patches = np.concatenate([simulate_maps(ACROSS, 20, 5), simulate_maps(DOWN, 20, 6)])
    classifier = am.textures.TextureClassifier(alpha=1.0)
    assert is_classifier(classifier)
    assert clone(classifier).get_params() == {"alpha": 1.0}
    assert cross_val_score(classifier, patches, np.repeat([0, 1], 20), cv=2).mean() > 0.9


def test_degenerate_patches_are_classified_independently():
    rng = np.random.default_rng(0)
    still, full = np.zeros((6, 32, 32)), 1 + rng.random((6, 32, 32))
    still[1, 5, 5], still[2, 0, 0], full[1] = 0.3, 0.1, 1.5
    patches = np.concatenate([still, full, simulate_maps(ACROSS, 6, 7)])
    patches[::3, :4] = np.nan
    labels = np.repeat(["still", "full", "waves"], 6)
    classifier = am.textures.TextureClassifier().fit(patches, labels)
    assert list(classifier.classes_) == ["full", "still", "waves"]
    assert (classifier.predict(patches) == labels).all()
    together = classifier.predict_proba(patches)
    for index in (0, 1, 7, 12):
        np.testing.assert_allclose(
            classifier.predict_proba(patches[[index]]), together[[index]], 1e-4
        )


def test_invalid_input_raises():
    classifier, patches = am.textures.TextureClassifier(), simulate_maps(ACROSS, 2, 0)
    with pytest.raises(NotFittedError):
        classifier.predict(patches)
    with pytest.raises(ValueError, match="X has shape"):
        classifier.fit(patches[0], [0, 1])
    for value, message in [(np.nan, "patch 1 has no"), (np.inf, "patch 1 has an inf")]:
        patches[1] = value
        with pytest.raises(ValueError, match=message):
            classifier.fit(patches, [0, 1])
