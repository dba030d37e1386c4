"""Measurement scales: whether the values of a family are magnitudes, angles or labels."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from automodels.families import compiled, numerical

if TYPE_CHECKING:
    from automodels.families.base import Family

type MeasurementScale = Literal["linear", "circular", "nominal"]

# Relative to the range of a statistic. It admits a support that is written as (0, 6.283).
_PERIODICITY_TOLERANCE = 1e-3
# Below this resultant length the direction is the error of the quadrature.
_MIN_RESULTANT_LENGTH = 1e-8


def infer_measurement_scale(family: Family) -> MeasurementScale:
    """Return the scale that the statistics and the base measure imply."""
    period = get_period(family)
    # The mean of two values is a probability, whatever they encode.
    if not math.isfinite(period) or (family.is_discrete and period <= 2):
        return "linear"
    x, evaluate = family.support.grid(), compiled.get_terms_function(family)
    with np.errstate(all="ignore"):
        terms, shifted_terms = evaluate(x[None]), evaluate(x[None] + period)
        tolerance = _PERIODICITY_TOLERANCE * np.ptp(terms, axis=1, keepdims=True)
        if np.isfinite(terms).all() and (abs(shifted_terms - terms) <= tolerance).all():
            return "circular"
    are_indicators = (np.count_nonzero(terms[:-1], axis=1) == 1).all()
    is_saturated = family.is_discrete and family.size >= period - 1
    return "nominal" if are_indicators and is_saturated else "linear"


def get_period(family: Family) -> float:
    """Return the length of the support, which for integers is their number."""
    return family.support.upper - family.support.lower + family.is_discrete


def to_unit_vectors(family: Family, x: np.ndarray) -> np.ndarray:
    """Return angles as complex numbers of modulus 1."""
    return np.exp(2j * np.pi * x / get_period(family))


def to_angles(family: Family, vectors: np.ndarray) -> np.ndarray:
    """Return the directions of complex numbers within the support; NaN for a zero vector."""
    period, lower = get_period(family), family.support.lower
    angles = lower + (np.angle(vectors) * period / (2 * np.pi) - lower) % period
    return np.where(abs(vectors) > _MIN_RESULTANT_LENGTH, angles, np.nan)


def compute_resultant(family: Family, theta: np.ndarray) -> np.ndarray:
    """Return the mean unit vector of a circular family without atoms."""
    return numerical.compute_mean(family, theta, lambda x: to_unit_vectors(family, x))


def find_antipode(family: Family, resultant: np.ndarray) -> np.ndarray:
    """Return the angle opposite the mean, from which ranks and quantiles are counted."""
    return np.nan_to_num(to_angles(family, -resultant), nan=family.support.lower)


def compute_arc(family: Family, start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return the distance from `start` to `end` in the direction of increasing angles."""
    return (end - start) % get_period(family)
