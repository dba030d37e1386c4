"""A scikit-learn classifier of motion textures."""

from typing import Any

import numpy as np

from automodels.exceptions import InputError
from automodels.textures.descriptors import BLOCK_SIDE, compute_descriptors
from automodels.textures.sampling import MIN_SIDE, load_in_lattice_order

try:
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.utils.validation import check_consistent_length, check_is_fitted
except ModuleNotFoundError as error:
    raise ImportError('TextureClassifier needs scikit-learn: pip install ".[learn]"') from error


class TextureClassifier(ClassifierMixin, BaseEstimator):
    """Classify the texture of a patch, from the auto-models fitted to it.

    Each patch is described by its motion intensity and by auto-normal fits at two scales, and a
    logistic regression is trained on those. ``X`` is (patches, y, x), or (patches, time, y, x),
    with NaN where unobserved; signs are ignored. All patches must share their motion settings.

    Parameters
    ----------
    alpha
        The strength of the regression's penalty, on standardised descriptors.

    Attributes
    ----------
    classes_
        The labels, in the order of the columns of ``predict_proba``.
    """

    def __init__(self, alpha: float = 0.1) -> None:
        self.alpha = alpha

    def fit(self, X: Any, y: Any) -> TextureClassifier:
        """Learn from patches and their labels."""
        patches = _read_patches(X)
        check_consistent_length(patches, y)
        if not np.nanmax(patches):
            message = "every observed pixel of X is 0, so there is no texture to learn"
            raise InputError(message, "insufficient_data")
        self.unit_ = float(np.median(patches[patches > 0]))
        regression = LogisticRegression(alpha=self.alpha, max_iter=2000)
        self.regression_ = make_pipeline(StandardScaler(), regression)
        self.regression_.fit(compute_descriptors(patches / self.unit_), y)
        self.classes_ = self.regression_.classes_
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, with shape (patches, classes)."""
        check_is_fitted(self)
        return self.regression_.predict_proba(compute_descriptors(_read_patches(X) / self.unit_))

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable label of each patch."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.allow_nan = True
        return tags


def _read_patches(X: Any) -> np.ndarray:
    """Return magnitudes (patches, frames, y, x)."""
    is_sequence = isinstance(X, list | tuple)
    values = list(map(load_in_lattice_order, X)) if is_sequence else load_in_lattice_order(X)
    patches = np.abs(np.ma.asarray(values, float).filled(np.nan))
    if patches.ndim not in (3, 4) or not patches.size or min(patches.shape[-2:]) < MIN_SIDE:
        raise InputError(
            f"X has shape {patches.shape}, but it must be (patches, y, x) or "
            f"(patches, time, y, x), with sides of at least {MIN_SIDE}",
            "invalid_argument",
            name="X",
            value=patches.shape,
        )
    patches = patches.reshape(len(patches), -1, *patches.shape[-2:])
    if (has_inf := np.isinf(patches).any(axis=(1, 2, 3))).any():
        message = f"patch {has_inf.argmax()} has an infinite value; use NaN if missing"
        raise InputError(message, "invalid_values", patch=int(has_inf.argmax()))
    is_observed = ~np.isnan(patches[..., : 1 - BLOCK_SIDE, : 1 - BLOCK_SIDE])
    windows = np.lib.stride_tricks.sliding_window_view(is_observed, (3, 3), axis=(2, 3))
    if (is_empty := ~windows.all(axis=(4, 5)).any(axis=(1, 2, 3))).any():
        message = f"patch {is_empty.argmax()} has no pixel with 8 observed neighbours"
        raise InputError(message, "insufficient_data", patch=int(is_empty.argmax()))
    return patches
