"""Values recorded as multiples of a step: their support, and inference of the step."""

# ruff: noqa: D102 - the methods are documented in Interval

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from automodels.exceptions import Argument, InputError
from automodels.families.support import Interval

_MIN_VALUE_COUNT = 20
_FLOAT32_PRECISION = 2e-7
# With this fraction of the values on the first two steps, a Gamma shape is biased by a few percent.
_MIN_COARSE_FRACTION = 0.02


def _get_tolerance(count: Any) -> Any:
    """Return the error, in steps, that packing and float32 may cause at `count` steps."""
    return 0.01 + _FLOAT32_PRECISION * count


@dataclass(frozen=True)
class Steps(Interval):
    """Zero and the positive multiples of `step`."""

    step: float = 1.0

    def round_to_count(self, x: Any) -> Any:
        """Return the symbolic number of steps nearest to `x`."""
        return pt.floor(x / np.float64(self.step) + 0.5)

    def floor_to_count(self, x: np.ndarray) -> np.ndarray:
        """Return the number of complete steps up to `x`, within the tolerance."""
        count = np.minimum(x / self.step, 1e100)
        return np.floor(count + np.minimum(_get_tolerance(count), 0.5))

    def includes(self, x: Any) -> Any:
        count = self.round_to_count(x)
        is_near = abs(x / np.float64(self.step) - count) <= _get_tolerance(count)
        return pt.eq(x, 0) | ((count >= 1) & is_near)

    def grid(self) -> np.ndarray:
        return self.step * np.unique(np.geomspace(1, 1e9, 600).round())

    def describe(self, has_lower: bool, has_upper: bool) -> str:
        return f"a positive multiple of {self.step:g}"


def validate_step(step: Any) -> float:
    """Return the argument `step` as a float, if it is positive and finite."""
    if not 0 < (step := float(np.asarray(step, float))) < math.inf:
        message = t"{Argument('step', step)} is invalid; it must be a positive number"
        raise InputError(message, "invalid_step", step=step)
    return step


def infer_step(values: ArrayLike) -> float | None:
    """Return the step in which `values` were recorded, if it is coarse enough to bias a fit.

    That requires all positive values to be multiples of their minimum, or of half of it, and 2% of
    them to lie on the first two steps. Zeros and NaN are ignored.
    """
    values = np.asarray(values)
    values = values[values > 0]
    if len(values) < _MIN_VALUE_COUNT:
        return None
    minimum = float(values.min())
    if np.count_nonzero(values < 2.5 * minimum) < _MIN_COARSE_FRACTION * len(values):
        return None
    if not minimum * 2.5 < values.max() < math.inf:
        return None
    for candidate in (minimum, minimum / 2):
        steps = {float(f"{candidate:.{digits}g}") for digits in range(1, 7)}
        for step in sorted(steps, key=lambda step: len(repr(step))):
            if abs(step / candidate - 1) <= _get_tolerance(1) and are_multiples(values, step):
                return _refine_step(values.astype(float), step)
    return None


def _refine_step(values: np.ndarray, candidate: float) -> float:
    """Return the shortest decimal near the least-squares step, which extrapolates best."""
    counts = np.rint(values / candidate)
    best = values @ counts / (counts @ counts)
    noise = 2 * abs(values / best - counts).max() + _FLOAT32_PRECISION * counts.max()
    steps = (float(f"{best:.{digits}g}") for digits in range(1, 18))
    return next(step for step in steps if abs(values / step - counts).max() <= noise)


def are_multiples(values: np.ndarray, step: float) -> bool:
    """Return whether all `values` are multiples of `step`, to within their precision."""
    # The first few values suffice to reject continuous data.
    for part in (values[:_MIN_VALUE_COUNT], values):
        counts = part / step
        if (abs(counts - np.rint(counts)) > _get_tolerance(counts)).any():
            return False
    return True
