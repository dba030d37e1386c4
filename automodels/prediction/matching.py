"""Point estimates from draws, among them the probability-matched mean."""

from typing import Any

import numpy as np

from automodels.families import Family, scales
from automodels.prediction.missing_sites import group_indices

# The midpoint quantiles of a smaller group omit much of the upper tail, and so of the total.
MIN_GROUP_SIZE = 100


def reduce_draws(
    family: Family, draws: np.ndarray, statistic: str, groups: Any = None
) -> np.ndarray:
    """Return a statistic of each row of `draws` (sites, draws); for labels, the mode.

    "matched" needs the `groups` of `match_distribution`, and is the median for angles.
    """
    if family.measurement_scale == "nominal":
        return _find_mode(draws, family.support.grid())
    if family.measurement_scale == "circular":
        return _reduce_angles(family, draws, statistic)
    if statistic == "matched":
        return match_distribution(draws, groups)
    if statistic == "mean":
        return draws.mean(axis=1)
    # The lower median is one of the draws, so a count stays an integer and an atom stays exact.
    return np.sort(draws)[:, (draws.shape[1] - 1) // 2]


def match_distribution(
    draws: np.ndarray, groups: np.ndarray, means: np.ndarray | None = None
) -> np.ndarray:
    """Rank the rows of `draws` by their `means`, and assign the quantiles of all draws in turn.

    `draws` has shape (values, draws), and may hold equally spaced quantiles instead. Each of the
    integer `groups` is matched separately; those smaller than `MIN_GROUP_SIZE` are merged.
    Every result is one of the draws, so an atom stays exact and a count stays an integer.
    """
    result, draw_count = np.empty(len(draws)), draws.shape[1]
    _, labels, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    for rows in group_indices(np.where(sizes[labels] < MIN_GROUP_SIZE, 0, labels + 1)):
        pooled = draws[rows]
        order = (pooled.mean(axis=1) if means is None else means[rows]).argsort()
        result[rows[order]] = np.sort(pooled, axis=None)[(draw_count - 1) // 2 :: draw_count]
    return result


def _find_mode(draws: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the most frequent label. The earliest draw breaks a tie, which favors no label."""
    counts = np.zeros(draws.shape, int)
    for label in labels:
        is_label = draws == label
        counts += is_label * is_label.sum(axis=1, keepdims=True)
    return draws[np.arange(len(draws)), counts.argmax(axis=1)]


def _reduce_angles(family: Family, draws: np.ndarray, statistic: str) -> np.ndarray:
    is_angle, rows = ~np.isin(draws, family.atoms), np.arange(len(draws))
    resultant = np.mean(scales.to_unit_vectors(family, draws) * is_angle, axis=1)
    arcs = scales.compute_arc(family, scales.find_antipode(family, resultant)[:, None], draws)
    order = np.where(is_angle, arcs, np.inf).argsort(axis=1)
    angles = draws[rows, order[rows, (is_angle.sum(axis=1) - 1) // 2]]
    if statistic == "mean":
        means = scales.to_angles(family, resultant)
        angles = np.where(np.isnan(means), angles, means)
    # An atom, such as calm wind, is not a direction: it is compared with all angles together.
    states = _find_mode(np.where(is_angle, np.inf, draws), np.append(family.atoms, np.inf))
    return np.where(states == np.inf, angles, states)
